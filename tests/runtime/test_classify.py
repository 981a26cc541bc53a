"""The classifiers at run time: inputs, preparation, sliding windows, captions and the page."""

import json
import re
import sys
import urllib.request
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect

from signrt.bench import session
from signrt.bench.baselines import frameworks
from signrt.bench.serving import serving
from signrt.export import prepare
from signrt.export.models.keras.loading import import_keras
from signrt.export.synthetic import synthetic_frames, synthetic_signing
from signrt.export.verification.seeded_classifiers import seeded_classifiers
from signrt.export.verification.seeded_keras import keypoint_lstm, seeded
from signrt.runtime import Classifier, Prediction, Settings, SignrtError
from signrt.runtime.apps.interpreter.interpreter import Interpreter
from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import ServerConfig
from signrt.runtime.classifier import SignStream
from signrt.runtime.model import families
from tests.helpers.support import assert_close, run_process, write_video
from tests.runtime.apps.test_page import opened
from tests.runtime.apps.test_server import command

every_family = pytest.mark.parametrize("family", families.FAMILIES)
ALPHABET = ["A", "B", "del", "nothing", "space"]


@pytest.fixture(scope="module")
def pictures():
    return np.stack(list(synthetic_frames(47, 96, 64)))


def sampled(model, source, **settings):
    with Classifier(model, backend="torch", device="cpu") as classifier:
        return np.stack(classifier.sample(source, Settings(**settings)).frames)


@pytest.mark.parametrize("length", [1, 7, 30, 47])
def test_gesture_frames_are_squashed_normalised_and_blended(length, small, pictures):
    squares = np.stack(
        [Image.fromarray(p).resize((32, 32), Image.Resampling.BILINEAR) for p in pictures[:length]]
    )
    normalised = torch.from_numpy((squares / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225))
    blended = torch.nn.functional.interpolate(
        normalised.flatten(1).T[None], 30, mode="linear", align_corners=True
    )
    assert_close(
        sampled(small["gestures"], pictures[:length]), blended[0].T.reshape(30, 32, 32, 3).numpy(), 1e-5
    )


def test_glove_frames_are_masked_brightness(small, pictures, tmp_path):
    def masked(picture, *ranges):
        hsv = cv2.cvtColor(cv2.resize(picture, (36, 20)), cv2.COLOR_RGB2HSV)
        mask = np.bitwise_or.reduce(
            [cv2.inRange(hsv, (low, 50, 50), (high, 255, 255)) for low, high in ranges]
        )
        mask = cv2.dilate(cv2.dilate(cv2.erode(mask, None), None), None)
        return np.where(mask, hsv[..., 2], 0)[..., None]

    hsv = np.stack([cv2.cvtColor(picture, cv2.COLOR_RGB2HSV) for picture in pictures])
    hsv[..., 0] = np.linspace(
        0, 179, hsv.shape[2]
    )  # Every hue, in stripes wide enough to outlast the opening.
    pictures = np.stack([cv2.cvtColor(picture, cv2.COLOR_HSV2RGB) for picture in hsv])
    video = write_video(tmp_path / "fast.mkv", pictures, rate=60)
    for settings, ranges in [({}, [(50, 70), (150, 170)]), ({"hues": (9,)}, [(0, 19), (179, 179)])]:
        expected = np.stack([masked(picture, *ranges) for picture in pictures[3:40:4]])
        assert expected.any()
        assert_close(sampled(small["gloves"], video, **settings), expected, 0)


def test_alphabet_pictures_are_standardised_rgb(small):
    (picture,) = synthetic_frames(1, 640, 480)
    for crop, region in [("auto", picture[:, 80:560]), ("corner", picture[:400, :400])]:
        resized = cv2.resize(region, (20, 20)).astype(float)
        expected = (resized - resized.mean()) / (resized.std() + 1e-6)
        assert_close(sampled(small["alphabet"], picture, crop=crop)[0], expected, 1e-5)
    with Classifier(small["alphabet"], backend="torch", device="cpu") as classifier:
        live = classifier.stream().push(picture).probabilities
        assert_close(live, classifier.classify(picture[:400, :400]).probabilities, 0)


def test_keypoints_are_evenly_spaced_and_cut_to_the_model_s_width(small):
    whole = np.random.default_rng(0).random((11, 1662))
    expected = np.hstack([whole[:, :132], whole[:, 1536:]])[[0, 3, 6, 10]]
    assert_close(sampled(small["keypoints"], whole), expected, 1e-7)
    assert_close(sampled(small["keypoints"], expected[None]), expected, 1e-7)


@every_family
@pytest.mark.parametrize("backend", ["onnxruntime", "tensorrt"])
def test_a_sliding_window_equals_the_source_framework(family, backend, small, simulate):
    driver, checkpoint = simulate(seed=len(family), capability=89).driver, small[family]
    device, span = "cpu" if backend == "onnxruntime" else "cuda", checkpoint.info.span
    frames = synthetic_signing(checkpoint.info, span + 3)
    with Classifier(checkpoint, backend=backend, device=device) as classifier:
        is_half = device == "cuda" and family in ("alphabet", "gestures")
        assert classifier.precision == ("fp16" if is_half else "fp32")
        settings, other = Settings(crop="none"), classifier.stream()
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
        encoded, stream = [], classifier.stream()
        encoder = classifier._backend.graphs["backbone"].module.encoder
        encoder.register_forward_hook(lambda module, inputs, output: encoded.append(len(output)))
        for picture in pictures[:15]:
            stream.push(picture)
    assert encoded == [1] * 15


