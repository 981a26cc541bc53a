"""Compares a recognizer with plain PyTorch in FP32."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor, nn

from signrt.export.models.exportable import Exportable
from signrt.export.models.mict_ranet.checkpoint import Checkpoint
from signrt.export.models.mict_ranet.reference import Reference, decode
from signrt.export.synthetic import synthetic_clip
from signrt.runtime import Recognizer, Settings
from signrt.runtime.errors import InputError
from signrt.runtime.media.opening import Input, load_squares
from signrt.runtime.model.info import ModelInfo

# The largest difference allowed in any probability. INT8 is judged on its text alone.
TOLERANCES = {"fp32": 1e-3, "fp16": 1e-2, "int8": 1.0}
MAX_FRAMES = 200  # The reference holds a whole clip's activations in memory.
SYNTHETIC_FRAMES = 40  # More than one chunk, so that the state handed between runs is checked too.
FP16_MAX = float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Comparison:
    """The texts are None where letters would mean nothing."""

    clip: str
    frames: int
    difference: float
    tolerance: float
    text: str | None
    reference_text: str | None
    fp16_headroom: float | None = None

    @property
    def agrees(self) -> bool:
        return self.difference <= self.tolerance and self.text == self.reference_text


def check_origin(info: ModelInfo, checkpoint: Exportable) -> None:
    if info.source_sha256 != checkpoint.sha256:
        raise InputError(f"The bundle was not exported from {checkpoint.path}.")


def verify(
    recognizer: Recognizer, checkpoint: Checkpoint, clips: Sequence[Input], settings: Settings
) -> Iterator[Comparison]:
    """Compare on the start of each clip, or on a synthetic clip if there are none."""
    info = recognizer.info
    check_origin(info, checkpoint)
    reads = bool(clips) and not info.untrained
    if recognizer.precision == "int8" and not reads:
        raise InputError("INT8 is judged on its text, so verify needs trained weights and clips of signing.")
    reference = Reference(checkpoint)
    on_squares = replace(settings, crop="none", mirror=False, denoise=False, keep_probabilities=True)
    given = (load_squares(clip, settings, info.input_size, MAX_FRAMES) for clip in clips)
    synthetic = [("synthetic clip", synthetic_clip(SYNTHETIC_FRAMES, info.input_size))]
    for name, frames in given if clips else synthetic:
        with watch_activations(reference.model.cnn) as peaks:
            expected = reference.probabilities(frames, recognizer.window, settings.flow_span)
        found = recognizer.transcribe(frames, on_squares)
        assert found.probabilities is not None
        text, wanted = (found.text, decode(expected, info, settings.beam_width)) if reads else (None, None)
        difference = float(np.abs(found.probabilities - expected).max())
        yield Comparison(
            name,
            len(frames),
            difference,
            TOLERANCES[recognizer.precision],
            text,
            wanted,
            FP16_MAX / max(peaks),
        )


@contextmanager
def watch_activations(network: nn.Module) -> Iterator[list[float]]:
    """Collects the largest magnitude of each value that a deployed graph would store."""
    peaks: list[float] = []

    def note(module: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        # A convolution's own output never exists once batch norm is folded in; its input does.
        stored = inputs[0] if isinstance(module, nn.Conv2d | nn.Conv3d) else output
        if isinstance(stored, Tensor):
            peaks.append(max(float(stored.max()), -float(stored.min())))

    with ExitStack() as hooks:
        for module in network.modules():
            hooks.enter_context(module.register_forward_hook(note))
        yield peaks
