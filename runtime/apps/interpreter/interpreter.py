"""A running caption: its text, the editing keys and recording."""

import math
from collections import deque
from pathlib import Path
from time import perf_counter
from typing import Any

from signrt.runtime import Settings
from signrt.runtime.apps.interpreter.live_model import AnyModel
from signrt.runtime.apps.interpreter.readers import Letters, open_reader
from signrt.runtime.apps.interpreter.recorder import Recorder
from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.media.frames import RateLimit
from signrt.runtime.model.family import BACKSPACE

RATE_FRAMES = 30
KEYS = ("space", "enter", "backspace", "delete")


class Interpreter:
    def __init__(self, recognizer: AnyModel, settings: Settings, text: str = "") -> None:
        self.recognizer = recognizer
        self.settings = settings
        self.frames = 0
        self.recorder: Recorder | None = None
        self._frozen = text
        self._time = -math.inf
        self._limit = RateLimit(settings.fps)
        self._recent: deque[float] = deque(maxlen=RATE_FRAMES)
        self._restart()

    def _restart(self) -> None:
        self._reader = open_reader(self.recognizer, self.settings)

    @property
    def text(self) -> str:
        return self._frozen + "".join(letter.char for letter in self._reader.open)

    def admits(self, time: float) -> bool:
        """Whether a frame at this time is wanted, at the target rate. Ask once for each frame."""
        if not (math.isfinite(time) and time >= self._time):
            raise InputError(
                f"Frame times must be finite and never go back, but {time} follows {self._time}."
            )
        self._time = time
        return self._limit.admits(time)

    def push(self, picture: Pixels, time: float) -> dict[str, Any]:
        """The reading after this frame, as JSON holds it."""
        began = perf_counter()
        final, details = self._reader.push(picture, time)
        runtime = perf_counter() - began
        self.frames += 1
        self._recent.append(time)
        self._freeze(final, picture, time)
        span = time - self._recent[0]
        reading = {"time": time, "frames": self.frames, "runtime_ms": round(1000 * runtime, 2)}
        fps = round((len(self._recent) - 1) / span, 1) if span else 0.0
        return {"text": self.text, **reading, "fps": fps, **details}

    def _freeze(self, letters: Letters, picture: Pixels | None = None, time: float = 0.0) -> None:
        for letter in letters:  # Before the recorder, which can fail, so that no text is lost.
            self._frozen = self._frozen[:-1] if letter.char == BACKSPACE else self._frozen + letter.char
        if self.recorder:
            if picture is not None:
                self.recorder.add_frame(picture, time)
            self.recorder.add_letters(letters)

    def flush(self) -> None:
        """Read the frames that are still within the look-ahead, and start the model afresh."""
        letters = self._reader.finish()
        self._restart()
        self._freeze(letters)

    def press(self, key: str) -> None:
        if key not in KEYS:
            raise InputError(f"The key must be one of {', '.join(KEYS)}.")
        if key in ("space", "enter"):  # What was signed before the key belongs before it.
            self.flush()
            self._frozen += " " if key == "space" else "\n"
        else:  # These act on what the user can see.
            letters = self._reader.open
            self._restart()
            self._freeze(letters)
            self._frozen = self._frozen[: -self._last_sign_length()] if key == "backspace" else ""
        if self.recorder:
            self.recorder.add_key(key, self._time)

    def _last_sign_length(self) -> int:
        """A classifier's word goes whole."""
        words = (f"{name} " for name in self.recognizer.info.classes if len(name) > 1)
        return max((len(word) for word in words if self._frozen.endswith(word)), default=1)

    def start_recording(self, parent: Path) -> None:
        if self.recorder is None:
            self.flush()  # So that a replay starts from the same state.
            self.recorder = Recorder(parent, self.recognizer, self.settings)

    def stop_recording(self) -> None:
        if self.recorder is not None:
            try:
                self.flush()
            finally:
                recorder = self.recorder
                self.recorder = None
                recorder.close()
