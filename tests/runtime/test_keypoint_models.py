"""The order of keypoints, clips without a hand and folders of frames, on a model that needs no Keras."""

import json
import urllib.request
from functools import cached_property

import numpy as np
import pytest
import torch
from torch import nn

from signrt.bench.serving import serving
from signrt.export import CheckpointFormat, ClassifierCheckpoint, formats, prepare, register_format
from signrt.runtime import Classifier, InputError, Settings
from signrt.runtime.apps.interpreter.interpreter import Interpreter
from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import ServerConfig
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.model.families import KEYPOINTS
from tests.helpers.support import write_video

pytestmark = pytest.mark.usefixtures("no_gpu")

SPAN = 3
SIZES = {"pose": 132, "face": 1404, "left": 63, "right": 63}
MARKS = {"pose": 1, "face": 2, "left": 3, "right": 4}
BIAS = np.array([4, 0], np.float32)


class MeanOverTime(nn.Module):
    def forward(self, window):
        return window.mean(0, keepdim=True)


class SureCheckpoint(ClassifierCheckpoint):
    """A model that gives its first class 0.98 whatever it sees. Its file holds its width."""

    SOURCES = (*ClassifierCheckpoint.SOURCES, __file__)

    def __init__(self, path):
        super().__init__(path, KEYPOINTS, {})
        self.width = int(path.read_text().split()[1])

    @cached_property
    def info(self):
        return self.describe("sure", len(BIAS), SPAN, (self.width,))

    def plain_probabilities(self, frames):
        return np.exp(BIAS) / np.exp(BIAS).sum()

    def split(self):
        linear = nn.Linear(self.width, len(BIAS))
        nn.init.zeros_(linear.weight)
        linear.bias = nn.Parameter(torch.tensor(BIAS))
        return linear, MeanOverTime()


@pytest.fixture
def model_file(tmp_path):
    def write(width):
        path = tmp_path / f"{width}.model"
        path.write_text(f"SURE {width}")
        return path

    row = CheckpointFormat("a sure model", (KEYPOINTS,), lambda head: head[:4] == b"SURE", SureCheckpoint)
    register_format(row)
    yield write
    formats.FORMATS.remove(row)


@pytest.fixture
def opened(model_file):
    return lambda width, order=None: Classifier(
        prepare(model_file(width)), labels=["A", "B"], keypoints=order, backend="torch"
    )


@pytest.fixture
def empty_room(monkeypatch, tmp_path):
    """A process in MediaPipe's place that finds nobody: 1,662 zeros for every picture."""
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\nexec 3<&0\ncat <&3 >/dev/null &\nexec cat /dev/zero\n")
    python.chmod(0o755)
    monkeypatch.setenv("SIGNRT_MEDIAPIPE", str(python))


def frames_of(order, missing=()):
    """A clip in which each part's values are its mark, or zeros if it is missing."""
    parts = [np.full(SIZES[part], MARKS[part] * (part not in missing)) for part in order.split(",")]
    return np.tile(np.concatenate(parts).astype(np.float32), (SPAN, 1))


def holistic(*missing):
    return frames_of("pose,face,left,right", missing)


@pytest.mark.parametrize(
    "order", ["left,right,pose", "pose,left,right", "right,left", "left", "right", "face,right,left"]
)
def test_keypoints_are_laid_out_in_the_given_order(order, opened):
    expected = frames_of(order)
    with opened(expected.shape[1], order) as classifier:
        np.testing.assert_array_equal(classifier.sample(holistic()).frames, expected)
        np.testing.assert_array_equal(classifier.sample(expected).frames, expected)


def test_one_hand_is_whichever_was_found(opened):
    with opened(63, ["hand"]) as classifier:
        np.testing.assert_array_equal(classifier.sample(holistic("right")).frames, frames_of("left"))
        np.testing.assert_array_equal(classifier.sample(holistic()).frames, frames_of("right"))


@pytest.mark.parametrize("width", [63, 126, 258])
def test_the_order_is_asked_for_only_where_signrt_lays_keypoints_out(width, opened, pictures):
    with opened(width) as classifier:
        assert classifier.classify(np.ones((5, width))).text == "A"
        for source in (holistic(), pictures):
            with pytest.raises(InputError, match="--keypoints"):
                classifier.classify(source)
            with pytest.raises(InputError, match="--keypoints"):
                classifier.stream().push(source[0])


@pytest.mark.parametrize(
    ("order", "cause"),
    [
        ("left,right,pose", "258 values, but the model takes 126"),
        ("left,left", "each part once"),
        ("lh,rh", "The parts are"),
        ("hand,left", "or else hand"),
        ("", "must have left"),
    ],
)
def test_an_order_that_does_not_fit(order, cause, opened):
    with pytest.raises(InputError, match=cause):
        opened(126, order)


