"""Changes a live model to INT8: collects its user's frames, and calibrates on them in the background."""

import logging
import math
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Literal

import cv2
import numpy as np
from msgspec import Struct

from signrt.runtime import Settings
from signrt.runtime.apps.interpreter.live_model import AnyModel, LiveModel
from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.preprocess.crop import to_model_square

log = logging.getLogger(__name__)
CALIBRATION_SECONDS = 12
LONGEST_GAP_SECONDS = 1  # A longer gap between frames is an outage, and counts as this long.
MIN_CALIBRATION_FRAMES = 24
MAX_CALIBRATION_FRAMES = 300
# Movement is looked for in a coarse grid, whose cells average a camera's noise away.
GRID_SIDE = 32
CHANGED_LEVELS = 12
CHANGED_CELLS = 3
MOVING_SHARE = 0.2
WORKING = "Calibrating INT8. Captions go on meanwhile, but more slowly."
DONE = "Now using INT8. Start with --precision int8 to use it next time too."


class CalibrationRefused(InputError):
    """The frames cannot give an INT8 model that is known to be right.

    Args:
        message: The cause and the advice, for someone who gave clips.
        live_message: The same, for someone who signed into a camera and has only the page.
    """

    def __init__(self, message: str, live_message: str) -> None:
        super().__init__(message)
        self.live_message = live_message


class CalibrationStatus(Struct):
    """How far a change to INT8 has come.

    Attributes:
        stage: Frames are collected, then worked on; and then INT8 is in use, or was refused.
        progress: How much of this stage is over, from 0 to 1.
        message: A sentence for the user.
    """

    stage: Literal["collecting", "working", "done", "failed"]
    progress: float
    message: str


def check_signing(clips: Sequence[Pixels]) -> None:
    """Raise CalibrationRefused if the clips, each RGB uint8 [frames, size, size, 3], are too short or still."""
    count = sum(map(len, clips))
    if count < MIN_CALIBRATION_FRAMES:
        cause = f"INT8 needs at least {MIN_CALIBRATION_FRAMES} frames, and got {count}."
        raise CalibrationRefused(
            f"{cause} Give more clips, or longer ones.",
            f"{cause} Keep this tab in front, close other programs, set Target FPS to 5 or more, and try again.",
        )
    if sum(_moving_frames(clip) for clip in clips if len(clip)) < MOVING_SHARE * count:
        cause = "INT8 cannot be calibrated on a still picture."
        raise CalibrationRefused(
            f"{cause} Give clips of signing.",
            f"{cause} Try again, and fingerspell inside the square for the whole countdown.",
        )


def _moving_frames(clip: Pixels) -> int:
    """How many frames differ from the clip's usual picture by more than noise or a change of exposure."""
    grids = [cv2.resize(frame, (GRID_SIDE, GRID_SIDE), interpolation=cv2.INTER_AREA) for frame in clip]
    differences = np.array(grids, np.float32) - np.median(np.array(grids), axis=0)
    differences -= np.median(differences, axis=(1, 2), keepdims=True)
    changed = np.abs(differences).max(axis=3) > CHANGED_LEVELS
    return int((changed.sum(axis=(1, 2)) >= CHANGED_CELLS).sum())


