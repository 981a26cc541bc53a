"""`--output-dir`, and the one file of `--output`."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from pympi import Eaf

from signrt.runtime import InputError, Settings, Transcript, UnreadableSource, to_srt
from signrt.runtime.apps.archive.folder import OutputFolder
from signrt.runtime.apps.archive.inputs import expand_inputs
from signrt.runtime.apps.archive.ledger import LEDGER_NAME
from signrt.runtime.text.formats import FORMATS
from tests.helpers.support import SIGNRT, run_process, write_video


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text("video")


def named(clip):
    return Transcript(str(clip), clip.as_posix(), 1, ())


def fill(*given, into="out", kind="text", read=named, beam_size=5):
    """Runs a job without a model. Returns the inputs that were read, and the refusals."""
    given = [Path(name) for name in given]
    with OutputFolder(Path(into), FORMATS[kind], given) as folder:
        clips = expand_inputs(given, folder.holds)
        left = folder.resume(clips, Settings(beam_size=beam_size), lambda used: {"beam": str(used.beam_size)})
        for clip in left:
            folder.save(clip, read(clip))
        return [clip.as_posix() for clip in left], folder.refusals


def contents(folder="out"):
    files = Path(folder).rglob("*.txt")
    return {path.relative_to(folder).as_posix(): path.read_text().strip() for path in files if path.is_file()}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["v"], {"day/a.b.txt": "v/day/a.b.mp4"}),
        (["v/day/a.mp4"], {"a.txt": "v/day/a.mp4"}),
        (["v"], {"a.mp4.txt": "v/a.mp4", "a.mov.txt": "v/a.mov", "b.txt": "v/b.mp4"}),
        (["x/v", "y/v"], {"x/v/a.txt": "x/v/a.mp4", "y/v/a.txt": "y/v/a.mp4"}),
        (["x/a.mp4", "x/A.mov"], {"a.mp4.txt": "x/a.mp4", "A.mov.txt": "x/A.mov"}),
        (["v"], {"a.mp4.txt": "v/a.mp4", "a.txt/b.txt": "v/a.txt/b.mp4"}),
        (["v"], {"a.mov.txt": "v/a.mov", "a.mp4.txt": "v/a.mp4", "a.mp4.avi.txt": "v/a.mp4.avi"}),
    ],
)
def test_each_input_has_a_name_of_its_own(given, expected):
    make(*expected.values())
    fill(*given)
    assert contents() == expected
    assert fill(*given) == ([], [])


def test_nothing_is_written_outside_the_folder():
    make("a.mp4", "lists/a.mp4", "v/day/b.mp4", "elsewhere/keep")
    Path("lists/all.lst").write_text("../a.mp4\na.mp4\n../lists/a.mp4\n")
    fill("lists/all.lst")
    assert contents(".") == {"out/a.txt": "lists/../a.mp4", "out/lists/a.txt": "lists/a.mp4"}
    Path("out/day").symlink_to(Path("elsewhere").absolute())
    read, (refusal,) = fill("v")
    assert not read
    assert "a link leads it out" in refusal


def test_a_later_input_does_not_take_an_earlier_one_s_name():
    make("v/a.mp4", "w/a.mp4")
    fill("v")
    make("v/a.mov")
    assert fill("v")[0] == ["v/a.mov"]
    fill("w")
    assert contents() == {"a.txt": "v/a.mp4", "a.mov.txt": "v/a.mov", "a.mp4.txt": "w/a.mp4"}


def test_people_s_files_are_kept_and_a_replaced_video_is_read_again():
    make("v/a.mp4", "v/b.mp4", "v/c.mp4", "out/a.txt")
    read, (refusal,) = fill("v")
    assert read == ["v/b.mp4", "v/c.mp4"]
    assert "a.txt exists" in refusal
    Path("out/b.txt").write_text("corrected")
    for name in read:
        Path(name).write_text("another video")
    assert fill("v")[0] == ["v/c.mp4"]
    assert contents() == {"a.txt": "video", "b.txt": "corrected", "c.txt": "v/c.mp4"}


def test_a_file_that_appears_during_the_run_is_kept():
    make("v/a.mp4")
    with pytest.raises(InputError, match="exists"):
        fill("v", read=lambda clip: make("out/a.txt") or named(clip))
    assert contents() == {"a.txt": "video"}


def test_errors_are_tried_again_and_other_settings_are_refused():
    make("v/a.mp4", "v/b.mp4")
    fill("v", read=lambda clip: UnreadableSource("cut", Transcript("", "start", int(clip.stem == "a"), ())))
    assert contents() == {"a.txt": "start"}
    with pytest.raises(InputError, match="beam changed from 5 to 2"):
        fill("v", beam_size=2)
    assert fill("v")[0] == ["v/a.mp4", "v/b.mp4"]
    assert contents() == {"a.txt": "v/a.mp4", "b.txt": "v/b.mp4"}


@pytest.mark.parametrize("into", ["v", "v/captions"])
def test_the_folder_may_lie_among_the_inputs_and_move_with_them(into, caplog):
    make("v/a.mp4", "v/day/b.mp4")
    assert len(fill("v", into=into)[0]) == 2
    assert fill("v", into=into) == ([], [])
    assert fill(*Path("v").iterdir(), into=into) == ([], [])
    Path("v").rename("w")
    assert fill("w", into=into.replace("v", "w")) == ([], [])
    assert "Skipping" not in caplog.text


def test_an_interruption_costs_only_the_file_in_hand(monkeypatch):
    def interrupt(path, content):
        raise KeyboardInterrupt

    make("v/a.mp4", "v/b.mp4")
    fill("v/a.mp4")
    with monkeypatch.context() as patch:
        patch.setattr("signrt.runtime.apps.archive.folder.write_atomically", interrupt)
        with pytest.raises(KeyboardInterrupt):
            fill("v")
    with Path("out", LEDGER_NAME).open("a") as ledger:
        ledger.write('{"file": "b')  # As a kill leaves it.
    assert fill("v") == (["v/b.mp4"], [])
    assert fill("v") == ([], [])


def test_a_folder_has_one_writer():
    with OutputFolder(Path("out"), FORMATS["srt"], []), pytest.raises(InputError, match="Another signrt"):
        fill()


def test_an_input_without_letters_gets_a_valid_file_in_every_format():
    make("a.mp4")
    for kind in FORMATS:
        fill("a.mp4", kind=kind, read=lambda clip: Transcript(str(clip), "", 9, ()))
    assert Path("out/a.txt").read_text() == "\n"
    assert json.loads(Path("out/a.json").read_text())["segments"] == []
    assert Path("out/a.srt").read_text() == ""
    assert Path("out/a.vtt").read_text() == "WEBVTT\n\n"
    assert Path("out/a.csv").read_text("utf-8-sig") == '"source","start","end","text","confidence"\n'
    assert Eaf("out/a.eaf").get_annotation_data_for_tier("fingerspelling") == []


@pytest.fixture
def videos(clip):
    Path("v/day").mkdir(parents=True)
    write_video(Path("v/a.mkv"), clip[:20])
    write_video(Path("v/day/b.mkv"), clip[5:22])
    return {"out/a.srt": "v/a.mkv", "out/day/b.srt": "v/day/b.mkv"}


def test_the_command_fills_a_folder_and_resumes(signrt, bundle, recognizer, videos):
    command = ["transcribe", "v", "-m", bundle, "--device", "cpu", "--format", "srt", "--output-dir", "out"]
    make("v/broken.mkv")
    assert signrt(*command).refused("broken.mkv").out == ""
    for name, video in videos.items():
        assert Path(name).read_text() == to_srt(recognizer.transcribe(video).segments) != ""
    shutil.copy("v/a.mkv", "v/broken.mkv")
    assert "1 of 3 inputs are left" in signrt(*command).succeeded().err
    signrt(*command, "--mirror").refused("mirror changed")
    signrt(*command, "-o", "a.srt").refused("either")


def test_one_table_holds_many_inputs(signrt, bundle, videos):
    command = ["transcribe", "v", "-m", bundle, "--device", "cpu"]
    printed = signrt(*command, "--format", "csv").succeeded().out
    signrt(*command, "-o", "all.csv").succeeded()
    assert Path("all.csv").read_text("utf-8-sig") == printed
    assert {Path(row["source"]).as_posix() for row in csv.DictReader(printed.splitlines())} == {
        *videos.values()
    }
    Path("all.csv").write_text("edited")
    signrt(*command, "-o", "all.csv").refused("exists")


@pytest.mark.slow
def test_ray_fills_a_folder(bundle, recognizer, videos):
    pytest.importorskip("ray")
    options = [
        "--format",
        "srt",
        "--output-dir",
        "out",
        "--ray",
        "local",
        "--threads",
        "1",
        "--device",
        "cpu",
    ]
    run_process(*SIGNRT, "transcribe", "v", "-m", bundle, *options).succeeded()
    for name, video in videos.items():
        assert Path(name).read_text() == to_srt(recognizer.transcribe(video).segments)
