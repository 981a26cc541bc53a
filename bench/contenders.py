"""The back ends and precisions that a machine offers, each checked before it is timed."""

import logging
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from signrt.export import Checkpoint
from signrt.export.models.mict_ranet.reference import Reference
from signrt.export.onnx.int8 import add_graphs, quantise, whole_clip_inputs
from signrt.export.synthetic import synthetic_clip
from signrt.export.verification.verify import TOLERANCES
from signrt.runtime.arrays import Pixels
from signrt.runtime.backends.choice import OpenedBackend, choose_backend
from signrt.runtime.backends.contract import BackendConfig, Model
from signrt.runtime.backends.onnxruntime import import_onnxruntime, open_session
from signrt.runtime.backends.registry import backends_for
from signrt.runtime.errors import BackendError

log = logging.getLogger(__name__)
MIN_INT8_SIMILARITY = 0.97  # Cosine, between its features and the reference's.
MAX_INT8_SHIFT = 0.1  # The share of probability that may move, averaged over frames.
INT8_FRAMES = 8


@dataclass(frozen=True)
class Contender:
    backend: str
    precision: str

    def __str__(self) -> str:
        return f"{self.backend} {self.precision}"

    def open(self, checkpoint: Model, device: str, window: int | None = None) -> OpenedBackend:
        return choose_backend(checkpoint, self.backend, device, self.precision, window, None)

    def disagreement(self, found: NDArray[np.float32] | None, expected: NDArray[np.float32]) -> str:
        """Empty if the probabilities agree."""
        assert found is not None
        differences = np.abs(found - expected)
        if self.precision == "int8":
            difference = differences.sum(1).mean() / 2
            limit = MAX_INT8_SHIFT
        else:
            difference = differences.max()
            limit = TOLERANCES[self.precision]
        return (
            "" if difference <= limit else f"not timed: {difference:.2g} from the reference, over {limit:g}"
        )


def candidates(on_gpu: bool, backend: str, precision: str) -> list[Contender]:
    if on_gpu:
        offered = [
            Contender(name, kind)
            for kind in ("fp16", "fp32")
            for name in [spec.name for spec in backends_for("gpu")]
        ]
    else:
        offered = [
            *(Contender(name, "fp32") for name in [spec.name for spec in backends_for("cpu")]),
            Contender("onnxruntime", "int8"),
        ]
    chosen = [c for c in offered if backend in ("auto", c.backend) and precision in ("auto", c.precision)]
    if not chosen:
        names = ", ".join(map(str, offered))
        raise BackendError(f"On the {'GPU' if on_gpu else 'CPU'}, bench can time only these: {names}.")
    return chosen


def prepare_int8(checkpoint: Checkpoint, reference: Reference, clip: Pixels) -> None:
    """Seeded weights are calibrated here; trained ones must have been, by the user. Both are then checked."""
    config = BackendConfig(None, "int8")
    ort = import_onnxruntime(config)
    bundle = checkpoint.bundle("int8")
    if bundle.find("backbone", "int8") is None:
        if not checkpoint.untrained:
            raise BackendError(
                "INT8 has not been calibrated for this model; see --calibrate in `signrt transcribe`."
            )
        log.info("Calibrating INT8 on a synthetic clip")
        calibration = synthetic_clip(INT8_FRAMES, bundle.info.input_size, seed=1000)
        bundle = add_graphs(bundle, quantise(bundle, [calibration]))
    frames = clip[:INT8_FRAMES]
    session = open_session(ort, bundle.checked_path(bundle.graph("backbone", "int8")), config)
    with torch.inference_mode():
        expected = (
            reference.model.cnn(reference.normalise(torch.from_numpy(frames))).flatten(2).transpose(1, 2)
        )
    found = torch.from_numpy(session.run(["features"], whole_clip_inputs(bundle, frames))[0])
    similarity = float(
        torch.cosine_similarity(found[..., : expected.shape[2]].flatten(), expected.flatten(), 0)
    )
    if not similarity >= MIN_INT8_SIMILARITY:
        raise BackendError(
            f"Its features' similarity to the reference is {similarity:.3f}, under {MIN_INT8_SIMILARITY}."
        )
