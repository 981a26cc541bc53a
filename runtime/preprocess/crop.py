"""Cuts out the part of a picture that a model sees."""

from typing import NamedTuple

import cv2
import numpy as np

from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.settings import Box, Crop

CORNER_SIDE = 400


class Framing(NamedTuple):
    """The part of a file's picture that a model sees, in the picture's own pixels.

    Attributes:
        box: The rectangle, or None if the picture's size is unknown.
        others: Squares around other people who move, busiest first.
        is_moved: Whether the search for the signer chose `box` instead of the centre square.
    """

    box: Box | None = None
    others: tuple[Box, ...] = ()
    is_moved: bool = False

    def notice(self, name: str) -> str:
        """What the user should know about the choice in the file `name`; empty if there is nothing."""
        if self.box is None or not (self.is_moved or self.others):
            return ""
        chosen, *others = (f"--crop {','.join(map(str, box))}" for box in (self.box, *self.others))
        rest = f" For others who move, try {' or '.join(others)}." if others else ""
        return f"{name}: reading the signer at {chosen}.{rest}"


def crop_box(crop: Crop, width: int, height: int, mirror: bool = False) -> Box:
    """The rectangle that a crop means in a picture of this size.

    "auto" is the centre square, unless a search for the signer has replaced it.
    "corner" is at the top left, where a camera sees the signer's right hand, or
    with `mirror` at the top right.
    """
    if isinstance(crop, Box):
        return crop
    if crop == "none":
        return Box(0, 0, width, height)
    side = min(width, height)
    if crop == "corner":
        side = min(side, CORNER_SIDE)
        return Box(width - side if mirror else 0, 0, side, side)
    return Box((width - side) // 2, (height - side) // 2, side, side)


def cropped(picture: Pixels, crop: Crop, name: str = "", mirror: bool = False) -> Pixels:
    """The crop's rectangle, black where it lies outside the picture. The result may be a view of `picture`.

    `name` is the file that the picture came from, for the error about a crop that misses it. `mirror`
    places the rectangle as for `crop_box`, and flips nothing.
    """
    height, width = picture.shape[:2]
    box = crop_box(crop, width, height, mirror)
    left = max(box.x, 0)
    top = max(box.y, 0)
    right = min(box.x + box.width, width)
    bottom = min(box.y + box.height, height)
    if left >= right or top >= bottom:
        whose = f" of {name}" if name else ""
        raise InputError(
            f"The crop {','.join(map(str, box))} lies outside the {width}x{height} picture{whose}."
        )
    region = picture[top:bottom, left:right]
    if region.shape[:2] == (box.height, box.width):
        return region
    borders = (top - box.y, box.y + box.height - bottom, left - box.x, box.x + box.width - right)
    return np.asarray(cv2.copyMakeBorder(region, *borders, cv2.BORDER_CONSTANT, value=(0, 0, 0)))


def to_model_square(picture: Pixels, crop: Crop, size: int, mirror: bool = False, name: str = "") -> Pixels:
    """The crop resized to [size, size, 3]. It is never a view that would keep a larger picture in memory."""
    square = cropped(picture, crop, name, mirror)
    if square.shape[:2] != (size, size):
        square = np.asarray(cv2.resize(square, (size, size), interpolation=cv2.INTER_LINEAR))
    elif square.shape != picture.shape:
        square = square.copy()
    return np.asarray(cv2.flip(square, 1)) if mirror else square
