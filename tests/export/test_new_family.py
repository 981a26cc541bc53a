"""A family that signrt has never heard of, with a file format of its own, is added by one call."""

import json
from functools import cached_property

import cv2
import numpy as np
import pytest
import torch
from torch import nn

from signrt.export import CheckpointFormat, ClassifierCheckpoint, formats, prepare, register_format
from signrt.export.verification.verify import verify
from signrt.runtime import Classifier, InputError, Settings
from signrt.runtime.model.families import FAMILIES
from signrt.runtime.model.family import ClassifierFamily
from tests.helpers.support import assert_close, write_video

pytestmark = pytest.mark.usefixtures("no_gpu")

MAGIC = b"COLOURS\n"
SPAN = 2
SIDE = 8
LABELS = ["red", "green", "blue"]


def shrunk(picture, shape, settings):
    return cv2.resize(picture, shape[1::-1]).astype(np.float32) / 255


COLOURS = ClassifierFamily(name="colours", prepare=shrunk)


class MeanOverTime(nn.Module):
    def forward(self, window):
        return window.mean(0, keepdim=True)


class ColourCheckpoint(ClassifierCheckpoint):
    """A linear layer on a clip's mean colour. Its file has the weights as JSON, and its framework is NumPy."""

    SOURCES = (*ClassifierCheckpoint.SOURCES, __file__)

    def __init__(self, path):
        super().__init__(path, COLOURS, {})
        self.weights = np.array(json.loads(path.read_bytes().removeprefix(MAGIC)), np.float32)

    @cached_property
    def info(self):
        return self.describe("colours", len(self.weights), SPAN, (SIDE, SIDE, 3))

    def plain_probabilities(self, frames):
        scores = np.exp(self.weights @ frames.mean((0, 1, 2)))
        return scores / scores.sum()

    def split(self):
        linear = nn.Linear(3, len(self.weights), bias=False)
        linear.weight = nn.Parameter(torch.tensor(self.weights))
        return nn.Sequential(nn.AvgPool2d(SIDE), nn.Flatten(), linear), MeanOverTime()


@pytest.fixture
def model_file(tmp_path):
    path = tmp_path / "model.colours"
    path.write_bytes(MAGIC + json.dumps((4 * np.eye(3)).tolist()).encode())
    return path


@pytest.fixture
def registered():
    row = CheckpointFormat(
        "a colour model", (COLOURS,), lambda head: head.startswith(MAGIC), ColourCheckpoint
    )
    register_format(row)
    yield
    formats.FORMATS.remove(row)
    del FAMILIES[COLOURS.name]


def clip_of(colour):
    frames = np.zeros((5, 32, 32, 3), np.uint8)
    frames[..., LABELS.index(colour)] = 255
    return frames


def test_the_format_is_unknown_until_it_is_registered(model_file, signrt, tmp_path):
    signrt("export", "-m", model_file, "-o", tmp_path / "bundle").refused("not a PyTorch")


def test_the_python_api(registered, model_file, tmp_path):
    checkpoint = prepare(model_file)
    folder = checkpoint.export(tmp_path / "bundle", "fp32").folder
    expected = np.exp([0, 4, 0]) / np.exp([0, 4, 0]).sum()
    for model, backend in ((folder, "onnxruntime"), (checkpoint, "torch")):
        with Classifier(model, labels=LABELS, backend=backend) as classifier:
            prediction = classifier.classify(clip_of("green"))
            assert (prediction.label, classifier.info.family) == ("green", "colours")
            assert_close(prediction.probabilities, expected, 1e-5)
            (comparison,) = verify(classifier, checkpoint, [clip_of("red")], Settings())
            assert (comparison.agrees, comparison.text) == (True, "red")
    with pytest.raises(InputError, match="a colour model, which fixes its own input size"):
        prepare(model_file, size=64)


def test_the_command_line(registered, model_file, signrt, tmp_path, monkeypatch):
    folder = tmp_path / "bundle"
    labels = tmp_path / "labels.txt"
    labels.write_text("\n".join(LABELS))
    video = write_video(tmp_path / "clip.mkv", clip_of("blue"))
    signrt("export", "-m", model_file, "-o", folder, "--labels", labels, "--precision", "fp32").succeeded()
    assert signrt("classify", video, "-m", folder).succeeded().out.startswith(f"{video}: blue")
    assert signrt("verify", "-m", folder).succeeded().out.startswith("ok: known answers")
    assert (
        signrt("verify", "-m", model_file, "--backend", "torch").succeeded().out.startswith("ok: synthetic")
    )
    against_the_file = ["verify", video, "-m", folder, "--checkpoint", model_file]
    assert "text 'blue' (reference 'blue')" in signrt(*against_the_file).succeeded().out
    signrt("transcribe", video, "-m", model_file).refused("signrt classify")
    monkeypatch.setattr(ColourCheckpoint, "plain_probabilities", lambda self, frames: np.full(3, 1 / 3))
    assert signrt(*against_the_file).refused("disagrees").out.startswith("DISAGREES")
