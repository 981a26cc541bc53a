"""Beam search, subtitles and the accuracy metric."""

import itertools
import math
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from signrt.bench.accuracy.scoring import Errors, Scoreboard
from signrt.runtime import Letter
from signrt.runtime.text.alignment import align
from signrt.runtime.text.ctc_search import BeamSearch
from signrt.runtime.text.segments import Passage
from signrt.runtime.text.subtitles import to_srt, to_vtt

CLASSES = ("", "a", "b")
seeds = st.integers(0, 2**32 - 1)
words = st.text("ab c", max_size=8)


def scores(seed, frames):
    return np.random.default_rng(seed).dirichlet([0.5] * len(CLASSES), frames)


def search(probabilities, width, cuts=()):
    beam = BeamSearch(CLASSES, width)
    spans = [(frame, frame + 1) for frame in range(len(probabilities))]
    for start, end in itertools.pairwise([0, *sorted(cuts), len(probabilities)]):
        beam.extend(probabilities[start:end], spans[start:end])
        beam.best()
    return beam.best()


def text(letters):
    return "".join(letter.char for letter in letters)


def collapse(path):
    return "".join(CLASSES[label] for label, _ in itertools.groupby(path))


@given(seeds, st.integers(1, 6))
def test_a_wide_beam_equals_summing_every_path(seed, frames):
    probabilities = scores(seed, frames)
    totals = defaultdict(float)
    for path in itertools.product(range(len(CLASSES)), repeat=frames):
        totals[collapse(path), path[-1]] += math.prod(probabilities[range(frames), path])
    assert text(search(probabilities, 1000)) == max(totals, key=totals.get)[0]


@given(seeds, st.integers(1, 40))
def test_a_beam_of_one_is_greedy(seed, frames):
    probabilities = scores(seed, frames)
    assert text(search(probabilities, 1)) == collapse(probabilities.argmax(1))


@given(seeds, st.sets(st.integers(0, 40)))
def test_looking_early_changes_nothing_and_letters_are_in_order(seed, cuts):
    letters = search(scores(seed, 40), 3, cuts)
    assert letters == search(scores(seed, 40), 3)
    times = [time for letter in letters for time in (letter.start, letter.end)]
    assert times == sorted(times)


@given(seeds, st.integers(1, 6))
def test_passing_over_sure_blanks_changes_nothing(seed, width):
    probabilities = scores(seed, 60)
    probabilities[np.random.default_rng(seed).random(60) < 0.7, 0] += 20
    probabilities /= probabilities.sum(1, keepdims=True)
    letters = search(probabilities, width)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BeamSearch, "_is_unchanged_by", lambda beam, choices: False)
        assert letters == search(probabilities, width)


def test_exact_zeros_and_a_very_long_clip():
    assert text(search(np.eye(3, dtype=np.float32)[[1, 1, 0, 1, 2] * 20_000], 5)) == "aab" * 20_000


def segment_at(*timed):
    return Passage(tuple(Letter(char, start, start + 0.25, 1.0) for char, start in timed)).segment()


def test_cues_split_at_pauses_and_never_overlap():
    segments = [segment_at(("h", 0), ("i", 0.5), (" ", 3)), segment_at(("o", 3661.5), ("k", 3662))]
    assert (
        to_srt(segments) == "1\n00:00:00,000 --> 00:00:01,500\nhi\n\n2\n01:01:01,500 --> 01:01:03,000\nok\n\n"
    )
    unbroken = to_vtt([segment_at(*((char, index / 2) for index, char in enumerate("a" * 16 + " b c")))])
    assert (
        unbroken
        == f"WEBVTT\n\n00:00:00.000 --> 00:00:08.500\n{'a' * 16}\n\n00:00:08.500 --> 00:00:10.500\nb c\n\n"
    )
    wide = to_srt([segment_at(*((char, index / 100) for index, char in enumerate("abcdefghi " * 5)))])
    assert wide.splitlines()[2::4] == [" ".join(["abcdefghi"] * 4), "abcdefghi"]
    assert (to_srt([]), to_vtt([])) == ("", "WEBVTT\n\n")


def test_captions_keep_text_as_text():
    segments = [segment_at(*((char, 0) for char in "<b>&amp;-->{\\an8}"))]
    assert to_vtt(segments).splitlines()[3] == "&lt;b&gt;&amp;amp;--&gt;{\\an8}"
    line = to_srt(segments).splitlines()[2]
    assert line.replace("\N{WORD JOINER}", "") == "<b>&amp;-->{\\an8}"
    assert not any(markup in line for markup in ("<b", "-->", "{\\"))


def cheapest(label, predicted):
    if not label or not predicted:
        return 7 * len(label + predicted)
    gap = 7 + min(cheapest(label[1:], predicted), cheapest(label, predicted[1:]))
    return min(gap, 10 * (label[0] != predicted[0]) + cheapest(label[1:], predicted[1:]))


@given(words.filter(lambda word: len(word) < 7), words)
def test_the_alignment_spells_both_texts_at_the_least_cost(label, predicted):
    pairs = align(label, predicted)
    errors = Errors()
    errors.add(pairs)
    assert ("".join(pair.label for pair in pairs), "".join(pair.predicted for pair in pairs)) == (
        label,
        predicted,
    )
    assert 10 * errors.substitutions + 7 * (errors.deletions + errors.insertions) == cheapest(
        label, predicted
    )


def test_the_breakdown():
    board = Scoreboard()
    for case in [("a b", "a b", 18), ("a b", "axb", 3), ("mm n", "nnn", 400), ("ab", "a b", 11), ("", "", 5)]:
        board.add(*case)
    report = board.to_dict()
    assert report["letter_accuracy"] == pytest.approx(100 * 7 / 12, abs=1e-4)
    assert report["spaces"] == {"right": 1, "deleted": 1, "substituted": 1, "inserted": 1}
    assert report["confusions"][0] == {"label": "m", "predicted": "n", "count": 2}
    assert {pace: row["letters"] for pace, row in report["by_frames_per_letter"].items()} == {
        "1": 3,
        "6": 5,
        "15+": 4,
    }
