"""The recognizer that a live app runs, and the changes of it that its user may ask for."""

import logging
from collections.abc import Callable
from time import perf_counter

import numpy as np

from signrt.runtime import Classifier, Recognizer
from signrt.runtime.arrays import Pixels
from signrt.runtime.temporal.window import MAX_WINDOW

log = logging.getLogger(__name__)
MAX_LOOK_AHEAD_SECONDS = 0.8
TIMED_FRAMES = 3
NOISE_SIDE = 224
SPARE_TIME = 1.25  # The camera, the page and the flow need some too.

AnyModel = Recognizer | Classifier
Opener = Callable[[int | None, bool], AnyModel]


class LiveModel:
    """Holds the open model, and replaces it when the window or the precision changes.

    Args:
        opener: Opens the model, given the window and whether to use INT8.
        window: The window to start with, or None for streaming.
        calibrate: Prepares INT8 from frames, or raises. None if the model has no INT8.

    Attributes:
        recognizer: The Recognizer or Classifier that is in use.
    """

    def __init__(
        self, opener: Opener, window: int | None, calibrate: Callable[[Pixels], object] | None = None
    ) -> None:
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
        old.close()

    def use_window(self, window: int | None) -> None:
        """Change to a window of that many frames, or to streaming for None. A failure keeps the old model."""
        if window != self.recognizer.window:
            self._replace(self._open(window, self._int8))

    def use_int8(self, frames: Pixels) -> None:
        """Calibrate on RGB `frames` [frames, size, size, 3] and change to INT8. A failure keeps the old model."""
        assert self._calibrate is not None
        self._calibrate(frames)
        self._replace(self._open(self.recognizer.window, True))
        self._int8 = True

    def shorten_lag(self, fps: float) -> None:
        """Change to a window, if streaming lags too long at `fps` and the machine keeps up with one."""
        lag = self.recognizer.info.look_ahead / fps
        if lag <= MAX_LOOK_AHEAD_SECONDS or not keeps_up(self.recognizer, fps):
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
        self.recognizer.close()


def _noise(count: int) -> Pixels:
    return np.random.default_rng(0).integers(0, 256, (count, NOISE_SIDE, NOISE_SIDE, 3), np.uint8)


def _warmed(recognizer: AnyModel) -> AnyModel:
    """Run the model once, because the first run allocates memory and would cost the user frames."""
    try:
        recognizer.stream().push(_noise(1)[0])
    except BaseException:
        recognizer.close()
        raise
    return recognizer


def keeps_up(recognizer: AnyModel, fps: float) -> bool:
    """Whether `recognizer` reads `fps` frames a second with time to spare. A few frames of noise are timed."""
    stream = recognizer.stream()
    # Frames cost their full time only once the stream gives results. In window mode that is sooner.
    look_ahead = recognizer.info.look_ahead
    lag = min(recognizer.window // 2, look_ahead) if recognizer.window else look_ahead
    for frame in _noise(lag + 1):
        stream.push(frame)
    frames = _noise(TIMED_FRAMES)
    began = perf_counter()
    for frame in frames:
        stream.push(frame)
    return (perf_counter() - began) * SPARE_TIME <= TIMED_FRAMES / fps
