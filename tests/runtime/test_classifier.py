"""`Classifier` and `signrt classify`: sliding windows, kinds of input and thresholds."""

import json

import numpy as np
import pytest
from PIL import Image

from signrt.export.synthetic import synthetic_signing
from signrt.runtime import Classifier, Settings
from signrt.runtime.model import families
from tests.helpers.support import CLASSIFIERS, assert_close, write_video

every_family = pytest.mark.parametrize("family", CLASSIFIERS)


@every_family
@pytest.mark.parametrize("backend", ["onnxruntime", "openvino", "tensorrt"])
def test_a_sliding_window_equals_the_source_framework(family, backend, small, simulate):
    driver = simulate(seed=len(family), capability=89).driver
    checkpoint = small[family]
    device = "cuda" if backend == "tensorrt" else "cpu"
    span = checkpoint.info.span
    frames = synthetic_signing(checkpoint.info, span + 3)
    with Classifier(checkpoint, backend=backend, device=device) as classifier:
        is_half = device == "cuda" and family in ("alphabet", "gestures")
        assert classifier.precision == ("fp16" if is_half else "fp32")
        settings = Settings(crop="none")
        other = classifier.stream()
        stream = classifier.stream(settings)
        for end, frame in enumerate(frames, 1):
            other.push(frames[0])
            prediction = stream.push(frame)
            assert (prediction is None) == (end < span)
            if prediction is not None:
                window = frames[end - span : end] if span > 1 else frame
                expected = checkpoint.plain_probabilities(
                    np.stack(classifier.sample(window, settings).frames)
                )
                for found in (prediction, classifier.classify(window, settings)):
                    assert_close(found.probabilities, expected, 1e-2 if is_half else 1e-4)
    assert driver.leaks() == 0


def test_a_sliding_window_encodes_each_frame_once(small, pictures):
    with Classifier(small["gloves"], backend="torch", device="cpu") as classifier:
        encoded = []
        stream = classifier.stream()
        encoder = classifier._backend.graphs["backbone"].module.encoder
        encoder.register_forward_hook(lambda module, inputs, output: encoded.append(len(output)))
        for picture in pictures[:15]:
            stream.push(picture)
    assert encoded == [1] * 15


def test_the_command_on_each_kind_of_input(small, signrt, pictures, tmp_path):
    (folder := tmp_path / "frames").mkdir()
    for number, picture in enumerate(pictures[:12]):
        Image.fromarray(picture).save(folder / f"frame{number}.png")
    video = write_video(tmp_path / "clip.mkv", pictures[:12])
    probs = tmp_path / "out.npy"
    (tmp_path / "labels.txt").write_text("a\nb\nc\n\x1b[2J\n")
    model = ["-m", small["gloves"].path, "--labels", tmp_path / "labels.txt"]
    out = signrt("classify", video, folder, *model, "--format", "json", "--probs", probs).succeeded().out
    results = [json.loads(line) for line in out.splitlines()]
    saved = np.load(probs)
    assert (saved.shape, results[0]["frames"], results[0]["top"]) == ((2, 4), 12, results[1]["top"])
    assert results[0]["top"][0]["probability"] == pytest.approx(saved[0].max(), abs=1e-6)
    text = signrt("classify", video, *model).succeeded()
    assert (len(text.out.splitlines()), "\x1b" in text.out, "--labels" in text.err) == (5, False, False)
    each = signrt("classify", folder, "-m", small["alphabet"].path, "--format", "json").succeeded()
    assert (len(each.out.splitlines()), "--labels" in each.err) == (12, True)


def test_inputs_that_do_not_fit(small, signrt, pictures, tmp_path):
    short = write_video(tmp_path / "short.mkv", pictures[:9])
    picture = tmp_path / "a.png"
    Image.fromarray(pictures[0]).save(picture)
    arrays = {"narrow": np.ones((4, 100)), "nan": np.full((4, 258), np.nan), "pickle": np.array([{}])}
    for name, array in arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    for family, path, cause in [
        ("gloves", short, "at least 10"),
        ("gloves", picture, "one picture"),
        ("gloves", tmp_path / "nan.npy", "reads pictures"),
        ("alphabet", short, "--headless"),
        ("alphabet", tmp_path / "absent.png", "does not exist"),
        ("keypoints", tmp_path / "narrow.npy", "(frames, 258)"),
        ("keypoints", tmp_path / "nan.npy", "not finite"),
        ("keypoints", tmp_path / "pickle.npy", "not a .npy array of numbers"),
    ]:
        signrt("classify", path, "-m", small[family].path).refused(path, cause)


@pytest.mark.parametrize(
    ("family", "chance", "text"),
    [
        ("alphabet", 0.51, "A"),
        ("alphabet", 0.5, "maybe A"),
        ("alphabet", 0.19, ""),
        ("keypoints", 0.41, "A"),
        ("keypoints", 0.39, ""),
    ],
)
def test_thresholds(family, chance, text):
    scores = np.array([chance, 0], np.float32)
    assert families.FAMILIES[family].predict("", 1, scores, ("A", "B")).text == text
