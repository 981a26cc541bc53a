"""`signrt verify`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from signrt.cli.options import AnyModelOptions, ReadingOptions, RunOptions, expand_option_groups
from signrt.cli.terminal import printable, report_error
from signrt.export import prepare
from signrt.export.verification import verify as verification
from signrt.runtime.backends.contract import Model
from signrt.runtime.backends.self_check import ERROR_LIMITS
from signrt.runtime.host import require_packages


@expand_option_groups
def verify(
    source: AnyModelOptions,
    reading: ReadingOptions,
    run: RunOptions,
    clips: Annotated[
        list[Path] | None, Argument(help="Default: a synthetic clip.", show_default=False)
    ] = None,
    checkpoint: Annotated[
        Path | None, Option(help="If -m is a bundle, the checkpoint that it came from.")
    ] = None,
) -> None:
    """Compare a back end and precision with the source framework in FP32. Without -m, on seeded weights.

    A bundle alone is checked against the known answers that it carries, which needs no PyTorch.
    """
    launcher = run.launcher()
    settings = reading.settings()
    if source.model and source.model.is_dir() and not checkpoint and not clips:
        choice = launcher.recheck(source.prepare_any(), settings)
        for name, error in choice.trials:
            limit = f"limit {ERROR_LIMITS[choice.precision]:g}"
            print(f"ok: known answers in {name}, {choice}: error {error:.1e} ({limit})")
        return
    require_packages("torch")
    model: Model
    if checkpoint and source.model:
        model = prepare(source.model, size=source.size)
        source.check_classifier_options(model)
        reference = verification.prepare_reference(
            model, checkpoint, conf=source.conf, pooling=source.pooling
        )
    else:
        given = source.prepare_any() if source.model or source.conf else None
        reference = verification.as_reference(given, source.size)
        model = reference
    all_agree = True
    with launcher.open_any(model, settings, source.training_facts(), allow_untrained=True) as opened:
        for result in verification.verify(opened, reference, clips or [], settings):
            print(_describe(result, opened.precision))
            all_agree &= result.agrees
    if not all_agree:
        raise Exit(report_error(f"{opened.description} disagrees with the reference."))


def _describe(result: verification.Comparison, precision: str) -> str:
    limit = "" if precision == "int8" else f" (limit {result.tolerance:g})"
    texts = "" if result.text is None else f", text {result.text!r} (reference {result.reference_text!r})"
    headroom = f", FP16 headroom {result.fp16_headroom:,.1f}x" if result.fp16_headroom else ""
    return (
        f"{'ok' if result.agrees else 'DISAGREES'}: {printable(result.clip)}, {result.frames} frames: "
        f"largest difference {result.difference:.1e}{limit}{texts}{headroom}"
    )
