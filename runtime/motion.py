"""The motion prior: where Farneback flow says that the picture moves."""

from collections import deque
from concurrent.futures import Future
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Grey = NDArray[np.uint8]
Motion = NDArray[np.float32]


def flow_input(pixels: NDArray[np.uint8], denoise: bool = False) -> Grey:
    half = len(pixels) // 2
    grey: Any = cv2.resize(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), (half, half))
    if denoise:
        grey = cv2.fastNlMeansDenoising(grey, None, 3, 5, 15)
    return np.asarray(grey)


def farneback(previous: Grey, current: Grey) -> Motion:
    no_initial_flow: Any = None
    return np.asarray(
        cv2.calcOpticalFlowFarneback(previous, current, no_initial_flow, 0.5, 3, 15, 3, 5, 1.2, 0)
    )


def measure_motion(previous: Grey, current: Grey) -> Motion | None:
    """Flow magnitude scaled to 0..1, or None if the picture stood still."""
    difference = current - previous  # This and its square wrap in uint8, as they did in training.
    if (difference * difference).sum(dtype=np.uint32) <= difference.size:
        return None
    magnitude: Motion = np.abs(farneback(previous, current).view(np.complex64)[..., 0])
    low, high = magnitude.min(), magnitude.max()
    if np.isinf(high):
        magnitude[np.isinf(magnitude)] = low
        high = magnitude.max()
    return (magnitude - low) / (high - low) if high > low else np.zeros_like(magnitude)


class PriorTrack:
    """Turns one clip's motions, which arrive as futures, into its priors, in order."""

    def __init__(self, input_size: int, map_size: int, span: int) -> None:
        self._span, self._map_size = span, map_size
        self._coming: deque[Future[Motion | None]] = deque()
        self._latest: Motion = np.zeros((input_size // 2,) * 2, np.float32)
        self._recent = deque([self._latest] * (span // 2))

    def add(self, motion: "Future[Motion | None]") -> None:
        self._coming.append(motion)

    def next(self) -> NDArray[np.uint8]:
        """The next frame's prior. Motions that have not been added count as beyond the clip's end."""
        while len(self._recent) < self._span and self._coming:
            motion = self._coming.popleft().result()
            self._latest = self._latest if motion is None else motion
            self._recent.append(self._latest)
        total = self._recent.popleft().copy()
        for motion in self._recent:
            total += motion
        total /= self._span
        total *= 255
        return np.asarray(cv2.resize(total.astype(np.uint8), (self._map_size,) * 2))
