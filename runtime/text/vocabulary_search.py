"""A beam search that favours the entries of a vocabulary, and marks the letters in which that shows."""

from bisect import insort
from collections.abc import Sequence
from math import exp, log1p
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.results import Letter
from signrt.runtime.settings import Settings
from signrt.runtime.text.ctc_search import (
    BLANK,
    EMPTY,
    MODULUS,
    MULTIPLIER,
    BeamSearch,
    Spelling,
    nodes_after,
    surviving,
)
from signrt.runtime.text.marks import Marker
from signrt.runtime.text.vocabulary import Match, Prefix, Vocabulary, compile_vocabulary

LEAST_CHANCE = 0.002  # No list can bring in a letter to which the model gave less.
MARGIN = 7.0  # A reading whose log probability, with its bonus, is this far behind the best is dropped.
# A gap between letters is a pause if it is long, or if it stands out from the signer's pace.
LONG_PAUSE_SECONDS = 1.0
SHORT_PAUSE_SECONDS = 0.4
PAUSE_TO_PACE = 1.5

# (log probability with the bonus and its loans, text hash, last frame's class, spelling, match)
Hypothesis = tuple[float, int, int, Spelling, Match]


class VocabularySearch(BeamSearch):
    """A `BeamSearch` in which listed words have a bonus. A plain search runs beside it, to tell what that changed.

    Args:
        classes: Each class's character. The first is the blank.
        width: How many readings to keep.
        vocabulary: The listed words, for these classes.
    """

    def __init__(self, classes: Sequence[str], width: int, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._plain = BeamSearch(classes, width)
        super().__init__(classes, width)

    def restart(self) -> None:
        """Forget every frame."""
        super().restart()
        self._plain.restart()
        self._marker = Marker()
        self._hypotheses: list[Hypothesis] = [(0.0, 0, BLANK, EMPTY, self._vocabulary.start)]
        self._all_in_blank = True

    def branch(self) -> "VocabularySearch":
        """A copy that goes on alone."""
        branch = super().branch()
        assert isinstance(branch, VocabularySearch)
        branch._plain = self._plain.branch()
        branch._marker = self._marker.branch()
        return branch

    def extend(self, probabilities: NDArray[np.floating[Any]], spans: Sequence[tuple[float, float]]) -> None:
        """Add frames: their probabilities [frames, classes], and the start and end time of each."""
        before = self._hypotheses
        super().extend(probabilities, spans)
        if self._hypotheses is not before:
            self._rank()

    def commit(self, count: int) -> None:
        """Drop the readings that begin otherwise than the best, as finishing an entry could still make one win."""
        settled = min(self.settled(), count)

        def beginning(spelling: Spelling) -> list[int]:
            return [node[2] for node in nodes_after(spelling, settled)[: count - settled]]

        wanted = beginning(self._beam[0][3])
        self._hypotheses = [each for each in self._hypotheses if beginning(each[3]) == wanted]
        self._rank()

    def _rank(self) -> None:
        """What is shown, and so what is final if the clip ends here, has paid back its loans."""
        repaid = [
            (score - match[0] + match[1], text, last, spelling)
            for score, text, last, spelling, match in self._hypotheses
        ]
        self._beam = sorted(repaid, key=itemgetter(0), reverse=True)

    def context(self, text: int, last: int) -> object:
        """The hypothesis's match, and the times by which a pause after it is judged."""
        *_, spelling, match = next(each for each in self._hypotheses if each[1:3] == (text, last))
        return match, spelling[2:5], spelling[1] > 1 and spelling[0][4]

    def best(self, skip: int = 0) -> tuple[Letter, ...]:
        """As in `BeamSearch`, with `Letter.plain` set wherever the plain search reads something else."""
        return tuple(self._marker.mark(self._best_letters(), self._plain._best_letters())[skip:])

    def _step(self, choices: list[tuple[int, float, float]], start: float, end: float) -> None:
        self._plain._step(choices, start, end)
        # Most frames are sure blanks, which change no reading. Passing over them pays for the second search.
        is_sure_blank = choices[0][0] == BLANK and (len(choices) == 1 or choices[1][1] < LEAST_CHANCE)
        if not (is_sure_blank and self._all_in_blank):
            self._keep_best(self._candidates(choices, start), start, end)
            self._all_in_blank = is_sure_blank

    def _candidates(self, choices: list[tuple[int, float, float]], start: float) -> list[list[Any]]:
        """Each way to extend a hypothesis by a frame, best first. They are keyed as in the plain search."""
        advance = self._vocabulary.advance
        merged: dict[int, list[Any]] = {}
        floor = self._hypotheses[0][0] + choices[0][2] - MARGIN
        for score, text, last, spelling, match in self._hypotheses:
            after_pause = None
            for label, chance, log_chance in choices:
                total = score + log_chance
                # The likeliest class always goes on, so that no reading is lost before it is weighed.
                if (total < floor or chance < LEAST_CHANCE) and label != choices[0][0]:
                    break
                is_new = label != BLANK and label != last
                key = text * MULTIPLIER % MODULUS + label if is_new else text if label else ~text
                if key in merged:
                    equal = merged[key]
                    equal[0] += log1p(exp(total - match[0] - equal[0] + equal[6][0]))
                elif is_new:
                    if after_pause is None:
                        after_pause = self._is_pause(spelling, start)
                    longer = advance(match, label, after_pause)
                    merged[key] = [total - match[0] + longer[0], key, label, last, spelling, chance, longer]
                else:
                    merged[key] = [total, key, label, last, spelling, chance, match]
        return sorted(merged.values(), key=itemgetter(0), reverse=True)

    def _keep_best(self, candidates: list[list[Any]], start: float, end: float) -> None:
        best = candidates[0][0]
        # Of readings that end alike, and so will gain alike, only the best stays. Old doubts would fill the beam.
        by_ending: dict[tuple[int, Prefix], list[Any]] = {}
        for each in candidates:
            if each[0] < best - MARGIN or len(by_ending) == self._width:
                break
            by_ending.setdefault((each[2], each[6][3]), each)
        survivors = list(by_ending.values())
        # Loans must not crowd out the reading that wins if none of the entries is finished.
        if candidates[0][6][0] > candidates[0][6][1]:
            safest = max(candidates, key=lambda each: each[0] - each[6][0] + each[6][1])
            if by_ending.get((safest[2], safest[6][3])) is not safest:
                insort(survivors, safest, key=lambda each: -each[0])
        self._hypotheses = [(*surviving(each, best, start, end), each[6]) for each in survivors]

    def _is_pause(self, spelling: Spelling, time: float) -> bool:
        """Whether a word may end with `spelling`, if the next letter begins at `time`."""
        before, length, label, start, end, _ = spelling
        gap = time - end
        if not length or gap >= LONG_PAUSE_SECONDS or label in self._vocabulary.joiners:
            return True
        return gap >= SHORT_PAUSE_SECONDS and (length == 1 or gap >= PAUSE_TO_PACE * (start - before[4]))


def start_search(classes: Sequence[str], settings: Settings) -> BeamSearch:
    """The search that the settings ask for, over these classes."""
    if not settings.vocabulary:
        return BeamSearch(classes, settings.beam_width)
    vocabulary = compile_vocabulary(tuple(settings.vocabulary), tuple(classes))
    return VocabularySearch(classes, settings.beam_width, vocabulary)
