"""Compares a model on a back end with its source framework in FP32."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from signrt.export.formats import Prepared, find_format, prepare
from signrt.export.models.exportable import Exportable
from signrt.export.models.mict_ranet.checkpoint import SeededCheckpoint
from signrt.runtime import Settings
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import InputError
from signrt.runtime.loaded_model import LoadedModel
from signrt.runtime.media.opening import Input

log = logging.getLogger(__name__)
# The largest difference allowed in any probability. INT8 is judged on its text alone.
TOLERANCES = {"fp32": 1e-3, "fp16": 1e-2, "bf16": 0.1, "int8": 1.0}
NEEDS_WEIGHTS = "Comparing on clips needs the weights: add --checkpoint with the bundle's checkpoint."


@dataclass(frozen=True)
class Comparison:
    """How near a back end came to the source framework on one clip.

    Attributes:
        clip: The clip's name.
        frames: How many of its frames were read.
        difference: The largest difference in any probability.
        tolerance: The largest difference that is allowed.

    The other attributes are those of `Readings`.
    """

    clip: str
    frames: int
    difference: float
    tolerance: float
    text: str | None
    reference_text: str | None
    fp16_headroom: float | None = None

    @property
    def agrees(self) -> bool:
        """Whether the difference is within the tolerance, and the texts are the same."""
        return self.difference <= self.tolerance and self.text == self.reference_text


def verify(
    opened: LoadedModel, checkpoint: Exportable, clips: Sequence[Input], settings: Settings
) -> Iterator[Comparison]:
    """Compare a model of any family with its source framework.

    Args:
        opened: A `Recognizer` or `Classifier`, on the back end to check.
        checkpoint: The checkpoint that it came from.
        clips: The inputs to compare on. If there are none, a synthetic one is used.
        settings: How the inputs are prepared and decoded.

    Yields:
        One comparison for each clip.
    """
    if opened.info.source_sha256 != checkpoint.sha256:
        raise InputError(f"The bundle was not exported from {checkpoint.path}.")
    tolerances = {**TOLERANCES, **checkpoint.STRICTER_TOLERANCES}
    # A registered back end may have a precision of its own, which is held to FP16's limit.
    tolerance = tolerances.get(opened.precision, tolerances["fp16"])
    inputs: Sequence[Input | None] = clips or [None]
    for clip in inputs:
        readings = checkpoint.read_both_ways(opened, clip, settings)
        yield Comparison(
            "synthetic clip" if clip is None else readings.name,
            readings.frames,
            float(np.abs(readings.found - readings.expected).max()),
            tolerance,
            readings.text,
            readings.reference_text,
            readings.fp16_headroom,
        )


def as_reference(model: Prepared | None, size: int | None = None) -> Exportable:
    """The model as its own reference, which a bundle cannot be. None gives seeded weights of that input size."""
    if model is None:
        log.info("No -m was given, so this checks the arithmetic on seeded, untrained v1-34 weights.")
        return SeededCheckpoint(size=size)
    if isinstance(model, Bundle):
        raise InputError(NEEDS_WEIGHTS)
    return model


def prepare_reference(
    model: Prepared, checkpoint: Path, *, conf: Path | None = None, pooling: str | None = None
) -> Exportable:
    """The checkpoint that `model` was exported from, at the model's input size. Options are as for `prepare`."""
    if checkpoint.is_dir():
        raise InputError(NEEDS_WEIGHTS)
    checkpoint_format = find_format(checkpoint)
    if model.family in checkpoint_format.families:
        size = model.info.input_size if "size" in checkpoint_format.options else None
        reference = as_reference(prepare(checkpoint, size=size, conf=conf, pooling=pooling))
        if reference.family == model.family:
            return reference
    raise InputError(f"The bundle was not exported from {checkpoint}.")
