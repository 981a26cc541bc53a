"""Incremental beam search over CTC scores. A beam of one is greedy decoding."""

from collections.abc import Sequence
from copy import copy
from itertools import takewhile
from math import exp, log1p
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.results import Letter

BLANK = 0
# Texts are compared by a rolling hash, so that a frame costs the same however long the text has grown.
MODULUS = 2**61 - 1
MULTIPLIER = 0x9E3779B97F4A7C15F39CC0605CEDC835 % MODULUS

# Plain tuples keep the inner loop fast. A spelling is a linked list that hypotheses share:
# (the spelling before, length, class, start, end, confidence).
Spelling = tuple[Any, int, int, float, float, float]
EMPTY: Spelling = (None, 0, BLANK, 0.0, 0.0, 0.0)
LAST_CLASS = itemgetter(2)  # Of a hypothesis.


class BeamSearch:
    """The likeliest readings of the frames so far.

    CTC gives each frame a letter or a blank. A reading drops the blanks and merges a letter's repeats.

    Args:
        classes: Each class's character. The first is the blank.
        width: How many readings to keep.
    """

    def __init__(self, classes: Sequence[str], width: int) -> None:
        self._classes = classes
        self._width = width
        self.restart()

    def restart(self) -> None:
        """Forget every frame."""
        # (log probability, text hash, last frame's class, spelling), best first
        self._beam: list[tuple[float, int, int, Spelling]] = [(0.0, 0, BLANK, EMPTY)]
        self._shown: list[Spelling] = []
        self._letters: list[Letter] = []
        self._settled = 0
        # For spellings that were looked at lately, by identity: their first class after the settled ones.
        self._first_unsettled: dict[int, tuple[Spelling, int]] = {}

    def branch(self) -> "BeamSearch":
        """A copy that goes on alone."""
        branch = copy(self)
        branch._shown = self._shown.copy()
        branch._letters = self._letters.copy()
        return branch

    def extend(self, probabilities: NDArray[np.floating[Any]], spans: Sequence[tuple[float, float]]) -> None:
        """Add frames: their probabilities [frames, classes], and the start and end time of each."""
        likeliest = np.argsort(-probabilities, axis=1, kind="stable")[:, : self._width]
        chances = probabilities[np.arange(len(likeliest))[:, None], likeliest].astype(np.float64)
        logs = np.log(np.maximum(chances, np.finfo(np.float64).tiny))
        for *choices, span in zip(likeliest.tolist(), chances.tolist(), logs.tolist(), spans, strict=True):
            self._step(list(zip(*choices, strict=True)), *span)

    def _step(self, choices: list[tuple[int, float, float]], start: float, end: float) -> None:
        if self._is_unchanged_by(choices):
            return
        # A hypothesis is a text, and whether a blank follows it. Its key is the text's hash, inverted after a blank.
        merged: dict[int, list[Any]] = {}
        for score, text, last, spelling in self._beam:
            shifted = text * MULTIPLIER % MODULUS
            for label, chance, log_chance in choices:
                key = ~text if label == BLANK else text if label == last else shifted + label
                # The beam is sorted, so the first path is the likeliest, and its timing stays.
                if key in merged:
                    equal = merged[key]
                    equal[0] += log1p(exp(score + log_chance - equal[0]))
                else:
                    merged[key] = [score + log_chance, key, label, last, spelling, chance]
        survivors = sorted(merged.values(), key=itemgetter(0), reverse=True)[: self._width]
        best = survivors[0][0]
        self._beam = [surviving(candidate, best, start, end) for candidate in survivors]

    def _is_unchanged_by(self, choices: list[tuple[int, float, float]]) -> bool:
        """Whether a frame is so surely a blank that every hypothesis just goes on with it, as most frames are.

        The hypotheses must all end in a blank, so that none merge. Even the best with a letter must then fall
        below the worst with a blank.
        """
        if choices[0][0] != BLANK or len(self._beam) < self._width:
            return False
        if len(choices) > 1 and choices[1][2] >= self._beam[-1][0] + choices[0][2]:
            return False
        return not any(map(LAST_CLASS, self._beam))  # The blank is class 0.

    def commit(self, count: int) -> None:
        """Hear that the best reading's first `count` letters were found final. A plain search need do nothing."""

    def settled(self) -> int:
        """How many leading letters all the readings share. Every later reading extends one of these."""
        spellings = [hypothesis[3] for hypothesis in self._beam]
        if self._agree_on_next_letter(spellings):
            endings = [_classes_after(spelling, self._settled) for spelling in spellings]
            columns = zip(*endings, strict=False)
            self._settled += sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))
            self._first_unsettled = {}
        return self._settled

    def _agree_on_next_letter(self, spellings: list[Spelling]) -> bool:
        """A doubt can last for hours of text, so each call walks back only to where the one before began."""
        known = self._first_unsettled
        self._first_unsettled = {}
        firsts = set()
        for spelling in spellings:
            if spelling[1] <= self._settled:
                return False
            node = spelling
            while node[1] > self._settled + 1 and id(node) not in known:
                node = node[0]
            first = known[id(node)][1] if id(node) in known else node[2]
            firsts.add(first)
            # The last letter's node is replaced for as long as the letter lasts, so its parent is noted too.
            for noted in (spelling, spelling[0]):
                if noted[1] > self._settled:
                    self._first_unsettled[id(noted)] = (noted, first)
        return len(firsts) == 1

    @property
    def hypotheses(self) -> Sequence[tuple[float, int, int, Spelling]]:
        """The beam, best first: each reading's log probability, text hash, last frame's class and spelling."""
        return self._beam

    def context(self, text: int, last: int) -> object:
        """What decides how a hypothesis scores later frames, apart from its last frame's class. Here, nothing."""
        return None

    def best(self, skip: int = 0) -> tuple[Letter, ...]:
        """The likeliest reading so far, less its first `skip` letters."""
        return tuple(self._best_letters()[skip:])

    def _best_letters(self) -> list[Letter]:
        """Only the letters that changed since the last call are rebuilt."""
        spelling = self._beam[0][3]
        changed = []
        while (length := spelling[1]) and not (
            length <= len(self._shown) and self._shown[length - 1] is spelling
        ):
            changed.append(spelling)
            spelling = spelling[0]
        changed.reverse()
        self._shown[length:] = changed
        self._letters[length:] = [Letter(self._classes[node[2]], *node[3:]) for node in changed]
        return self._letters


def surviving(
    candidate: list[Any], best: float, start: float, end: float
) -> tuple[float, int, int, Spelling]:
    """The hypothesis that a candidate becomes once its frame, from `start` to `end`, is part of its spelling."""
    total, key, label, last, spelling, chance = candidate[:6]
    if label == BLANK:
        key = ~key
    elif label == last:
        spelling = (spelling[0], spelling[1], label, spelling[3], end, max(chance, spelling[5]))
    else:
        spelling = (spelling, spelling[1] + 1, label, start, end, chance)
    return total - best, key, label, spelling


def nodes_after(spelling: Spelling, count: int) -> list[Spelling]:
    """The nodes of a spelling's letters, without the first `count`."""
    nodes = []
    while spelling[1] > count:
        nodes.append(spelling)
        spelling = spelling[0]
    return nodes[::-1]


def _classes_after(spelling: Spelling, count: int) -> list[int]:
    """The classes of a spelling's letters, without the first `count`."""
    return [node[2] for node in nodes_after(spelling, count)]
