"""The Python API against the plain model, however frames are split up."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from signrt.bench.null_backend import null_recognizer
from signrt.export import prepare
from signrt.export.models.mict_ranet.checkpoint import SeededCheckpoint
from signrt.export.models.mict_ranet.reference import Reference
from signrt.runtime import Box, Recognizer, Settings, SignrtError
from signrt.runtime.backends.contract import BackendConfig
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.pipeline.frame_workers import FrameWorkers
from signrt.runtime.results import UnreadableSource
from signrt.runtime.temporal.tables import StreamPlanner, stream_layout
from tests.helpers.support import GENERATIONS, KEEP, SIZE, assert_close, run_process, write_video

EXACT = 1e-4


@pytest.fixture(scope="module", params=GENERATIONS, ids=["v1", "v2"])
def either_generation(request, tiny_checkpoint, clip):
    checkpoint = prepare(tiny_checkpoint(request.param))
    plain = Reference(checkpoint)
    with Recognizer(checkpoint, device="cpu") as opened:
        yield opened, cache(lambda start, end: plain.probabilities(clip[start:end]))


@settings(max_examples=15)
@given(
    length=st.integers(1, 45),
    cuts=st.sets(st.integers(1, 44)),
    chunk=st.integers(1, 20),
    spare=st.integers(0, 9),
)
def test_splitting_frames_into_pushes_and_chunks_changes_nothing(
    either_generation, clip, length, cuts, chunk, spare
):
    recognizer, whole = either_generation
    layout = stream_layout(recognizer.info.temporal_depths, chunk, chunk + spare)
    backend = recognizer._backend
    (session,) = backend._backbones.values()  # On the CPU, one session takes chunks of any size.
    backend.layouts = (layout,)
    backend._backbones = {layout: session}
    pieces = list(pairwise([0, *sorted(cut for cut in cuts if cut < length), length]))
    stream = recognizer.stream(KEEP)
    for start, end in pieces:
        assert stream.push(clip[start:end]).frames == max(end - recognizer.info.look_ahead, 0)
    streamed = stream.finish()
    read = recognizer.transcribe(clip[:length], KEEP)
    assert_close(streamed.probabilities, whole(0, length), EXACT)
    assert_close(read.probabilities, whole(0, length), EXACT)
    assert streamed.text == read.text
    # The same cuts, now as the ends of clips that are packed together.
    packed = recognizer.transcribe_many([clip[start:end] for start, end in pieces], KEEP)
    for result, piece in zip(packed, pieces, strict=True):
        assert_close(result.probabilities, whole(*piece), EXACT)


def test_the_tiny_model_notices_small_mistakes(oracle, clip):
    """Otherwise agreement with it would prove little."""
    right = oracle.probabilities(clip)
    assert np.abs(oracle.probabilities(clip, span=5) - right).max() > 10 * EXACT
    assert np.abs(oracle.probabilities(clip[..., ::-1]) - right).max() > 0.05


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino", "torch"])
@pytest.mark.parametrize(
    ("generation", "window", "span"),
    [
        (1, 1, 5),
        (1, 3, 7),
        (1, 11, 3),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [(1, 41, 3), (2, 7, 3), (2, 17, 1)]),
    ],
)
def test_window_mode(backend, generation, window, span, tiny_checkpoint, clip):
    checkpoint = prepare(tiny_checkpoint(generation))
    wanted = replace(KEEP, flow_span=span)
    clips = [clip[:9], clip[20:22]]
    expected = [Reference(checkpoint).probabilities(frames, window, span) for frames in clips]
    with Recognizer(checkpoint, backend=backend, device="cpu", window=window) as recognizer:
        for result, probabilities in zip(recognizer.transcribe_many(clips, wanted), expected, strict=True):
            assert_close(result.probabilities, probabilities, EXACT)
        stream = recognizer.stream(wanted)
        assert [stream.push(frame) for frame in clips[0]][-1].frames == max(
            9 - max(window // 2, span // 2), 0
        )
        assert_close(stream.finish().probabilities, expected[0], EXACT)


def test_a_prior_may_look_further_than_the_model(recognizer, oracle, clip):
    found = recognizer.transcribe(clip, replace(KEEP, flow_span=41))
    assert_close(found.probabilities, oracle.probabilities(clip, span=41), EXACT)


def test_a_still_picture_gives_finite_results(recognizer, oracle, clip):
    still = np.stack([clip[0]] * 5)
    assert_close(recognizer.transcribe(still, KEEP).probabilities, oracle.probabilities(still), EXACT)


def test_threads_share_a_recognizer(recognizer, oracle, clip):
    def read(start):
        stream = recognizer.stream(KEEP)
        for frame in clip[start : start + 15]:
            stream.push(frame)
        return stream.finish().probabilities

    with ThreadPoolExecutor(4) as pool:
        for start, found in enumerate(pool.map(read, range(4))):
            assert_close(found, oracle.probabilities(clip[start : start + 15]), EXACT)


@pytest.mark.parametrize(("seconds_a_frame", "largest_batch"), [(0, 32), (0.003, 5), (1 / 30, 2)])
def test_frames_that_come_slowly_go_in_small_batches(seconds_a_frame, largest_batch, tiny, clip, monkeypatch):
    now = [0.0]
    batches = []
    start = FrameWorkers.start

    def frames():
        for index in range(600):
            now[0] += seconds_a_frame
            yield clip[index % len(clip)]

    def recording(workers, pool, loaders, *rest):
        batches.append(len(loaders))
        return start(workers, pool, loaders, *rest)

    monkeypatch.setattr("signrt.runtime.pipeline.offline.perf_counter", lambda: now[0])
    monkeypatch.setattr(FrameWorkers, "start", recording)
    with null_recognizer(tiny.info, threads=1) as recognizer:
        assert recognizer.transcribe(frames()).frames == 600
    assert max(batches) == largest_batch


def test_a_caller_may_reuse_its_buffer(recognizer, oracle, clip):
    def refilled():
        buffer = np.empty_like(clip[0])
        for frame in clip:
            buffer[:] = frame
            yield buffer

    stream = recognizer.stream(KEEP)
    for frame in refilled():
        stream.push(frame)
    for result in (stream.finish(), recognizer.transcribe(refilled(), KEEP)):
        assert_close(result.probabilities, oracle.probabilities(clip), EXACT)


def test_crop_and_mirror(recognizer, oracle, clip):
    wide = np.pad(clip[:6], [(0, 0), (0, 0), (7, 7), (0, 0)], constant_values=200)
    half_outside = np.pad(clip[:6, :-8], [(0, 0), (8, 0), (0, 0), (0, 0)])
    cases = [
        ({}, clip[:6]),
        ({"mirror": True}, clip[:6, :, ::-1]),
        ({"crop": Box(7, -8, SIZE, SIZE)}, half_outside),
    ]
    for options, seen in cases:
        found = recognizer.transcribe(wide, replace(KEEP, **options))
        assert_close(found.probabilities, oracle.probabilities(seen), EXACT)


def test_denoising_changes_the_prior(recognizer, clip):
    noisy = clip[:6] // 8 + np.random.default_rng(0).integers(0, 6, clip[:6].shape, np.uint8)
    plain, denoised = (
        recognizer.transcribe(noisy, replace(KEEP, denoise=on)).probabilities for on in (False, True)
    )
    assert not np.array_equal(plain, denoised)


def test_letters_are_timed_by_their_frames(recognizer, clip):
    stream = recognizer.stream(Settings(decoder="greedy", keep_probabilities=True))
    for index, frame in enumerate(clip):
        stream.push(frame, time=100 + index / 10)
    result = stream.finish()
    assert len(result.letters) > 3
    for letter in result.letters:
        rows = result.probabilities[round((letter.start - 100) * 10) : round((letter.end - 100) * 10)]
        assert {recognizer.info.classes[index] for index in rows.argmax(1)} == {letter.char}
        assert letter.confidence == pytest.approx(rows.max())


@pytest.mark.parametrize(
    ("frame", "found"),
    [
        (np.zeros((8, 8, 3), np.float32), "float32"),
        (np.zeros((8, 8), np.uint8), r"\(8, 8\)"),
        (np.zeros((8, 8, 4), np.uint8), r"\(8, 8, 4\)"),
        (np.zeros((3, 8, 8), np.uint8), r"\(3, 8, 8\)"),
        ([[[0, 0, 0]]], "list"),
        (None, "NoneType"),
    ],
)
def test_a_wrong_array_says_what_was_expected(recognizer, clip, frame, found):
    stream = recognizer.stream()
    for call in (stream.push, lambda frame: recognizer.transcribe([frame])):
        with pytest.raises(SignrtError, match=rf"RGB uint8 .*\(height, width, 3\), not .*{found}"):
            call(frame)
    stream.push(clip[0])
    assert stream.finish().frames == 1


def test_misuse_is_named(recognizer, tiny, clip):
    stream = recognizer.stream()
    stream.push(clip[0], time=5)
    mistakes = {
        "never go back": lambda: stream.push(clip[0], time=4),
        "finite": lambda: stream.push(clip[0], time=float("nan")),
        "at least one pixel": lambda: stream.push(clip[0, :0]),
        "limit": lambda: stream.push(np.broadcast_to(np.uint8(0), (9000, 9000, 3))),
        "no frames": lambda: recognizer.transcribe([]),
        "frames, height, width, 3": lambda: recognizer.transcribe(clip[0]),
        "list of sources": lambda: list(recognizer.transcribe_many("clip.mp4")),
        "lies outside": lambda: recognizer.transcribe(clip, Settings(crop=Box(500, 0, 9, 9))),
        "signrt.export.prepare": lambda: Recognizer(tiny.path),
        "odd number": lambda: Recognizer(tiny, window=8),
        "untrained": lambda: Recognizer(SeededCheckpoint("v1-18", SIZE), backend="torch", device="cpu"),
    }
    for cause, mistake in mistakes.items():
        with pytest.raises(SignrtError, match=cause):
            mistake()
    assert stream.finish() == stream.finish()
    with pytest.raises(SignrtError, match="has finished"):
        stream.push(clip[0])


def test_a_closed_recognizer_refuses_work(tiny, clip):
    with Recognizer(tiny, device="cpu") as recognizer:
        stream = recognizer.stream()
    for call in (lambda: recognizer.transcribe(clip), recognizer.stream, lambda: stream.push(clip[0])):
        with pytest.raises(SignrtError, match="closed"):
            call()


def test_one_bad_source_leaves_the_others_whole(recognizer, oracle, clip):
    sources = [clip[:5], [*clip[:20], None], "absent.mp4", clip[:8]]
    first, broken, absent, last = recognizer.transcribe_many(sources, KEEP, yield_errors=True)
    assert isinstance(absent, UnreadableSource)
    for result, count in [(first, 5), (broken.partial, 20), (last, 8)]:
        assert_close(result.probabilities, oracle.probabilities(clip[:count]), EXACT)


def test_fp16_overflow_is_an_error(tiny, clip, tmp_path, monkeypatch):
    """A clip can overflow although the known answers did not."""
    monkeypatch.setattr("signrt.runtime.backends.self_check.run_trials", lambda *arguments: [])
    monkeypatch.setenv("SIGNRT_CACHE", str(tmp_path / "cache"))
    tensors = torch.load(tiny.path)
    tensors["cnn.layer4.bn.weight"] *= 1e5
    torch.save(tensors, tmp_path / tiny.path.name)
    with Recognizer(prepare(tmp_path / tiny.path.name), device="cpu", precision="fp16") as recognizer:
        assert recognizer.backend == "torch"
        with pytest.raises(SignrtError, match=r"non-finite.*fp32"):
            recognizer.transcribe(clip[:3])


def test_a_copied_bundle_runs_without_torch(bundle, recognizer, video):
    script = (
        "import sys; sys.modules.update(torch=None, onnx=None, onnxscript=None)\n"
        "from signrt.cli.app import run; run(sys.argv[1:])"
    )
    outcome = run_process(sys.executable, "-c", script, "transcribe", video, "-m", bundle, "--device", "cpu")
    assert outcome.succeeded().out == recognizer.transcribe(video).text + "\n"


def test_a_cached_checkpoint_runs_without_importing_torch(tiny, recognizer, video):
    script = (
        "import sys; from signrt.export import prepare; from signrt.runtime import Recognizer\n"
        "Recognizer(prepare(sys.argv[1]), device='cpu').transcribe(sys.argv[2]); print('torch' in sys.modules)"
    )
    assert run_process(sys.executable, "-c", script, tiny.path, video).succeeded().out == "False\n"


@pytest.mark.slow
def test_a_video_ten_times_longer_takes_no_more_memory(bundle, clip, tmp_path):
    script = (
        "import sys; from signrt.runtime import Recognizer; from signrt.bench.reporting.machine import peak_megabytes\n"
        "print(Recognizer(sys.argv[1], device='cpu').transcribe(sys.argv[2]).frames, peak_megabytes())"
    )
    peaks = []
    for count in (300, 3000):
        frames = [frame.repeat(8, 0).repeat(8, 1) for frame in clip] * 100
        path = write_video(
            tmp_path / f"{count}.mp4", frames[:count], "libx264", "yuv420p", preset="ultrafast"
        )
        read, peak = run_process(sys.executable, "-c", script, bundle, path).succeeded().out.split()
        assert int(read) == count
        peaks.append(float(peak))
    # Keeping the features alone would add 44 MB.
    assert peaks[1] - peaks[0] < 5


def test_a_gpu_s_chunks_waste_little_on_one_clip_at_a_time():
    """The lengths are spread as those of the author's test set are, but are not the benchmark's own."""
    info = ModelInfo("v1", ("", "a"), (224, 224, 3), (5, 3, 5, 5, 5, 5), "")
    layouts = BackendConfig(0, "fp16").layouts(info)
    lengths = np.random.default_rng(0).lognormal(np.log(22.5), 0.67, 500).clip(2, 184).astype(int).tolist()
    rows = 0
    for length in lengths:
        planner = StreamPlanner(info.temporal_depths, layouts[-1].frames)
        planner.end_clip(length)
        unsent = length
        awaited = length
        while awaited:
            plan = planner.advance(min(unsent, layouts[-1].frames))
            unsent -= plan.frames
            awaited -= plan.outputs
            rows += next(layout.frames for layout in layouts if layout.holds(plan))
    assert 1 - sum(lengths) / rows < 0.15
