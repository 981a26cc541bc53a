"""What users made with the first release survives an upgrade."""

import json
import shutil
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pytest

from signrt.runtime import Box, Settings
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.media.recording import read_recording
from tests.helpers.support import assert_close, read_frames

pytestmark = [pytest.mark.usefixtures("no_gpu"), pytest.mark.slow]

# The first release's interpreter reads a video and records it.
RECORD = """
import sys
from pathlib import Path
from signrt.runtime import Box, Recognizer, Settings
from signrt.runtime.live.interpreter import Interpreter
from signrt.runtime.sources.video import read_video

bundle, video, recordings = map(Path, sys.argv[1:])
settings = Settings(fps=15, flow_span=7, mirror=True, denoise=True, decoder="greedy", crop=Box(2, 4, 24, 24))
with Recognizer(bundle, device="cpu", window=5) as recognizer:
    interpreter = Interpreter(recognizer, settings)
    interpreter.start_recording(recordings)
    for index, frame in enumerate(read_video(video)):
        interpreter.push(frame.load(), index / 15)
    interpreter.stop_recording()
"""


@pytest.fixture(scope="module")
def written_by_the_release(released, tiny, video, scratch):
    """A cache and a bundle, each with an INT8 calibration, and the probabilities that it gave."""
    folder = scratch / "first-release"
    folder.mkdir()
    options = [
        "--precision",
        "int8",
        "--calibrate",
        video,
        "--max-drift",
        "80",
        "--probs",
        folder / "int8.npy",
    ]
    released.signrt("transcribe", video, "-m", tiny.path, *options, cache=folder / "cache").succeeded()
    (cached,) = folder.glob("cache/bundles/*")
    released.signrt("export", "-m", cached, "-o", folder / "bundle", cache=folder / "cache").succeeded()
    return folder


@pytest.fixture
def old(written_by_the_release, tmp_path, monkeypatch):
    folder = shutil.copytree(written_by_the_release, tmp_path / "old")
    monkeypatch.setenv("SIGNRT_CACHE", str(folder / "cache"))
    return SimpleNamespace(bundle=folder / "bundle", probabilities=np.load(folder / "int8.npy"))


@pytest.fixture
def read_in_int8(signrt, video, old, tmp_path):
    def read(model):
        options = ["--precision", "int8", "--probs", tmp_path / "now.npy"]
        messages = signrt("transcribe", video, "-m", model, *options).succeeded().err
        np.testing.assert_allclose(np.load(tmp_path / "now.npy"), old.probabilities, atol=1e-3)
        return messages

    return read


def assert_opens_whole(folder):
    """Every fact and every file of a version 1 manifest is in the opened bundle."""
    stored = json.loads((folder / "manifest.json").read_text())
    assert stored["version"] == 1
    opened = Bundle(folder)
    now = json.loads(opened.manifest.to_json())
    if opened.info.family != "mict-ranet":
        # Version 1 kept a classifier's span as a temporal depth, and derived a look-ahead from that.
        assert stored["model"].pop("temporal_depths") == [opened.info.span]
        del stored["model"]["look_ahead"]
    assert {name: now["model"][name] for name in stored["model"]} == stored["model"]
    assert now["graphs"] == stored["graphs"]
    assert now["exported_from"] == stored["exported_from"]
    assert all(opened.checked_path(graph).is_file() for graph in opened.manifest.graphs)


def assert_same_probabilities(released, signrt, folder, *command):
    """Runs a command in the first release and now, and returns what each printed."""
    before = released.signrt(*command, "--probs", folder / "before.npy", cache=folder / "cache").succeeded()
    now = signrt(*command, "--probs", folder / "now.npy").succeeded()
    assert_close(np.load(folder / "now.npy"), np.load(folder / "before.npy"), 1e-4)
    return before.out, now.out


def test_a_bundle_of_mict_ranet_opens_whole(released, signrt, old, video, tmp_path):
    assert_opens_whole(old.bundle)
    before, now = assert_same_probabilities(released, signrt, tmp_path, "transcribe", video, "-m", old.bundle)
    assert now == before


def test_a_classifier_s_bundle_opens_whole(released, signrt, small, video, tmp_path):
    folder = tmp_path / "bundle"
    labels = ("hello", "thank you", "año", "no")
    (tmp_path / "labels.txt").write_text("\n".join(labels), "utf-8")
    options = ["-m", small["gloves"].path, "--labels", tmp_path / "labels.txt", "--precision", "fp32"]
    released.signrt("export", *options, "-o", folder, cache=tmp_path / "cache").succeeded()
    assert_opens_whole(folder)
    assert Bundle(folder).info.classes == labels
    assert Bundle(folder).info.span == 10
    command = ["classify", video, "-m", folder, "--format", "json"]
    before, now = map(json.loads, assert_same_probabilities(released, signrt, tmp_path, *command))
    assert [entry["label"] for entry in now["top"]] == [entry["label"] for entry in before["top"]]


