"""The motion prior: a small map, for each frame, of where optical flow says that the picture moves.

A frame's way is `flow_input`, then `measure_motion` against the frame before it, then `MotionPrior`. The
first two keep no state, so a caller may run them for many frames at once, on any threads.
"""

from collections import deque
from copy import copy
from itertools import islice
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from signrt.runtime.arrays import Pixels

Grey = NDArray[np.uint8]
Motion = NDArray[np.float32]


def flow_input(pixels: Pixels, denoise: bool = False) -> Grey:
    """The model's square as flow sees it: grey, at half the size."""
    half = len(pixels) // 2
    grey: Any = cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), (half, half))
    if denoise:
        grey = cv2.fastNlMeansDenoising(grey, None, 3, 5, 15)
    return np.asarray(grey)


def farneback(previous: Grey, current: Grey) -> Motion:
    """How far each pixel moved, [side, side, 2], at the settings that the model was trained with."""
    no_initial_flow: Any = None
    return np.asarray(
        cv2.calcOpticalFlowFarneback(previous, current, no_initial_flow, 0.5, 3, 15, 3, 5, 1.2, 0)
    )


def measure_motion(previous: Grey, current: Grey) -> Motion | None:
    """The flow's magnitude scaled to run from 0 to 1, [side, side], or None if the picture stood still."""
    difference = current - previous  # This and its square wrap in uint8, as they did in training.
    if (difference * difference).sum(dtype=np.uint32) <= difference.size:
        return None
    magnitude: Motion = np.abs(farneback(previous, current).view(np.complex64)[..., 0])
    low = magnitude.min()
    high = magnitude.max()
    if np.isinf(high):
        magnitude[np.isinf(magnitude)] = low
        high = magnitude.max()
    return (magnitude - low) / (high - low) if high > low else np.zeros_like(magnitude)


class MotionPrior:
    """Averages one clip's motions into its priors, in order.

    Args:
        input_size: The side of the model's square.
        map_size: The side of a prior.
        span: How many motions, centred on its frame, a prior averages.
    """

    def __init__(self, input_size: int, map_size: int, span: int) -> None:
        self._span = span
        self._map_size = map_size
        self._latest: Motion = np.zeros((input_size // 2,) * 2, np.float32)
        self._recent = deque([self._latest] * (span // 2))

    @property
    def wants_motion(self) -> bool:
        """Whether the next prior reaches a frame that has not been added."""
        return len(self._recent) < self._span

    def add(self, motion: Motion | None) -> None:
        """Add the next frame's motion. None, for a first or a still frame, repeats the motion before it."""
        if motion is not None:
            self._latest = motion
        self._recent.append(self._latest)

    def branch(self) -> "MotionPrior":
        """A copy that goes on alone."""
        branch = copy(self)
        branch._recent = self._recent.copy()
        return branch

    def next(self) -> Pixels:
        """The next frame's prior, [map_size, map_size]. Motions that are still wanted count as zero."""
        total = self._recent.popleft().copy()
        for motion in islice(self._recent, self._span - 1):
            total += motion
        total /= self._span
        total *= 255
        return np.asarray(cv2.resize(total.astype(np.uint8), (self._map_size,) * 2))
