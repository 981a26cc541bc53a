"""Collects a live user's frames, on which INT8 is then calibrated."""

import numpy as np

from signrt.runtime import Settings
from signrt.runtime.arrays import Pixels
from signrt.runtime.preprocess.crop import to_model_square

CALIBRATION_SECONDS = 12
MAX_CALIBRATION_FRAMES = 300


class CalibrationClip:
    """A few seconds of frames, as the model sees them.

    Args:
        size: The side of the model's square input, in pixels.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._squares: list[Pixels] = []
        self._start = 0.0

    def add(self, picture: Pixels, time: float, settings: Settings) -> None:
        """Keep an RGB picture [height, width, 3] from `time` seconds, cropped and mirrored as `settings` say."""
        if not self._squares:
            self._start = time
        self._squares.append(to_model_square(picture, settings.crop, self._size, settings.mirror).copy())

    def seconds_left(self, time: float) -> float:
        """How much longer frames are wanted, once the frame at `time` has been added."""
        return CALIBRATION_SECONDS - (time - self._start)

    def is_complete(self, time: float) -> bool:
        """Whether the clip is long enough without the frame at `time`."""
        count = len(self._squares)
        return count > 0 and (self.seconds_left(time) <= 0 or count >= MAX_CALIBRATION_FRAMES)

    def frames(self) -> Pixels:
        """The clip, as RGB uint8 [frames, size, size, 3]."""
        return np.stack(self._squares)
