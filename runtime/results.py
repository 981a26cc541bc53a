"""What the models return."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from signrt.runtime.arrays import Values
from signrt.runtime.errors import BackendError, InputError
from signrt.runtime.settings import Box

Verdict = Literal["sure", "maybe", "none"]


class Scores(NamedTuple):
    """A model's raw outputs for some frames.

    Attributes:
        probabilities: [frames, classes].
        attention: How much each cell of the feature map counted, [frames, cells]. A classifier's is empty.
    """

    probabilities: Values
    attention: Values = np.empty((0, 0), np.float32)

    def checked(self, source: str) -> "Scores":
        """These scores, or a BackendError that names `source` if a probability is not finite."""
        if not np.isfinite(self.probabilities).all():
            raise BackendError(
                f"The model gave non-finite probabilities on {source}. "
                "If it overflows FP16, use --precision fp32; otherwise its weights are damaged."
            )
        return self


@dataclass(frozen=True, slots=True)
class Letter:
    """One character of a transcript.

    Attributes:
        char: The character.
        start: When its first frame begins, in seconds from the clip's first frame.
        end: When its last frame ends.
        confidence: The highest probability, from 0 to 1, that the model gave it in those frames.
        plain: None, unless a vocabulary changed the reading here. Then it is what stood in this letter's place
            without the vocabulary: another letter, several, or "" for none.
    """

    char: str
    start: float
    end: float
    confidence: float
    plain: str | None = None

    @property
    def without_vocabulary(self) -> str:
        """What the plain reading has in this letter's place."""
        return self.char if self.plain is None else self.plain

    def to_dict(self) -> dict[str, Any]:
        """The letter as JSON holds it, with times to the millisecond."""
        return {
            "char": self.char,
            "start": round(self.start, 3),
            "end": round(self.end, 3),
            "confidence": round(self.confidence, 4),
            **({} if self.plain is None else {"plain": self.plain}),
        }


class Alternative(NamedTuple):
    """Another reading of a segment, and its share, from 0 to 1, of the probability of the readings found."""

    text: str
    probability: float


@dataclass(frozen=True, slots=True)
class Segment:
    """What was spelled between two pauses, which is usually one word.

    Attributes:
        text: Its letters, without any spaces at either end.
        start: When its first letter begins, in seconds from the clip's first frame.
        end: When its last letter ends.
        confidence: The mean of its letters' confidences, from 0 to 1.
        letters: The characters of `text`, with their times.
        alternatives: Other readings of the same frames, likeliest first.
    """

    text: str
    start: float
    end: float
    confidence: float
    letters: tuple[Letter, ...]
    alternatives: tuple[Alternative, ...] = ()

    @property
    def plain(self) -> str | None:
        """What was read here without the vocabulary, or None if no vocabulary changed it."""
        if all(letter.plain is None for letter in self.letters):
            return None
        return "".join([letter.without_vocabulary for letter in self.letters]).strip()

    def to_dict(self) -> dict[str, Any]:
        """The segment as JSON holds it. Its letters are left to the transcript's."""
        others = [{"text": text, "probability": round(chance, 4)} for text, chance in self.alternatives]
        return {
            "text": self.text,
            "start": round(self.start, 3),
            "end": round(self.end, 3),
            "confidence": round(self.confidence, 4),
            "alternatives": others,
            **({} if self.plain is None else {"plain": self.plain}),
        }


