"""The ONNX Runtime back end on a simulated CUDA provider."""

import sys

import pytest
import torch

from signrt.export import prepare
from signrt.export.models.mict_ranet.reference import Reference
from signrt.export.synthetic import synthetic_signing
from signrt.runtime import Classifier, Recognizer
from signrt.runtime.backends.choice import choose_backend
from signrt.runtime.backends.cuda.driver import find_gpu
from tests.helpers.plain_gestures import seeded_gesture_net
from tests.helpers.support import GENERATIONS, KEEP, SIZE, assert_close
from tests.simulation.onnxruntime_cuda import SimulatedCudaProvider

ON_CUDA = {"backend": "onnxruntime", "device": "cuda", "precision": "fp32"}


@pytest.fixture
def cuda(simulate, monkeypatch):
    simulate()
    provider = SimulatedCudaProvider()
    monkeypatch.setitem(sys.modules, "onnxruntime", provider)
    return provider


def assert_each_session_kept_one_shape(cuda, backbones):
    assert [session.plans for session in cuda.sessions] == [1] * (backbones + 1)


@pytest.mark.parametrize("generation", GENERATIONS)
def test_clips_and_streams_keep_their_shapes(generation, cuda, tiny_checkpoint, clip):
    checkpoint = prepare(tiny_checkpoint(generation))
    clips = [clip[:length] for length in (45, 1, 5, 13)]
    with Recognizer(checkpoint, **ON_CUDA) as recognizer:
        transcripts = [recognizer.transcribe(frames, KEEP) for frames in clips]
        stream = recognizer.stream(KEEP)
        for frame in clips[-1]:
            stream.push(frame)
        transcripts.append(stream.finish())
    reference = Reference(checkpoint)
    for transcript, frames in zip(transcripts, [*clips, clips[-1]], strict=True):
        assert_close(transcript.probabilities, reference.probabilities(frames), 1e-4)
    assert_each_session_kept_one_shape(cuda, backbones=7)
    uploaded = {name.partition("_")[0] for session in cuda.sessions for name in session.uploaded}
    assert uploaded == {"frames", "taps", "keep", "prior"}  # State and features stay on the device.


def test_window_mode_keeps_its_shape(cuda, tiny, oracle, clip):
    with Recognizer(tiny, window=5, **ON_CUDA) as recognizer:
        found = recognizer.transcribe(clip[:6], KEEP).probabilities
    assert_close(found, oracle.probabilities(clip[:6], window=5), 1e-4)
    assert_each_session_kept_one_shape(cuda, backbones=1)


@pytest.mark.slow
def test_a_classifier_keeps_its_shapes(cuda, tmp_path):
    torch.save(seeded_gesture_net(hidden=16, classes=6).state_dict(), tmp_path / "gestures.pth")
    checkpoint = prepare(tmp_path / "gestures.pth", size=SIZE, pooling="attention")

    def predictions(**options):
        with Classifier(checkpoint, **options) as classifier:
            frames = synthetic_signing(classifier.info, classifier.info.span + 2)
            stream = classifier.stream()
            live = [stream.push(frame) for frame in frames]
            return [classifier.classify(frames), live[-1]]

    for found, expected in zip(predictions(**ON_CUDA), predictions(device="cpu"), strict=True):
        assert_close(found.probabilities, expected.probabilities, 1e-5)
    assert_each_session_kept_one_shape(cuda, backbones=2)


@pytest.mark.parametrize(("precision", "tensor_cores"), [("fp16", True), ("fp32", False)])
def test_only_half_precision_uses_the_tensor_cores(precision, tensor_cores, cuda, tiny):
    Recognizer(tiny, **ON_CUDA | {"precision": precision}).close()
    assert {session.uses_tensor_cores for session in cuda.sessions} == {tensor_cores}


def test_the_library_s_remarks_stay_out_of_the_transcript(cuda, signrt, bundle, video):
    command = ["transcribe", video, "-m", bundle, "--backend", "onnxruntime", "--precision", "fp32"]
    on_cpu = signrt(*command, "--device", "cpu").succeeded()
    assert signrt(*command, "--device", "cuda").succeeded().out == on_cpu.out


def test_the_environment_names_the_library_the_provider_and_the_gpu(cuda, tiny):
    def environment(device):
        return choose_backend(tiny, "onnxruntime", device, "fp32", None, None).backend.environment

    version = {"onnxruntime": cuda.__version__}
    assert environment("cpu") == version | {"provider": "CPUExecutionProvider"}
    assert environment("cuda") == version | {"provider": "CUDAExecutionProvider"} | find_gpu(0).environment
