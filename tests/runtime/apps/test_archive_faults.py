"""Untidy archives, the files that a job writes, and options given for recordings."""

import errno
import json
import os
import pickle
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import pytest

from signrt.runtime import Settings, UnreadableSource
from signrt.runtime.apps.archive.inputs import expand_inputs
from signrt.runtime.apps.archive.results import ResultsFile
from signrt.runtime.text.subtitles import to_srt, to_vtt
from tests.helpers.support import SIGNRT, assert_close, run_process, write_video

pytestmark = [
    pytest.mark.usefixtures("no_gpu"),
    pytest.mark.skipif(sys.platform != "linux", reason="needs links, permissions and /dev/full"),
]
STORED = Settings(fps=0, flow_span=5, mirror=True)


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def forbid(folder, monkeypatch):
    """Root can open any folder, so the calls that look inside this one fail as they would for another user."""

    def guarded(call, is_forbidden):
        def run(path, *arguments, **options):
            if isinstance(path, str | Path) and is_forbidden(Path(path)):
                raise PermissionError(errno.EACCES, "Permission denied", str(path))
            return call(path, *arguments, **options)

        return run

    for owner in (os, Path):
        monkeypatch.setattr(owner, "stat", guarded(owner.stat, lambda path: folder in path.parents))
    monkeypatch.setattr(Path, "iterdir", guarded(Path.iterdir, lambda path: path == folder))


def test_each_unreadable_path_is_one_error_line(signrt, bundle, video, tmp_path, monkeypatch):
    folder = tmp_path / "archive"
    (folder / "lost+found").mkdir(parents=True)
    os.link(video, folder / "z.mkv")
    for name in ("loop", "loop.mp4"):
        (folder / name).symlink_to(name)
    (folder / "unmounted").symlink_to("absent")
    long_names = ["a" * 300 + ".mp4", "b" * 300 + ".txt"]
    (tmp_path / "list.txt").write_text(long_names[0])
    forbid(folder / "lost+found", monkeypatch)
    output = tmp_path / "out.jsonl"
    causes = {"loop": "symbolic links", "loop.mp4": "symbolic links", "lost+found": "Permission denied"}
    causes |= {"unmounted": "does not exist", "z.mkv": "none"} | dict.fromkeys(long_names, "too long")
    for _ in range(2):
        inputs = [folder, tmp_path / "list.txt", tmp_path / long_names[1]]
        outcome = signrt("transcribe", *inputs, "-m", bundle, "-o", output)
        assert (outcome.status, outcome.err.count("error: ")) == (1, 6)
        found = {Path(record["source"]).name: record.get("error", "none") for record in records(output)}
        assert len(records(output)) == len(causes)
        assert all(cause in found[name] for name, cause in causes.items()), found


def test_frames_are_told_from_covers_and_nothing_is_skipped_silently(tmp_path, caplog):
    clips = ["album.jpg/a.mp4", "frames", "frames/preview.gif", "videos/1.mp4", "videos/2.mp4"]
    skipped = ["cover/cover.jpg", "videos/1.jpg", "videos/2.mp4.jpg", "old.rm", "webp/1.webp", ".hidden.mp4"]
    touch(tmp_path, *skipped, clips[0], *clips[2:], "frames/1.jpg", "frames/2.jpg")
    os.mkfifo(tmp_path / "pipe.mp4")
    assert expand_inputs([tmp_path]) == [tmp_path / name for name in clips]
    for name in [*skipped, "pipe.mp4"]:
        assert str(tmp_path / name) in caplog.text


def test_a_cover_is_no_frame(recognizer, clip, tmp_path, caplog):
    cv2.imwrite(str(tmp_path / "cover.jpg"), clip[9])
    with pytest.raises(UnreadableSource, match=r"only cover\.jpg"):
        recognizer.transcribe(tmp_path)
    for number in range(3):
        cv2.imwrite(str(tmp_path / f"{number}.png"), clip[number])
    assert recognizer.transcribe(tmp_path).frames == 3
    assert "cover.jpg" in caplog.text


def test_a_list_in_utf_16_is_refused_by_name(signrt, bundle, tmp_path):
    (tmp_path / "list.txt").write_text("a.mp4\nb.mp4", "utf-16-le")
    signrt("transcribe", tmp_path / "list.txt", "-m", bundle).refused("list.txt", "UTF-8")


@pytest.mark.parametrize(("option", "name"), [("-o", "out.jsonl"), ("-o", "out.srt"), ("--probs", "p.npy")])
def test_a_private_linked_output_stays_so(option, name, signrt, bundle, video, tmp_path):
    target = tmp_path / "private" / "file"
    touch(target.parent, target.name)
    target.chmod(0o600)
    link = tmp_path / name
    link.symlink_to(target)
    command = ["transcribe", video, "-m", bundle, option, link]
    signrt(*command).succeeded()
    content = target.read_bytes()
    if name == "out.jsonl":
        target.write_bytes(content + b'{"sour')  # A torn line makes the rerun rewrite the file.
        with ResultsFile(target):
            signrt(*command).refused("Another signrt")
    signrt(*command).succeeded()
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert target.read_bytes() == content != b""


