"""The motion prior: a small map, for each frame, of where optical flow says that the picture moves.

A frame's way is `flow_input`, then `measure_changes` with the frames beside it, then `MotionPrior`. The first
two keep no state, so a caller may run them for many frames at once, on any threads.

A prior is the motion shrunk bilinearly, which reads only the four middle pixels of each cell of the feature
map. So a motion keeps just those, [map, 2, map, 2].
"""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from signrt.runtime.arrays import Pixels, Values
from signrt.runtime.preprocess.flow import fastest_flow

Grey = NDArray[np.uint8]
Motion = NDArray[np.float32]
CELL_SIDE = 8  # In flow's pixels.
MIDDLE = slice(CELL_SIDE // 2 - 1, CELL_SIDE // 2 + 1)
THUMBNAIL_STEP = 4  # Averaging this many of flow's pixels each way cuts the noise, and still shows a finger.
# In a thumbnail, noise with a deviation of 12 grey levels reached 9, and a real signing hand gave 21 to 156.
NOISE_LEVELS = 14


class Change(NamedTuple):
    """How a frame differs from the one before it.

    Attributes:
        motion: The flow's magnitude, scaled to run from 0 to 1. None if the picture stood still.
        moved: Whether any part of it changed by more than a camera's noise. A scaled motion cannot tell.
    """

    motion: Motion | None
    moved: bool


def flow_input(pixels: Pixels, denoise: bool = False) -> Grey:
    """The model's square as flow sees it: grey, at half the size."""
    half = len(pixels) // 2
    grey: Any = cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), (half, half))
    if denoise:
        grey = cv2.fastNlMeansDenoising(grey, None, 3, 5, 15)
    return np.asarray(grey)


def measure_changes(consecutive: Sequence[Grey]) -> list[Change]:
    """Given two or more pictures from `flow_input`, the change to each but the first.

    Each step takes all the pictures at once, because every call must wait for the GIL when it returns.
    """
    greys = np.array(consecutive)
    squares = greys[1:] - greys[:-1]  # This and its square wrap in uint8, as they did in training.
    squares *= squares
    is_changed = squares.reshape(len(squares), -1).sum(1, np.uint32) > greys[0].size
    motions = iter(_scaled_middles(fastest_flow().distances(greys, is_changed)))
    return [
        Change(next(motions) if changed else None, moved)
        for changed, moved in zip(is_changed.tolist(), _have_moved(greys), strict=True)
    ]


def _scaled_middles(distances: Values) -> Motion:
    """Motions, [pairs, map, 2, map, 2], from distances, [pairs, side, side]."""
    pairs, side, _ = distances.shape
    low = distances.min((1, 2), keepdims=True)
    high = distances.max((1, 2), keepdims=True)
    if np.isinf(high).any():
        distances = np.where(np.isinf(distances), low, distances)
        high = distances.max((1, 2), keepdims=True)
    cells = side // CELL_SIDE
    middles = distances.reshape(pairs, cells, CELL_SIDE, cells, CELL_SIDE)[:, :, MIDDLE, :, MIDDLE]
    above_low = middles.reshape(pairs, 2 * cells, 2 * cells) - low
    scaled = np.divide(above_low, high - low, out=np.zeros_like(above_low), where=high > low)
    return np.asarray(scaled).reshape(pairs, cells, 2, cells, 2)


def _have_moved(greys: Grey) -> list[bool]:
    count, side, _ = greys.shape
    small_side = side // THUMBNAIL_STEP
    # No average reaches across two pictures, so they can be stacked into one.
    stacked = cv2.resize(
        greys.reshape(-1, side), (small_side, count * small_side), interpolation=cv2.INTER_AREA
    )
    thumbnails = stacked.reshape(count, -1)
    moved: list[bool] = (cv2.absdiff(thumbnails[1:], thumbnails[:-1]).max(1) > NOISE_LEVELS).tolist()
    return moved


class MotionPrior:
    """Averages one clip's motions into its priors, in order.

    Args:
        map_size: The side of a prior.
        span: How many motions, centred on its frame, a prior averages.
    """

    def __init__(self, map_size: int, span: int) -> None:
        self._span = span
        self._no_motion: Motion = np.zeros((map_size, 2, map_size, 2), np.float32)
        self._latest = self._no_motion
        self._recent = [self._no_motion] * (span // 2)

    def lacks(self, count: int) -> int:
        """How many frames that have not been added are reached by the next `count` priors."""
        return max(count + self._span - 1 - len(self._recent), 0)

    def add(self, motions: Iterable[Motion | None]) -> None:
        """Add the next frames' motions. None, for a first or a still frame, repeats the motion before it."""
        for motion in motions:
            if motion is not None:
                self._latest = motion
            self._recent.append(self._latest)

    def branch(self) -> "MotionPrior":
        """A copy that goes on alone."""
        branch = copy(self)
        branch._recent = self._recent.copy()
        return branch

    def take(self, count: int) -> Pixels:
        """The next frames' priors, [count, map_size, map_size]. Motions that are still lacking count as zero."""
        reached = self._recent[: count + self._span - 1] + [self._no_motion] * self.lacks(count)
        del self._recent[:count]
        # NumPy's own stacking would let go of the GIL for each motion, and then wait for it.
        joined = b"".join([motion.data for motion in reached])
        motions = np.frombuffer(joined, np.float32).reshape(-1, *self._no_motion.shape)
        total = motions[:count].copy()
        for offset in range(1, self._span):
            total += motions[offset : offset + count]
        total /= self._span
        total *= 255
        side = len(self._no_motion)
        # Halving averages each four pixels, so the frames can be stacked into one picture.
        stacked: Any = total.astype(np.uint8).reshape(count * 2 * side, 2 * side)
        return np.asarray(cv2.resize(stacked, (side, count * side))).reshape(count, side, side)
