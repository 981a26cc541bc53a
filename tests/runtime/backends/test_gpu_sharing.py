"""The GPU back ends beside other threads, other models and a host program, on the simulated driver."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from signrt.runtime import Classifier, Recognizer
from signrt.runtime.backends.cuda.driver import Context, CudaStream
from signrt.runtime.backends.cuda.scheduler import SLOTS
from tests.helpers.gpu_chunks import PATIENCE_SECONDS, open_scheduler, read, whole_clip_chunk
from tests.helpers.support import KEEP, assert_close, run_process

pytest.importorskip("cuda.bindings")
from tests.simulation import torch_cuda

HALF = 1e-2

pytestmark = pytest.mark.usefixtures("no_known_answers")


@pytest.fixture
def no_collector():
    """Releasing the GPU must not depend on the cycle collector."""
    gc.disable()
    yield
    gc.enable()


def test_slow_flow_holds_up_no_other_stream(simulate, bundle, clip):
    driver = simulate(seed=3).driver
    slow_count = SLOTS + 1
    flow_started = threading.Semaphore(0)
    flow_done = threading.Event()

    def slowed(chunk):
        def priors():
            flow_started.release()
            assert flow_done.wait(PATIENCE_SECONDS)
            return chunk.priors()

        return replace(chunk, priors=priors)

    with closing(open_scheduler(bundle)) as scheduler, ThreadPoolExecutor(slow_count + 1) as pool:
        chunks = [
            whole_clip_chunk(scheduler.info, clip[index : index + 1]) for index in range(2 * slow_count)
        ]
        expected = [read(scheduler, chunk) for chunk in chunks]
        driver.calls.clear()
        try:
            slow = [pool.submit(read, scheduler, slowed(chunk)) for chunk in chunks[:slow_count]]
            assert all(flow_started.acquire(timeout=PATIENCE_SECONDS) for _ in slow)
            assert driver.calls["cuGraphLaunch"] == 1  # One backbone runs while its flow is computed.
            live = [
                pool.submit(read, scheduler, chunk).result(PATIENCE_SECONDS) for chunk in chunks[slow_count:]
            ]
        finally:
            flow_done.set()
        assert np.array_equal([future.result() for future in slow] + live, expected)


def test_a_chunk_whose_flow_fails_harms_no_other(simulate, bundle, clip):
    simulate()

    def fail():
        raise OSError("flow failed")

    with closing(open_scheduler(bundle)) as scheduler:
        chunk = whole_clip_chunk(scheduler.info, clip[:1])
        expected = read(scheduler, chunk)
        for _ in range(SLOTS + 1):
            with pytest.raises(OSError, match="flow failed"):
                read(scheduler, replace(whole_clip_chunk(scheduler.info, clip[:3]), priors=fail))
        assert np.array_equal(read(scheduler, chunk), expected)


def test_more_unfinished_chunks_than_slots_keep_their_own_scores(simulate, bundle, clip):
    simulate()
    with closing(open_scheduler(bundle)) as scheduler:
        chunks = [whole_clip_chunk(scheduler.info, clip[index : index + 1]) for index in range(SLOTS + 2)]
        waits = [scheduler.new_stream_state().submit(chunk) for chunk in chunks]
        found = [wait_for_scores().probabilities for wait_for_scores in waits]
        assert np.array_equal(found, [read(scheduler, chunk) for chunk in chunks])


def test_closing_waits_for_queued_work(simulate, bundle, clip):
    driver = simulate().driver
    with closing(open_scheduler(bundle)) as scheduler:
        scheduler.new_stream_state().submit(whole_clip_chunk(scheduler.info, clip[:1]))
        assert any(queue.work for queue in driver.streams.values())
    assert driver.leaks() == 0


def test_closing_waits_for_a_thread_that_awaits_scores(simulate, bundle, clip, monkeypatch):
    driver = simulate().driver
    scheduler = open_scheduler(bundle)
    chunk = whole_clip_chunk(scheduler.info, clip[:1])
    expected = read(scheduler, chunk)
    api = scheduler._context.api
    synchronize = api.cuEventSynchronize
    waiting = threading.Event()
    gpu_done = threading.Event()

    def slow_synchronize(event):
        waiting.set()
        assert gpu_done.wait(PATIENCE_SECONDS)
        return synchronize(event)

    monkeypatch.setattr(api, "cuEventSynchronize", slow_synchronize)
    with ThreadPoolExecutor(2) as pool:
        reading = pool.submit(read, scheduler, chunk)
        assert waiting.wait(PATIENCE_SECONDS)
        closed = pool.submit(scheduler.close)
        wait([closed], timeout=0.5)
        closed_early = closed.done()
        gpu_done.set()
        assert not closed_early
        assert np.array_equal(reading.result(), expected)
        closed.result()
    assert driver.leaks() == 0


@pytest.mark.parametrize("backend", ["tensorrt", "torch"])
@pytest.mark.slow
def test_a_dropped_recognizer_frees_the_gpu_after_its_last_stream(
    backend, simulate, monkeypatch, tiny, bundle, oracle, clip, no_collector
):
    simulation = simulate()
    torch_cuda.install(monkeypatch, simulation.driver)
    stream = Recognizer(tiny if backend == "torch" else bundle, backend=backend, device="cuda").stream(KEEP)
    stream.push(clip[:3])
    assert_close(stream.finish().probabilities, oracle.probabilities(clip[:3]), HALF)
    del stream
    assert (simulation.driver.leaks(), len(simulation.live)) == (0, 0)


def test_a_dropped_classifier_frees_the_gpu_after_its_last_stream(simulate, small, clip, no_collector):
    simulation = simulate(capability=89)
    # An export leaves cycles that only the collector frees, so it is done beforehand.
    bundle = small["alphabet"].bundle("fp16")
    stream = Classifier(bundle, backend="tensorrt").stream()
    assert stream.push(clip[0]) is not None
    del stream
    assert (simulation.driver.leaks(), len(simulation.live)) == (0, 0)


def test_a_model_can_be_dropped_during_another_s_capture(simulate, bundle):
    driver = simulate().driver
    dropped = [open_scheduler(bundle)]
    with closing(Context(0)) as context, context.current():
        CudaStream(context).capture(dropped.clear)
    assert driver.leaks() == 0


@pytest.mark.parametrize(
    ("backend", "first_error"),
    [("tensorrt", "could not run backbone-fp16-x48"), ("torch", "previous error during capture")],
)
@pytest.mark.slow
def test_a_capture_that_the_host_invalidates_runs_uncaptured(
    backend, first_error, simulate, monkeypatch, tiny, bundle, oracle, clip, caplog
):
    driver = simulate(seed=7).driver
    recording_pools = torch_cuda.install(monkeypatch, driver)
    # The first backbone, and one of the steps. PyTorch adds a capture of its own after each failure.
    driver.invalidated_captures = {0, 35 if backend == "torch" else 34}
    with Recognizer(tiny if backend == "torch" else bundle, backend=backend, device="cuda") as recognizer:
        found = recognizer.transcribe(clip[:32], KEEP).probabilities
    assert_close(found, oracle.probabilities(clip[:32]), HALF)
    assert "1 of 7 CUDA graphs could not be captured" in caplog.text
    assert "1 of 60 CUDA graphs could not be captured" in caplog.text
    assert first_error in caplog.text
    assert "cuStreamEndCapture" not in caplog.text
    assert not recording_pools
    assert driver.leaks() == 0


@pytest.mark.slow
def test_the_host_s_tf32_settings_are_overridden_and_restored():
    """In a process of its own, because PyTorch cannot be made to forget that they were set."""
    script = """
import torch
from signrt.export.torch_backend import exact_cudnn

cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
flags = lambda: (cudnn.conv.fp32_precision, matmul.fp32_precision, cudnn.benchmark)
for owner, value in [(cudnn.conv, "ieee"), (torch.backends, "tf32"), (cudnn.conv, "tf32"), (matmul, "tf32")]:
    owner.fp32_precision = value
    before = flags()
    with exact_cudnn():
        assert "tf32" not in flags() and cudnn.benchmark, flags()
    assert flags() == before
"""
    run_process(sys.executable, "-c", script).succeeded()