class CalibrationClip:
    """A few seconds of frames, as the model sees them.

    Args:
        size: The side of the model's square input, in pixels.

    Attributes:
        seconds_left: How much longer frames are wanted.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._squares: list[Pixels] = []
        self._last_time = 0.0
        self.seconds_left = float(CALIBRATION_SECONDS)

    def add(self, picture: Pixels, time: float, settings: Settings) -> None:
        """Keep an RGB picture [height, width, 3] from `time` seconds, cropped and mirrored as `settings` say."""
        if self._squares:  # After a reconnection, times may jump either way.
            elapsed = min(max(time - self._last_time, 0), LONGEST_GAP_SECONDS)
            self.seconds_left = max(self.seconds_left - elapsed, 0)
        self._last_time = time
        self._squares.append(to_model_square(picture, settings.crop, self._size, settings.mirror).copy())

    @property
    def progress(self) -> float:
        """How much of the clip is there, from 0 to 1."""
        return max(1 - self.seconds_left / CALIBRATION_SECONDS, len(self._squares) / MAX_CALIBRATION_FRAMES)

    def frames(self) -> Pixels:
        """The clip, as RGB uint8 [frames, size, size, 3]."""
        return np.stack(self._squares)


class _Work:
    """One calibration, which runs on the `executor`. Its `result` is the INT8 model."""

    def __init__(self, executor: ThreadPoolExecutor, model: LiveModel, frames: Pixels) -> None:
        self.progress = 0.0
        self._cancelled = threading.Event()
        self.result = executor.submit(self._run, model, frames)

    def _run(self, model: LiveModel, frames: Pixels) -> AnyModel:
        self._report(0)
        check_signing([frames])
        return model.open_int8(frames, self._report)

    def _report(self, progress: float) -> None:
        if self._cancelled.is_set():
            raise CancelledError
        self.progress = progress

    def cancel(self) -> None:
        """End the work at its next step, and close the model if it gives one all the same."""
        self._cancelled.set()
        self.result.add_done_callback(_discard)


def _discard(result: Future[AnyModel]) -> None:
    if result.exception() is None:
        result.result().close()


class Calibrator:
    """Takes a live model to INT8. It outlives a connection. One thread at a time may call it.

    Args:
        model: The model, which stays in use while the work goes on.

    Attributes:
        clip: The frames so far, while they are being collected.
    """

    def __init__(self, model: LiveModel) -> None:
        self._model = model
        self._executor = ThreadPoolExecutor(1, "signrt-calibration")
        self._work: _Work | None = None
        self.clip: CalibrationClip | None = None

    @property
    def status(self) -> CalibrationStatus | None:
        """The progress of the calibration, or None if there is none."""
        if self.clip is not None:
            message = f"Keep fingerspelling: {math.ceil(self.clip.seconds_left)} s to go."
            return CalibrationStatus("collecting", round(self.clip.progress, 3), message)
        if self._work is not None:
            return CalibrationStatus("working", round(self._work.progress, 3), WORKING)
        return None

    @property
    def is_ready(self) -> bool:
        """Whether the work has ended, well or not, so that it is time to call `finish`."""
        return self._work is not None and self._work.result.done()

    def start(self) -> None:
        """Begin to collect frames, unless a calibration is under way. A model without INT8 is an InputError."""
        if not self._model.offers_int8:
            raise InputError("INT8 is not offered for this model, device and precision.")
        if self.status is None:
            self.clip = CalibrationClip(self._model.recognizer.info.input_size)

    def add(self, picture: Pixels, time: float, settings: Settings) -> None:
        """Offer a frame, as for `CalibrationClip.add`. The one that completes the clip starts the work."""
        if self.clip is None:
            return
        self.clip.add(picture, time, settings)
        if self.clip.progress >= 1:
            self._work = _Work(self._executor, self._model, self.clip.frames())
            self.clip = None

    @property
    def has_succeeded(self) -> bool:
        """Whether `finish` will replace the model, whose streams must be finished first."""
        return self._work is not None and self.is_ready and self._work.result.exception() is None

    def finish(self) -> CalibrationStatus:
        """Once `is_ready`, change the model to INT8 if that was accepted, and return the outcome."""
        work = self._work
        assert work is not None
        self._work = None
        try:
            self._model.use_int8(work.result.result())
        except CalibrationRefused as refusal:
            return CalibrationStatus("failed", 1, refusal.live_message)
        except Exception as error:  # Whatever the quantiser raises, the FP32 model still reads.
            log.error("INT8 calibration failed: %s", error)
            return CalibrationStatus("failed", 1, f"INT8 could not be prepared: {error}")
        return CalibrationStatus("done", 1, DONE)

    def cancel(self) -> None:
        """Drop any calibration that is under way. The model stays as it is."""
        if self._work is not None:
            self._work.cancel()
        self._work = None
        self.clip = None

    def close(self) -> None:
        """Cancel, and wait for the step that is running, so that its scratch files are removed."""
        self.cancel()
        self._executor.shutdown()
