"""The recognizer that a live app runs, and the changes of it that its user may ask for."""

import logging
from collections.abc import Callable
from time import perf_counter

import numpy as np

from signrt.runtime import Classifier, Recognizer
from signrt.runtime.apps.interpreter.spare_time import expected_wait, spare_time_of
from signrt.runtime.arrays import Pixels
from signrt.runtime.classifier import SignStream
from signrt.runtime.stream import Stream
from signrt.runtime.temporal.window import MAX_WINDOW

log = logging.getLogger(__name__)
MAX_LOOK_AHEAD_SECONDS = 0.8
TIMED_FRAMES = 3
NOISE_SIDE = 224
SPARE_TIME = 1.25  # The camera, the page and the flow need some too.

AnyModel = Recognizer | Classifier
Opener = Callable[[int | None, bool], AnyModel]
Progress = Callable[
    [float], object
]  # It is told the share of the work that is done, and may raise to end it.


class LiveModel:
    """Holds the open model, and replaces it when the window or the precision changes.

    Args:
        opener: Opens the model, given the window and whether to use INT8.
        window: The window to start with, or None for streaming.
        calibrate: Prepares INT8 from frames and reports its progress, or raises. None if the model has no INT8.
        previews: Whether captions that use this model show previews.

    Attributes:
        recognizer: The Recognizer or Classifier that is in use.
        previews: As given.
    """

    def __init__(
        self,
        opener: Opener,
        window: int | None,
        calibrate: Callable[[Pixels, Progress], object] | None = None,
        previews: bool = True,
    ) -> None:
        self.previews = previews
        self._open = opener
        self._calibrate = calibrate
        self._int8 = False
        self.recognizer = _warmed(opener(window, False))

    @property
    def offers_int8(self) -> bool:
        """Whether `use_int8` can speed this model up."""
        model = self.recognizer
        return self._calibrate is not None and model.device == "cpu" and model.precision == "fp32"

    def _replace(self, recognizer: AnyModel) -> None:
        old = self.recognizer
        self.recognizer = _warmed(recognizer)
        spare_time_of(old).drain()
        old.close()

    def use_window(self, window: int | None) -> None:
        """Change to a window of that many frames, or to streaming for None. A failure keeps the old model."""
        if window != self.recognizer.window:
            self._replace(self._open(window, self._int8))

    def open_int8(self, frames: Pixels, progress: Progress) -> AnyModel:
        """Calibrate on RGB `frames` [frames, size, size, 3], and return the INT8 model, for `use_int8`.

        The model in use is left alone, so another thread may do this while it reads.
        """
        assert self._calibrate is not None
        self._calibrate(frames, progress)
        return _warmed(self._open(self.recognizer.window, True))

    def use_int8(self, recognizer: AnyModel) -> None:
        """Change to the model that `open_int8` gave, keeping a window that was chosen in the meantime."""
        window = self.recognizer.window
        self._replace(recognizer)
        self._int8 = True
        self.use_window(window)

    def shorten_lag(self, fps: float) -> None:
        """Change to a window, if streaming and its previews lag too long at `fps` and the machine keeps up with one."""
        lag = self.recognizer.info.look_ahead / fps
        if lag <= MAX_LOOK_AHEAD_SECONDS or not keeps_up(self.recognizer, fps):
            return
        if self.previews and isinstance(self.recognizer, Recognizer):
            lag = min(lag, preview_wait(self.recognizer, fps))
            if lag <= MAX_LOOK_AHEAD_SECONDS:
                return
        window = min(2 * int(MAX_LOOK_AHEAD_SECONDS * fps) + 1, MAX_WINDOW)
        candidate = self._open(window, self._int8)
        if keeps_up(candidate, fps):
            log.info(
                "Streaming would lag %.1f s, so window %d is used. --window 0 keeps streaming.", lag, window
            )
            self._replace(candidate)
        else:
            log.info("This machine cannot keep up with window %d, so streaming is used.", window)
            candidate.close()

    def close(self) -> None:
        """Close the model that is in use."""
        spare_time_of(self.recognizer).drain()
        self.recognizer.close()


def _noise(count: int) -> Pixels:
    return np.random.default_rng(0).integers(0, 256, (count, NOISE_SIDE, NOISE_SIDE, 3), np.uint8)


def _warmed(recognizer: AnyModel) -> AnyModel:
    """Run the model once, because the first run allocates memory and would cost the user frames."""
    try:
        stream = recognizer.stream()
        stream.push(_noise(1)[0])
        if isinstance(stream, Stream):
            stream.finish()  # Until the look-ahead has filled, a push runs only the first layers.
    except BaseException:
        recognizer.close()
        raise
    return recognizer


def keeps_up(recognizer: AnyModel, fps: float) -> bool:
    """Whether `recognizer` reads `fps` frames a second with time to spare. A few frames of noise are timed."""
    return _frame_seconds(recognizer, recognizer.stream()) * SPARE_TIME <= 1 / fps


def preview_wait(recognizer: Recognizer, fps: float) -> float:
    """The seconds by which previews would trail `fps` frames a second, or infinity if there is no room for them."""
    stream = recognizer.stream()
    frame_seconds = _frame_seconds(recognizer, stream)
    began = perf_counter()
    stream.preview()
    return expected_wait(frame_seconds, perf_counter() - began, 1 / fps)


def _frame_seconds(recognizer: AnyModel, stream: Stream | SignStream) -> float:
    # Frames cost their full time only once the stream gives results. In window mode that is sooner.
    look_ahead = recognizer.info.look_ahead
    lag = min(recognizer.window // 2, look_ahead) if recognizer.window else look_ahead
    for frame in _noise(lag + 1):
        stream.push(frame)
    frames = _noise(TIMED_FRAMES)
    began = perf_counter()
    for frame in frames:
        stream.push(frame)
    return (perf_counter() - began) / TIMED_FRAMES
