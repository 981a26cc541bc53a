"""Marks the letters in which a reading with a vocabulary differs from the plain reading of the same frames."""

from collections.abc import Sequence
from copy import copy
from math import inf

from signrt.runtime.results import Letter
from signrt.runtime.text.alignment import align


class Marker:
    """Compares two readings as they grow. Each call looks only at the letters that changed since the last."""

    def __init__(self) -> None:
        self._marked: list[Letter] = []
        # Where the readings agreed, with no difference just before: each one's position and letter.
        self._agreed: list[tuple[int, Letter, int, Letter]] = []

    def branch(self) -> "Marker":
        """A copy that goes on alone."""
        branch = copy(self)
        branch._marked = self._marked.copy()
        branch._agreed = self._agreed.copy()
        return branch

    def mark(self, letters: Sequence[Letter], plain: Sequence[Letter]) -> Sequence[Letter]:
        """Set `Letter.plain` wherever the readings differ.

        Args:
            letters: The reading with the vocabulary, from `BeamSearch.best`. That gives new objects for a letter
                that has changed and for all those after it.
            plain: The plain reading, likewise.

        Returns:
            `letters`, with marks from which the plain reading's text can be rebuilt. The next call changes it.
        """
        if not letters:
            return letters
        here, there = self._last_agreement(letters, plain)
        marked = self._marked
        marked[here:] = letters[here:]
        # Letters are the same if they have one character at one time. What lies between two such is a difference.
        from_here = here
        from_there = there
        while here < len(letters) and there < len(plain):
            ours = letters[here]
            theirs = plain[there]
            if ours.char == theirs.char and ours.start <= theirs.end and theirs.start <= ours.end:
                if here == from_here and there == from_there:
                    self._agreed.append((here, ours, there, theirs))
                else:
                    self._mark_difference(from_here, here, plain[from_there:there])
                from_here = here = here + 1
                from_there = there = there + 1
            elif ours.end <= theirs.end:
                here += 1
            else:
                there += 1
        if from_here < len(letters) or from_there < len(plain):
            self._mark_difference(from_here, len(letters), plain[from_there:])
        return marked

    def _last_agreement(self, letters: Sequence[Letter], plain: Sequence[Letter]) -> tuple[int, int]:
        """The positions from which to compare again."""
        while self._agreed:
            here, ours, there, theirs = self._agreed.pop()
            if (
                here < len(letters)
                and there < len(plain)
                and letters[here] is ours
                and plain[there] is theirs
            ):
                return here, there
        return 0, 0

    def _mark_difference(self, first: int, stop: int, replaced: Sequence[Letter]) -> None:
        """Mark the letters from `first` to before `stop`, for which the plain reading has `replaced`."""
        marked = self._marked
        ours = "".join([letter.char for letter in marked[first:stop]])
        remaining = iter(replaced)
        index = first
        ahead = ""  # Dropped letters that go with the next one.
        for kept, was in align(ours, "".join([letter.char for letter in replaced])):
            theirs = next(remaining) if was else None
            if kept:
                self._set_plain(index, ahead + was)
                ahead = ""
                index += 1
            elif theirs is not None:
                # A dropped letter goes with the nearer of its neighbours, which keeps it in its own word.
                since = theirs.start - marked[index - 1].end if index else inf
                until = marked[index].start - theirs.end if index < len(marked) else inf
                if ahead or until < since:
                    ahead += was
                else:
                    self._set_plain(index - 1, marked[index - 1].without_vocabulary + was)
        if ahead:
            self._set_plain(index, ahead + marked[index].char)

    def _set_plain(self, index: int, plain: str) -> None:
        letter = self._marked[index]
        if plain != letter.without_vocabulary:
            self._marked[index] = Letter(letter.char, letter.start, letter.end, letter.confidence, plain)
