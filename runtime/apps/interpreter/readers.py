"""How each kind of model's scores become a running caption."""

import math
from collections import deque
from dataclasses import replace
from typing import Any, Protocol

from signrt.runtime import Classifier, Letter, Recognizer, Settings
from signrt.runtime.arrays import Pixels
from signrt.runtime.results import Prediction, Transcript
from signrt.runtime.stream import Stream
from signrt.runtime.text.ctc_search import BLANK
from signrt.runtime.text.editing import last_sign

PAUSE_SECONDS = 1.0  # After this long with no letter, the earlier letters can no longer change.
Letters = tuple[Letter, ...]
Details = dict[str, Any]
NO_READING = Transcript("", "", 0, ())


class Reader(Protocol):
    """One stream of a model, as the interpreter uses it.

    Attributes:
        provisional: The letters that are shown, and that `push` has not returned yet.
        unsettled: How many of them, at the end, later frames may still revise.
        held: The class of the sign that was typed last, if it may still be held.
    """

    provisional: Letters
    unsettled: int
    held: str | None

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


def open_reader(model: Recognizer | Classifier, settings: Settings, held: str | None = None) -> Reader:
    """Begin a stream of `model` with `settings`. This is where the two kinds of stream get one interface."""
    return (
        SignReader(model, settings, held) if isinstance(model, Classifier) else LetterReader(model, settings)
    )


def typed_signs(model: Recognizer | Classifier) -> dict[str, str]:
    """What each class of a classifier types. Fingerspelling has no signs but its letters, and gives none."""
    if not isinstance(model, Classifier):
        return {}
    family = model.family
    return {
        label: family.captions.get(label.lower(), label if family.spells and len(label) == 1 else f"{label} ")
        for label in model.info.classes
    }


def sign_that_ends(text: str, model: Recognizer | Classifier) -> str | None:
    """The class of the last sign in a classifier's caption, not counting the space after it."""
    labels = {typed.strip(): label for label, typed in typed_signs(model).items()}
    sign = last_sign(text.rstrip(), labels)
    return labels[sign] if sign else None


class LetterReader:
    """The Reader for fingerspelling. Letters become final when the signer pauses.

    Args:
        recognizer: The open model.
        settings: How frames are prepared and decoded.

    Attributes:
        frames_behind: How many of the newest frames `provisional` does not reflect.
    """

    held: str | None = None

    def __init__(self, recognizer: Recognizer, settings: Settings) -> None:
        self.provisional: Letters = ()
        self.unsettled = 0
        self.frames_behind = 0
        self._reading = NO_READING
        self._preview = NO_READING
        self._segment_began = -math.inf
        self._stream = recognizer.stream(replace(settings, min_confidence=0))  # A caption shows every letter.
        self._undecoded_times: deque[float] = deque()
        self._decoded_frames = 0
        self._last_letter_time = -math.inf

    def push(self, picture: Pixels, time: float) -> tuple[Letters, Details]:
        """As `Reader.push`. The details are `look_ahead_ms`, `probabilities` and `attention` (0 to 255)."""
        transcript = self._stream.push(picture, time)
        self._reading = transcript
        self._undecoded_times.append(time)
        if transcript.frames == self._decoded_frames:
            self._choose_letters()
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
        elif transcript.letters and frame_time - self._last_letter_time >= PAUSE_SECONDS:
            final = self._stream.close_segment()
            self._reading = NO_READING
            self._segment_began = frame_time
        self._choose_letters()
        return final, {
            "look_ahead_ms": round(1000 * (time - frame_time)),
            "probabilities": probabilities.astype(float).round(3).tolist(),
            "attention": (attention * (255 / max(attention.max(), 1e-9))).astype(int).tolist(),
        }

    def finish(self) -> Letters:
        """Read the frames within the look-ahead, and return the letters since the last pause."""
        return self._stream.finish().letters

    @property
    def has_result(self) -> bool:
        """Whether the look-ahead has filled, so that each frame gives a result."""
        return self._decoded_frames > 0

    @property
    def pending(self) -> int:
        """How many frames are within the look-ahead: pushed, but not decoded."""
        return len(self._undecoded_times)

    def branch(self) -> Stream:
        """A copy of the stream, whose `finish` gives a preview for `show`. Another thread may use it."""
        return self._stream.branch()

    def show(self, preview: Transcript) -> None:
        """Show a preview, of this frame or an earlier one, until a later one comes or the stream overtakes it."""
        self._preview = preview
        self._choose_letters()

    def _choose_letters(self) -> None:
        letters = self._reading.letters
        settled = letters[: self._reading.settled_letters]
        lead = max(self._preview.frames - self._decoded_frames, 0)
        if lead:
            # A preview from before a pause still holds the letters that have become final since.
            letters = tuple(letter for letter in self._preview.letters if letter.start >= self._segment_began)
            if [letter.char for letter in letters[: len(settled)]] != [letter.char for letter in settled]:
                # The stream has since settled on other letters, and it has seen more of what followed them.
                letters = settled + tuple(letter for letter in letters if letter.start >= settled[-1].end)
        self.provisional = letters
        self.unsettled = len(letters) - len(settled)
        self.frames_behind = self.pending - lead


class SignReader:
    """The Reader for classifiers. A sign is typed once it is sure, has been held, and differs from the last.

    Args:
        classifier: The open model.
        settings: How frames are prepared.
        held: The class of a sign that is already in the caption. It is typed again only once it has been let go.
    """

    provisional: Letters = ()
    unsettled = 0

    def __init__(self, classifier: Classifier, settings: Settings, held: str | None = None) -> None:
        self._stream = classifier.stream(settings)
        self._family = classifier.family
        self._recent: deque[tuple[str | None, float]] = deque(maxlen=self._family.hold)
        self._typed = typed_signs(classifier)
        self.held = held
        self._is_inherited = held is not None
        self._frames_without_held = 0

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
        if self._is_inherited:
            # After a key, lowering the hand is enough to sign the same again. No other sign need come between.
            is_held = label == self.held and prediction.verdict != "none"
            self._frames_without_held = 0 if is_held else self._frames_without_held + 1
            if self._frames_without_held >= family.hold:
                self.held = None
        if label == self.held or [held for held, _ in self._recent] != [label] * family.hold:
            return ()
        self.held = label
        self._is_inherited = False
        text = self._typed[label]
        if not text:
            return ()
        _, first_time = self._recent[0]
        return (Letter(text, first_time, time, float(prediction.probabilities.max())),)

    def finish(self) -> Letters:
        """Return no letters, since a classifier holds none back."""
        return ()