@pytest.mark.slow
def test_a_bundle_keeps_the_order(model_file, signrt, tmp_path):
    folder = tmp_path / "bundle"
    np.save(tmp_path / "all.npy", holistic())
    signrt("export", "-m", model_file(258), "-o", folder).succeeded()
    signrt("classify", tmp_path / "all.npy", "-m", folder).refused("--keypoints")
    signrt("export", "-m", folder, "--keypoints", "left,right,pose").succeeded()
    (tmp_path / "labels.txt").write_text("0 A\n1 B\n")
    again = ["-o", folder, "--precision", "fp16", "--labels", tmp_path / "labels.txt"]
    signrt("export", "-m", model_file(258), *again).succeeded()
    signrt("export", "-m", folder, "-o", tmp_path / "copy").succeeded()
    assert "all.npy: A\n" in signrt("classify", tmp_path / "all.npy", "-m", tmp_path / "copy").succeeded().out
    with Classifier(tmp_path / "copy") as classifier:
        np.testing.assert_array_equal(classifier.sample(holistic()).frames, frames_of("left,right,pose"))
    manifest = folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"left"', '"elbow"'))
    with pytest.raises(InputError, match=r"damaged.*keypoints"):
        Bundle(folder)


@pytest.mark.parametrize(
    ("layout", "is_stated"),
    [
        ("pose,face,left,right", False),
        ("left,right,pose", True),
        ("left,right,pose", False),
        ("pose,left,right", False),
        ("right,left", False),
        ("left", True),
    ],
)
def test_a_clip_without_a_hand_is_no_sign(layout, is_stated, opened):
    clip = frames_of(layout, ("left", "right"))
    with opened(clip.shape[1], layout if is_stated else None) as classifier:
        found = classifier.classify(clip).to_dict()
        assert (found["text"], found["verdict"], found["reason"]) == ("", "none", "no hand was found")
        clip[1] = frames_of(layout, ("right",))[0]
        found = classifier.classify(clip).to_dict()
        assert (found["text"], "reason" in found) == ("A", False)


def test_a_live_window_is_no_sign_once_the_hand_has_left_it(opened):
    body = holistic("left", "right")[0]
    with opened(126, "left,right") as classifier:
        stream = classifier.stream()
        predictions = [stream.push(frame) for frame in [body] * SPAN + [holistic()[0]] + [body] * SPAN]
    assert [prediction.text for prediction in predictions[SPAN - 1 :]] == ["", "A", "A", "A", ""]


def test_the_commands_say_that_no_hand_was_found(
    model_file, empty_room, signrt, clip, tmp_path, no_dropped_frames
):
    video = write_video(tmp_path / "a.mkv", clip[:6], rate=15)
    model = ["-m", model_file(126), "--backend", "torch"]
    signrt("webcam", *model, "--source", video, "--headless").refused("--keypoints")
    signrt("serve", *model, "--port", 0).refused("--keypoints")
    assert signrt("classify", video, *model, "--keypoints", "pose,left").refused("195 values").status == 2
    model += ["--keypoints", "right,left"]
    assert signrt("classify", video, *model).succeeded().out == f"{video}: (no sign: no hand was found)\n"
    out = signrt("webcam", *model, "--source", video, "--headless").succeeded().out
    *_, last, final = map(json.loads, out.splitlines())
    assert (last["sign"], last["reason"], final["text"]) == ("", "no hand was found", "")


def test_the_server_says_that_no_hand_was_found(opened, empty_room, clip, tmp_path):
    video = write_video(tmp_path / "a.mkv", clip[:6])
    with opened(1662) as classifier:
        interpreter = Interpreter(classifier, Settings())
        for index, frame in enumerate(clip[:6]):
            interpreter.push(frame, index / 15)
        assert interpreter.text == ""
        with serving(LiveModel(lambda *_: classifier, None), ServerConfig()) as url:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            found = json.load(direct.open(f"{url}transcribe", video.read_bytes()))
    assert (found["text"], found["reason"]) == ("", "no hand was found")


@pytest.mark.parametrize("name", ["{}.npy", "frame_{}.npy"])
def test_a_folder_of_frames_is_read_in_the_order_of_their_numbers(name, opened, tmp_path):
    (folder := tmp_path / "0").mkdir()
    rows = np.random.default_rng(0).random((23, 126))
    for number, row in enumerate(rows):
        np.save(folder / name.format(number), row)
    (folder / "._0.npy").write_bytes(b"What macOS leaves on a memory stick")
    with opened(126) as classifier:
        sample = classifier.sample(folder)
    assert sample.length == 23
    np.testing.assert_array_equal(sample.frames, rows[[0, 11, 22]].astype(np.float32))


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        ("1.npy", (30, 126), "1.npy.*give the files themselves"),
        ("1.npy", (63,), "1.npy has 63 values"),
        ("0 (1).npy", (126,), "in doubt"),
        ("00.npy", (126,), "in doubt"),
        ("mean.npy", (126,), "mean.npy.*in doubt"),
        ("0.jpg", (126,), "both pictures and .npy"),
    ],
)
def test_a_folder_that_is_not_one_clip(name, shape, cause, opened, tmp_path):
    (folder := tmp_path / "0").mkdir()
    np.save(folder / "0.npy", np.ones(126))
    with (folder / name).open("wb") as file:
        np.save(file, np.ones(shape))
    with opened(126) as classifier, pytest.raises(InputError, match=cause):
        classifier.classify(folder)