def test_the_command_on_each_kind_of_input(small, signrt, pictures, tmp_path):
    (folder := tmp_path / "frames").mkdir()
    for number, picture in enumerate(pictures[:12]):
        Image.fromarray(picture).save(folder / f"frame{number}.png")
    video, probs = write_video(tmp_path / "clip.mkv", pictures[:12]), tmp_path / "out.npy"
    (tmp_path / "labels.txt").write_text("a\nb\nc\n\x1b[2J\n")
    model = ["-m", small["gloves"].path, "--labels", tmp_path / "labels.txt"]
    out = signrt("classify", video, folder, *model, "--format", "json", "--probs", probs).succeeded().out
    results, saved = [json.loads(line) for line in out.splitlines()], np.load(probs)
    assert (saved.shape, results[0]["frames"], results[0]["top"]) == ((2, 4), 12, results[1]["top"])
    assert results[0]["top"][0]["probability"] == pytest.approx(saved[0].max(), abs=1e-6)
    text = signrt("classify", video, *model).succeeded()
    assert (len(text.out.splitlines()), "\x1b" in text.out, "--labels" in text.err) == (5, False, False)
    each = signrt("classify", folder, "-m", small["alphabet"].path, "--format", "json").succeeded()
    assert (len(each.out.splitlines()), "--labels" in each.err) == (12, True)


def test_inputs_that_do_not_fit(small, signrt, pictures, tmp_path):
    short, picture = write_video(tmp_path / "short.mkv", pictures[:9]), tmp_path / "a.png"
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
    ("python", "cause"), [("", "SIGNRT_MEDIAPIPE="), ("absent", "cannot be run"), (None, "mediapipe")]
)
def test_without_mediapipe_the_set_up_is_given(python, cause, small, signrt, video, monkeypatch):
    monkeypatch.setenv("SIGNRT_MEDIAPIPE", sys.executable if python is None else python)
    signrt("classify", video, "-m", small["keypoints"].path).refused(cause, "pip install mediapipe==0.10.21")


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
    scores, info = np.array([chance, 0], np.float32), SimpleNamespace(classes=("A", "B"))
    assert Prediction.of("", 1, scores, info, families.FAMILIES[family]).text == text


def scripted(monkeypatch, classifier, script):
    """An interpreter whose model sees these classes in turn. A question mark makes one unsure."""
    classes, steps = classifier.info.classes, iter(script.split(","))

    def push(stream, frame):
        step = next(steps)
        scores = np.eye(len(classes), dtype=np.float32)[classes.index(step.strip("?"))] * (
            0.3 if "?" in step else 1
        )
        return Prediction.of("", 1, scores, classifier.info, classifier.family)

    monkeypatch.setattr(SignStream, "push", push)
    interpreter = Interpreter(classifier, Settings())
    for index in range(script.count(",") + 1):
        interpreter.push(None, index / 15)
    return interpreter


def test_captions(small, monkeypatch):
    with Classifier(small["alphabet"], labels=ALPHABET, backend="torch") as classifier:
        held = ["A", "A", "B?", "nothing", "A", "B", "del", "space", "B"]
        script = "B,B," + ",".join(step for step in held for _ in range(3))
        assert scripted(monkeypatch, classifier, script).text == "AA B"
    with Classifier(small["keypoints"], labels=["hi", "thank you", "no"], backend="torch") as classifier:
        interpreter = scripted(monkeypatch, classifier, "hi,hi,no?,hi,thank you")
        assert interpreter.text == "hi thank you "
        interpreter.press("backspace")
        assert interpreter.text == "hi "


def test_uploads_and_a_closed_classifier(small, pictures, tmp_path):
    bodies = {
        "gloves": write_video(tmp_path / "clip.mkv", pictures, rate=60),
        "alphabet": cv2.imwrite(str(tmp_path / "a.png"), pictures[0]) and tmp_path / "a.png",
    }
    for family, path in bodies.items():
        with Classifier(small[family]) as classifier:
            with serving(LiveModel(lambda *_, model=classifier: model, None), ServerConfig()) as url:
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                found = json.load(direct.open(f"{url}transcribe", path.read_bytes()))
            assert found == replace(classifier.classify(path), source="upload").to_dict()
        with pytest.raises(SignrtError, match="closed"):
            classifier.stream()


