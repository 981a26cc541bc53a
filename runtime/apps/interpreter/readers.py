"""How each kind of model's scores become a running caption."""

import math
from collections import deque
from typing import Any, Protocol

from signrt.runtime import Classifier, Letter, Recognizer, Settings
from signrt.runtime.arrays import Pixels
from signrt.runtime.results import Prediction
from signrt.runtime.text.ctc_search import BLANK

PAUSE_SECONDS = 1.0  # After this long with no letter, the earlier letters can no longer change.
Letters = tuple[Letter, ...]
Details = dict[str, Any]


class Reader(Protocol):
    """One stream of a model, as the interpreter uses it.

    Attributes:
        provisional: The letters that are shown, but that later frames may revise.
    """

    provisional: Letters

    def push(self, picture: Pixels, time: float) -> tuple[Letters, Details]:
        """Read one frame.

        Args:
            picture: RGB uint8 [height, width, 3].
            time: When it was taken, in seconds.

        Returns:
            The letters that have just become final, and details to show, as JSON holds them. The details are
            empty until the model has seen enough frames.
        """

    def finish(self) -> Letters:
        """End the stream, and return the letters that `push` has not returned yet."""


def open_reader(model: Recognizer | Classifier, settings: Settings) -> Reader:
    """Begin a stream of `model` with `settings`. This is where the two kinds of stream get one interface."""
    return SignReader(model, settings) if isinstance(model, Classifier) else LetterReader(model, settings)


class LetterReader:
    """The Reader for fingerspelling. Letters become final when the signer pauses.

    Args:
        recognizer: The open model.
        settings: How frames are prepared and decoded.
    """

    def __init__(self, recognizer: Recognizer, settings: Settings) -> None:
        self.provisional: Letters = ()
        self._stream = recognizer.stream(settings)
        self._undecoded_times: deque[float] = deque()
        self._decoded_frames = 0
        self._last_letter_time = -math.inf

    def push(self, picture: Pixels, time: float) -> tuple[Letters, Details]:
        """As `Reader.push`. The details are `look_ahead_ms`, `probabilities` and `attention` (0 to 255)."""
        transcript = self._stream.push(picture, time)
        self.provisional = transcript.letters
        self._undecoded_times.append(time)
        if transcript.frames == self._decoded_frames:
            return (), {}
        assert self._stream.scores is not None
        self._decoded_frames = transcript.frames
        frame_time = self._undecoded_times.popleft()
        all_probabilities, all_attention = self._stream.scores
        probabilities = all_probabilities[-1]
        attention = all_attention[-1]
        final: Letters = ()
        if probabilities.argmax() != BLANK:
            self._last_letter_time = frame_time
        elif self.provisional and frame_time - self._last_letter_time >= PAUSE_SECONDS:
            final = self._stream.close_segment()
            self.provisional = ()
        return final, {
            "look_ahead_ms": round(1000 * (time - frame_time)),
            "probabilities": probabilities.astype(float).round(3).tolist(),
            "attention": (attention * (255 / max(attention.max(), 1e-9))).astype(int).tolist(),
        }

    def finish(self) -> Letters:
        """Read the frames within the look-ahead, and return the letters since the last pause."""
        return self._stream.finish().letters


class SignReader:
    """The Reader for classifiers. A sign is typed once it is sure, has been held, and differs from the last.

    Args:
        classifier: The open model.
        settings: How frames are prepared.
    """

    provisional: Letters = ()

    def __init__(self, classifier: Classifier, settings: Settings) -> None:
        self._stream = classifier.stream(settings)
        self._family = classifier.family
        self._recent: deque[tuple[str | None, float]] = deque(maxlen=self._family.hold)
        self._last_label: str | None = None

    def push(self, picture: Pixels, time: float) -> tuple[Letters, Details]:
        """As `Reader.push`. The details are `look_ahead_ms`, `sign`, `probabilities` and any `reason`."""
        prediction = self._stream.push(picture)
        if prediction is None:
            return (), {}
        probabilities = prediction.probabilities.astype(float).round(3).tolist()
        details = {"look_ahead_ms": 0, "sign": prediction.text, "probabilities": probabilities}
        if prediction.reason:
            details["reason"] = prediction.reason
        return self._caption(prediction, time), details

    def _caption(self, prediction: Prediction, time: float) -> Letters:
        label = prediction.label
        family = self._family
        self._recent.append((label if prediction.verdict == "sure" else None, time))
        if label == self._last_label or [held for held, _ in self._recent] != [label] * family.hold:
            return ()
        self._last_label = label
        text = family.captions.get(label.lower(), label if family.spells and len(label) == 1 else f"{label} ")
        if not text:
            return ()
        _, first_time = self._recent[0]
        return (Letter(text, first_time, time, float(prediction.probabilities.max())),)

    def finish(self) -> Letters:
        """Return no letters, since a classifier holds none back."""
        return ()
