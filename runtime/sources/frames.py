"""Frames, their checks, and their way to the model's square."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from signrt.runtime.backends.contract import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.settings import Box, Crop, Settings, check_picture_size

CORNER_SIDE = 400


class Frame(NamedTuple):
    """`load` gives the RGB picture. It runs on a worker thread, and not at all for a skipped frame."""

    load: Callable[[], Pixels]
    time: float


@dataclass(frozen=True)
class Source:
    """`crop` and `settings` take the place of the caller's."""

    name: str
    frames: Iterable[Frame]
    crop: Crop | None = None
    settings: Settings | None = None

    def effective(self, settings: Settings) -> Settings:
        settings = self.settings or settings
        return settings if self.crop is None else replace(settings, crop=self.crop)


def checked_pixels(frame: object) -> Pixels:
    expected = "A frame must be an RGB uint8 NumPy array of shape (height, width, 3)"
    if not isinstance(frame, np.ndarray):
        raise InputError(f"{expected}, not a {type(frame).__name__}.")
    if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3:
        raise InputError(f"{expected}, not {frame.dtype} of shape {frame.shape}.")
    check_picture_size(frame.shape[1], frame.shape[0], "The frame")
    return frame


def crop_box(crop: Crop, width: int, height: int) -> Box:
    if isinstance(crop, Box):
        return crop
    side = min(width, height)
    if crop == "corner":
        return Box(0, 0, min(side, CORNER_SIDE), min(side, CORNER_SIDE))
    return (
        Box(0, 0, width, height)
        if crop == "none"
        else Box((width - side) // 2, (height - side) // 2, side, side)
    )


def cropped(picture: Pixels, crop: Crop) -> Pixels:
    """May return a view of `picture`."""
    height, width = picture.shape[:2]
    box = crop_box(crop, width, height)
    left, top = max(box.x, 0), max(box.y, 0)
    right, bottom = min(box.x + box.width, width), min(box.y + box.height, height)
    if left >= right or top >= bottom:
        raise InputError(f"The crop {','.join(map(str, box))} lies outside the {width}x{height} picture.")
    region = picture[top:bottom, left:right]
    if region.shape[:2] == (box.height, box.width):
        return region
    borders = (top - box.y, box.y + box.height - bottom, left - box.x, box.x + box.width - right)
    return np.asarray(cv2.copyMakeBorder(region, *borders, cv2.BORDER_CONSTANT, value=(0, 0, 0)))


def to_model_square(picture: Pixels, crop: Crop, size: int, mirror: bool = False) -> Pixels:
    """May return a view of `picture`."""
    square = cropped(picture, crop)
    if square.shape[:2] != (size, size):
        square = np.asarray(cv2.resize(square, (size, size), interpolation=cv2.INTER_LINEAR))
    return np.asarray(cv2.flip(square, 1)) if mirror else square


class RateLimit:
    """Chooses, by timestamp, at most `fps` evenly spaced frames a second."""

    JITTER = 0.4  # Of a period. Under a half, so that twice the rate keeps exactly every other frame.
    DRIFT = 0.05  # Less lateness is not made up for, so that 59.94 counts as twice 30. Nor is a gap.

    def __init__(self, fps: float) -> None:
        self._period = 1 / fps if fps else 0.0
        self._due = -np.inf

    def admits(self, time: float) -> bool:
        if self._period and time < self._due - self.JITTER * self._period:
            return False
        late = time - self._due
        catches_up = self.DRIFT * self._period < late < (1 - self.JITTER) * self._period
        self._due = (self._due if catches_up or late < 0 else time) + self._period
        return True
