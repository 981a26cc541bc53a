"""The real scheduler and GPU back ends, on the simulated driver."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from signrt.export import prepare
from signrt.export.models.mict_ranet.reference import Reference
from signrt.runtime import Recognizer, SignrtError
from signrt.runtime.files.storage import file_sha256
from tests.helpers.support import KEEP, assert_close

pytest.importorskip("cuda.bindings")
from cuda.bindings.driver import CUresult

from tests.simulation import torch_cuda
from tests.simulation.driver import FIXED_ORDERS

HALF = 1e-2


@pytest.fixture(scope="module")
def workload(oracle, clip):
    """Enough for every slot to be reused, with clip ends inside chunks."""
    clips = [clip, clip[3:4], clip[::-1], clip[10:], clip[:7], clip[5:40]]
    return clips, [oracle.probabilities(frames) for frames in clips]


def check_workload(model, workload, **options):
    clips, expected = workload
    with Recognizer(model, **{"backend": "tensorrt", "device": "cuda"} | options) as recognizer:
        for result, probabilities in zip(recognizer.transcribe_many(clips, KEEP), expected, strict=True):
            assert_close(result.probabilities, probabilities, HALF)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 10))]
)
def test_results_hold_in_every_order_and_nothing_leaks(seed, simulate, bundle, workload, request):
    if seed >= 2:  # Seed 0 runs the known answers on TensorRT-RTX, and seed 1 on TensorRT.
        request.getfixturevalue("no_known_answers")
    simulation = simulate(seed, rtx=seed % 2 == 0)
    gc.disable()  # Closing must not depend on the collector.
    try:
        check_workload(bundle, workload)
        assert (simulation.driver.leaks(), len(simulation.live)) == (0, 0)
    finally:
        gc.enable()


@pytest.mark.slow
@pytest.mark.usefixtures("no_known_answers")
def test_removing_any_one_wait_is_caught(simulate, bundle, workload):
    driver = simulate().driver
    check_workload(bundle, workload)
    assert len(driver.waits) == 6  # Two for staging, one for each slot's features, and the host's.

    def goes_wrong(wait, seed):
        simulate(seed).driver.ignored_wait = wait
        try:
            check_workload(bundle, workload)
        except (AssertionError, SignrtError):
            return True
        return False

    for wait in driver.waits:
        assert any(goes_wrong(wait, seed) for seed in range(len(FIXED_ORDERS))), (
            f"no order needs the wait {wait}"
        )


@pytest.mark.usefixtures("no_known_answers")
def test_frames_cost_no_gpu_memory_no_enqueue_and_one_wait_a_chunk(simulate, bundle, clip):
    simulation = simulate()
    with Recognizer(bundle) as recognizer:
        recognizer.transcribe(clip[:1])
        simulation.driver.calls.clear()
        simulation.calls.clear()
        recognizer.transcribe(np.concatenate([clip] * 3)[:96])
        calls = simulation.driver.calls
        assert not {"cuMemAlloc", "cuStreamSynchronize", "cuStreamBeginCapture"} & calls.keys()
        assert not simulation.calls
        assert calls["cuEventSynchronize"] == 3  # Two chunks, and the look-ahead's tail.
        # The chunks have 37, 48 and 11 outputs, whose steps go in fours and then one at a time.
        assert calls["cuGraphLaunch"] == 3 + (9 + 1) + 12 + (2 + 3)


@pytest.mark.usefixtures("no_known_answers")
def test_streams_on_many_threads_keep_their_own_state(simulate, bundle, oracle, clip):
    driver = simulate(seed=11).driver
    with Recognizer(bundle) as recognizer:

        def read(start):
            stream = recognizer.stream(KEEP)
            for piece in np.split(clip[start : start + 20], [1, 2, 5, 13, 14, 15]):
                stream.push(piece)
            assert driver.context_depth == 0
            return stream.finish().probabilities

        with ThreadPoolExecutor(3) as pool:
            for start, found in enumerate(pool.map(read, range(6))):
                assert_close(found, oracle.probabilities(clip[start : start + 20]), HALF)
    assert driver.leaks() == 0


@pytest.mark.usefixtures("no_known_answers")
def test_an_abandoned_transcription_harms_nothing(simulate, bundle, workload):
    driver = simulate(seed=1).driver
    (clips, expected) = workload
    with Recognizer(bundle) as recognizer:
        next(recognizer.transcribe_many(clips))
        assert_close(recognizer.transcribe(clips[0], KEEP).probabilities, expected[0], HALF)
        next(recognizer.transcribe_many(clips))
    assert driver.leaks() == 0


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.usefixtures("no_known_answers")
def test_window_mode(precision, simulate, bundle, oracle, clip):
    simulate(seed=8)
    with Recognizer(bundle, window=9, precision=precision) as recognizer:
        found = recognizer.transcribe(clip[:12], KEEP).probabilities
    assert_close(found, oracle.probabilities(clip[:12], window=9), HALF if precision == "fp16" else 1e-4)


@pytest.mark.parametrize(("seed", "precision"), [(0, "fp16"), (5, "fp32"), (9, "fp32")])
@pytest.mark.slow
def test_the_torch_back_end_runs_on_the_same_scheduler(
    seed, precision, simulate, monkeypatch, tiny, workload, request
):
    if precision == "fp16":  # A CPU is slow in half precision, so only FP32 runs the known answers here.
        request.getfixturevalue("no_known_answers")
    driver = simulate(seed).driver
    torch_cuda.install(monkeypatch, driver)
    check_workload(tiny, workload, backend="torch", precision=precision)
    assert driver.calls["cuEventSynchronize"]
    assert driver.leaks() == 0


@pytest.mark.parametrize(("backend", "rtx"), [("tensorrt", True), ("tensorrt", False), ("torch", True)])
@pytest.mark.slow
@pytest.mark.usefixtures("no_known_answers")
def test_the_second_generation_runs(backend, rtx, simulate, monkeypatch, tiny_checkpoint, clip):
    driver = simulate(seed=6, rtx=rtx).driver
    if backend == "torch":  # The exporter must not believe that PyTorch has CUDA.
        torch_cuda.install(monkeypatch, driver)
    checkpoint = prepare(tiny_checkpoint(2))
    clips = [clip[:35], clip[3:4]]
    expected = [Reference(checkpoint).probabilities(frames) for frames in clips]
    check_workload(checkpoint, (clips, expected), backend=backend)
    assert driver.leaks() == 0


@pytest.mark.parametrize(
    "call",
    [
        "build_serialized_network",
        "deserialize_cuda_engine",
        "create_runtime_config",
        "create_runtime_cache",
        "set_runtime_cache",
        "create_execution_context",
        "set_device_memory",
        "set_tensor_address",
        "execute_async_v3",
        "only_logged",
    ],
)
def test_each_tensorrt_failure_is_reported_and_cleaned_up(call, simulate, bundle):
    simulation = simulate()
    simulation.faults.add(call)
    with pytest.raises(SignrtError, match=f"could not .* simulated fault in {call}") as failure:
        Recognizer(bundle, backend="tensorrt")
    # Whoever holds the error must not be holding objects whose CUDA context has gone.
    assert failure.value.__traceback__ is not None
    assert (simulation.driver.leaks(), len(simulation.live)) == (0, 0)


@pytest.mark.parametrize(
    "call", ["cuGraphLaunch", "cuMemcpyHtoDAsync", "cuEventRecord", "cuEventSynchronize"]
)
@pytest.mark.usefixtures("no_known_answers")
def test_a_driver_failure_while_running_is_reported(call, simulate, bundle, clip):
    driver = simulate().driver
    with Recognizer(bundle) as recognizer:
        driver.failures[call] = CUresult.CUDA_ERROR_LAUNCH_FAILED
        with pytest.raises(SignrtError, match=f"{call} failed with CUDA_ERROR_LAUNCH_FAILED"):
            recognizer.transcribe(clip)
    assert driver.leaks() == 0


def test_running_out_of_gpu_memory_says_what_to_lower(simulate, signrt, bundle, video):
    simulate().driver.failures["cuMemAlloc"] = CUresult.CUDA_ERROR_OUT_OF_MEMORY
    signrt("transcribe", video, "-m", bundle, "--backend", "tensorrt").refused("OUT_OF_MEMORY", "lower")


@pytest.mark.usefixtures("no_known_answers")
def test_an_engine_that_cannot_be_captured_still_runs(simulate, bundle, workload, caplog):
    simulate().faults.add("is_stream_capturable")
    check_workload(bundle, workload)
    assert "cannot capture" in caplog.text


@pytest.mark.usefixtures("no_known_answers")
def test_the_environment_names_the_library_the_gpu_and_each_engine(simulate, bundle, monkeypatch, tmp_path):
    simulate(capability=89)
    (tmp_path / "release").write_text("580.65.06\n")
    monkeypatch.setattr("signrt.runtime.backends.cuda.driver.DRIVER_RELEASE_FILE", tmp_path / "release")
    with Recognizer(bundle, backend="tensorrt") as recognizer:
        assert recognizer._backend.environment == {
            "TensorRT-RTX": "1.7.0",
            "GPU": "Simulated RTX",
            "compute capability": "8.9",
            "driver": "580.65.06, CUDA 13.0",
            **{engine.name: file_sha256(engine) for engine in bundle.glob("*.engine")},
        }


def test_compiled_kernels_are_kept(simulate, bundle, monkeypatch, tmp_path):
    monkeypatch.setenv("SIGNRT_CACHE", str(tmp_path / "cache"))
    for loads in (0, 8):
        simulation = simulate()
        Recognizer(bundle).close()
        assert simulation.calls["deserialize"] == loads
