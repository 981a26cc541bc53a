"""The pyramid: a picture at several sizes, so that a fast movement is short at the smallest."""

import cv2
import numpy as np

from signrt.runtime.arrays import Pixels, Values
from signrt.runtime.preprocess.farneback.lanes import WIDTH, helper, load, spread, store

MAX_HALVINGS = 3
MIN_SIDE = 32


def count_levels(side: int) -> int:
    """How many sizes a picture of this side has. Level 0 is the picture, and each level halves the one before."""
    return 1 + sum(side >> level >= MIN_SIDE for level in range(1, MAX_HALVINGS + 1))


def _filters() -> tuple[Values, tuple[int, ...]]:
    """For each level, OpenCV's blur and its bilinear shrinking as one filter; and each filter's length."""
    filters = []
    for level in range(MAX_HALVINGS + 1):
        sigma = (2**level - 1) / 2
        blur = cv2.getGaussianKernel(max(round(5 * sigma) | 1, 3), sigma).ravel()
        # Shrinking by an even factor averages the two pixels in the middle.
        filters.append(np.convolve(blur, [0.5, 0.5]) if level else blur)
    padded = [np.pad(taps, (0, len(filters[-1]) - len(taps))) for taps in filters]
    return np.array(padded, np.float32), tuple(map(len, filters))


FILTERS, FILTER_LENGTHS = _filters()


@helper
def shrink(grey: Pixels, level: int, picture: Values, line: Values) -> None:
    """Write one level of `grey`, [side, side], to the top left of `picture`. `line` is scratch for one row."""
    side = len(grey)
    length = FILTER_LENGTHS[level]
    first_tap = ((1 << level) - length) // 2  # This centres the filter on the pixels that it replaces.
    for y in range(side >> level):
        for x in range(0, side, WIDTH):
            total = spread(0)
            for tap in range(length):
                # The picture is mirrored at its edges, about the outermost pixels.
                row = side - 1 - abs(side - 1 - abs((y << level) + first_tap + tap))
                total = total + FILTERS[level, tap] * load(grey, (row, x))
            store(picture, (y, x), total)
    for y in range(side >> level):
        _copy_mirrored(picture, y, side, length // 2, line)
        for x in range(0, side, WIDTH):
            total = spread(0)
            for tap in range(length):
                total = total + FILTERS[level, tap] * load(line, (WIDTH + x + first_tap + tap,))
            store(picture, (y, x), total)
        if level:
            for x in range(side >> level):
                picture[y, x] = picture[y, x << level]


@helper
def _copy_mirrored(picture: Values, y: int, side: int, margin: int, line: Values) -> None:
    """Copy a row to `line` from column `WIDTH` on, with `margin` mirrored values on each side."""
    for x in range(0, side, WIDTH):
        store(line, (WIDTH + x,), load(picture, (y, x)))
    for distance in range(1, margin + 1):
        line[WIDTH - distance] = picture[y, distance]
        line[WIDTH + side - 1 + distance] = picture[y, side - 1 - distance]


@helper
def enlarge(small: Values, side: int, large: Values, line: Values) -> None:
    """Carry a flow, [side, 2, side], to the next larger level: resize it bilinearly, and double it."""
    for y in range(2 * side):
        near = y // 2
        far = min(near + 1, side - 1) if y % 2 else max(near - 1, 0)
        for axis in range(2):
            for x in range(0, side, WIDTH):
                store(line, (1 + x,), 1.5 * load(small, (near, axis, x)) + 0.5 * load(small, (far, axis, x)))
            line[0] = line[1]
            line[side + 1] = line[side]
            for x in range(side):
                middle = np.float32(0.75) * line[x + 1]
                large[y, axis, 2 * x] = middle + np.float32(0.25) * line[x]
                large[y, axis, 2 * x + 1] = middle + np.float32(0.25) * line[x + 2]
