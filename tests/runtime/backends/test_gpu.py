"""Run with `pytest -m gpu`. Each back end whose library is installed must work."""

import importlib.util
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import torch

from signrt.export import prepare
from signrt.export.models.mict_ranet.checkpoint import SeededCheckpoint
from signrt.export.models.mict_ranet.reference import Reference
from signrt.export.synthetic import synthetic_clip
from signrt.export.verification.seeded_classifiers import seeded_classifiers
from signrt.export.verification.verify import TOLERANCES, verify
from signrt.runtime import Classifier, Recognizer
from signrt.runtime.backends.cuda.driver import find_gpu
from signrt.runtime.host import installed_versions
from tests.helpers.support import KEEP, assert_close

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["tensorrt", "torch", "onnxruntime"])
def backend(request):
    installed = {
        "tensorrt": any(map(importlib.util.find_spec, ("tensorrt", "tensorrt_rtx"))),
        "torch": torch.version.cuda,
        "onnxruntime": installed_versions("onnxruntime-gpu"),
    }
    if not installed[request.param]:
        pytest.skip(f"needs {request.param} for CUDA")
    return request.param


def on_gpu(checkpoint, backend, **options):
    return Recognizer(checkpoint, backend=backend, device="cuda", allow_untrained=True, **options)


@pytest.mark.parametrize(("name", "precision"), [("v1-34", "fp16"), ("v1-34", "fp32"), ("v2-medium", "fp16")])
def test_clips_and_concurrent_streams(backend, name, precision):
    if (backend, precision, find_gpu(0).capability) == ("tensorrt", "fp32", 75):
        pytest.skip("TensorRT-RTX has no FP32 products on sm75")
    checkpoint = SeededCheckpoint(name)
    clips = [synthetic_clip(length, 224, seed=length) for length in (70, 1, 33, 5)]
    expected = [Reference(checkpoint).probabilities(clip) for clip in clips]
    with on_gpu(checkpoint, backend, precision=precision) as recognizer:

        def stream(clip):
            opened = recognizer.stream(KEEP)
            for frame in clip:
                opened.push(frame)
            return opened.finish()

        with ThreadPoolExecutor(4) as pool:
            results = [*recognizer.transcribe_many(clips * 3, KEEP), *pool.map(stream, clips)]
    for result, probabilities in zip(results, expected * 4, strict=True):
        assert_close(result.probabilities, probabilities, TOLERANCES[precision])


def test_frames_that_workers_have_pinned(backend):
    """One worker's batches soon fill whole blocks, and the clip is long enough for each block to be lent again."""
    checkpoint = SeededCheckpoint()
    clip = np.concatenate([synthetic_clip(50, 224, seed=seed) for seed in range(12)])
    with on_gpu(checkpoint, backend, threads=1) as recognizer:
        found = recognizer.transcribe(clip, KEEP).probabilities
        stream = recognizer.stream(KEEP)
        stream.push(clip)
        assert_close(found, stream.finish().probabilities, TOLERANCES["fp16"])


def test_window_mode(backend):
    checkpoint = SeededCheckpoint()
    clip = synthetic_clip(8, 224)
    with on_gpu(checkpoint, backend, window=13) as recognizer:
        found = recognizer.transcribe(clip, KEEP).probabilities
    assert_close(found, Reference(checkpoint).probabilities(clip, window=13), 1e-2)


def test_reference_results(backend, published, reference):
    pytest.importorskip("av")
    with on_gpu(prepare(published("v1-34")), backend) as recognizer:
        found = recognizer.transcribe(reference / "hand.mkv", KEEP).probabilities
    assert_close(found, np.load(reference / "hand-expected.npz")["v1-34"], 1e-2)


def test_a_host_program_s_cuda_survives(backend):
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch for CUDA")
    before = torch.arange(4, device="cuda")
    for _ in range(2):
        with on_gpu(SeededCheckpoint(), backend) as recognizer:
            assert recognizer.transcribe(synthetic_clip(3, 224)).frames == 3
    assert (before * 2).tolist() == [0, 2, 4, 6]


def test_a_host_thread_that_synchronises_the_device_does_not_stop_a_load(backend):
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch for CUDA")
    checkpoint = SeededCheckpoint()
    clip = synthetic_clip(12, 224)
    loaded = threading.Event()

    def synchronise():
        while not loaded.wait(0.05):
            with suppress(RuntimeError):  # CUDA refuses the call that meets a capture, too.
                torch.cuda.synchronize()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(synchronise)
        try:
            recognizer = on_gpu(checkpoint, backend)
        finally:
            loaded.set()
    with recognizer:
        found = recognizer.transcribe(clip, KEEP).probabilities
    assert_close(found, Reference(checkpoint).probabilities(clip), 1e-2)
    assert torch.rand(4, device="cuda").shape == (4,)  # A failed capture can leave the generator unusable.


def test_the_classifiers(backend, tmp_path):
    pytest.importorskip("keras")
    for checkpoint in seeded_classifiers(tmp_path):
        if (backend, checkpoint.family.gpu_precision, find_gpu(0).capability) != ("tensorrt", "fp32", 75):
            with Classifier(checkpoint, backend=backend, device="cuda", allow_untrained=True) as classifier:
                (comparison,) = verify(classifier, checkpoint, [], KEEP)
            assert comparison.agrees, checkpoint.family.name
