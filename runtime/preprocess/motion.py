"""The motion prior: a small map, for each frame, of where optical flow says that the picture moves.

A frame's way is `prepare_frame`, then `measure_motion` against the frame before it, then `MotionPrior`. The
first two keep no state, so a caller may run them for many frames at once, on any threads.

A prior is the motion shrunk bilinearly, which reads only the four middle pixels of each cell of the feature
map. So a motion keeps just those, [map, 2, map, 2].
"""

from collections.abc import Iterable
from copy import copy
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from signrt.runtime.arrays import Pixels
from signrt.runtime.preprocess.flow import fastest_flow

Grey = NDArray[np.uint8]
Motion = NDArray[np.float32]
CELL_SIDE = 8  # In flow's pixels.
MIDDLE = slice(CELL_SIDE // 2 - 1, CELL_SIDE // 2 + 1)
THUMBNAIL_STEP = 4  # Averaging this many of flow's pixels each way cuts the noise, and still shows a finger.
# In a thumbnail, noise with a deviation of 12 grey levels reached 9, and a real signing hand gave 21 to 156.
NOISE_LEVELS = 14


class FlowFrame(NamedTuple):
    """The grey picture that flow sees, what `Flow.prepare` made of it, and a small copy that has less noise."""

    grey: Grey
    prepared: Any
    thumbnail: Grey


def flow_input(pixels: Pixels, denoise: bool = False) -> Grey:
    """The model's square as flow sees it: grey, at half the size."""
    half = len(pixels) // 2
    grey: Any = cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), (half, half))
    if denoise:
        grey = cv2.fastNlMeansDenoising(grey, None, 3, 5, 15)
    return np.asarray(grey)


def prepare_frame(pixels: Pixels, denoise: bool = False) -> FlowFrame:
    """Make the model's square, RGB [size, size, 3], ready to be compared with the frames on either side."""
    grey = flow_input(pixels, denoise)
    side = len(grey) // THUMBNAIL_STEP
    thumbnail: Any = cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA)
    return FlowFrame(grey, fastest_flow().prepare(grey), thumbnail)


def has_moved(previous: FlowFrame, current: FlowFrame) -> bool:
    """Whether any part of the picture changed by more than a camera's noise. A scaled motion cannot tell."""
    return cv2.norm(previous.thumbnail, current.thumbnail, cv2.NORM_INF) > NOISE_LEVELS


def measure_motion(previous: FlowFrame, current: FlowFrame) -> Motion | None:
    """The flow's magnitude scaled to run from 0 to 1, or None if the picture stood still."""
    difference = current.grey - previous.grey  # This and its square wrap in uint8, as they did in training.
    if cv2.sumElems(difference * difference)[0] <= difference.size:
        return None
    magnitude: Any = cv2.magnitude(*fastest_flow().between(previous.prepared, current.prepared))
    low = magnitude.min()
    high = magnitude.max()
    if high == np.inf:
        magnitude[np.isinf(magnitude)] = low
        high = magnitude.max()
    cells = len(magnitude) // CELL_SIDE
    middles = magnitude.reshape(cells, CELL_SIDE, cells, CELL_SIDE)[:, MIDDLE, :, MIDDLE]
    return np.asarray((middles - low) / (high - low) if high > low else np.zeros_like(middles))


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
        motions = np.array(reached)
        total = motions[:count].copy()
        for offset in range(1, self._span):
            total += motions[offset : offset + count]
        total /= self._span
        total *= 255
        side = len(self._no_motion)
        # Halving averages each four pixels, so the frames can be stacked into one picture.
        stacked: Any = total.astype(np.uint8).reshape(count * 2 * side, 2 * side)
        return np.asarray(cv2.resize(stacked, (side, count * side))).reshape(count, side, side)
