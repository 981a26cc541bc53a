"""A recording's caption, rebuilt from what its frames spell and the keys that were pressed."""

from itertools import pairwise

from signrt.runtime.media.recording import Edit
from signrt.runtime.results import Alternative, Letter, Segment
from signrt.runtime.text.editing import edited
from signrt.runtime.text.segments import PAUSE, Passage


class ReplayedCaption:
    """Give it each part's passages and then its edits, in order.

    Attributes:
        letters: The caption as it was shown. A space or a new line takes the time of its key, and lasts no time.
    """

    def __init__(self) -> None:
        self.letters: list[Letter] = []
        self._starts: list[int] = []  # Where in `letters` each segment begins.
        self._alternatives: dict[tuple[float, str], tuple[Alternative, ...]] = {}
        self._is_correcting = False

    def add(self, passages: list[Passage]) -> None:
        """Add what was spelled between two resets of the model."""
        for index, passage in enumerate(passages):
            if index or not self._goes_on(passage.letters[0].start):
                self._starts.append(len(self.letters))
            self.letters += passage.letters
            self._is_correcting = False
            if segment := passage.segment():
                self._alternatives[segment.start, segment.text] = segment.alternatives

    def _goes_on(self, time: float) -> bool:
        """Whether a letter after a reset belongs to the segment before it. A correction may take its time."""
        spelled = (letter for letter in reversed(self.letters) if not letter.char.isspace())
        last = next(spelled, None)
        return last is not None and (self._is_correcting or time - last.end < PAUSE)

    def apply(self, edit: Edit) -> None:
        """Edit the caption, if this is a key."""
        if edit.action == "finish" or edit.action == "pause":
            return
        text = "".join(letter.char for letter in self.letters)
        changed = edited(text, edit.action)
        time = max(edit.after, 0.0)
        del self.letters[len(changed) :]
        self.letters += [Letter(char, time, time, 1.0) for char in changed[len(text) :]]
        kept = [start for start in self._starts if start < len(self.letters)]
        self._is_correcting = (
            edit.action == "backspace" and kept == self._starts and changed == changed.rstrip()
        )
        self._starts = kept

    def reading(self, min_confidence: float) -> tuple[str, tuple[Segment, ...]]:
        """The text and the segments. The text is the caption as it was shown, so a pause adds no space."""
        text = ""
        segments = []
        for first, last in pairwise([0, *self._starts, len(self.letters)]):
            passage = Passage(tuple(self.letters[first:last]))
            if found := passage.segment():
                # A segment that a key has changed is no longer what its other readings were rivals of.
                passage = passage._replace(alternatives=self._alternatives.get((found.start, found.text), ()))
                segment = passage.segment(min_confidence)
                if segment is None:
                    continue
                segments.append(segment)
            text += passage.text
        return text, tuple(segments)
