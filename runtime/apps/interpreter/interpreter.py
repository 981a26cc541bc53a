"""A running caption: its text, the editing keys and recording."""

import math
from collections import deque
from pathlib import Path
from time import perf_counter
from typing import Any

from signrt.runtime import Recognizer, Settings
from signrt.runtime.apps.interpreter.caption import Caption
from signrt.runtime.apps.interpreter.live_model import AnyModel
from signrt.runtime.apps.interpreter.previews import Previewer
from signrt.runtime.apps.interpreter.readers import (
    LetterReader,
    Letters,
    open_reader,
    sign_that_ends,
    typed_signs,
)
from signrt.runtime.apps.interpreter.recorder import Recorder
from signrt.runtime.apps.interpreter.spare_time import spare_time_of
from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.media.frames import RateLimit
from signrt.runtime.model.family import BACKSPACE
from signrt.runtime.text.editing import Key

RATE_FRAMES = 30  # The frame rate that is reported is the mean over this many.


class Interpreter:
    """Turns live frames into a caption that can be edited and recorded. One thread at a time.

    Args:
        recognizer: An open Recognizer or Classifier. The caller closes it.
        settings: How frames are prepared and decoded.
        text: What the caption starts with, or the `caption` of an interpreter that has been flushed.
        held: The `held` of the interpreter that this one takes over from. Without it, the signer may still be
            holding the last sign of `text`.
        previews: Whether to use spare time to show letters that are still within the model's look-ahead.

    Attributes:
        caption: The start of `text`, which only keys can change. `open_letters` follow it.
        frames: How many frames have been pushed.
        recorder: The recording in progress, if any.
    """

    def __init__(
        self,
        recognizer: AnyModel,
        settings: Settings,
        text: str | Caption = "",
        held: str | None = None,
        previews: bool = True,
    ) -> None:
        self.recognizer = recognizer
        self.settings = settings
        self.frames = 0
        self.recorder: Recorder | None = None
        self.caption = text if isinstance(text, Caption) else Caption(text)
        self._last_time = -math.inf
        self._rate_limit = RateLimit(settings.fps)
        self._recent_times: deque[float] = deque(maxlen=RATE_FRAMES)
        self._previewer: Previewer | None = None
        if previews and isinstance(recognizer, Recognizer):  # A classifier has no look-ahead.
            self._previewer = Previewer(spare_time_of(recognizer))
        held = held or sign_that_ends(self.caption.text, recognizer)
        self._reader = open_reader(recognizer, settings, held)

    def _restart(self) -> None:
        self._reader = open_reader(self.recognizer, self.settings, self.held)

    @property
    def held(self) -> str | None:
        """The class of the sign that a classifier typed last, which is not typed again while it is held."""
        return self._reader.held

    @property
    def text(self) -> str:
        """The whole caption, with the latest preview. It changes only when a method is called."""
        return self.caption.text + "".join(letter.char for letter in self._reader.provisional)

    @property
    def provisional(self) -> str:
        """The end of `text` that later frames may still change."""
        _, provisional = self.open_letters
        return "".join(letter.char for letter in provisional)

    @property
    def open_letters(self) -> tuple[Letters, Letters]:
        """The letters since the signer's last pause: those that are settled, and then those that may change."""
        letters = self._reader.provisional
        settled = len(letters) - self._reader.unsettled
        return letters[:settled], letters[settled:]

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
        """As `read`, with the whole `text` and its `provisional` end in the reading too."""
        reading = self.read(picture, time)
        return {"text": self.text, "provisional": self.provisional, **reading}

    def read(self, picture: Pixels, time: float) -> dict[str, Any]:
        """Read one frame.

        Args:
            picture: RGB uint8 [height, width, 3].
            time: When it was taken, in seconds.

        Returns:
            The reading, as JSON holds it: `time`, `frames`, `runtime_ms`, `fps`, the
            details that `Reader.push` gives, and for fingerspelling `text_lag_ms`: how long before this
            frame the newest one that `text` reflects was taken.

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
        if isinstance(self._reader, LetterReader):
            if self._previewer:
                self._previewer.follow(self._reader, time, began)
            details["text_lag_ms"] = round(1000 * self._reader.frames_behind / fps) if fps else 0
        return {**reading, "fps": fps, **details}

    def _settle(self, letters: Letters, picture: Pixels | None = None, time: float = 0.0) -> None:
        for letter in letters:  # Before the recorder, which can fail, so that no text is lost.
            if letter.char == BACKSPACE:
                self._edit("backspace")
            else:
                self.caption.add(letter)
        if self.recorder:
            if picture is not None:
                self.recorder.add_frame(picture, time)
            if picture is None:
                self.recorder.add_finish()
            elif letters and isinstance(self.recognizer, Recognizer):  # Only a pause makes its letters final.
                self.recorder.add_pause()
            self.recorder.add_letters(letters)

    def flush(self) -> None:
        """Read the frames that are still within the look-ahead, and start the model afresh."""
        letters = self._reader.finish()
        self._restart()
        self._settle(letters)

    def press(self, key: Key) -> None:
        """Edit the caption: add a "space" or an "enter", "backspace" over the last sign, or "delete" it all."""
        shown = len(self.caption) + len(self._reader.provisional)
        try:
            self.flush()  # What was signed before the key belongs before it.
        finally:  # The recording may have failed, but the key still counts.
            # Backspace is aimed at the last letter that was shown, so any that the flush found after it go too.
            presses = len(self.caption) - shown + 1 if key == "backspace" else 1
            for _ in range(presses):
                self._edit(key)
        if self.recorder:
            for _ in range(presses):
                self.recorder.add_key(key)

    def _edit(self, key: Key) -> None:
        self.caption.edit(key, typed_signs(self.recognizer).values())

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
