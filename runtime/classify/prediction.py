"""A classifier's result, and the names of its classes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from signrt.runtime.classify.families import Family
from signrt.runtime.classify.preparation import Values
from signrt.runtime.errors import InputError
from signrt.runtime.signature import ModelInfo

Verdict = Literal["sure", "maybe", "none"]


class Guess(NamedTuple):
    label: str
    probability: float


@dataclass(frozen=True)
class Prediction:
    """`label` is the likeliest class, and `verdict` where its probability lies among the thresholds."""

    source: str
    frames: int
    label: str
    verdict: Verdict
    classes: tuple[str, ...] = field(repr=False)
    probabilities: Values = field(compare=False, repr=False)

    @classmethod
    def of(cls, source: str, frames: int, scores: Values, info: ModelInfo, family: Family) -> "Prediction":
        best = int(scores.argmax())
        verdict: Verdict = "none"
        if scores[best] > family.maybe:
            verdict = "sure" if scores[best] > family.sure else "maybe"
        return cls(source, frames, info.classes[best], verdict, info.classes, scores)

    @property
    def text(self) -> str:
        return {"sure": self.label, "maybe": f"maybe {self.label}", "none": ""}[self.verdict]

    def top(self, count: int = 5) -> list[Guess]:
        order = np.argsort(-self.probabilities, kind="stable")[:count]
        return [Guess(self.classes[index], float(self.probabilities[index])) for index in order]

    def to_dict(self, count: int = 5) -> dict[str, Any]:
        top = [{"label": label, "probability": round(chance, 6)} for label, chance in self.top(count)]
        return {
            "source": self.source,
            "text": self.text,
            "verdict": self.verdict,
            "frames": self.frames,
            "top": top,
        }


def numbered_classes(count: int) -> tuple[str, ...]:
    return tuple(f"class {number}" for number in range(count))


def with_labels(info: ModelInfo, labels: Sequence[str]) -> ModelInfo:
    if isinstance(labels, str) or not all(isinstance(label, str) and label for label in labels):
        raise InputError("The labels must be a list of names, one for each class.")
    if len(labels) != len(info.classes):
        raise InputError(
            f"The model has {len(info.classes)} classes, but there are {len(labels)} labels. "
            "Give one on each line, in the order of training, with no header."
        )
    return replace(info, classes=tuple(labels))
