"""Frames, their sources and their rate."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from signrt.runtime.arrays import Pixels, Values
from signrt.runtime.errors import InputError
from signrt.runtime.preprocess.crop import Framing, to_model_square
from signrt.runtime.settings import Crop, Settings, check_picture_size

log = logging.getLogger(__name__)
MAX_HELD_FRAMES = 8  # Bounds the memory of frames that share a time and wait for a later one.


class Frame(NamedTuple):
    """One picture of a source. Its functions run on a worker thread, and not at all for a skipped frame.

    Attributes:
        load: Gives the RGB picture.
        time: In seconds.
        sample_square: A shortcut for `model_square`, given the settings and the size. It may decline with None.
    """

    load: Callable[[], Pixels]
    time: float
    sample_square: Callable[[Settings, int], Pixels | None] | None = None


@dataclass(frozen=True)
class Source:
    """`crop` and `settings` take the place of the caller's.

    `lost` receives the time of each frame that could not be decoded, as `frames` is read. `find_framing`
    looks through a file for the part of its picture that MiCT-RANet should see. `on_attention` is given the
    times of the frames that have just left the model, and its attention to them, [frames, cells].
    """

    name: str
    frames: Iterable[Frame]
    crop: Crop | None = None
    settings: Settings | None = None
    lost: list[float] = field(default_factory=list)
    find_framing: Callable[[], Framing] = field(default=Framing, kw_only=True)
    on_attention: Callable[[Sequence[float], Values], None] | None = field(default=None, kw_only=True)

    def effective(self, settings: Settings) -> Settings:
        """The settings that this source is read with, given the caller's."""
        settings = self.settings or settings
        return settings if self.crop is None else replace(settings, crop=self.crop)

    def framed(self, settings: Settings) -> tuple[Settings, Framing]:
        """As `effective`, but the "auto" crop becomes the signer's square. This may read parts of the file."""
        settings = self.effective(settings)
        framing = self.find_framing()
        if notice := framing.notice(self.name):
            log.info("%s", notice)
        return (
            replace(settings, crop=framing.box) if framing.box and framing.is_moved else settings
        ), framing


def model_square(frame: Frame, settings: Settings, size: int, name: str) -> Pixels:
    """What the model sees of a frame: RGB uint8 [size, size, 3]. Errors call its source `name`."""
    if frame.sample_square and (square := frame.sample_square(settings, size)) is not None:
        return square
    return to_model_square(frame.load(), settings.crop, size, settings.mirror, name)


def checked_pixels(frame: object) -> Pixels:
    """The frame itself, or an InputError unless it is RGB uint8 [height, width, 3] within the size limit."""
    expected = "A frame must be an RGB uint8 NumPy array of shape (height, width, 3)"
    if not isinstance(frame, np.ndarray):
        raise InputError(f"{expected}, not a {type(frame).__name__}.")
    if frame.dtype != np.uint8 or frame.ndim != 3 or frame.shape[2] != 3:
        raise InputError(f"{expected}, not {frame.dtype} of shape {frame.shape}.")
    check_picture_size(frame.shape[1], frame.shape[0], "The frame")
    return frame


def describe_loss(name: str, times: Sequence[float]) -> str:
    """A sentence that says how many frames of a video were lost, and where, given their sorted times."""
    if len(times) == 1:
        return f"{name} is damaged: 1 frame was lost, at {times[0]:.2f} s."
    return f"{name} is damaged: {len(times):,} frames were lost, from {times[0]:.2f} s to {times[-1]:.2f} s."


class RateLimit:
    """Chooses, by timestamp, at most `fps` evenly spaced frames a second."""

    JITTER = 0.4  # Of a period. Under a half, so that twice the rate keeps exactly every other frame.
    NEAREST = (
        0.6  # Of the gap between frames. A frame that is earlier gives way to the next, which is nearer.
    )
    DRIFT = 0.05  # Less lateness is not made up for, so that 59.94 counts as twice 30. Nor is a gap.

    def __init__(self, fps: float) -> None:
        self._period = 1 / fps if fps else 0.0
        self._due = -np.inf
        self._previous = -np.inf

    def admits(self, time: float) -> bool:
        """Whether to keep the next frame, whose timestamp is `time` seconds."""
        tolerance = min(self.JITTER * self._period, self.NEAREST * (time - self._previous))
        self._previous = time
        if self._period and time < self._due - tolerance:
            return False
        late = time - self._due
        catches_up = self.DRIFT * self._period < late < (1 - self.JITTER) * self._period
        self._due = (self._due if catches_up or late < 0 else time) + self._period
        return True


def at_most(fps: float, frames: Iterable[Frame]) -> Iterator[Frame]:
    """The frames that a `RateLimit` keeps, where those that share a time count as spread up to the next."""
    limit = RateLimit(fps)
    time = -np.inf
    spacing = 1 / fps if fps else 0.0
    repeats: list[Frame] = []

    def kept_repeats() -> list[Frame]:
        return [frame for count, frame in enumerate(repeats, 1) if limit.admits(time + count * spacing)]

    try:
        for frame in frames:
            if frame.time == time and len(repeats) < MAX_HELD_FRAMES:
                repeats.append(frame)
                continue
            if frame.time > time > -np.inf:
                spacing = (frame.time - time) / (len(repeats) + 1)
            yield from kept_repeats()
            repeats.clear()
            time = frame.time
            if limit.admits(time):
                yield frame
    except InputError:
        yield from kept_repeats()
        raise
    yield from kept_repeats()
