"""Parts a reading where the signer pauses, while the frames are still coming. The search itself is only watched."""

import math
from collections.abc import Sequence
from copy import copy
from itertools import pairwise, takewhile
from typing import NamedTuple

from signrt.runtime.arrays import Values
from signrt.runtime.results import Alternative, Letter, Segment
from signrt.runtime.text.alternatives import KeyFrames
from signrt.runtime.text.ctc_search import BeamSearch, nodes_after
from signrt.runtime.text.finality import is_final

PAUSE = 0.998  # A second, less what rounding frame times to milliseconds can take off it.
MARGIN = 0.5  # Seconds, on either side of a segment, in which its other readings may have a letter.


class Passage(NamedTuple):
    """All the letters between two pauses, with any spaces at their ends, and their other readings."""

    letters: tuple[Letter, ...]
    alternatives: tuple[Alternative, ...] = ()

    @property
    def text(self) -> str:
        """The letters as they are."""
        return "".join([letter.char for letter in self.letters])

    def segment(self, min_confidence: float = 0.0) -> Segment | None:
        """The passage as a result, or None if it is only spaces or has less confidence than that."""
        shown = [index for index, letter in enumerate(self.letters) if not letter.char.isspace()]
        if not shown:
            return None
        confidence = sum([self.letters[index].confidence for index in shown]) / len(shown)
        if confidence < min_confidence:
            return None
        letters = self.letters[shown[0] : shown[-1] + 1]
        return Segment(
            self.text.strip(), letters[0].start, letters[-1].end, confidence, letters, self.alternatives
        )


class Segmenter:
    """Feeds a search, and closes each segment once it has ended and no later frame can change it.

    It looks once in each second of the clip, so the result does not depend on how the frames are batched.

    Args:
        search: A search that has seen no frames.
        key_frames: Finds the segments' other readings. It has seen no frames either.
        min_confidence: Segments with less confidence are left out.

    Attributes:
        search: As given.
        passages: What has been closed, with nothing left out.
        segments: The closed segments.
    """

    def __init__(self, search: BeamSearch, key_frames: KeyFrames, min_confidence: float = 0.0) -> None:
        self.search = search
        self.passages: list[Passage] = []
        self.segments: list[Segment] = []
        self._key_frames = key_frames
        self._min_confidence = min_confidence
        self._closed = 0  # How many of the search's letters are in `passages`.
        self._closed_until = -math.inf
        self._settled = 0  # How many of them all readings spell, and part, in the same way.
        self._next_look = -math.inf
        self._last_movement = -math.inf
        self._stills: list[tuple[float, float]] = []  # When each long time without movement began and ended.

    def branch(self) -> "Segmenter":
        """A copy that goes on alone."""
        branch = copy(self)
        branch.search = self.search.branch()
        branch.passages = self.passages.copy()
        branch.segments = self.segments.copy()
        branch._key_frames = self._key_frames.branch()
        branch._stills = self._stills.copy()
        return branch

    def extend(
        self, probabilities: Values, spans: Sequence[tuple[float, float]], moved: Sequence[bool]
    ) -> None:
        """Add frames.

        Args:
            probabilities: [frames, classes].
            spans: The start and end time of each.
            moved: Whether each differs from the frame before it by more than noise.
        """
        first = 0
        for count, (start, end) in enumerate(spans, 1):
            if moved[count - 1]:
                if start - self._last_movement >= PAUSE:
                    self._stills.append((self._last_movement, start))
                self._last_movement = start
            if end >= self._next_look or count == len(spans):
                self.search.extend(probabilities[first:count], spans[first:count])
                self._key_frames.extend(probabilities[first:count], spans[first:count])
                first = count
            if end >= self._next_look:
                self._close_what_is_ready(end)
                self._next_look = end + PAUSE

    def finish(self) -> None:
        """Close everything, because no more frames will come."""
        self._close(self._parted(self.search.best(self._closed)), math.inf)

    def reading(self) -> tuple[tuple[Segment, ...], int]:
        """The segments so far, and how many characters at the end of their joined text may still change.

        Those that are still open have no alternatives yet.
        """
        letters = self.search.best(self._closed)
        if not letters:
            return tuple(self.segments), 0
        found = (Passage(part).segment(self._min_confidence) for part in self._parted(letters))
        open_segments = [segment for segment in found if segment]
        # An open segment may yet fall below the least confidence.
        settled_letters = () if self._min_confidence else letters[: self._settled_count() - self._closed]
        settled = [text for part in self._parted(settled_letters) if (text := Passage(part).text.strip())]
        # Each text is counted with the space before it, which the very first one does not have.
        unsettled = sum(len(segment.text) + 1 for segment in open_segments)
        unsettled -= sum(len(text) + 1 for text in settled)
        if unsettled and not (self.segments or settled):
            unsettled -= 1
        return (*self.segments, *open_segments), unsettled

    def _settled_count(self) -> int:
        """Readings that have the same letters may still time them differently, and so pause in other places."""
        self._settled = max(self._settled, self._closed)
        shared = self.search.settled()
        if shared > self._settled:
            first = max(self._settled - 1, self._closed)
            pauses = []
            for _, _, _, spelling in self.search.hypotheses:
                nodes = nodes_after(spelling, first)[: shared - first]
                pauses.append([self._is_pause(a[3], a[4], b[3]) for a, b in pairwise(nodes)])
            agreed = takewhile(lambda column: len(set(column)) == 1, zip(*pauses, strict=True))
            self._settled = first + 1 + len(list(agreed))
        return self._settled

    def _is_pause(self, start: float, end: float, next_start: float) -> bool:
        """Whether a segment ends between a letter, given by its times, and one that begins at `next_start`."""
        if next_start - start < PAUSE:
            return False
        return next_start - end >= PAUSE or any(
            min(ended, next_start) - max(began, start) >= PAUSE
            for began, ended in (*self._stills, (self._last_movement, math.inf))
        )

    def _parted(self, letters: tuple[Letter, ...]) -> list[tuple[Letter, ...]]:
        cuts = [
            index
            for index, (letter, following) in enumerate(pairwise(letters), 1)
            if self._is_pause(letter.start, letter.end, following.start)
        ]
        return [letters[first:last] for first, last in pairwise([0, *cuts, len(letters)]) if last > first]

    def _close_what_is_ready(self, now: float) -> None:
        letters = self.search.best(self._closed)
        parts = self._parted(letters)
        next_start = now
        if parts:
            last = letters[-1]
            # A letter that is still being held has no end yet.
            if last.end >= now or not self._is_pause(last.start, last.end, now):
                next_start = parts.pop()[0].start
        if parts:
            count = self._closed + sum(map(len, parts))
            if is_final(self.search, count, min(parts[-1][-1].end + MARGIN, next_start)):
                self.search.commit(count)
                self._close(parts, next_start)
            else:
                next_start = letters[0].start
        self._key_frames.forget(next_start - MARGIN)
        self._stills = [still for still in self._stills if still[1] > next_start]

    def _close(self, parts: list[tuple[Letter, ...]], next_start: float) -> None:
        starts = [*(part[0].start for part in parts), next_start]
        for part, following in zip(parts, starts[1:], strict=True):
            start = max(part[0].start - MARGIN, self._closed_until)
            end = min(part[-1].end + MARGIN, following)
            passage = Passage(part, self._key_frames.alternatives(Passage(part).text.strip(), start, end))
            self.passages.append(passage)
            if segment := passage.segment(self._min_confidence):
                self.segments.append(segment)
            self._closed += len(part)
            self._closed_until = part[-1].end