def test_a_keypoint_bundle_reads_its_own_width_and_takes_an_order(released, signrt, small, tmp_path):
    folder = tmp_path / "bundle"
    released.signrt(
        "export", "-m", small["keypoints"].path, "-o", folder, cache=tmp_path / "cache"
    ).succeeded()
    assert_opens_whole(folder)
    for width in (258, 1662):
        np.save(tmp_path / f"{width}.npy", np.random.default_rng(0).random((9, width)))
    assert_same_probabilities(released, signrt, tmp_path, "classify", tmp_path / "258.npy", "-m", folder)
    command = ["classify", tmp_path / "1662.npy", "-m", folder, "--probs"]
    released.signrt(*command, tmp_path / "before.npy", cache=tmp_path / "cache").succeeded()
    signrt(*command, tmp_path / "now.npy").refused("--keypoints")
    signrt("export", "-m", folder, "--keypoints", "pose,left,right").succeeded()
    signrt(*command, tmp_path / "now.npy").succeeded()
    assert_close(np.load(tmp_path / "now.npy"), np.load(tmp_path / "before.npy"), 1e-4)


def test_a_recording_opens_whole(released, signrt, old, video, clip, tmp_path):
    released.python(RECORD, old.bundle, video, tmp_path / "recordings", cache=tmp_path / "cache").succeeded()
    (folder,) = (tmp_path / "recordings").iterdir()
    recording = read_recording(folder)
    assert recording.window == 5
    assert recording.settings == Settings(
        fps=0, flow_span=7, mirror=True, denoise=True, decoder="greedy", crop=Box(2, 4, 24, 24)
    )
    assert len(read_frames(recording.video)) == len(clip)
    before, now = assert_same_probabilities(
        released, signrt, tmp_path, "transcribe", folder, "-m", old.bundle
    )
    assert now == before


def test_a_cache_keeps_its_int8_calibration(read_in_int8, tiny):
    messages = read_in_int8(tiny.path)
    assert "signrt's exporter changed" in messages
    assert "no known answers" not in messages


def test_a_bundle_runs_and_says_how_to_add_known_answers(read_in_int8, old, signrt, tiny, video):
    advice = f"signrt export -m CHECKPOINT -o {old.bundle}"
    assert advice in read_in_int8(old.bundle)
    assert advice in signrt("transcribe", video, "-m", old.bundle).succeeded().err
    assert advice in signrt("doctor", "-m", old.bundle).succeeded().out
    signrt("verify", "-m", old.bundle).refused(advice)

    signrt("export", "-m", tiny.path, "-o", old.bundle, "--precision", "fp32").succeeded()
    assert advice not in read_in_int8(old.bundle)
    for precision in ("fp32", "int8"):
        signrt("verify", "-m", old.bundle, "--precision", precision).succeeded()


def test_a_copy_over_a_bundle_keeps_its_int8_calibration(read_in_int8, old, signrt, bundle):
    signrt("export", "-m", bundle, "-o", old.bundle).succeeded()
    read_in_int8(old.bundle)


def test_a_calibration_that_cannot_stay_is_mentioned(old, signrt, tiny_checkpoint):
    outcome = signrt("export", "-m", tiny_checkpoint(2), "-o", old.bundle, "--precision", "fp32").succeeded()
    assert "INT8 calibration" in outcome.err
    assert Bundle(old.bundle).find("backbone", "int8") is None


def test_a_new_torch_keeps_labels_and_precisions(signrt, small, tmp_path, monkeypatch):
    folder = tmp_path / "bundle"
    checkpoint = small["alphabet"]
    labels = [f"sign {number}" for number in range(len(checkpoint.info.classes))]
    (tmp_path / "labels.txt").write_text("\n".join(labels))
    signrt(
        "export", "-m", checkpoint.bundle().folder, "-o", folder, "--labels", tmp_path / "labels.txt"
    ).succeeded()
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "99" if name == "torch" else version(name))
    outcome = signrt("export", "-m", checkpoint.path, "-o", folder, "--precision", "fp32").succeeded()
    assert "torch changed" in outcome.err
    assert list(Bundle(folder).info.classes) == labels
    assert {graph.precision for graph in Bundle(folder).manifest.graphs} == {"fp32", "fp16"}
