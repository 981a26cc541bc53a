"""`signrt verify`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from signrt.cli.options import AnyModelOptions, ReadingOptions, RunOptions, expand_option_groups, speller
from signrt.cli.terminal import log, printable, report_error
from signrt.export import Checkpoint, prepare
from signrt.export.formats import Prepared
from signrt.export.models.classifier_checkpoints import ClassifierCheckpoint
from signrt.export.models.mict_ranet.checkpoint import SeededCheckpoint
from signrt.runtime import Classifier, Recognizer
from signrt.runtime.backends.self_check import ERROR_LIMITS
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import InputError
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
    if source.model and source.model.is_dir() and not checkpoint and not clips:
        choice = run.recheck(source.prepare_any().bundle(), reading.settings())
        for name, error in choice.trials:
            limit = f"limit {ERROR_LIMITS[choice.precision]:g}"
            print(f"ok: known answers in {name}, {choice}: error {error:.1e} ({limit})")
        return
    require_packages("torch")
    from signrt.export.verification.verify import verify as compare_speller
    from signrt.export.verification.verify_classifier import verify as compare_classifier

    (model, reference) = _models(source, checkpoint)
    settings = reading.settings()
    disagreements = 0
    opened: Recognizer | Classifier
    if isinstance(reference, ClassifierCheckpoint):
        opened = run.open_classifier(model, source.read_labels())
        results = compare_classifier(opened, reference, clips or [], settings)
    else:
        opened = run.open(speller(model) or reference, settings, allow_untrained=True)
        results = compare_speller(opened, reference, clips or [], settings)
    with opened:
        for result in results:
            limit = "" if opened.precision == "int8" else f" (limit {result.tolerance:g})"
            texts = (
                "" if result.text is None else f", text {result.text!r} (reference {result.reference_text!r})"
            )
            headroom = f", FP16 headroom {result.fp16_headroom:,.1f}x" if result.fp16_headroom else ""
            print(
                f"{'ok' if result.agrees else 'DISAGREES'}: {printable(result.clip)}, {result.frames} frames: "
                f"largest difference {result.difference:.1e}{limit}{texts}{headroom}"
            )
            disagreements += not result.agrees
    if disagreements:
        raise Exit(report_error(f"{opened.description} disagrees with the reference."))


def _models(
    source: AnyModelOptions, checkpoint: Path | None
) -> tuple[Prepared, Checkpoint | ClassifierCheckpoint]:
    """The model to check, and its reference."""
    model: Prepared
    reference: Prepared
    if checkpoint and source.model:
        model = prepare(source.model, size=source.size)
        size = model.info.input_size if speller(model) else source.size
        reference = replace(source, model=checkpoint, size=size).prepare_any()
        if reference.family != model.family:
            raise InputError(f"The bundle was not exported from {checkpoint}.")
    elif source.model or source.conf:
        model = reference = source.prepare_any()
    else:
        log.info("No -m was given, so this checks the arithmetic on seeded, untrained v1-34 weights.")
        model = reference = SeededCheckpoint(size=source.size)
    if isinstance(reference, Bundle):
        raise InputError(
            "Comparing on clips needs the weights: add --checkpoint with the bundle's checkpoint."
        )
    return model, reference
