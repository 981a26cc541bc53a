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

from signrt.bench.accuracy.datasets import open_dataset
from signrt.bench.accuracy.lists import ListedClip, read_chicago_list, read_fsboard_list
from signrt.bench.accuracy.own_clips import as_spelled
from signrt.bench.accuracy.scoring import Scoreboard
from signrt.export.models.mict_ranet.recipe import ALPHABET
from signrt.runtime import Box, Settings, SignrtError
from tests.helpers.support import SIGNRT, SIZE, run_process, write_video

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
    return {name: letters_read(recognizer, folder / "frames" / name, crop) for name in CLIPS}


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
        (b"set/a,ab,12\nset/b,c", "expected clip, label and frame count"),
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


@pytest.fixture
def own(chicago, clip):
    """A video and a folder of frames, beside a `frames` folder that must not draw the search to itself."""
    write_video(chicago / "my clip.mkv", clip[5:20])
    return chicago


def letters_read(recognizer, path, crop="auto"):
    return "".join(letter.char for letter in recognizer.transcribe(path, Settings(crop=crop)).letters)


@pytest.mark.parametrize(
    "content",
    [
        "my clip.mkv,ab c\nframes/set/b,d",
        "sep=;\nmy clip.mkv;ab c\nframes/set/b;d",
        "video,label\nmy clip.mkv,ab c\nframes/set/b,d\n",
        "\ufeffLabel;Signer;Video file\r\nAB  C;1;my clip.mkv\r\n;;\r\nD!;2;frames/set/b\r\n",
        "Our clips\n\nfile_name, text\nmy clip.mkv, ab c \nframes/set/b , d",
        "path\tvideo\tlabel\tword\nx\tmy clip.mkv\tab c\tx\nx\tframes/set/b\td\tx",
    ],
)
def test_one_s_own_list_as_people_write_it(content, own):
    (own / "mine.csv").write_bytes(content.encode())
    clips = open_dataset(own / "mine.csv").in_alphabet(ALPHABET).clips
    assert [(clip.source, clip.label, clip.frames) for clip in clips] == [
        (own / "my clip.mkv", "ab c", 15),
        (own / "frames/set/b", "d", 9),
    ]


@pytest.mark.parametrize(("stored", "listed"), [("\u00e9", "e\u0301"), ("e\u0301", "\u00e9")])
def test_a_name_s_accents_match_in_either_form(stored, listed, own):
    video = (own / "my clip.mkv").rename(own / f"{stored}.mkv")
    (own / "mine.csv").write_text(f"{listed}.mkv,a", "utf-8")
    assert open_dataset(own / "mine.csv").clips[0].source.samefile(video)


def test_one_s_own_clips_are_scored(evaluate, own, recognizer):
    read = {name: letters_read(recognizer, own / name) for name in ("my clip.mkv", "frames/set/b")}
    (own / "mine.csv").write_text("my clip.mkv,AB\nframes\\set\\b,c\nframes/set/a,Route 66")
    report = evaluate(own / "mine.csv")
    board = Scoreboard()
    board.add("ab", read["my clip.mkv"], 15)
    board.add("c", read["frames/set/b"], 9)
    assert board.to_dict().items() <= report.items()
    assert list(report["text"].values()) == list(read.values())
    assert (report["clips"], report["frames"], report["left_out"]) == (2, 24, 1)


@pytest.mark.parametrize(
    ("label", "spelled"),
    [
        ("New\u00a0 York ", "new york"),
        ("JOSÉ", "jose"),
        ("Jose\u0301", "jose"),
        ("O\u2019Neil, Mary-Jane?", "o'neil maryjane"),
        ("Straße & Co.", "strasse & co."),
        ("a - 7", "a 7"),
    ],
)
def test_labels_are_scored_as_a_hand_spells_them(label, spelled):
    assert as_spelled(label, set(ALPHABET)) == spelled