@pytest.mark.parametrize(("name", "to_text"), [("out.srt", to_srt), ("out.VTT", to_vtt)])
def test_the_output_s_name_chooses_subtitles(name, to_text, signrt, bundle, recognizer, video, tmp_path):
    output = tmp_path / name
    command = ["transcribe", video, "-m", bundle, "-o", output]
    for fps in (10, 30):
        assert signrt(*command, "--fps", fps).succeeded().out == ""
        assert output.read_text() == to_text(recognizer.transcribe(video, Settings(fps=fps)).segments)
    corrected = output.read_text().replace("00:00:0", "00:00:1")
    output.write_text(corrected)
    (tmp_path / f"theirs-{name}").write_text(corrected)
    for path in (output, tmp_path / f"theirs-{name}"):
        signrt(*command[:-1], path).refused("not an earlier result")
        assert path.read_text() == corrected


def test_a_full_disk_names_the_results_file(signrt, bundle, video, tmp_path, monkeypatch):
    output = tmp_path / "out.jsonl"
    real_open = Path.open

    def open_on_a_full_disk(path, mode="r", *arguments, **options):
        return real_open(Path("/dev/full") if mode == "ab" else path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_a_full_disk)
    signrt("transcribe", video, "-m", bundle, "-o", output).refused(f"{output}: No space left")


@pytest.mark.slow
def test_a_full_disk_names_standard_output(bundle, video):
    with Path("/dev/full").open("w") as full:
        command = [*SIGNRT, "transcribe", video, "-m", bundle]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr.endswith("error: Standard output: No space left on device.\n")


@pytest.fixture
def recording(tmp_path, clip):
    folder = tmp_path / "recording"
    folder.mkdir()
    write_video(folder / "video.mkv", clip[:20])
    later_fields = ("start", "end", "min_confidence")  # The first release must be able to read it too.
    settings = {name: value for name, value in STORED.to_dict().items() if name not in later_fields}
    description = {"format": "signrt-recording", "version": 1, "settings": settings, "window": None}
    (folder / "recording.json").write_text(json.dumps(description))
    return folder


@pytest.mark.parametrize(
    ("settings", "changes"),
    [
        (Settings(), {}),
        (Settings(flow_span=3), {"flow_span": 3}),
        (Settings("beam", 5, 3), {"flow_span": 3}),
        (replace(Settings(), mirror=False), {"mirror": False}),
        (replace(Settings(flow_span=3), fps=10), {"flow_span": 3, "fps": 10}),
    ],
)
def test_what_was_given_wins_over_a_recording(settings, changes, recognizer, recording):
    sent = pickle.loads(pickle.dumps(replace(settings, keep_probabilities=True)))
    expected = replace(STORED, **changes, keep_probabilities=True)
    assert sent.over(STORED) == expected
    found = recognizer.transcribe(recording, sent).probabilities
    assert_close(found, recognizer.transcribe(recording / "video.mkv", expected).probabilities, 1e-6)


def test_each_line_states_the_settings_that_were_used(signrt, bundle, recording, video, tmp_path):
    output = tmp_path / "out.jsonl"
    command = ["transcribe", recording, video, "-m", bundle, "-o", output]

    def used():
        return [(line["run"]["flow_span"], line["run"]["mirror"]) for line in records(output)]

    signrt(*command).succeeded()
    assert used() == [("5", "True"), ("3", "False")]
    assert "0 of 2 inputs" in signrt(*command).succeeded().err
    signrt(*command, "--flow-span", 3).refused("flow_span changed from 5 to 3")
    output.unlink()
    signrt(*command, "--flow-span", 3, "--no-mirror").succeeded()
    assert used() == [("3", "False")] * 2
    assert records(output)[0]["recorded"] == STORED.to_dict()
    signrt(*command, "--no-mirror").refused("flow_span changed from 3 to 5")


def test_window_0_streams_a_recording_that_has_a_window(signrt, bundle, recording, tmp_path):
    description = recording / "recording.json"
    description.write_text(description.read_text().replace("null", "5"))
    for options, window in [([], "5"), (["--window", 0], "None")]:
        signrt("transcribe", recording, "-m", bundle, "-o", tmp_path / window, *options).succeeded()
        assert records(tmp_path / window)[0]["run"]["window"] == window


@pytest.mark.slow
def test_what_was_given_wins_under_ray(bundle, recognizer, recording):
    options = ["--flow-span", 3, "--format", "json", "--ray", "local", "--device", "cpu"]
    threads = ["--threads", len(os.sched_getaffinity(0))]
    outcome = run_process(*SIGNRT, "transcribe", recording, "-m", bundle, *options, *threads).succeeded()
    expected = recognizer.transcribe(recording, Settings(flow_span=3)).to_dict()
    assert json.loads(outcome.out) == expected != recognizer.transcribe(recording).to_dict()


@pytest.mark.slow
def test_the_first_release_s_line_for_a_recording_resumes(
    released, signrt, tiny, bundle, recording, tmp_path
):
    output = tmp_path / "out.jsonl"
    command = ["transcribe", recording, "--device", "cpu", "-o", output, "-m"]
    released.signrt(*command, tiny.path, "--flow-span", 3, cache=tmp_path / "old").succeeded()
    before = output.read_bytes()
    assert "0 of 1 inputs" in signrt(*command, bundle).succeeded().err
    assert output.read_bytes() == before
    # That release passed over this option, so its line is not the result that is asked for.
    assert "1 of 1 inputs" in signrt(*command, bundle, "--flow-span", 3).succeeded().err
    (line,) = records(output)
    assert (line["run"]["flow_span"], line["run"]["mirror"]) == ("3", "True")
