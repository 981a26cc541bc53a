"""How each kind of model's scores become a running caption."""

import math
from collections import deque
from typing import Any, Protocol

from signrt.runtime import Classifier, Letter, Recognizer, Settings
from signrt.runtime.arrays import Pixels
from signrt.runtime.results import Prediction
from signrt.runtime.text.ctc_search import BLANK

PAUSE_SECONDS = 1.0  # Of blanks, after which the letters before them can no longer change.
Letters = tuple[Letter, ...]
Details = dict[str, Any]


class Reader(Protocol):
    open: Letters  # Shown, but later frames may revise them.

    def push(self, picture: Pixels, time: float) -> tuple[Letters, Details]:
        """The letters that have become final, and what else there is to show, as JSON holds it."""

    def finish(self) -> Letters: ...


def open_reader(model: Recognizer | Classifier, settings: Settings) -> Reader:
    return SignReader(model, settings) if isinstance(model, Classifier) else LetterReader(model, settings)


class LetterReader:
    def __init__(self, recognizer: Recognizer, settings: Settings) -> None:
        self.open: Letters = ()
        self._stream = recognizer.stream(settings)
        self._undecoded: deque[float] = deque()
        self._decoded = 0
        self._last_letter_time = -math.inf

    def push(self, picture: Pixels, time: float) -> tuple[Letters, Details]:
        transcript = self._stream.push(picture, time)
        self.open = transcript.letters
        self._undecoded.append(time)
        if transcript.frames == self._decoded:
            return (), {}
        assert self._stream.scores is not None
        self._decoded = transcript.frames
        shot = self._undecoded.popleft()
        probabilities, attention = (rows[-1] for rows in self._stream.scores)
        final: Letters = ()
        if probabilities.argmax() != BLANK:
            self._last_letter_time = shot
        elif self.open and shot - self._last_letter_time >= PAUSE_SECONDS:
            final = self._stream.close_segment()
            self.open = ()
        return final, {
            "look_ahead_ms": round(1000 * (time - shot)),
            "probabilities": probabilities.astype(float).round(3).tolist(),
            "attention": (attention * (255 / max(attention.max(), 1e-9))).astype(int).tolist(),
        }

    def finish(self) -> Letters:
        return self._stream.finish().letters


class SignReader:
    """A sign enters the caption once it is sure, has been held, and differs from the one before."""

    open: Letters = ()

    def __init__(self, classifier: Classifier, settings: Settings) -> None:
        self._stream = classifier.stream(settings)
        self._family = classifier.family
        self._recent: deque[tuple[str | None, float]] = deque(maxlen=self._family.hold)
        self._last: str | None = None

    def push(self, picture: Pixels, time: float) -> tuple[Letters, Details]:
        prediction = self._stream.push(picture)
        if prediction is None:
            return (), {}
        probabilities = prediction.probabilities.astype(float).round(3).tolist()
        details = {"look_ahead_ms": 0, "sign": prediction.text, "probabilities": probabilities}
        return self._caption(prediction, time), details

    def _caption(self, prediction: Prediction, time: float) -> Letters:
        label = prediction.label
        family = self._family
        self._recent.append((label if prediction.verdict == "sure" else None, time))
        if label == self._last or [held for held, _ in self._recent] != [label] * family.hold:
            return ()
        self._last = label
        text = family.captions.get(label.lower(), label if family.spells and len(label) == 1 else f"{label} ")
        return (
            (Letter(text, self._recent[0][1], time, float(prediction.probabilities.max())),) if text else ()
        )

    def finish(self) -> Letters:
        return ()
