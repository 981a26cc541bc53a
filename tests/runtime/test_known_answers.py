"""A back end that gives wrong answers is never used, and one that gives right ones is checked once."""

import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from signrt.export import prepare
from signrt.export.onnx.writer import AnswersFile, GraphFile, write_files
from signrt.runtime import Classifier, Recognizer, SignrtError
from signrt.runtime.backends import self_check
from signrt.runtime.backends.choice import recheck_backend
from signrt.runtime.backends.cuda.driver import CudaStream
from signrt.runtime.backends.cuda.scheduler import Scheduler
from signrt.runtime.backends.self_check import ERROR_LIMITS
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.preprocess.flow import fastest_flow
from tests.helpers.support import GENERATIONS, SIZE, run_process

WITHOUT_TORCH = (
    "import sys; sys.modules.update(torch=None, keras=None, onnx=None)\n"
    "from signrt.cli.app import run; run(sys.argv[1:])"
)


@pytest.fixture(autouse=True)
def _no_pass_is_remembered(monkeypatch, tmp_path):
    monkeypatch.setattr(self_check, "cache_folder", lambda: tmp_path / "cache")


@pytest.fixture
def checks(monkeypatch):
    """Counts the times that the known answers really run."""
    calls = []
    run_trials = self_check.run_trials
    monkeypatch.setattr(self_check, "run_trials", lambda *given: calls.append(1) or run_trials(*given))
    return calls


def rewrite_backbone(folder, precision, change):
    """Change the graph as a faulty exporter would: the manifest's hash agrees with the wrong file."""
    bundle = Bundle(folder)
    entry = bundle.graph("backbone", precision)
    model = onnx.load(bundle.checked_path(entry))
    change(model.graph)
    write_files(
        folder,
        bundle.manifest,
        [GraphFile("backbone", precision, entry.signature, model.SerializeToString())],
    )


def zero_a_layer(position):
    def change(graph):
        name = [node for node in graph.node if node.op_type == "Conv"][position].input[1]
        (weights,) = (tensor for tensor in graph.initializer if tensor.name == name)
        weights.raw_data = bytes(len(weights.raw_data))

    return change


@pytest.mark.parametrize("generation", GENERATIONS)
def test_every_chunk_size_is_tried_through_the_scheduler(generation, simulate, tiny_checkpoint, monkeypatch):
    simulate(seed=7)
    used = []
    submit = Scheduler.submit

    def watched(scheduler, stream_state, chunk):
        used.append(next(layout.frames for layout in scheduler.layouts if layout.holds(chunk.plan)))
        return submit(scheduler, stream_state, chunk)

    monkeypatch.setattr(Scheduler, "submit", watched)
    choice = recheck_backend(prepare(tiny_checkpoint(generation)).bundle(), backend="tensorrt")
    sizes = [layout.frames for layout in choice.backend.layouts]
    assert [trial.name for trial in choice.trials] == [f"chunks of {size}" for size in sizes]
    assert all(used.count(size) >= 2 for size in sizes)


@pytest.mark.parametrize("window", [1, 3, 5, 13, 41])
def test_windows_reproduce_the_same_answers(window, bundle):
    (trial,) = recheck_backend(Bundle(bundle), device="cpu", window=window).trials
    assert (trial.name, trial.error < 1e-4) == (f"window {window}", True)


@pytest.mark.parametrize("position", [0, 1, 4, 9, -1])
@pytest.mark.parametrize("window", [None, 13])
def test_a_zeroed_layer_is_caught(position, window, simulate, bundle):
    simulation = simulate()
    rewrite_backbone(bundle, "fp16", zero_a_layer(position))
    with pytest.raises(SignrtError, match="failed the model's known answers"):
        Recognizer(bundle, backend="tensorrt", window=window)
    assert simulation.driver.leaks() == 0


def test_swapped_state_buffers_are_caught(simulate, bundle):
    def swap(graph):
        """These two hold frames of the same shape, so nothing else objects."""
        names = {"history_2": "history_3", "history_3": "history_2"}
        shapes = [
            [size.dim_value for size in x.type.tensor_type.shape.dim] for x in graph.input if x.name in names
        ]
        assert shapes[0] == shapes[1]
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]

    simulate()
    rewrite_backbone(bundle, "fp16", swap)
    with pytest.raises(SignrtError, match="failed the model's known answers"):
        Recognizer(bundle, backend="tensorrt")


@pytest.mark.parametrize("stale", ["every chunk's features", "a full chunk's last row", "the LSTM's memory"])
def test_stale_device_memory_is_caught(stale, simulate, bundle, monkeypatch):
    simulate()
    with Recognizer(bundle, backend="tensorrt") as recognizer:
        steps = recognizer._backend._steps
        row_size = steps.row_size
        memory_size = steps.memory_size
        rows = steps.rows
    copy = CudaStream.copy

    def faulty(stream, target, source, size):
        if stale == "every chunk's features" and size > row_size and size % row_size == 0:
            size = 0
        if stale == "a full chunk's last row" and size == rows * row_size:
            size -= row_size
        if stale == "the LSTM's memory" and size == memory_size:
            size = 0
        copy(stream, target, source, size)

    monkeypatch.setattr(CudaStream, "copy", faulty)
    with pytest.raises(SignrtError, match="failed the model's known answers"):
        recheck_backend(Bundle(bundle), backend="tensorrt")


def test_fp16_overflow_is_caught(tiny, tmp_path):
    tensors = torch.load(tiny.path)
    tensors["cnn.layer4.bn.weight"] *= 1e5
    torch.save(tensors, tmp_path / tiny.path.name)
    with pytest.raises(SignrtError, match=r"known answers.*non-finite.*--precision fp32"):
        Recognizer(prepare(tmp_path / tiny.path.name), backend="torch", device="cpu", precision="fp16")


