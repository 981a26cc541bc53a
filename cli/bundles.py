"""`signrt export` and `signrt build`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from signrt.cli.options import AnyModelOptions, CalibrationOptions, expand_option_groups
from signrt.cli.signatures import AutoOr
from signrt.cli.terminal import log
from signrt.export.bundling import engine_builder, write_bundle
from signrt.export.onnx.int8 import calibrate
from signrt.runtime import Settings
from signrt.runtime.backends.registry import BACKENDS
from signrt.runtime.temporal.window import check_window

Output = Annotated[Path | None, Option("--output", "-o", help="The bundle's folder. Default: engines/NAME.")]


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
    whole_clip: Annotated[
        bool,
        Option("--whole-clip", help="Also write a backbone with no tables or state, for other runtimes."),
    ] = False,
) -> None:
    """Write a bundle: ONNX graphs and a manifest, which run without PyTorch."""
    calibration.check(precision)
    if window is not None:
        check_window(window)
        log.info("The backbone graph serves window %d as it is.", window)
    precisions = [] if precision == "auto" else [precision]
    model = source.prepare_any()
    model.family.check_options(window, precision)
    bundle = write_bundle(model, output, source.training_facts(), precisions, whole_clip)
    if calibration.calibrate:
        bundle = calibrate(bundle, calibration.calibrate, Settings(), calibration.max_drift)
    if precision != "auto":
        bundle.graph("backbone", precision)  # This raises an error if the bundle lacks that precision.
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
        str,
        Option(help="auto is fp16 if it suits the model."),
        AutoOr(lambda: BACKENDS["tensorrt"].devices["gpu"].precisions),
    ] = "auto",
    window: Annotated[list[int] | None, Option(help="Also build the engine for this window.")] = None,
) -> None:
    """Write a bundle with TensorRT engines."""
    for size in window or []:
        check_window(size)
    builder = engine_builder(device, (target or []) + (more_targets or []))
    precisions = [] if precision == "auto" else ["fp32", precision]
    model = source.prepare_any()
    for size in window or []:
        model.family.check_options(size, precision)
    bundle = write_bundle(model, output, source.training_facts(), precisions)
    for engine in builder.build(bundle, precision, window or []):
        print(engine)
