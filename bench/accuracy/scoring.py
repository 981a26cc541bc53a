"""Letter accuracy and its breakdown."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from signrt.runtime.text.alignment import Pair, align

CONFUSIONS_SHOWN = 10
SLOWEST_PACE = 15  # Clips with this many frames a letter, or more, are reported together.


@dataclass
class Errors:
    """Counts of the letters in some labels, and of the edits between those labels and what was read.

    Attributes:
        letters: The labels' characters, spaces included.
        substitutions: Those that were read as another.
        deletions: Those that were missed.
        insertions: Characters that were read but not signed.
    """

    letters: int = 0
    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0

    def add(self, pairs: list[Pair]) -> None:
        """Count one clip, given as the pairs of characters that `align` returns."""
        for label, predicted in pairs:
            self.letters += bool(label)
            self.substitutions += bool(label and predicted and label != predicted)
            self.deletions += not predicted
            self.insertions += not label

    def to_dict(self) -> dict[str, Any]:
        """The counts, and `letter_accuracy`: 100 less the edits per 100 letters, or None with no letters."""
        right = self.letters - self.substitutions - self.deletions - self.insertions
        return {
            "letter_accuracy": round(100 * right / self.letters, 4) if self.letters else None,
            **vars(self),
        }


class Scoreboard:
    """Gathers the errors of many clips: in all, by pair of letters, and by signing speed."""

    def __init__(self) -> None:
        self._total = Errors()
        self._by_pace: defaultdict[int, Errors] = defaultdict(Errors)
        self._pairs: Counter[Pair] = Counter()

    def add(self, label: str, predicted: str, frames: int) -> None:
        """Score the `predicted` text of a clip with this many `frames` against its `label`."""
        pairs = align(label, predicted)
        self._total.add(pairs)
        self._pairs.update(pairs)
        if label:
            self._by_pace[min(max(int(frames / len(label) + 0.5), 1), SLOWEST_PACE)].add(pairs)

    def to_dict(self) -> dict[str, Any]:
        """The totals of `Errors.to_dict`, with `confusions`, `spaces` and `by_frames_per_letter`."""
        confused = [(pair, count) for pair, count in self._pairs.items() if all(pair) and pair[0] != pair[1]]
        confused.sort(key=lambda item: (-item[1], item[0]))
        return self._total.to_dict() | {
            "confusions": [pair._asdict() | {"count": count} for pair, count in confused[:CONFUSIONS_SHOWN]],
            "spaces": {
                "right": self._pairs[Pair(" ", " ")],
                "deleted": self._pairs[Pair(" ", "")],
                "substituted": sum(count for pair, count in confused if pair.label == " "),
                "inserted": self._pairs[Pair("", " ")],
            },
            "by_frames_per_letter": {
                f"{pace}+" if pace == SLOWEST_PACE else str(pace): errors.to_dict()
                for pace, errors in sorted(self._by_pace.items())
            },
        }
