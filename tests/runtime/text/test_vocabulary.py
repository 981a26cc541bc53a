"""A vocabulary: its trie, the search that favours it, the marks, and its way through the product."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from signrt.bench.accuracy.simulation import CLASSES, FPS, make_words, simulate
from signrt.bench.suites import vocabulary as suite
from signrt.runtime import Settings
from signrt.runtime.apps.interpreter.interpreter import Interpreter
from signrt.runtime.errors import InputError, OptionError
from signrt.runtime.files.word_lists import read_vocabulary
from signrt.runtime.text.alternatives import KeyFrames
from signrt.runtime.text.segments import Segmenter
from signrt.runtime.text.vocabulary import compile_vocabulary
from signrt.runtime.text.vocabulary_search import start_search


def signed(*letters):
    """Each is a sure letter, "|" for a pause, or two characters at 70% and 30%, of which "_" is the blank."""
    rows = []
    for chars in letters:
        row = np.zeros(len(CLASSES))
        for char, chance in zip(chars, [1.0] if len(chars) == 1 else [0.7, 0.3], strict=True):
            row[0 if char in "_|" else CLASSES.index(char)] = chance
        rows += [row, *[np.eye(len(CLASSES))[0]] * (15 if chars == "|" else 3)]
    return np.array(rows)


def spans(first, stop):
    return [(frame / FPS, (frame + 1) / FPS) for frame in range(first, stop)]


def read(probabilities, *entries):
    search = start_search(CLASSES, Settings(vocabulary=entries))
    search.extend(probabilities, spans(0, len(probabilities)))
    return search.best()


def text(letters):
    return "".join(letter.char for letter in letters)


def test_each_kind_of_error_is_mended_and_marked():
    letters = read(signed("nm", "a", "_r", "g", "a", "r", "x_", "e", "t"), "Margaret")
    assert text(letters) == "margaret"
    marks = {
        index: letter.to_dict()["plain"] for index, letter in enumerate(letters) if letter.plain is not None
    }
    assert marks in ({0: "n", 2: "", 5: "rx"}, {0: "n", 2: "", 6: "xe"})


@pytest.mark.parametrize(
    ("letters", "entry", "expected"),
    [
        (["a", "mn", "n"], "ann", "ann"),
        ([*"hi", "|", "a", "mn", "n", "|", *"ok"], "ann", "hiannok"),
        ([*"pl", "a", "mn", "n", *"er"], "ann", "plamner"),
        (["a", "mn", "n", *"oy"], "ann", "amnoy"),
        ([*"mar", "kg", "a"], "margaret", "marka"),  # The loan for the prefix is paid back at the end.
        ([*"mar", "kg", *"ats"], "margaret", "markats"),
        ([*"mamar", "kg", *"aret"], "margaret", "mamargaret"),  # This needs a failure link.
        ([*"mary ", "a", "mn", "n"], "Mary-Ann", "mary ann"),
        ([*"markaret"], "margaret", "markaret"),
    ],
)
def test_where_an_entry_may_change_the_reading(letters, entry, expected):
    assert text(read(signed(*letters), entry)) == expected


@pytest.mark.parametrize(
    ("entry", "spelled"),
    [
        ("JOSÉ", "jose"),
        ("Jose\u0301", "jose"),
        ("O\u2019Brien", "obrien"),
        ("Bjørn Straße", "strasse"),
        ("Smith\u2013Jones", "smithjones"),
        ("St. Łucja", "stlucja"),
    ],
)
def test_entries_are_folded(entry, spelled):
    assert text(read(signed(*spelled[:-1], "x" + spelled[-1]), entry)) == spelled


def test_the_trie_is_built_once_and_names_what_it_cannot_spell(caplog):
    compile_vocabulary.cache_clear()
    for entries in (["R2D2", "李", "anna"], ["anna", "李", "R2D2", " anna"]):
        assert text(read(signed(*"ann", "ea"), *entries)) == "anna"
    assert compile_vocabulary.cache_info().misses == 1
    assert caplog.text.count("'R2D2' (no '2'), '李' (no '李')") == 1


@pytest.mark.parametrize("seed", range(4))
def test_a_long_clip_in_pieces_keeps_its_marks_its_settled_letters_and_its_segments(seed):
    random = np.random.default_rng(seed)
    names = make_words(random, 20)
    pauses = [np.eye(len(CLASSES))[[0] * random.choice([0, 15, 45])] for _ in names]
    clip = np.concatenate(
        [part for name, pause in zip(names, pauses, strict=True) for part in (simulate(random, name), pause)]
    )

    def start():
        return Segmenter(start_search(CLASSES, Settings(vocabulary=names)), KeyFrames(CLASSES, 5))

    whole = start()
    whole.extend(clip, spans(0, len(clip)), [True] * len(clip))
    final = whole.search.best()
    assert "".join(letter.without_vocabulary for letter in final) == text(read(clip))
    assert sum(name in text(final) for name in names) > sum(name in text(read(clip)) for name in names)
    live = start()
    for first, stop in pairwise([*range(0, len(clip), 7), len(clip)]):
        live.branch().extend(clip[:20], spans(first, first + 20), [True] * 20)
        live.extend(clip[first:stop], spans(first, stop), [True] * (stop - first))
        assert text(final).startswith(text(live.search.best())[: live.search.settled()])
    assert live.search.best() == final
    live.finish()
    assert "".join(segment.text for segment in live.segments) == text(final)
    changed = [segment for segment in live.segments if "plain" in segment.to_dict()]
    assert changed
    assert all(segment.plain != segment.text for segment in changed)


@pytest.mark.slow
def test_the_simulated_bars():
    figures = {(row.case, row.subject): row.value for row in suite.measure([7], 300)}
    for kind, rate in {"substitutions": 8.7, "deletions": 13.5, "insertions": 3.4}.items():
        assert figures[kind, suite.PLAIN] == pytest.approx(rate, abs=1.5)
    assert figures["listed words wrong", "100 entries"] < figures["listed words wrong", suite.PLAIN] / 2
    assert figures["other words changed", "100 entries"] < 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocabulary": ["anna"], "decoder": "greedy"}, "needs the beam decoder"),
        ({"vocabulary": "anna"}, "must be a list"),
        ({"vocabulary": [str(number) for number in range(20_001)]}, "the limit is 20,000"),
        ({"vocabulary": ["a" * 101]}, "the limit is 100"),
    ],
)
def test_wrong_settings_are_refused(options, message):
    with pytest.raises(OptionError, match=message):
        Settings(**options)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffAnna\r\n\r\n New  York \r\nAnna"),
        ("a.txt", "Anna, New York;"),
        ("a.csv", '"Anna",\n,\nNew York,\n'),
    ],
)
def test_lists_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert Settings(vocabulary=read_vocabulary(tmp_path / name)).vocabulary == ("Anna", "New York")


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"\n", "no words"), (b"a,b\n", "2 columns"), (b"a\n" * 600_000, "limit"), (b"\xe9", "UTF-8")],
    ids=["empty", "columns", "large", "latin-1"],
)
def test_lists_that_cannot_be_used(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_vocabulary(tmp_path / "a.csv")


def test_a_results_file_knows_its_list_without_holding_it(signrt, bundle, video, tmp_path):
    names = tmp_path / "names.txt"
    names.write_text("Margaret\nAnna\n")
    output = tmp_path / "out.jsonl"
    command = ["transcribe", video, "-m", bundle, "--device", "cpu", "--output", output]
    signrt(*command, "--vocabulary", names).succeeded()
    assert "Margaret" not in output.read_text()
    names.write_text("Anna\nMargaret\nAnna\n")
    assert "0 of 1" in signrt(*command, "--vocabulary", names).succeeded().err
    signrt(*command).refused("vocabulary changed")
    names.write_text("Anna\n")
    signrt(*command, "--vocabulary", names).refused("vocabulary changed")


def test_a_recording_replays_with_its_list(signrt, recognizer, bundle, clip, tmp_path):
    letters = [char for char in recognizer.info.classes if char.isalpha()]
    random = np.random.default_rng(0)
    names = ["".join(random.choice(letters, 6)) for _ in range(50)]
    settings = Settings(vocabulary=["Margaret", *names])
    interpreter = Interpreter(recognizer, settings)
    interpreter.start_recording(tmp_path / "recordings")
    folder = interpreter.recorder.folder
    for index, picture in enumerate(clip):
        interpreter.push(picture, index / FPS)
    interpreter.stop_recording()
    stored = Settings.from_dict(json.loads((folder / "recording.json").read_text())["settings"])
    assert Settings().over(stored) == replace(settings, fps=0)
    assert Settings(decoder="greedy").over(stored).vocabulary == ()
    assert recognizer.transcribe(folder).text == interpreter.text.strip()
    output = tmp_path / "out.jsonl"
    command = ["transcribe", folder, "-m", bundle, "--device", "cpu", "--output", output]
    signrt(*command).succeeded()
    assert "Margaret" not in output.read_text()
    assert "0 of 1" in signrt(*command).succeeded().err
