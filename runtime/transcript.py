"""Results."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.errors import InputError


@dataclass(frozen=True, slots=True)
class Letter:
    """Times are seconds from the first frame. `confidence` is the letter's highest probability in them."""

    char: str
    start: float
    end: float
    confidence: float


@dataclass(frozen=True)
class Transcript:
    """`frames` counts those decoded. A final result has `probabilities` if the settings keep them."""

    source: str
    text: str
    frames: int
    letters: tuple[Letter, ...]
    probabilities: NDArray[np.float32] | None = field(default=None, compare=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        letters = [
            {
                "char": x.char,
                "start": round(x.start, 3),
                "end": round(x.end, 3),
                "confidence": round(x.confidence, 4),
            }
            for x in self.letters
        ]
        return {"source": self.source, "text": self.text, "frames": self.frames, "letters": letters}


class UnreadableSource(InputError):
    """An input that could not be read to its end. `partial` holds what came before the fault."""

    def __init__(self, message: str, partial: Transcript) -> None:
        super().__init__(message)
        self.partial = partial

    def __reduce__(self) -> tuple[type, tuple[str, Transcript]]:
        return type(self), (str(self), self.partial)


Result = Transcript | UnreadableSource