def test_the_page_shows_the_alphabet_s_box_and_maybe_band(chromium, small, tmp_path):
    (tmp_path / "labels.txt").write_text("\n".join(f"<b>{label}" for label in ALPHABET))
    model = ["-m", small["alphabet"].path, "--labels", tmp_path / "labels.txt", "--no-browser"]
    with command("webcam", *model) as (_, url), opened(url) as page:
        expect(page.locator("#sign")).to_contain_text("maybe <b>")
        expect(page.locator("#ranking li")).to_have_count(5)
        corner = page.evaluate("[...picture.getContext('2d').getImageData(398, 398, 1, 1).data]")
        assert corner == [0x2F, 0xD3, 0x5C, 255]
        expect(page.locator("#gloves")).to_be_hidden()


def test_gloves_are_picked_by_clicking_and_the_caption_is_saved(chromium, small, tmp_path):
    halves = np.zeros((480, 640, 3), np.uint8)
    halves[:, :320], halves[:, 320:] = (0, 0, 220), (220, 220, 0)
    camera = write_video(tmp_path / "camera.y4m", [halves] * 2, "rawvideo", "yuv420p")
    with Classifier(small["gloves"]) as classifier:
        classifier.family = replace(classifier.family, sure=0)
        live, config = (
            LiveModel(lambda *_: classifier, None),
            ServerConfig(settings=Settings(fps=15, crop="none")),
        )
        with serving(live, config) as url, opened(url, f"--use-file-for-fake-video-capture={camera}") as page:
            expect(page.locator("#caption")).to_contain_text("class ")
            for x, field, hue in [
                (120, "First glove", 30),
                (480, "Second glove", 120),
            ]:  # The preview is mirrored.
                box = page.locator("#picture").bounding_box()
                page.mouse.click(box["x"] + x, box["y"] + 100)
                near = re.compile(f"^({'|'.join(str(hue + error) for error in range(-3, 4))})$")
                expect(page.get_by_label(field)).to_have_value(near)
            with page.expect_download() as download:
                page.get_by_role("button", name="Save").click()
            assert download.value.path().read_text().startswith("class ")


@pytest.mark.parametrize("family", ["keypoints", "gestures"])
def test_bench_sets_a_classifier_beside_its_framework(family, small, signrt, monkeypatch, no_gpu):
    monkeypatch.setattr(session, "MAX_ROUNDS", 1)
    model = [
        "-m",
        small[family].path,
        *(["--size", 32, "--pooling", "attention"] if family == "gestures" else []),
    ]
    rows = json.loads(signrt("bench", *model, "--format", "json").succeeded().out)["rows"]
    baseline, ours, *_ = (row for row in rows if row["case"] == f"{family}: {frameworks.LIVE}")
    assert baseline["note"].startswith("Keras" if family == "keypoints" else "eager PyTorch")
    assert ours["ratio"] == pytest.approx(baseline["value"] / ours["value"])
    signrt("bench", "windows", *model).refused("`models` suite")


def test_bench_has_an_untrained_stand_in_for_each_family(tmp_path):
    checkpoints = list(seeded_classifiers(tmp_path))
    assert [checkpoint.family for checkpoint in checkpoints] == list(families.FAMILIES)
    with pytest.raises(SignrtError, match="untrained"):
        Classifier(checkpoints[0], backend="torch", device="cpu")


HOLISTIC = """
import sys, mediapipe, numpy
with mediapipe.solutions.holistic.Holistic() as holistic:
    rows = []
    for frame in numpy.load(sys.argv[1]):
        found = holistic.process(frame)
        pose = found.pose_landmarks
        row = [v for p in pose.landmark for v in (p.x, p.y, p.z, p.visibility)] if pose else [0] * 132
        for hand in (found.left_hand_landmarks, found.right_hand_landmarks):
            row += [v for p in hand.landmark for v in (p.x, p.y, p.z)] if hand else [0] * 63
        rows.append(row)
numpy.save(sys.argv[2], rows)
"""


def test_keypoints_come_from_the_real_mediapipe(mediapipe, reference, hand, signrt, tmp_path):
    seeded(keypoint_lstm(import_keras(), width=258)).save(tmp_path / "model.keras")
    np.save(tmp_path / "frames.npy", hand[np.linspace(0, len(hand) - 1, 30, dtype=int)])
    run_process(
        mediapipe, "-I", "-c", HOLISTIC, tmp_path / "frames.npy", tmp_path / "keypoints.npy"
    ).succeeded()
    expected = np.load(tmp_path / "keypoints.npy")
    assert (expected[:, :132].any(), expected[:, 132:].any()) == (True, True)  # It found a pose and a hand.
    with Classifier(prepare(tmp_path / "model.keras"), backend="torch", device="cpu") as classifier:
        for _ in range(2):  # One process serves both, and forgets the first clip.
            assert_close(np.stack(classifier.sample(reference / "hand.mkv").frames), expected, 1e-6)
        assert len(classifier._trackers) == 1


def test_keypoints_live_from_a_file(mediapipe, small, signrt, clip, tmp_path):
    source = write_video(tmp_path / "a.mkv", clip[:8], rate=4)
    out = signrt("webcam", "-m", small["keypoints"].path, "--source", source, "--headless").succeeded().out
    *_, last, final = map(json.loads, out.splitlines())
    assert ("sign" in last, final["final"]) == (True, True)
