"""Data sets and their lists."""

import csv
import io
import json

import cv2
import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from signrt.bench.accuracy.lists import ListedClip, read_chicago_list, read_fsboard_list
from signrt.runtime import Box, Settings, SignrtError
from tests.helpers.support import SIZE

pytestmark = pytest.mark.usefixtures("no_gpu")
HEADER = (
    ",filename,url,start_time,number_of_frames,width,height,label_proc,label_raw,label_notes,partition,signer"
)
CLIPS = {"set/a": slice(0, 12), "set/b": slice(20, 29)}
entry_lists = st.lists(
    st.builds(
        ListedClip,
        st.from_regex(r"[a-zé]{1,5}/[0-9_]{1,4}", fullmatch=True),
        st.text("ab '&.@\"", max_size=6),
        st.integers(1, 999),
    ),
    min_size=1,
    max_size=4,
)


def jpeg(frame):
    return cv2.imencode(".jpg", frame[..., ::-1])[1]


@pytest.fixture
def chicago(tmp_path, clip):
    folder = tmp_path / "data"
    for name, part in CLIPS.items():
        (folder / "frames" / name).mkdir(parents=True)
        for number, frame in enumerate(clip[part], 1):
            jpeg(frame).tofile(folder / "frames" / name / f"{number:04}.jpg")
    (folder / "test.csv").write_text("set/a, ab,12\nset/b,C,9\n")
    square = {"1": {"cx": 10, "cy": 12, "r": 14}, "2": {"cx": SIZE // 2, "cy": SIZE // 2, "r": SIZE // 2}}
    (folder / "lambda_x_test.json").write_text(json.dumps(dict.fromkeys(CLIPS, square)))
    return folder


@pytest.fixture
def evaluate(signrt, bundle):
    return lambda *arguments: json.loads(
        signrt("evaluate", *arguments, "-m", bundle, "--format", "json").succeeded().out
    )


def texts(recognizer, folder, crop="centre"):
    return {name: recognizer.transcribe(folder / "frames" / name, Settings(crop=crop)).text for name in CLIPS}


def test_the_author_s_list(evaluate, signrt, bundle, chicago, recognizer):
    for clock in ([], ["--author-clock"]):
        report = evaluate(chicago, *clock)
        assert (report["text"], report["letters"], report["frames"]) == (texts(recognizer, chicago), 4, 21)
        assert report["fps"] > 0
    assert evaluate(chicago / "test.csv", "--scale", "1")["text"] == texts(
        recognizer, chicago, Box(-4, -2, 28, 28)
    )
    assert (
        f"Letter accuracy: {report['letter_accuracy']:.2f}%" in signrt("evaluate", chicago, "-m", bundle).out
    )


def test_the_publisher_s_list(evaluate, chicago, recognizer):
    rows = [HEADER, '0,set/a,u,0,12,9,9,ab,"a, b",,test,1', "1,set/b,u,0,9,9,9,c,c,,dev,2"]
    (chicago / "all.csv").write_text("\n".join(rows))
    for partition, name in [("test", "set/a"), ("dev", "set/b")]:
        assert evaluate(chicago / "all.csv", "--partition", partition)["text"] == {
            name: texts(recognizer, chicago)[name]
        }


def test_a_conf_file_names_the_data(signrt, tiny, chicago, tmp_path):
    files = {"csv": "test.csv", "lambda_x": "lambda_x_test.json", "img_dir": "frames"}
    (tmp_path / "c.ini").write_text(
        "[DATA]\n" + "".join(f"{key}: {chicago / name}\n" for key, name in files.items())
    )
    assert (
        "4 letters in 2 clips"
        in signrt("evaluate", "-m", tiny.path, "--conf", tmp_path / "c.ini").succeeded().out
    )


def test_fsboard(evaluate, signrt, bundle, chicago, clip, recognizer, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        rows = file.create_dataset("frames", (12,), h5py.vlen_dtype(np.uint8))
        for index, frame in enumerate(clip[:12]):
            rows[index] = jpeg(frame)
    listed = {"a": {"label": "ab c", "frames": 12}, "phone": {"label": "555-0100", "frames": 3}}
    (tmp_path / "list.json").write_text(json.dumps(listed))
    report = evaluate(tmp_path / "list.json")
    assert (report["text"], report["letters"], report["left_out"]) == (
        {"a": texts(recognizer, chicago)["set/a"]},
        4,
        1,
    )
    for name, frames, cause in [("a", 13, "its list says 13"), ("b", 1, "b.h5 is missing")]:
        (tmp_path / "list.json").write_text(json.dumps({name: {"label": "x", "frames": frames}}))
        signrt("evaluate", tmp_path / "list.json", "-m", bundle).refused(cause)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"set/a,ab,13", "0013.jpg is missing"),
        (b"set/a,a7,12", "'7', which is not in the model's alphabet"),
        (b"set/a,ab,12\nset/b,c,nine", "line 2"),
        (b"set/a,ab", "expected clip, label and frame count"),
        (b"set/a,ab,12\nset/a,ab,12", "set/a 2 times"),
        (b'set/a,"ab,12\nset/b,c,9', "line 2"),
        (b"\n\n", "no clips"),
        ("set/a,ab,12".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_faults_in_a_list_are_named(content, cause, signrt, bundle, chicago):
    (chicago / "test.csv").write_bytes(content)
    assert signrt("evaluate", chicago, "-m", bundle).refused(cause).out == ""


def test_faults_in_frames_and_boxes_are_named(signrt, bundle, chicago):
    signrt("evaluate", chicago, "-m", bundle, "--scale", "3").refused("no square", "set/a at scale 3")
    (chicago / "frames/set/b/0004.jpg").write_bytes(b"")
    assert signrt("evaluate", chicago, "-m", bundle).refused("0004.jpg").out == ""
    (chicago / "lambda_x_test.json").unlink()
    signrt("evaluate", chicago, "-m", bundle).refused("--boxes")


@given(
    entries=entry_lists,
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    blank=st.sampled_from([None, [], ["", "", ""]]),
    publisher=st.booleans(),
)
def test_lists_as_spreadsheets_save_them(
    entries, delimiter, quoting, ending, encoding, blank, publisher, scratch
):
    rows = [list(entry) for entry in entries]
    if publisher:
        rows = [
            HEADER.split(","),
            *([0, n, "u", 0, f, 1, 1, label, "", "", "test", 1] for n, label, f in rows),
        ]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=ending)
    writer.writerows(line for row in rows for line in (blank, row) if line is not None)
    (scratch / "list.csv").write_bytes(text.getvalue().encode(encoding))
    assert read_chicago_list(scratch / "list.csv", "test") == (entries, publisher)


@given(st.one_of(st.binary(max_size=40), st.text(',;"\n{}[]:ab1', max_size=40).map(str.encode)))
def test_any_bytes_give_entries_or_a_message(scratch, content):
    (scratch / "list").write_bytes(content)
    for read in (read_fsboard_list, lambda path: read_chicago_list(path, "test")[0]):
        try:
            assert all(entry.frames > 0 for entry in read(scratch / "list"))
        except SignrtError as error:
            assert "list" in str(error)  # noqa: PT017


def test_padded_cells_are_not_taken_for_a_label_s_spaces(tmp_path):
    (path := tmp_path / "test.csv").write_text("a, hello,12\nb, ok, 9\n")
    with pytest.raises(SignrtError, match="line 2: the cells are padded"):
        read_chicago_list(path, "test")