@dataclass(frozen=True)
class Transcript:
    """What a `Recognizer` read in one clip, or so far in one stream.

    Attributes:
        source: The input's path, or a name in angle brackets if it had none.
        text: The likeliest reading: the segments, with a space between each and the next. A recording's is
            its caption, with the spaces that were typed.
        frames: How many frames have been decoded.
        letters: Every character that was read, with its times. Pauses add no spaces here.
        probabilities: [frames, classes], in a final result under `Settings(keep_probabilities=True)`.
        lost_frames: The time, in seconds, of each frame of a damaged video that could not be decoded.
        unsettled: How many characters at the end of `text` later frames may still change; 0 in a final result.
        segments: The reading, parted where the signer paused.
        crop: The part of a file's picture that the model saw, in its own pixels. None for arrays and streams.
        other_signers: Squares around other people who move, if the "auto" crop had to choose between them.
        crop_moved: Whether the "auto" crop found the signer somewhere other than the centre square.
    """

    source: str
    text: str
    frames: int
    letters: tuple[Letter, ...]
    probabilities: Values | None = field(default=None, compare=False, repr=False)
    lost_frames: tuple[float, ...] = ()
    unsettled: int = field(default=0, compare=False)
    segments: tuple[Segment, ...] = ()
    crop: Box | None = field(default=None, compare=False)
    other_signers: tuple[Box, ...] = field(default=(), compare=False)
    crop_moved: bool = field(default=False, compare=False)

    @property
    def settled(self) -> int:
        """How many characters at the start of `text` no later frame can change."""
        return len(self.text) - self.unsettled

    @property
    def spelling(self) -> str:
        """The letters as one string, whatever the pauses and the least confidence. Accuracy is scored on this."""
        return "".join([letter.char for letter in self.letters])

    @property
    def settled_letters(self) -> int:
        """How many of `letters`, from the first, no later frame can change."""
        count = len(self.letters)
        unsettled = len("".join(self.text[self.settled :].split()))
        while count and (unsettled or self.letters[count - 1].char.isspace()):
            count -= 1
            unsettled -= not self.letters[count].char.isspace()
        return count

    def to_dict(self) -> dict[str, Any]:
        """The transcript as JSON holds it, without the probabilities."""
        letters = [letter.to_dict() for letter in self.letters]
        record = {"source": self.source, "text": self.text, "frames": self.frames, "letters": letters}
        record["segments"] = [segment.to_dict() for segment in self.segments]
        if self.crop:
            record["crop"] = list(self.crop)
        if self.other_signers:
            record["other_signers"] = [list(box) for box in self.other_signers]
        if self.lost_frames:
            times = [round(time, 3) for time in self.lost_frames]
            record["lost_frames"] = {"count": len(times), "times": times}
        return record


class UnreadableSource(InputError):
    """An input that could not be read to its end.

    Attributes:
        partial: The transcript of the frames that came before the fault.
    """

    def __init__(self, message: str, partial: Transcript) -> None:
        super().__init__(message)
        self.partial = partial

    def __reduce__(self) -> tuple[type, tuple[str, Transcript]]:
        return type(self), (str(self), self.partial)


Result = Transcript | UnreadableSource


class Guess(NamedTuple):
    """One class, and its probability from 0 to 1."""

    label: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    """What a `Classifier` made of one input.

    Attributes:
        source: The input's path, or a name in angle brackets if it had none.
        frames: How many frames the input had.
        label: The likeliest class.
        verdict: Whether that class is likely enough to count as the answer, by its family's thresholds.
        classes: The name of every class.
        probabilities: One for each of `classes`.
        reason: Why the verdict is "none" whatever the probabilities are, such as "no hand was found"; or empty.
    """

    source: str
    frames: int
    label: str
    verdict: Verdict
    classes: tuple[str, ...] = field(repr=False)
    probabilities: Values = field(compare=False, repr=False)
    reason: str = ""

    @property
    def text(self) -> str:
        """The answer as it is shown: the label, "maybe" and the label, or nothing."""
        return {"sure": self.label, "maybe": f"maybe {self.label}", "none": ""}[self.verdict]

    def top(self, count: int = 5) -> list[Guess]:
        """The `count` likeliest classes, best first."""
        order = np.argsort(-self.probabilities, kind="stable")[:count]
        return [Guess(self.classes[index], float(self.probabilities[index])) for index in order]

    def to_dict(self, count: int = 5) -> dict[str, Any]:
        """The prediction as JSON holds it, with its `count` likeliest classes."""
        top = [{"label": label, "probability": round(chance, 6)} for label, chance in self.top(count)]
        return {
            "source": self.source,
            "text": self.text,
            "verdict": self.verdict,
            **({"reason": self.reason} if self.reason else {}),
            "frames": self.frames,
            "top": top,
        }
