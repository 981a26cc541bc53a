"""Known answers: a small input, and the outputs that a back end must reproduce before it is used."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.results import Scores

# Pictures are stored this many times smaller on each side, which keeps the file small.
SHRINK = 4
# Below this a probability counts as zero: GPU kernels flush much smaller values.
LEAST_PROBABILITY = 1e-20
# Outputs that are nearly uniform are compared as if their logarithms varied by this much.
LEAST_SPREAD = 0.1


@dataclass(frozen=True)
class KnownAnswers:
    """One short clip, and what a model gives for it.

    Attributes:
        small_frames: The clip, with pictures `SHRINK` times smaller than the model takes them.
        priors: A motion prior for each frame, [frames, cells]. A classifier's has no cells.
        expected: The scores for the clip's first N frames, read as a clip of their own, by N.
    """

    small_frames: NDArray[Any]
    priors: NDArray[np.uint8]
    expected: Mapping[int, Scores]

    def frames(self, frame_shape: tuple[int, ...]) -> NDArray[Any]:
        """The model's input, [frames, *frame_shape]. Repeating pixels gives the same bytes on any machine."""
        if len(frame_shape) == 1:
            return self.small_frames
        height, width, _ = frame_shape
        enlarged = self.small_frames.repeat(SHRINK, axis=1).repeat(SHRINK, axis=2)
        return np.ascontiguousarray(enlarged[:, :height, :width])

    def to_bytes(self) -> bytes:
        """A NumPy .npz archive."""
        arrays: dict[str, Any] = {"small_frames": self.small_frames, "priors": self.priors}
        for length, scores in self.expected.items():
            arrays[f"probabilities_{length}"] = scores.probabilities
            arrays[f"attention_{length}"] = scores.attention
        content = io.BytesIO()
        np.savez_compressed(content, lengths=list(self.expected), **arrays)
        return content.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "KnownAnswers":
        """The inverse of `to_bytes`."""
        with np.load(io.BytesIO(content)) as arrays:
            expected = {
                length: Scores(arrays[f"probabilities_{length}"], arrays[f"attention_{length}"])
                for length in arrays["lengths"].tolist()
            }
            return cls(arrays["small_frames"], arrays["priors"], expected)


def relative_error(found: Scores, expected: Scores) -> float:
    """How far the worst frame is from its answer, as a share of how much the answers vary.

    Logarithms are compared, because a trained model's probabilities sit at 0 and 1 and so hide most faults.
    `found` may hold the clip several times over. The result is infinite if it has a value that is not finite.
    """
    errors = []
    for found_rows, expected_rows in zip(found, expected, strict=True):
        if not expected_rows.size:
            continue
        if not np.isfinite(found_rows).all():
            return float("inf")
        wanted = _centred_logarithms(expected_rows)
        difference = _centred_logarithms(found_rows).reshape(-1, *wanted.shape) - wanted
        worst_frame = np.sqrt(np.square(difference).mean(-1)).max()
        errors.append(worst_frame / max(wanted.std(), LEAST_SPREAD))
    return float(max(errors))


def _centred_logarithms(rows: NDArray[np.float32]) -> NDArray[np.float64]:
    logarithms = np.log(np.maximum(rows.astype(np.float64), LEAST_PROBABILITY))
    return np.asarray(logarithms - logarithms.mean(-1, keepdims=True))