def test_auto_says_why_and_takes_the_next(simulate, signrt, bundle, recognizer, video):
    simulate()
    rewrite_backbone(bundle, "fp16", zero_a_layer(4))
    outcome = signrt("transcribe", video, "-m", bundle).succeeded()
    assert "Not using tensorrt on the GPU: It failed the model's known answers" in outcome.err
    assert outcome.err.endswith("Using onnxruntime on cpu, fp32\n")
    assert outcome.out == recognizer.transcribe(video).text + "\n"
    assert (
        signrt("transcribe", video, "-m", bundle, "--backend", "tensorrt").refused("known answers").out == ""
    )
    signrt("verify", "-m", bundle).refused("tensorrt", "known answers")


def test_a_pass_holds_for_one_set_up(simulate, bundle, checks):
    set_ups = [
        ({}, {}, 1),
        ({}, {}, 0),
        ({"name": "Another Turing card"}, {}, 1),
        ({"cuda_version": 13010}, {}, 1),
        ({"version": "1.8.0"}, {}, 1),
        ({"version": "1.8.0"}, {"window": 5}, 1),
        ({}, {"device": "cpu"}, 1),
        ({}, {"device": "cpu"}, 0),
    ]
    for machine, options, expected in set_ups:
        simulate(**machine)
        checks.clear()
        Recognizer(bundle, **options).close()
        assert len(checks) == expected, (machine, options)
    rewrite_backbone(bundle, "fp32", zero_a_layer(4))
    with pytest.raises(SignrtError, match="known answers"):
        Recognizer(bundle, device="cpu")


def test_a_remembered_pass_spares_a_checkpoint_its_reference(tiny, checks):
    for _ in range(2):
        checkpoint = prepare(tiny.path)
        Recognizer(checkpoint, backend="torch", device="cpu").close()
    assert len(checks) == 1
    assert "answers" not in vars(checkpoint)


@pytest.mark.parametrize("family", ["mict-ranet", "keypoints", "gestures", "alphabet", "gloves"])
def test_verify_needs_only_the_bundle(family, tiny, small, simulate):
    bundle = (small | {"mict-ranet": tiny})[family].bundle()
    outcome = run_process(
        sys.executable, "-c", WITHOUT_TORCH, "verify", "-m", bundle.folder, "--device", "cpu"
    )
    assert outcome.succeeded().out.startswith("ok: known answers in chunks of")
    simulate(capability=89)
    choice = recheck_backend(bundle, backend="tensorrt")
    assert max(trial.error for trial in choice.trials) < ERROR_LIMITS[choice.precision] / 2


@pytest.mark.parametrize("family", ["gestures", "alphabet", "gloves"])
def test_a_classifier_s_zeroed_layer_is_caught(family, small, signrt, tmp_path):
    folder = tmp_path / "copy"
    signrt("export", "-m", small[family].bundle().folder, "-o", folder).succeeded()
    rewrite_backbone(folder, "fp32", zero_a_layer(0))
    with pytest.raises(SignrtError, match="known answers"):
        Classifier(folder, device="cpu")


@pytest.mark.slow
def test_verify_has_flow_of_its_own(no_gpu, signrt, monkeypatch):
    def noise(greys, wanted):
        return np.random.default_rng(0).random((wanted.sum(), SIZE // 2, SIZE // 2), np.float32)

    monkeypatch.setattr(fastest_flow(), "distances", noise)
    assert signrt("verify", "--size", SIZE).refused("disagrees").out.startswith("DISAGREES")


def doctor(signrt, bundle):
    outcome = signrt("doctor", "-m", bundle, "--format", "json")
    return outcome.status, {
        finding["subject"]: finding for finding in map(json.loads, outcome.out.splitlines())
    }


def test_doctor_runs_the_known_answers(no_gpu, signrt, bundle):
    status, findings = doctor(signrt, bundle)
    assert (status, findings["Known answers"]["status"]) == (0, "ok")
    rewrite_backbone(bundle, "fp32", zero_a_layer(4))
    status, findings = doctor(signrt, bundle)
    assert (status, findings["Known answers"]["status"]) == (1, "problem")


@pytest.mark.parametrize("pattern", ["backbone-fp32-*", "step-fp16-*.onnx", "answers-*"])
@pytest.mark.parametrize("remains", [None, b"damaged"])
def test_doctor_names_a_missing_or_damaged_file(pattern, remains, no_gpu, signrt, bundle):
    (path,) = bundle.glob(pattern)
    path.unlink()
    if remains:
        path.write_bytes(remains)
    status, findings = doctor(signrt, bundle)
    assert (status, findings["Bundle"]["detail"]) == (1, f"{path.name} is missing or damaged.")


@pytest.mark.slow
def test_int8_has_answers_of_its_own(no_gpu, signrt, bundle, video):
    int8 = ["-m", bundle, "--precision", "int8"]
    signrt("export", *int8, "--calibrate", video, "--max-drift", "80").succeeded()
    assert "onnxruntime on cpu, int8" in signrt("verify", *int8).succeeded().out
    calibrated = Bundle(bundle)
    assert calibrated.find_answers("int8").sha256 != calibrated.find_answers("fp32").sha256
    answers = calibrated.known_answers("int8")
    backwards = replace(answers, small_frames=answers.small_frames[::-1])
    write_files(bundle, calibrated.manifest, [AnswersFile("int8", backwards.to_bytes())])
    signrt("verify", *int8).refused("known answers")
