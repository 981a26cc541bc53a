"""`signrt export` and `signrt build`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from signrt.cli.options import AnyModelOptions, CalibrationOptions, ask_for_labels, expand_option_groups
from signrt.cli.terminal import log
from signrt.export.onnx.writer import copy_bundle, store_labels
from signrt.runtime import Settings
from signrt.runtime.backends.choice import parse_device
from signrt.runtime.backends.tensorrt.engine_cache import EngineBuilder
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import InputError
from signrt.runtime.temporal.window import check_window

Output = Annotated[Path | None, Option("--output", "-o", help="The bundle's folder. Default: engines/NAME.")]


def _write_bundle(source: AnyModelOptions, output: Path | None, *precisions: str) -> Bundle:
    model = source.prepare_any()
    labels = source.read_labels()
    if isinstance(model, Bundle):
        bundle = model if output is None else copy_bundle(model, output)
    else:
        bundle = model.export(output or Path("engines") / model.path.stem, *precisions)
    bundle = bundle if labels is None else store_labels(bundle, labels)
    ask_for_labels(bundle.info.classes)
    return bundle


@expand_option_groups
def export(
    source: AnyModelOptions,
    calibration: CalibrationOptions,
    output: Output = None,
    precision: Annotated[
        Literal["auto", "fp32", "fp16", "int8"],
        Option(help="auto writes fp32, and fp16 if it suits the model."),
    ] = "auto",
    window: Annotated[int | None, Option(help="Check that the bundle can serve this window.")] = None,
) -> None:
    """Write a bundle: ONNX graphs and a manifest, which run without PyTorch."""
    calibration.check(precision)
    if window is not None:
        check_window(window)
        log.info("The backbone graph serves window %d as it is.", window)
    bundle = _write_bundle(source, output, *([] if precision == "auto" else [precision]))
    bundle = calibration.apply(bundle, Settings())
    if precision != "auto":
        bundle.graph("backbone", precision)
    print(bundle.folder)


@expand_option_groups
def build(
    source: AnyModelOptions,
    more_targets: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
    output: Output = None,
    target: Annotated[
        list[str] | None,
        Option(
            help="GPUs to compile for with TensorRT-RTX, such as sm75 sm89. Default: the GPU that is here."
        ),
    ] = None,
    device: Annotated[str, Option(help="The GPU to build for: auto, cuda or cuda:N.")] = "auto",
    precision: Annotated[
        Literal["auto", "fp16", "fp32"], Option(help="auto is fp16 if it suits the model.")
    ] = "auto",
    window: Annotated[list[int] | None, Option(help="Also build the engine for this window.")] = None,
) -> None:
    """Write a bundle with TensorRT engines."""
    gpu = parse_device(device)
    if gpu is None:
        raise InputError(
            "Engines are for GPUs. On the CPU, the bundle from `signrt export` is all that is needed."
        )
    for size in window or []:
        check_window(size)
    builder = EngineBuilder(
        [name for names in (target or []) + (more_targets or []) for name in names.split(",")], gpu
    )
    bundle = _write_bundle(source, output, *([] if precision == "auto" else ["fp32", precision]))
    for engine in builder.build(bundle, precision, window or []):
        print(engine)