@pytest.mark.parametrize(
    ("content", "causes"),
    [
        ("my clip.mkv,a\ngone.mp4,b\nlost.mp4,c", ["gone.mp4 (line 2), lost.mp4 (line 3)"]),
        ("Datei,Wort\nmy clip.mkv,a", ["Datei (line 1)", "add a header"]),
        ("my clip.mkv,a,b", ["line 1", "add a header"]),
        ("video,label\nmy clip.mkv,", ["line 2", "its label"]),
        ("file,path,label\na,b,c", ["'file' and 'path'"]),
        ("my clip.mkv,a\n./my clip.mkv,b", ["lines 1 and 2"]),
        ("lambda_x_test.json,a", ["lambda_x_test.json is not a video"]),
        ("frames,a", ["holds no JPEG"]),
        ("video,label", ["no clips"]),
        ("my clip.mkv,911", ["has '9'", "no label that"]),
    ],
)
def test_faults_in_one_s_own_list_are_named(content, causes, own, caplog):
    (own / "mine.csv").write_text(content)
    with pytest.raises(SignrtError) as error:
        open_dataset(own / "mine.csv").in_alphabet(ALPHABET)
    assert [cause for cause in causes if cause not in str(error.value) + caplog.text] == []


def test_a_video_that_is_cut_short_gives_no_score(signrt, bundle, own):
    video = own / "my clip.mkv"
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 3])
    (own / "mine.csv").write_text("frames/set/a,a\nmy clip.mkv,b")
    assert signrt("evaluate", own / "mine.csv", "-m", bundle).refused("my clip.mkv", "cut short").out == ""


def test_a_video_that_lost_frames_gives_no_score(signrt, bundle, shared, tmp_path):
    (tmp_path / "mine.csv").write_text(f"{shared / 'media/one-bad-frame.avi'},a")
    assert (
        signrt("evaluate", tmp_path / "mine.csv", "-m", bundle).refused("one-bad-frame.avi", "Mend").out == ""
    )


def test_crop_is_honoured_for_every_list(evaluate, signrt, bundle, own, recognizer):
    box = Box(-4, -2, 28, 28)
    expected = letters_read(recognizer, own / "frames/set/a", box)
    assert expected != letters_read(recognizer, own / "frames/set/a", "centre")
    (own / "lambda_x_test.json").unlink()
    (own / "all.csv").write_text(f"{HEADER}\n0,set/a,u,0,12,9,9,ab,ab,,test,1")
    (own / "mine.csv").write_text("frames/set/a,ab")
    (own / "list.json").write_text(json.dumps({"a": {"label": "ab", "frames": 12}}))
    with h5py.File(own / "frames/a.h5", "w") as file:
        rows = file.create_dataset("frames", (12,), h5py.vlen_dtype(np.uint8))
        for index, path in enumerate(sorted((own / "frames/set/a").iterdir())):
            rows[index] = np.fromfile(path, np.uint8)
    for name in ("test.csv", "all.csv", "mine.csv", "list.json"):
        assert next(iter(evaluate(own / name, "--crop=-4,-2,28,28")["text"].values())) == expected
    signrt("evaluate", own, "-m", bundle, "--crop", "none", "--scale", "1").refused("--crop and --scale")
    signrt("evaluate", own / "mine.csv", "-m", bundle, "--boxes", "b.json").refused("--boxes")
    signrt("evaluate", own / "mine.csv", "-m", bundle, "--author-clock").refused("--author-clock")


def test_published_lists_keep_their_squares(chicago):
    (chicago / "all.csv").write_text(f"{HEADER}\n0,set/a,u,0,12,9,9,ab,ab,,test,1")
    assert open_dataset(chicago / "all.csv").clips[0].source().crop == "centre"
    assert open_dataset(chicago).clips[0].source().crop == Box(0, 0, SIZE, SIZE)


@pytest.mark.slow
def test_ray_scores_one_s_own_clips_as_one_process_does(evaluate, bundle, own):
    (own / "mine.csv").write_text("my clip.mkv,ab\nframes/set/b,c")
    command = ["evaluate", "mine.csv", "-m", bundle, "--format", "json", "--ray", "local", "--device", "cpu"]
    spread = json.loads(run_process(*SIGNRT, *command, cwd=own).succeeded().out)
    ignored = dict.fromkeys(["fps", "backend"])
    assert spread | ignored == evaluate(own / "mine.csv") | ignored
