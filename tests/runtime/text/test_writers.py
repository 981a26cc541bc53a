"""CSV and ELAN files."""

import csv
import io
from dataclasses import replace
from typing import get_args

import pytest
from pympi import Eaf

from signrt.runtime import Letter, Segment, Transcript, to_csv, to_eaf
from signrt.runtime.text.formats import FORMATS, FormatName


def spelled(source, *words, step=0.25):
    segments = []
    for number, word in enumerate(words):
        times = [2 * number + step * index for index in range(len(word) + 1)]
        letters = tuple(Letter(char, times[i], times[i + 1], 0.5) for i, char in enumerate(word))
        segments.append(Segment(word, times[0], times[-1], 0.5, letters))
    letters = tuple(letter for segment in segments for letter in segment.letters)
    return Transcript(str(source), " ".join(words), 100, letters, segments=tuple(segments))


def read_back(text, path):
    path.write_text(text, encoding="utf-8")
    return Eaf(str(path))


def test_every_format_is_in_the_table():
    assert tuple(FORMATS) == get_args(FormatName)


def test_a_table_keeps_text_as_text_and_numbers_as_numbers():
    table = to_csv([spelled('=1+1,"é"\n.mp4', "@ab", "-c"), spelled("none.mp4"), spelled("b\udcff", "d")])
    assert list(csv.reader(io.StringIO(table), quoting=csv.QUOTE_NONNUMERIC)) == [
        ["source", "start", "end", "text", "confidence"],
        ['\'=1+1,"é" .mp4', 0.0, 0.75, "'@ab", 0.5],
        ['\'=1+1,"é" .mp4', 2.0, 2.5, "'-c", 0.5],
        ["b", 0.0, 0.25, "d", 0.5],
    ]


def test_an_elan_file_reads_back_and_links_its_video(tmp_path, capsys):
    video = tmp_path / "a & é.mp4"
    video.touch()
    (tmp_path / "out").mkdir()
    transcript = spelled(video, "<a", "b c")
    document = read_back(to_eaf(transcript, tmp_path / "out"), tmp_path / "out/a.eaf")
    assert list(document.get_tier_names()) == ["fingerspelling", "letters"]
    assert document.get_annotation_data_for_tier("fingerspelling") == [(0, 500, "<a"), (2000, 2750, "b c")]
    assert [text for *_, text in document.get_annotation_data_for_tier("letters")] == list("<abc")
    (link,) = document.get_linked_files()
    assert link["RELATIVE_MEDIA_URL"] == "../a & é.mp4"
    assert link["MEDIA_URL"].endswith(video.resolve().as_posix())
    assert link["MIME_TYPE"] == "video/mp4"
    assert document.adocument["AUTHOR"] == "signrt"
    assert capsys.readouterr() == ("", "")
    unlinked = read_back(to_eaf(replace(transcript, source="<array>")), tmp_path / "b.eaf")
    assert unlinked.get_linked_files() == []


@pytest.mark.parametrize("step", [0, 0.0001])
def test_elan_annotations_have_a_length_and_do_not_overlap(tmp_path, step):
    document = read_back(to_eaf(spelled("<array>", "a\x01c", step=step)), tmp_path / "a.eaf")
    assert document.get_annotation_data_for_tier("letters") == [(0, 1, "a"), (1, 2, "\ufffd"), (2, 3, "c")]
