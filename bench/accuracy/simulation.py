"""Made-up words, and the probabilities that a model with the author's error rates might give for them.

Only the three rates are published. All else here is an assumption, which docs/vocabulary.md lists.
"""

from collections.abc import Collection
from string import ascii_lowercase

import numpy as np

from signrt.runtime.arrays import Values
from signrt.runtime.text.ctc_search import BLANK

CLASSES = ("", " ", "&", "'", ".", "@", *ascii_lowercase)
LETTERS = np.arange(CLASSES.index("a"), len(CLASSES))
FPS = 30
# For each letter that is signed. These are the author's rates.
SUBSTITUTIONS = 0.087
DELETIONS = 0.135
INSERTIONS = 0.034
# Shares of a frame's probability. Each is drawn from its range evenly on a logarithmic scale.
TRUTH_IN_ERROR = (0.01, 0.4)  # What the truth keeps where the model is wrong.
RIVAL = (
    0.001,
    0.3,
)  # What a wrong letter takes beside any letter, and what the blank takes beside a right one.
BACKGROUND = (0.0001, 0.03)  # What all the classes share at random, in every frame.
HOPELESS = 0.15  # The share of errors in which the truth keeps nothing but its part of the background.
PHANTOMS = 0.15  # The share of gaps that hold a faint wrong letter, which looks just like a deleted one.

ONSETS = [*"bbcddfghjkkllmmnnprrssttvwyz", "br", "ch", "cl", "dr", "gr", "sh", "st", "th", "tr"]
VOWELS = [*"aaaaeeeeiiiooou", "ai", "ee", "ia", "ou"]
CODAS = [*[""] * 14, *"lmnnrrst", "ck", "ll", "nd"]


def make_words(random: np.random.Generator, count: int, unlike: Collection[str] = ()) -> list[str]:
    """`count` different words of 3 to 10 letters that can be pronounced, none of which is in `unlike`."""
    words: dict[str, None] = {}
    while len(words) < count:
        syllables = random.choice([1, 2, 3], p=[0.2, 0.55, 0.25])
        word = "".join(parts[random.integers(len(parts))] for parts in [ONSETS, VOWELS, CODAS] * syllables)
        if 3 <= len(word) <= 10 and word not in unlike:
            words[word] = None
    return list(words)


def simulate(random: np.random.Generator, word: str) -> Values:
    """The probabilities [frames, classes] for one signing of a word, with a few blank frames at either end."""
    frames: list[dict[int, float]] = []
    for char in word:
        frames += _gap(random)
        frames += _letter(random, CLASSES.index(char))
    frames += _gap(random)
    probabilities = np.zeros((len(frames), len(CLASSES)))
    for row, shares in zip(probabilities, frames, strict=True):
        row[list(shares)] = list(shares.values())
        background = _draw(random, BACKGROUND)
        row *= 1 - background
        row += background * random.dirichlet(np.full(len(CLASSES), 0.2))
    return probabilities.astype(np.float32)


def _letter(random: np.random.Generator, true: int) -> list[dict[int, float]]:
    """A letter's frames: the spike that CTC models give, and for half of the right letters a weaker second one."""
    wrong, rival = random.choice(LETTERS[true != LETTERS], 2, replace=False)
    fate = random.random()
    if fate < SUBSTITUTIONS:
        return [_shared(wrong, {true: _kept(random), rival: _draw(random, RIVAL) / 2})]
    if fate < SUBSTITUTIONS + DELETIONS:
        return [_shared(BLANK, {true: _kept(random), rival: _draw(random, RIVAL) / 2})]
    spike = _shared(true, {rival: _draw(random, RIVAL), BLANK: _draw(random, RIVAL)})
    return [spike, _shared(BLANK, {true: random.random()})] if random.random() < 0.5 else [spike]


def _gap(random: np.random.Generator) -> list[dict[int, float]]:
    """The 3 to 6 frames between two letters."""
    frames = [{BLANK: 1.0} for _ in range(random.integers(3, 7))]
    stray = int(random.choice(LETTERS))
    fate = random.random()
    if fate < INSERTIONS:
        frames[1] = _shared(stray, {BLANK: _kept(random)})
    elif fate < INSERTIONS + PHANTOMS:
        frames[1] = _shared(BLANK, {stray: _draw(random, TRUTH_IN_ERROR)})
    return frames


def _shared(winner: int, others: dict[int, float]) -> dict[int, float]:
    return others | {winner: 1 - sum(others.values())}


def _kept(random: np.random.Generator) -> float:
    return 0.0 if random.random() < HOPELESS else _draw(random, TRUTH_IN_ERROR)


def _draw(random: np.random.Generator, limits: tuple[float, float]) -> float:
    low, high = limits
    return float(low * (high / low) ** random.random())
