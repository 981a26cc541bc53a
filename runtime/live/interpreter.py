"""A running caption: streams, segments that freeze at pauses, and the editing keys."""

import math
from collections import deque
from pathlib import Path
from time import perf_counter
from typing import Any

from signrt.runtime import Letter, Recognizer, Settings
from signrt.runtime.backends.contract import Pixels
from signrt.runtime.decoder import BLANK
from signrt.runtime.errors import InputError
from signrt.runtime.live.recorder import Recorder
from signrt.runtime.sources.frames import RateLimit

PAUSE_SECONDS = 1.0  # Of blanks, after which the letters before them can no longer change.
RATE_FRAMES = 30
KEYS = ("space", "enter", "backspace", "delete")


class Interpreter:
    def __init__(self, recognizer: Recognizer, settings: Settings, text: str = "") -> None:
        self.recognizer, self.settings = recognizer, settings
        self.frames = 0
        self.recorder: Recorder | None = None
        self._frozen, self._time = text, -math.inf
        self._limit = RateLimit(settings.fps)
        self._recent: deque[float] = deque(maxlen=RATE_FRAMES)
        self._restart()

    def _restart(self) -> None:
        self._stream = self.recognizer.stream(self.settings)
        self._open: tuple[Letter, ...] = ()
        self._undecoded: deque[float] = deque()
        self._decoded, self._last_letter_time = 0, -math.inf

    @property
    def text(self) -> str:
        return self._frozen + "".join(letter.char for letter in self._open)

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
        transcript = self._stream.push(picture, time)
        runtime = perf_counter() - began
        self._open, self.frames = transcript.letters, self.frames + 1
        self._undecoded.append(time)
        self._recent.append(time)
        if self.recorder:
            self.recorder.add_frame(picture, time)
        span = time - self._recent[0]
        reading = {"time": time, "frames": self.frames, "runtime_ms": round(1000 * runtime, 2)}
        details: dict[str, Any] = {"fps": round((len(self._recent) - 1) / span, 1) if span else 0.0}
        if transcript.frames > self._decoded:
            self._decoded = transcript.frames
            details |= self._describe_frame(self._undecoded.popleft(), time)
        return {"text": self.text, **reading, **details}

    def _describe_frame(self, shot: float, now: float) -> dict[str, Any]:
        assert self._stream.scores is not None
        probabilities, attention = (rows[-1] for rows in self._stream.scores)
        if probabilities.argmax() != BLANK:
            self._last_letter_time = shot
        elif self._open and shot - self._last_letter_time >= PAUSE_SECONDS:
            self._freeze(self._stream.close_segment())
        return {
            "look_ahead_ms": round(1000 * (now - shot)),
            "probabilities": probabilities.astype(float).round(3).tolist(),
            "attention": (attention * (255 / max(attention.max(), 1e-9))).astype(int).tolist(),
        }

    def _freeze(self, letters: tuple[Letter, ...]) -> None:
        self._frozen, self._open = self._frozen + "".join(letter.char for letter in letters), ()
        if self.recorder:
            self.recorder.add_letters(letters)

    def flush(self) -> None:
        """Read the frames that are still within the look-ahead, and start the model afresh."""
        self._freeze(self._stream.finish().letters)
        self._restart()

    def press(self, key: str) -> None:
        if key not in KEYS:
            raise InputError(f"The key must be one of {', '.join(KEYS)}.")
        if key in ("space", "enter"):  # What was signed before the key belongs before it.
            self.flush()
            self._frozen += " " if key == "space" else "\n"
        else:  # These act on what the user can see.
            self._freeze(self._open)
            self._restart()
            self._frozen = self._frozen[:-1] if key == "backspace" else ""
        if self.recorder:
            self.recorder.add_key(key, self._time)

    def start_recording(self, parent: Path) -> None:
        if self.recorder is None:
            self.flush()  # So that a replay starts from the same state.
            self.recorder = Recorder(parent, self.recognizer, self.settings)

    def stop_recording(self) -> None:
        if self.recorder is not None:
            try:
                self.flush()
            finally:
                recorder, self.recorder = self.recorder, None
                recorder.close()
