"""What a vocabulary mends, what it spoils and what it costs, on simulated probabilities. No model runs."""

from collections.abc import Sequence
from time import process_time
from typing import TYPE_CHECKING

import numpy as np

from signrt.bench.accuracy.scoring import Errors
from signrt.bench.accuracy.simulation import CLASSES, FPS, make_words, simulate
from signrt.bench.reporting.report import Row
from signrt.runtime import Settings
from signrt.runtime.arrays import Values
from signrt.runtime.text.alignment import align
from signrt.runtime.text.vocabulary_search import start_search

if TYPE_CHECKING:
    from signrt.bench.session import BenchSession

SUITE = "vocabulary"
SEEDS = (1001, 1002, 1003, 1004, 1005)  # The search's constants were chosen on seeds below 100.
LIST_SIZES = (100, 1000, 10_000)
PLAIN = "no vocabulary"
FRAMES_AT_ONCE = {"files": 32, "live": 1}
TIMED_WORDS = 100
TIMED_ROUNDS = 3


def run(session: "BenchSession") -> list[Row]:
    """The figures of `measure`, from more words in a full run."""
    session.note("The vocabulary suite's words and probabilities are simulated. No model ran for it.")
    return measure(SEEDS, 1000 if session.full else 200)


def measure(seeds: Sequence[int], words: int) -> list[Row]:
    """Each figure's median and range over the seeds. A seed has its own lists, and `words` signings of each kind."""
    samples: dict[tuple[str, str, str], list[float]] = {}
    for seed in seeds:
        for key, value in _figures(np.random.default_rng(seed), words).items():
            samples.setdefault(key, []).append(value)
    return [Row.of(SUITE, *key, values).noting("simulated") for key, values in samples.items()]


def _figures(random: np.random.Generator, count: int) -> dict[tuple[str, str, str], float]:
    """One seed's figures, by case, subject and unit. The same signings are read with each list."""
    names = make_words(random, max(LIST_SIZES))
    listed = [names[index % min(LIST_SIZES)] for index in range(count)]
    others = make_words(random, count, unlike=set(names))
    listed_clips = [simulate(random, word) for word in listed]
    other_clips = [simulate(random, word) for word in others]
    plain_listed = [read(clip, Settings()) for clip in listed_clips]
    plain_others = [read(clip, Settings()) for clip in other_clips]

    errors = Errors()
    for word, reading in zip(listed + others, plain_listed + plain_others, strict=True):
        errors.add(align(word, reading))
    figures = {
        (kind, PLAIN, "% of letters"): 100 * getattr(errors, kind) / errors.letters
        for kind in ("substitutions", "deletions", "insertions")
    }
    figures["listed words wrong", PLAIN, "%"] = _percent_different(listed, plain_listed)
    figures["other words wrong", PLAIN, "%"] = _percent_different(others, plain_others)

    # The timed clip has no pauses, whose frames would cost a vocabulary nothing.
    timed_pairs = zip(listed_clips[: TIMED_WORDS // 2], other_clips, strict=False)
    timed = np.concatenate([clip for pair in timed_pairs for clip in pair])
    for size in LIST_SIZES:
        settings = Settings(vocabulary=names[:size])
        subject = f"{size:,} entries"
        read_listed = [read(clip, settings) for clip in listed_clips]
        read_others = [read(clip, settings) for clip in other_clips]
        figures["listed words wrong", subject, "%"] = _percent_different(listed, read_listed)
        figures["other words wrong", subject, "%"] = _percent_different(others, read_others)
        figures["other words changed", subject, "%"] = _percent_different(plain_others, read_others)
        for case, at_once in FRAMES_AT_ONCE.items():
            figures[f"decoding time, {case}", subject, "x plain"] = _slowdown(timed, settings, at_once)
    return figures


def read(probabilities: Values, settings: Settings, at_once: int = FRAMES_AT_ONCE["files"]) -> str:
    """The text of probabilities [frames, classes]. The best reading is made after every `at_once` frames."""
    search = start_search(CLASSES, settings)
    spans = [(frame / FPS, (frame + 1) / FPS) for frame in range(len(probabilities))]
    for first in range(0, len(probabilities), at_once):
        search.extend(probabilities[first : first + at_once], spans[first : first + at_once])
        search.best()
    return "".join(letter.char for letter in search.best())


def _slowdown(probabilities: Values, settings: Settings, at_once: int) -> float:
    """The CPU time with these settings over that with none. They take turns, and each one's best round counts."""

    def seconds(chosen: Settings) -> float:
        began = process_time()
        read(probabilities, chosen, at_once)
        return process_time() - began

    listed, plain = np.min([(seconds(settings), seconds(Settings())) for _ in range(TIMED_ROUNDS)], axis=0)
    return float(listed / plain)


def _percent_different(first: Sequence[str], second: Sequence[str]) -> float:
    return 100 * sum(one != other for one, other in zip(first, second, strict=True)) / len(first)
