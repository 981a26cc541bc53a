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
Open = Callable[[int | None, bool], AnyModel]  # Given the window, and whether to use INT8.


class LiveModel:
    """`calibrate` prepares INT8 from frames, or raises."""

    def __init__(
        self, opener: Open, window: int | None, calibrate: Callable[[Pixels], object] | None = None
    ) -> None:
        self._open = opener
        self._calibrate = calibrate
        self._int8 = False
        self.recognizer = _warmed(opener(window, False))

    @property
    def offers_int8(self) -> bool:
        return self._calibrate is not None and (self.recognizer.device, self.recognizer.precision) == (
            "cpu",
            "fp32",
        )

    def _replace(self, recognizer: AnyModel) -> None:
        old = self.recognizer
        self.recognizer = _warmed(recognizer)
        old.close()

    def use_window(self, window: int | None) -> None:
        if window != self.recognizer.window:
            self._replace(self._open(window, self._int8))

    def use_int8(self, frames: Pixels) -> None:
        assert self._calibrate is not None
        self._calibrate(frames)
        self._replace(self._open(self.recognizer.window, True))
        self._int8 = True

    def shorten_lag(self, fps: float) -> None:
        """Change from streaming to a window, if streaming lags too long and the machine keeps up with one."""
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
        self.recognizer.close()


def _noise(count: int) -> Pixels:
    return np.random.default_rng(0).integers(0, 256, (count, NOISE_SIDE, NOISE_SIDE, 3), np.uint8)


def _warmed(recognizer: AnyModel) -> AnyModel:
    """The first run allocates, and would cost the user frames."""
    try:
        recognizer.stream().push(_noise(1)[0])
    except BaseException:
        recognizer.close()
        raise
    return recognizer


def keeps_up(recognizer: AnyModel, fps: float) -> bool:
    assert isinstance(recognizer, Recognizer)  # Nothing else has a look-ahead.
    stream = recognizer.stream()
    stream.push(_noise(recognizer.lag + 1))
    frames = _noise(TIMED_FRAMES)
    began = perf_counter()
    for frame in frames:
        stream.push(frame)
    return (perf_counter() - began) * SPARE_TIME <= TIMED_FRAMES / fps
