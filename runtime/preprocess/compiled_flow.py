"""Farneback's optical flow at the model's settings, compiled with Numba. It gives OpenCV's numbers, sooner.

It is quicker because it expands each picture once, keeps each value in a row of its own, and sums in FP32.
"""

from typing import Any, NamedTuple

import cv2
import numba
import numpy as np

from signrt.runtime.arrays import Pixels, Values
from signrt.runtime.preprocess import farneback_kernels as kernels

MAX_HALVINGS = 3
MIN_SIDE = 32


class Level(NamedTuple):
    """One picture's expansion at one size, in the two layouts of `farneback_kernels.expand`."""

    planes: Values
    pixels: Values


class CompiledFlow:
    """A `Flow` whose inner loops release the GIL. Making one compiles them, or loads them from Numba's cache.

    Raises:
        RuntimeError: Numba has no folder that it can write its cache to.
    """

    name = f"Numba {numba.__version__}"

    def __init__(self) -> None:
        def compiled(function: Any, *ranks: int) -> Any:
            signature = numba.void(*(numba.types.Array(numba.float32, rank, "C") for rank in ranks))
            return numba.njit(signature, cache=True, **kernels.OPTIONS)(function)

        self._expand = compiled(kernels.expand, 2, 3, 3)
        self._refine = compiled(kernels.refine, 3, 3, 2, 2)

    def prepare(self, grey: Pixels) -> list[Level]:
        """Expand a grey square at each level of the pyramid, from the smallest to the largest."""
        picture = grey.astype(np.float32)
        levels = []
        for halvings in reversed(range(MAX_HALVINGS + 1)):
            shrink = 2**halvings
            if halvings and len(grey) / shrink < MIN_SIDE:
                continue
            sigma = (shrink - 1) / 2
            blur_size = max(round(5 * sigma) | 1, 3)
            level: Any = cv2.GaussianBlur(picture, (blur_size, blur_size), sigma)
            side = round(len(grey) / shrink)
            if halvings:
                level = cv2.resize(level, (side, side))
            margin = kernels.FIT_RADIUS
            padded = cv2.copyMakeBorder(level, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
            planes = np.empty((side, kernels.TERMS, side), np.float32)
            pixels = np.empty((side, side, kernels.TERMS), np.float32)
            self._expand(padded, planes, pixels)
            levels.append(Level(planes, pixels))
        return levels

    def between(self, previous: list[Level], current: list[Level]) -> tuple[Values, Values]:
        """How far each pixel moved to the right and down, each [side, side]."""
        side = len(previous[0].planes)
        flow_x: Any = np.zeros((side, side), np.float32)
        flow_y: Any = np.zeros((side, side), np.float32)
        for first, second in zip(previous, current, strict=True):
            side = len(first.planes)
            if side != len(flow_x):
                flow_x = cv2.resize(2 * flow_x, (side, side))
                flow_y = cv2.resize(2 * flow_y, (side, side))
            self._refine(first.planes, second.pixels, flow_x, flow_y)
        return flow_x, flow_y
