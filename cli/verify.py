"""`signrt verify`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from signrt.cli.options import ModelOptions, ReadingOptions, RunOptions, expand_option_groups
from signrt.cli.terminal import log, printable, report_error
from signrt.export import Checkpoint, prepare
from signrt.export.checkpoint import SeededCheckpoint, require_packages
from signrt.runtime.bundle import Bundle
from signrt.runtime.errors import InputError


@expand_option_groups
def verify(
    source: ModelOptions,
    reading: ReadingOptions,
    run: RunOptions,
    clips: Annotated[
        list[Path] | None, Argument(help="Default: a synthetic clip.", show_default=False)
    ] = None,
    checkpoint: Annotated[
        Path | None, Option(help="If -m is a bundle, the checkpoint that it came from.")
    ] = None,
) -> None:
    """Compare a back end and precision with plain PyTorch in FP32. Without -m, on seeded weights."""
    require_packages("torch")
    from signrt.export.verify import verify as compare

    model: Checkpoint | Bundle
    if checkpoint and source.model:
        model = prepare(source.model, size=source.size)
        reference = Checkpoint(checkpoint, size=model.info.input_size, conf=source.conf)
    elif source.model or source.conf:
        model = source.prepare()
        if isinstance(model, Bundle):
            raise InputError(
                "The reference needs the weights: add --checkpoint with the bundle's checkpoint."
            )
        reference = model
    else:
        log.info("No -m was given, so this checks the arithmetic on seeded, untrained v1-34 weights.")
        model = reference = SeededCheckpoint(size=source.size)
    settings, disagreements = reading.settings(), 0
    with run.open(model, settings, allow_untrained=True) as recognizer:
        for result in compare(recognizer, reference, clips or [], settings):
            limit = "" if recognizer.precision == "int8" else f" (limit {result.tolerance:g})"
            texts = (
                "" if result.text is None else f", text {result.text!r} (reference {result.reference_text!r})"
            )
            print(
                f"{'ok' if result.agrees else 'DISAGREES'}: {printable(result.clip)}, {result.frames} frames: "
                f"largest difference {result.difference:.1e}{limit}{texts}, "
                f"FP16 headroom {result.fp16_headroom:,.1f}x"
            )
            disagreements += not result.agrees
    if disagreements:
        raise Exit(report_error(f"{recognizer.description} disagrees with the reference."))
