"""A running caption: its text, the editing keys and recording."""

import math
from collections import deque
from pathlib import Path
from time import perf_counter
from typing import Any, Literal

from signrt.runtime import Settings
from signrt.runtime.apps.interpreter.live_model import AnyModel
from signrt.runtime.apps.interpreter.readers import Letters, open_reader
from signrt.runtime.apps.interpreter.recorder import Recorder
from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.media.frames import RateLimit
from signrt.runtime.model.family import BACKSPACE

RATE_FRAMES = 30  # The frame rate that is reported is the mean over this many.
Key = Literal["space", "enter", "backspace", "delete"]


class Interpreter:
    """Turns live frames into a caption that can be edited and recorded. One thread at a time.

    Args:
        recognizer: An open Recognizer or Classifier. The caller closes it.
        settings: How frames are prepared and decoded.
        text: What the caption starts with.

    Attributes:
        frames: How many frames have been pushed.
        recorder: The recording in progress, if any.
    """

    def __init__(self, recognizer: AnyModel, settings: Settings, text: str = "") -> None:
        self.recognizer = recognizer
        self.settings = settings
        self.frames = 0
        self.recorder: Recorder | None = None
        self._settled_text = text
        self._last_time = -math.inf
        self._rate_limit = RateLimit(settings.fps)
        self._recent_times: deque[float] = deque(maxlen=RATE_FRAMES)
        self._restart()

    def _restart(self) -> None:
        self._reader = open_reader(self.recognizer, self.settings)

    @property
    def text(self) -> str:
        """The whole caption. Later frames may still revise its last letters."""
        return self._settled_text + "".join(letter.char for letter in self._reader.provisional)

    def admits(self, time: float) -> bool:
        """Whether a frame at `time` seconds is wanted, at the target rate. Ask once for each frame.

        Raises:
            InputError: The time is not finite, or is before the last one.
        """
        if not (math.isfinite(time) and time >= self._last_time):
            raise InputError(
                f"Frame times must be finite and never go back, but {time} follows {self._last_time}."
            )
        self._last_time = time
        return self._rate_limit.admits(time)

    def push(self, picture: Pixels, time: float) -> dict[str, Any]:
        """Read one frame.

        Args:
            picture: RGB uint8 [height, width, 3].
            time: When it was taken, in seconds.

        Returns:
            The reading, as JSON holds it: `text`, `time`, `frames`, `runtime_ms`, `fps`, and the details that
            `Reader.push` gives.

        Raises:
            OSError: The recording cannot be written. The caption has lost nothing.
        """
        began = perf_counter()
        final, details = self._reader.push(picture, time)
        runtime = perf_counter() - began
        self.frames += 1
        self._recent_times.append(time)
        self._settle(final, picture, time)
        span = time - self._recent_times[0]
        reading = {"time": time, "frames": self.frames, "runtime_ms": round(1000 * runtime, 2)}
        fps = round((len(self._recent_times) - 1) / span, 1) if span else 0.0
        return {"text": self.text, **reading, "fps": fps, **details}

    def _settle(self, letters: Letters, picture: Pixels | None = None, time: float = 0.0) -> None:
        for letter in letters:  # Before the recorder, which can fail, so that no text is lost.
            if letter.char == BACKSPACE:
                self._settled_text = self._settled_text[:-1]
            else:
                self._settled_text += letter.char
        if self.recorder:
            if picture is not None:
                self.recorder.add_frame(picture, time)
            self.recorder.add_letters(letters)

    def flush(self) -> None:
        """Read the frames that are still within the look-ahead, and start the model afresh."""
        letters = self._reader.finish()
        self._restart()
        self._settle(letters)

    def press(self, key: Key) -> None:
        """Edit the caption: add a "space" or an "enter", "backspace" over the last sign, or "delete" it all."""
        if key in ("space", "enter"):  # What was signed before the key belongs before it.
            self.flush()
            self._settled_text += " " if key == "space" else "\n"
        else:  # These act on what the user can see.
            letters = self._reader.provisional
            self._restart()
            self._settle(letters)
            if key == "backspace":
                self._settled_text = self._settled_text[: -self._last_sign_length()]
            elif key == "delete":
                self._settled_text = ""
        if self.recorder:
            self.recorder.add_key(key, self._last_time)

    def _last_sign_length(self) -> int:
        """How many characters Backspace removes: one, or the whole of a classifier's word."""
        words = (f"{name} " for name in self.recognizer.info.classes if len(name) > 1)
        return max((len(word) for word in words if self._settled_text.endswith(word)), default=1)

    def start_recording(self, parent: Path) -> None:
        """Record frames, letters and keys into a new folder in `parent`, unless a recording is in progress."""
        if self.recorder is None:
            self.flush()  # So that a replay starts from the same state.
            self.recorder = Recorder(parent, self.recognizer, self.settings)

    def stop_recording(self) -> None:
        """Read the last frames and close the recording, if there is one."""
        if self.recorder is not None:
            try:
                self.flush()
            finally:
                recorder = self.recorder
                self.recorder = None
                recorder.close()
