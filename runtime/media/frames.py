"""Frames, their sources and their rate."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.settings import Crop, Settings, check_picture_size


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
        """The settings that this source is read with, given the caller's."""
        settings = self.settings or settings
        return settings if self.crop is None else replace(settings, crop=self.crop)


def checked_pixels(frame: object) -> Pixels:
    """The frame itself, or an InputError unless it is RGB uint8 [height, width, 3] within the size limit."""
    expected = "A frame must be an RGB uint8 NumPy array of shape (height, width, 3)"
    if not isinstance(frame, np.ndarray):
        raise InputError(f"{expected}, not a {type(frame).__name__}.")
    if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3:
        raise InputError(f"{expected}, not {frame.dtype} of shape {frame.shape}.")
    check_picture_size(frame.shape[1], frame.shape[0], "The frame")
    return frame


class RateLimit:
    """Chooses, by timestamp, at most `fps` evenly spaced frames a second."""

    JITTER = 0.4  # Of a period. Under a half, so that twice the rate keeps exactly every other frame.
    DRIFT = 0.05  # Less lateness is not made up for, so that 59.94 counts as twice 30. Nor is a gap.

    def __init__(self, fps: float) -> None:
        self._period = 1 / fps if fps else 0.0
        self._due = -np.inf

    def admits(self, time: float) -> bool:
        """Whether to keep the next frame, whose timestamp is `time` seconds."""
        if self._period and time < self._due - self.JITTER * self._period:
            return False
        late = time - self._due
        catches_up = self.DRIFT * self._period < late < (1 - self.JITTER) * self._period
        self._due = (self._due if catches_up or late < 0 else time) + self._period
        return True
