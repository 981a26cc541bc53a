"""A segment's other readings.

The main search cannot give them: late in a file, its beam is full of variants of earlier words. So each segment
gets a short search of its own, over one frame from each run of frames that have the same likeliest class.
"""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from math import exp
from typing import NamedTuple

import numpy as np

from signrt.runtime.arrays import Values
from signrt.runtime.results import Alternative
from signrt.runtime.text.ctc_search import BLANK, BeamSearch, nodes_after

LEAST_PROBABILITY = 0.001


class KeyFrame(NamedTuple):
    """The frame that stands for a run: a letter's surest, or the one that is least surely a blank."""

    label: int
    weight: float
    time: float
    probabilities: Values


class KeyFrames:
    """The key frames of the segments that are still open.

    Args:
        classes: Each class's character. The first is the blank.
        width: How many readings a segment's search keeps.
    """

    def __init__(self, classes: Sequence[str], width: int) -> None:
        self._classes = classes
        self._width = width
        self._frames: list[KeyFrame] = []
        self._label: int | None = None

    def branch(self) -> "KeyFrames":
        """A copy that goes on alone."""
        branch = copy(self)
        branch._frames = self._frames.copy()
        return branch

    def extend(self, probabilities: Values, spans: Sequence[tuple[float, float]]) -> None:
        """Add frames: their probabilities [frames, classes], and the start and end time of each."""
        labels = probabilities.argmax(1).tolist()
        peaks = probabilities.max(1).tolist()
        frames = self._frames
        for index, label in enumerate(labels):
            weight = -peaks[index] if label == BLANK else peaks[index]
            if label == self._label:
                if weight <= frames[-1].weight:
                    continue
                frames.pop()
            frames.append(KeyFrame(label, weight, spans[index][0], probabilities[index].copy()))
            self._label = label

    def forget(self, before: float) -> None:
        """Drop the frames before a time. A run of blanks ends here, so that a long pause has several frames."""
        self._frames = [frame for frame in self._frames if frame.time >= before]
        if self._label == BLANK or not self._frames:
            self._label = None

    def alternatives(self, text: str, start: float, end: float) -> tuple[Alternative, ...]:
        """The readings, other than `text`, of the frames from `start` up to `end`, likeliest first."""
        rows = [frame.probabilities for frame in self._frames if start <= frame.time < end]
        if not rows or self._width == 1:
            return ()
        search = BeamSearch(self._classes, self._width)
        search.extend(np.array(rows), [(0.0, 0.0)] * len(rows))
        weights: defaultdict[str, float] = defaultdict(float)
        for score, _, _, spelling in search.hypotheses:
            weights["".join(self._classes[node[2]] for node in nodes_after(spelling, 0)).strip()] += exp(
                score
            )
        total = sum(weights.values())
        return tuple(
            Alternative(other, weights[other] / total)
            for other in sorted(weights, key=weights.__getitem__, reverse=True)
            if other not in ("", text) and weights[other] / total >= LEAST_PROBABILITY
        )
