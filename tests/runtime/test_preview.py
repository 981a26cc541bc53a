"""A preview is the whole-clip reading of the frames so far, and leaves its stream alone."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signrt.export import prepare
from signrt.runtime import Recognizer, Settings, SignrtError
from signrt.runtime.text.ctc_search import BeamSearch
from tests.helpers.support import GENERATIONS, KEEP, assert_close

EXACT = 1e-4
HALF = 1e-2
moments = st.lists(st.integers(1, 45), min_size=1, max_size=3, unique=True).map(sorted)


def check_previews(recognizer, clip, ends, tolerance, options=KEEP):
    stream = recognizer.stream(options)
    undisturbed = recognizer.stream(options)
    previews = []
    for start, end in pairwise([0, *ends]):
        stream.push(clip[start:end])
        undisturbed.push(clip[start:end])
        preview = stream.preview()
        whole = recognizer.transcribe(clip[:end], options)
        assert preview.frames == end
        assert_close(preview.probabilities, whole.probabilities, tolerance)
        if tolerance == EXACT:
            assert preview.text == whole.text
            assert [x.end for x in preview.letters] == pytest.approx([x.end for x in whole.letters])
        previews.append(preview)
    stream.push(clip[:3])
    undisturbed.push(clip[:3])
    final = stream.finish()
    expected = undisturbed.finish()
    assert final == expected
    assert np.array_equal(final.probabilities, expected.probabilities)
    assert final.settled == len(final.text)
    assert all(final.text.startswith(preview.text[: preview.settled]) for preview in previews)


@pytest.mark.parametrize(
    ("backend", "window"),
    [("onnxruntime", None), ("onnxruntime", 5), ("openvino", None), ("openvino", 5), ("torch", None)],
    ids=str,
)
@pytest.mark.parametrize("generation", GENERATIONS)
def test_a_preview_on_the_cpu(tiny_checkpoint, clip, generation, backend, window):
    model = prepare(tiny_checkpoint(generation))
    with Recognizer(model, backend=backend, device="cpu", window=window) as recognizer:

        @settings(max_examples=4)
        @given(ends=moments, span=st.sampled_from([3, 31]))
        def check(ends, span):
            check_previews(recognizer, clip, ends, EXACT, Settings(flow_span=span, keep_probabilities=True))

        check()


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorrt", "torch"])
@pytest.mark.parametrize("generation", GENERATIONS)
@pytest.mark.usefixtures("no_known_answers")
def test_a_preview_on_the_simulated_gpu(simulate, monkeypatch, tiny_checkpoint, clip, generation, backend):
    model = prepare(tiny_checkpoint(generation))
    model.bundle()
    simulation = simulate(generation)
    if backend == "torch":
        from tests.simulation import torch_cuda

        torch_cuda.install(monkeypatch, simulation.driver)
    with Recognizer(model, backend=backend, device="cuda", precision="fp32") as recognizer:

        @settings(max_examples=3)
        @given(ends=moments)
        def check(ends):
            check_previews(recognizer, clip, [*ends[:-1], 45], EXACT)

        check()
    assert simulation.driver.leaks() == 0


@pytest.mark.gpu
@pytest.mark.parametrize("generation", GENERATIONS)
def test_a_preview_on_a_gpu(tiny_checkpoint, clip, generation):
    with Recognizer(prepare(tiny_checkpoint(generation)), device="cuda") as recognizer:
        check_previews(recognizer, clip, [1, 12, 45], HALF)


def test_a_preview_computes_only_what_is_pending(recognizer, clip, monkeypatch):
    stream = recognizer.stream()
    stream.push(clip)
    state_class = type(recognizer._backend.new_stream_state())
    submit = state_class.submit
    plans = []
    monkeypatch.setattr(
        state_class, "submit", lambda own, chunk: plans.append(chunk.plan) or submit(own, chunk)
    )
    stream.preview()
    (plan,) = plans
    assert plan.frames == 0
    assert [len(taps) for taps in plan.taps] == np.cumsum(
        np.array(recognizer.info.temporal_depths) // 2
    ).tolist()


def test_previews_at_the_ends_of_a_stream(recognizer, clip):
    stream = recognizer.stream()
    assert (stream.preview().text, stream.preview().frames) == ("", 0)
    stream.push(clip)
    closed = stream.close_segment()
    preview = stream.preview()
    assert closed
    assert preview == stream.finish() == stream.preview()


def test_a_branch_goes_on_alone(recognizer, clip):
    stream = recognizer.stream(KEEP)
    stream.push(clip[:20])
    branch = stream.branch()
    branch.push(clip[30:])
    stream.push(clip[20:])
    joined = np.concatenate([clip[:20], clip[30:]])
    assert_close(branch.finish().probabilities, recognizer.transcribe(joined, KEEP).probabilities, EXACT)
    assert_close(stream.finish().probabilities, recognizer.transcribe(clip, KEEP).probabilities, EXACT)


def test_a_closed_recognizer_gives_no_preview(tiny, clip):
    with Recognizer(tiny, device="cpu") as recognizer:
        stream = recognizer.stream()
        stream.push(clip[0])
    with pytest.raises(SignrtError, match="closed"):
        stream.preview()


@given(seed=st.integers(0, 999), width=st.integers(1, 6), sharpness=st.sampled_from([0.05, 0.3]))
@settings(max_examples=40)
def test_settled_letters_are_those_that_every_reading_shares(seed, width, sharpness):
    search = BeamSearch(["", *"abc"], width)
    settled_text = ""
    for row in np.random.default_rng(seed).dirichlet([sharpness] * 4, 60):
        search.extend(row[None], [(0.0, 1.0)])
        readings = []
        for *_, node in search._beam:
            readings.append("")
            while node[1]:
                readings[-1] = " abc"[node[2]] + readings[-1]
                node = node[0]
        shared = max(
            n for n in range(len(readings[0]) + 1) if all(r[:n] == readings[0][:n] for r in readings)
        )
        assert search.settled() == shared
        assert readings[0].startswith(settled_text)
        settled_text = readings[0][:shared]
