"""Segments: where they end, when they are final, and their other readings."""

from itertools import pairwise

import numpy as np
import pytest

from signrt.runtime.text.alternatives import KeyFrames
from signrt.runtime.text.ctc_search import BeamSearch
from signrt.runtime.text.segments import Segmenter

CLASSES = ("", "a", "b", "c", " ")
FPS = 10


def frames(script, sure=0.96):
    """One frame for each character. A dot is a blank, and a question mark is a near tie of a and b."""
    rest = (1 - sure) / (len(CLASSES) - 1)
    rows = np.full((len(script), len(CLASSES)), rest)
    for row, char in zip(rows, script, strict=True):
        if char == "?":
            row[:] = [0.01, 0.5, 0.47, 0.01, 0.01]
        else:
            row[CLASSES.index(char.replace(".", ""))] = sure
    return rows


def spans(first, last):
    return [(index / FPS, (index + 1) / FPS) for index in range(first, last)]


def start(width=5, least=0.0):
    return Segmenter(BeamSearch(CLASSES, width), KeyFrames(CLASSES, width), least)


def read(rows, moved=True, width=5, least=0.0, finish=True):
    segmenter = start(width, least)
    segmenter.extend(rows, spans(0, len(rows)), np.broadcast_to(moved, len(rows)).tolist())
    if finish:
        segmenter.finish()
    return segmenter


def texts(segmenter):
    return [segment.text for segment in segmenter.segments]


@pytest.mark.parametrize(
    ("script", "moved", "expected"),
    [
        ("ab" + "." * 10 + "c", True, ["ab", "c"]),
        ("ab" + "." * 9 + "c", True, ["abc"]),
        ("a" + "b" * 30 + "c", False, ["ab", "c"]),
        ("a" + "b" * 30 + "c", True, ["abc"]),
        ("a" + "b" * 5 + "." * 5 + "c", False, ["ab", "c"]),
        ("abcabcabcabcabc", False, ["abcabcabcabcabc"]),
        (" a b " + "." * 12 + " " + "." * 12 + " c", True, ["a b", "c"]),
        ("." * 30, False, []),
    ],
)
def test_where_a_segment_ends(script, moved, expected):
    assert texts(read(frames(script, 0.9999), moved)) == expected


def test_stillness_counts_only_if_it_lasts_a_second():
    rows = frames("a" + "b" * 30 + "c", 0.9999)
    assert texts(read(rows, np.arange(32) % 9 == 0)) == ["abc"]
    assert texts(read(rows, np.arange(32) % 11 == 0)) == ["ab", "c"]


def test_a_segment_has_its_letters_times_and_their_mean_confidence():
    (segment,) = read(frames("..?.cc..")).segments
    assert (segment.text, segment.start, segment.end) == ("ac", 0.2, 0.6)
    assert segment.confidence == pytest.approx(0.73)


def test_late_segments_are_ready_in_time_and_have_readings_of_their_own():
    segmenter = read(frames(("c?c" + "." * 25) * 200), finish=False)
    assert texts(segmenter) == ["cac"] * 200
    assert segmenter.search.settled() < 597  # The beam is still in doubt about earlier words.
    for segment in segmenter.segments:
        assert segment.alternatives[0].text == "cbc"
        assert segment.alternatives[0].probability == pytest.approx(0.47, abs=0.03)
    assert len(segmenter._key_frames._frames) < 5
    assert read(frames("c?c"), width=1).segments[0].alternatives == ()


def test_the_least_confidence_drops_segments():
    rows = frames("ab" + "." * 12 + "?" + "." * 12 + "c", 0.999)
    assert texts(read(rows)) == ["ab", "a", "c"]
    assert texts(read(rows, least=0.6)) == ["ab", "c"]


def doubtful_frames(random):
    blocks = []
    for _ in range(12):
        blocks.append(random.dirichlet([random.choice([0.1, 0.5])] * len(CLASSES), random.integers(1, 6)))
        held = np.eye(len(CLASSES))[random.choice([0, 0, 0, 1, 2])]
        doubt = random.choice([0.001, 0.02, 0.2])
        noise = random.dirichlet([0.3] * len(CLASSES), random.integers(5, 30))
        blocks.append((1 - doubt) * held + doubt * noise)
    return np.concatenate(blocks)


@pytest.mark.parametrize("width", [1, 3, 5, 20])
def test_what_is_closed_or_settled_stays_and_the_letters_are_the_plain_search_s(width):
    closed_early = 0
    for seed in range(12):
        random = np.random.default_rng(seed)
        rows = doubtful_frames(random)
        moved = (random.random(len(rows)) < 0.05).tolist()
        least = random.choice([0, 0, 0.7])
        whole = read(rows, moved, width, least)
        final = " ".join(texts(whole))
        plain = BeamSearch(CLASSES, width)
        plain.extend(rows, spans(0, len(rows)))
        assert whole.search.best() == plain.best()
        assert "".join(part.text for part in whole.passages) == "".join(x.char for x in plain.best())

        live = start(width, least)
        for first, last in pairwise([*range(0, len(rows), 3), len(rows)]):
            live.extend(rows[first:last], spans(first, last), moved[first:last])
            segments, unsettled = live.reading()
            text = " ".join(segment.text for segment in segments)
            assert 0 <= unsettled <= len(text)
            assert final.startswith(text[: len(text) - unsettled])
            if first % 30 == 0:
                live.branch().finish()
        closed_early += len(live.segments)
        live.finish()
        assert live.segments == whole.segments
    assert closed_early > 50
