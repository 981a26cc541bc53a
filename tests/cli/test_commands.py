"""`transcribe`, `export` and `verify` from the command line."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

from signrt.export.models.mict_ranet.checkpoint import SeededCheckpoint
from signrt.export.synthetic import synthetic_clip
from signrt.runtime import Settings
from signrt.runtime.backends.registry import BACKENDS, DeviceSupport
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.preprocess.motion import MotionPrior
from signrt.runtime.text.subtitles import to_srt, to_vtt
from tests.helpers.support import SIGNRT, SIZE, assert_close, write_video

pytestmark = pytest.mark.usefixtures("no_gpu")


def test_formats(signrt, bundle, recognizer, video):
    expected = recognizer.transcribe(video)
    outputs = {
        "text": expected.text + "\n",
        "srt": to_srt(expected.segments),
        "vtt": to_vtt(expected.segments),
    }
    for name, output in outputs.items():
        assert signrt("transcribe", video, "-m", bundle, "--format", name).succeeded().out == output
    result = json.loads(signrt("transcribe", video, "-m", bundle, "--format", "json").succeeded().out)
    assert (result["source"], result["text"], result["frames"]) == (str(video), expected.text, 45)
    assert list(result["letters"][0]) == ["char", "start", "end", "confidence"]


def test_options_reach_the_runtime(signrt, bundle, recognizer, video, tmp_path):
    options = "--decoder greedy --flow-span 5 --fps 10 --crop none --mirror --device cpu --threads 1"
    out = (
        signrt("transcribe", video, "-m", bundle, *options.split(), "--probs", tmp_path / "p.npy")
        .succeeded()
        .out
    )
    expected = recognizer.transcribe(
        video, Settings("greedy", 5, 5, 10, "none", True, keep_probabilities=True)
    )
    assert (out, expected.frames) == (expected.text + "\n", 15)
    assert_close(np.load(tmp_path / "p.npy"), expected.probabilities, 1e-5)


def test_a_bad_input_does_not_stop_the_rest(signrt, bundle, recognizer, video):
    out = signrt("transcribe", "\x1b[2Jabsent.mp4", video, "-m", bundle).refused(r"\x1b[2Jabsent.mp4").out
    assert out == f"{video}\t{recognizer.transcribe(video).text}\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--beam-size 0", "beam size"),
        ("--flow-span 4", "flow span"),
        ("--fps -1", "frame rate"),
        ("--fps nan", "frame rate"),
        ("--crop 1,2,3", "X,Y,WIDTH,HEIGHT"),
        ("--crop 0,0,99999,99999", "limit"),
        ("other.mp4 --format srt", "one input"),
        ("--probs absent/p.npy", "no folder"),
        ("--calibrate a.mp4", "--precision int8"),
    ],
)
def test_bad_options(options, cause, signrt, bundle, video):
    signrt("transcribe", video, "-m", bundle, *options.split()).refused(cause)


def test_the_choices_of_back_end_and_precision_come_from_the_table(
    signrt, bundle, recognizer, video, monkeypatch
):
    command = ["transcribe", video, "-m", bundle]
    assert signrt(*command, "--backend", "spare").status == 2
    assert signrt(*command, "--precision", "fp64").status == 2
    spare = replace(
        BACKENDS["onnxruntime"], name="spare", devices={"cpu": DeviceSupport(99, ("fp32", "fp64"))}
    )
    monkeypatch.setitem(BACKENDS, "spare", spare)
    outcome = signrt(*command, "--backend", "spare").succeeded()
    assert "Using spare on cpu" in outcome.err
    assert outcome.out == recognizer.transcribe(video).text + "\n"
    signrt(*command, "--precision", "fp64").refused("no fp64")
    assert "'spare'" in signrt(*command, "--backend", "absent").err


def test_probs_replaces_only_its_own_output(signrt, bundle, video, tmp_path):
    for _ in range(2):
        signrt("transcribe", video, "-m", bundle, "--probs", tmp_path / "p.npy").succeeded()
    np.save(tmp_path / "theirs.npy", np.ones((3, 32), np.float32))
    for path in (tmp_path / "theirs.npy", video):
        before = path.read_bytes()
        signrt("transcribe", video, "-m", bundle, "--probs", path).refused("not an earlier result")
        assert path.read_bytes() == before


@pytest.mark.slow
def test_without_trained_weights_there_are_no_letters(signrt, video):
    assert signrt("transcribe", video).refused("github.com/fmahoudeau", "FSBoard_Medium").out == ""
    untrained = SeededCheckpoint("v1-18", SIZE).bundle("fp32").folder
    assert signrt("transcribe", video, "-m", untrained).refused("untrained").out == ""


@pytest.mark.slow
def test_export_writes_to_engines_by_default(signrt, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = (
        signrt("export", "-m", tiny.path, "--precision", "fp32", "--window", "13").succeeded().out.strip()
    )
    assert folder == os.path.join("engines", tiny.path.stem)  # noqa: PTH118
    assert [(g.role, g.precision) for g in Bundle(folder).manifest.graphs] == [
        ("backbone", "fp32"),
        ("step", "fp32"),
    ]
    assert json.loads((tmp_path / folder / "manifest.json").read_text())["model"]["look_ahead"] == 11


@pytest.mark.slow
def test_verify(signrt, tiny, tiny_checkpoint, bundle, video):
    assert signrt("verify", "--size", SIZE).succeeded().out.startswith("ok: synthetic clip")
    assert "(reference '" in signrt("verify", video, "-m", tiny.path, "--window", "5").succeeded().out
    assert "limit 0.01" in signrt("verify", "-m", tiny.path, "--precision", "fp16").succeeded().out
    signrt("verify", "-m", bundle, "--checkpoint", tiny.path).succeeded()
    signrt("verify", video, "-m", bundle).refused("--checkpoint")
    signrt("verify", "-m", bundle, "--checkpoint", tiny_checkpoint(2)).refused("was not exported from")


@pytest.mark.slow
def test_verify_fails_when_the_runtime_is_wrong(signrt, monkeypatch):
    right = MotionPrior.take
    monkeypatch.setattr(MotionPrior, "take", lambda self, count: right(self, count)[..., ::-1])
    assert signrt("verify", "--size", SIZE).refused("disagrees").out.startswith("DISAGREES")


@pytest.mark.slow
def test_int8_is_kept_only_if_it_reads_held_out_clips_alike(signrt, bundle, video, monkeypatch, tmp_path):
    int8 = ["-m", bundle, "--precision", "int8"]
    short = write_video(tmp_path / "short.mkv", synthetic_clip(2, SIZE))
    signrt("export", *int8, "--calibrate", short).refused("at least 3")
    # A flat picture teaches it ranges that are far too narrow.
    flat = write_video(tmp_path / "flat.mkv", np.full((8, SIZE, SIZE, 3), 115, np.uint8))
    signrt("export", *int8, "--calibrate", flat, "--calibrate", video).refused(
        "INT8 was refused", "margin is 2%"
    )
    assert Bundle(bundle).find("backbone", "int8") is None
    assert (
        "INT8 accepted" in signrt("export", *int8, "--calibrate", video, "--max-drift", "80").succeeded().err
    )
    assert "onnxruntime on cpu, int8" in signrt("transcribe", video, *int8).succeeded().err


def interrupt(process):
    process.send_signal(signal.SIGINT)
    out, err = process.communicate(timeout=10)  # Left alone, the work would take minutes.
    assert (process.returncode, "Traceback" in err) == (130, False)
    return out


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_keeps_finished_output(bundle, video):
    command = [*SIGNRT, "transcribe", *[video] * 2000, "-m", bundle, "--format", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        lines = [process.stdout.readline(), *interrupt(process).splitlines()]
    assert {json.loads(line)["frames"] for line in lines} == {45}


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_ends_a_long_native_call():
    script = (
        "import hashlib; from signrt.cli import app\n"
        "app.run = lambda _: (print(), hashlib.pbkdf2_hmac('sha256', b'', b'', 2**31 - 1))\n"
        "app.main()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        process.stdout.readline()
        time.sleep(0.2)
        interrupt(process)
