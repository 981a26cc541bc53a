"""Agreement with the results of the original program."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from signrt.bench.accuracy.scoring import Errors
from signrt.export import prepare
from signrt.export.models.mict_ranet.plain_priors import clip_priors
from signrt.export.models.mict_ranet.recipe import ALPHABET
from signrt.export.models.mict_ranet.reference import FP16_MAX, Reference, decode, watch_activations
from signrt.runtime import Recognizer
from signrt.runtime.backends.choice import OpenedBackend, choose_backend
from signrt.runtime.backends.contract import BackendConfig
from signrt.runtime.backends.onnxruntime import OnnxRuntimeBackend, import_onnxruntime
from signrt.runtime.backends.self_check import ERROR_LIMITS
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.text.alignment import align
from tests.helpers.support import KEEP, as_tensor_cores_convolve, assert_close

LOOK_AHEAD = {"v1-34": 11, "v1-34-depth3": 6, "v1-18": 11, "v2-medium": 20, "v2-large": 39, "reader": 11}
INFO = ModelInfo("any", ("", *ALPHABET), (224, 224, 3), (), "")
every_model = pytest.mark.parametrize("name", LOOK_AHEAD)


@pytest.fixture(scope="module")
def expected(reference):
    return np.load(reference / "hand-expected.npz")


@every_model
def test_plain_model_and_its_fp16_headroom(name, published, hand, expected):
    plain = Reference(prepare(published(name)))
    with watch_activations(plain.model.cnn) as peaks:
        assert_close(plain.probabilities(hand), expected[name], 1e-3)
    assert plain.info.look_ahead == LOOK_AHEAD[name]
    assert 1 < max(peaks) < FP16_MAX / 16


@every_model
def test_fp32_graphs(name, published, reference, expected):
    with Recognizer(prepare(published(name)), backend="onnxruntime", device="cpu") as recognizer:
        assert_close(recognizer.transcribe(reference / "hand.mkv", KEEP).probabilities, expected[name], 1e-3)


@pytest.mark.parametrize("name", ["v1-34", "v2-medium", "reader"])
def test_fp16_graphs(name, published, hand, expected):
    """The other models differ from these only in depth. The next test runs them all in half precision."""
    ort = import_onnxruntime(BackendConfig(None, "fp32"))
    backend = OnnxRuntimeBackend(ort, prepare(published(name)).bundle("fp16"), BackendConfig(None, "fp16"))
    with Recognizer(OpenedBackend("onnxruntime", "fp16", backend)) as recognizer:
        assert_close(recognizer.transcribe(hand, KEEP).probabilities, expected[name], 1e-2)


@every_model
def test_true_half_precision(name, published, hand, expected, monkeypatch):
    """The CPU provider above computes in FP32. These are the modules that its graphs came from, in half."""
    if name != "reader":  # The most sensitive one keeps PyTorch's own kernel, which is slow on a CPU.
        monkeypatch.setattr(torch.nn.functional, "conv2d", as_tensor_cores_convolve)
    choice = choose_backend(prepare(published(name)), "torch", "cpu", "fp16", None, None, recheck=True)
    (known_answers,) = choice.trials
    assert 5 * known_answers.error <= ERROR_LIMITS["fp16"]
    with Recognizer(choice) as recognizer:
        assert_close(recognizer.transcribe(hand, KEEP).probabilities, expected[name], 1e-2)


def test_short_clips_alone_and_packed(published, hand, expected):
    clips = [hand[:1], hand[:7], hand[:2]]
    with Recognizer(prepare(published("v1-34")), device="cpu") as recognizer:
        for result in [
            *recognizer.transcribe_many(clips, KEEP),
            *(recognizer.transcribe(c, KEEP) for c in clips),
        ]:
            assert_close(result.probabilities, expected[f"v1-34-first{result.frames}"], 1e-3)


@pytest.mark.parametrize("window", [9, 13, 17, 21])
@pytest.mark.usefixtures("no_known_answers")
def test_window_mode(window, published, hand, expected):
    with Recognizer(prepare(published("v1-34")), device="cpu", window=window) as recognizer:
        assert_close(
            recognizer.transcribe(hand[:12], KEEP).probabilities, expected[f"v1-34-window{window}"], 1e-3
        )


@pytest.mark.usefixtures("no_known_answers")
def test_tensorrt_back_end_under_simulation(simulate, signrt, published, hand, expected, tmp_path):
    simulation = simulate(seed=7)
    signrt(
        "build", "-m", prepare(published("v1-34")).bundle().folder, "--target", "sm75", "-o", tmp_path
    ).succeeded()
    simulation.calls.clear()
    with Recognizer(tmp_path) as recognizer:
        assert recognizer.description == "tensorrt on cuda:0 (Simulated RTX), fp16"
        results = recognizer.transcribe_many([hand[:1], hand, hand[:7], hand[:2]], KEEP)
        for result, suffix in zip(results, ["-first1", "", "-first7", "-first2"], strict=True):
            assert_close(result.probabilities, expected[f"v1-34{suffix}"], 1e-2)
    assert simulation.calls["build_serialized_network"] == 0


def test_the_second_generation_compiles(tensorrt_rtx, signrt, published, tmp_path):
    bundle = prepare(published("v2-medium")).bundle()
    engines = signrt("build", "-m", bundle.folder, "--target", "sm75", "-o", tmp_path).succeeded().out.split()
    assert [Path(engine).stat().st_size > 1e6 for engine in engines] == [True] * 8


def test_priors(hand, expected):
    for frames, span, name in [
        (hand, 3, "priors"),
        (hand, 5, "priors-span5"),
        (expected["wrap-frames"], 3, "wrap-priors"),
    ]:
        assert_close(clip_priors(frames, INFO, span).astype(int), expected[name], 1)


def test_beam_cases(reference):
    cases = np.load(reference / "beam-cases.npz")
    assert [decode(cases[str(number)], INFO) for number in range(120)] == list(cases["text"])


def test_accuracy_cases(reference):
    cases = [json.loads(line) for line in (reference / "accuracy-cases.jsonl").read_text().splitlines()]
    assert len(cases) == 300
    for case in cases:
        errors = Errors()
        label = case.pop("label")
        errors.add(align(label, case.pop("prediction")))
        assert errors == replace(Errors(**case), letters=len(label))


def test_hello(signrt, published, reference):
    assert (
        signrt("transcribe", reference / "hello.mp4", "-m", published("reader")).succeeded().out == "hello\n"
    )


@pytest.mark.usefixtures("no_known_answers")
def test_hello_on_the_simulated_gpu(simulate, signrt, published, reference):
    driver = simulate().driver
    outcome = signrt(
        "transcribe", reference / "hello.mp4", "-m", published("reader"), "--backend", "tensorrt"
    )
    assert outcome.succeeded().out == "hello\n"
    assert "Using tensorrt on" in outcome.err
    assert driver.calls["cuGraphLaunch"] > 0


def test_hello_grows_letter_by_letter(published, reference):
    from tests.helpers.support import read_frames

    with Recognizer(prepare(published("reader"))) as recognizer:
        stream = recognizer.stream()
        readings = [stream.push(frame).text for frame in read_frames(reference / "hello.mp4")]
        assert list(dict.fromkeys([*readings, stream.finish().text])) == [
            "",
            "h",
            "he",
            "hel",
            "hell",
            "hello",
        ]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_words(precision, signrt, published, reference):
    words = reference / "words"
    calibration = []
    if precision == "int8":
        calibration = ["--calibrate", reference / "hello.mp4", "--calibrate", words / "frames/set2/clip_0003"]
    arguments = ["-m", published("reader"), "--device", "cpu", "--precision", precision, *calibration]
    report = json.loads(signrt("evaluate", words, *arguments, "--format", "json").succeeded().out)
    wanted = json.loads((words / "expected.json").read_text())
    del wanted["checkpoint"], wanted["scale"]
    assert {key: report[key] for key in wanted} == wanted
    assert report["spaces"] == {"right": 0, "deleted": 3, "substituted": 0, "inserted": 0}


def test_words_probabilities(published, reference):
    from signrt.bench.accuracy.datasets import open_dataset

    wanted = np.load(reference / "words/expected-probs.npz")
    clips = open_dataset(reference / "words").clips[::4]
    with Recognizer(prepare(published("reader")), device="cpu") as recognizer:
        for result in recognizer.transcribe_many([clip.source() for clip in clips], KEEP):
            assert_close(result.probabilities, wanted[result.source], 1e-3)
