"""Frames that workers copy to pinned memory, on the simulated driver."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import numpy as np
import pytest

from signrt.runtime import Recognizer, SignrtError
from signrt.runtime.backends.cuda import pinned_frames
from signrt.runtime.backends.cuda.pinned_frames import BLOCK_FRAMES
from tests.helpers.gpu_chunks import PATIENCE_SECONDS, open_scheduler, read, whole_clip_chunk
from tests.helpers.support import KEEP, assert_close

pytest.importorskip("cuda.bindings")
from cuda.bindings.driver import CUresult

HALF = 1e-2

pytestmark = pytest.mark.usefixtures("no_known_answers")


def test_any_mix_of_pinned_and_plain_frames_gives_the_same_scores(simulate, bundle, clip):
    simulate(seed=9)
    random = np.random.default_rng(0)
    with closing(open_scheduler(bundle)) as scheduler:
        for _ in range(6):
            batches = np.split(clip, np.sort(random.integers(0, len(clip), 2)))
            frames = [frame for batch in batches for frame in scheduler.pin(list(batch))]
            assert any(not np.shares_memory(frame, clip) for frame in frames)
            # A chunk can begin and end inside a block.
            part = slice(random.integers(0, 10), random.integers(25, 37))
            found = read(scheduler, whole_clip_chunk(scheduler.info, frames[part]))
            assert np.array_equal(found, read(scheduler, whole_clip_chunk(scheduler.info, clip[part])))


def test_frames_are_pinned_whatever_their_strides(simulate, bundle, clip):
    simulate()
    frame = clip[0]
    grey = np.broadcast_to(frame[..., :1], frame.shape)
    frames = [frame[::-1], frame[:, ::-1], frame[..., ::-1], np.asfortranarray(frame), grey] * 2
    with closing(open_scheduler(bundle)) as scheduler:
        # An assertion must not hold pinned memory, which its report would read after it has been freed.
        found = np.array(scheduler.pin(frames))
    assert np.array_equal(found, frames)


def test_a_block_is_not_lent_again_before_its_upload(simulate, bundle, clip):
    simulate()  # This order runs nothing until the host waits.
    first, second = clip[:BLOCK_FRAMES], clip[-BLOCK_FRAMES:]
    with closing(open_scheduler(bundle)) as scheduler:
        expected = read(scheduler, whole_clip_chunk(scheduler.info, first))
        state = scheduler.new_stream_state()
        scores = state.submit(whole_clip_chunk(scheduler.info, scheduler.pin(list(first))))
        scheduler.pin(list(second))
        assert np.array_equal(scores().probabilities, expected)


@pytest.mark.parametrize("most_blocks", [pytest.param(2, marks=pytest.mark.slow), pinned_frames.MAX_BLOCKS])
def test_a_long_clip_reuses_a_bounded_number_of_blocks(
    most_blocks, simulate, bundle, oracle, clip, monkeypatch
):
    monkeypatch.setattr(pinned_frames, "MAX_BLOCKS", most_blocks)
    driver = simulate(seed=10).driver
    frames = np.concatenate([clip, clip[::-1]] * 7)  # Without reuse, these would fill 78 blocks.
    with Recognizer(bundle, threads=1) as recognizer:
        driver.calls.clear()
        found = recognizer.transcribe(frames, KEEP).probabilities
    assert_close(found, oracle.probabilities(frames), HALF)
    # Five chunks of 48 frames and four batches of 32 can be on their way at once, which is 46 blocks.
    assert 0 < driver.calls["cuMemHostAlloc"] <= min(most_blocks, 46)
    assert driver.leaks() == 0


def test_a_failure_to_pin_reaches_the_caller(simulate, bundle, clip):
    driver = simulate().driver
    with Recognizer(bundle, threads=1) as recognizer:
        driver.failures["cuMemHostAlloc"] = CUresult.CUDA_ERROR_OUT_OF_MEMORY
        with pytest.raises(SignrtError, match="cuMemHostAlloc failed"):
            recognizer.transcribe(clip)
    assert driver.leaks() == 0


def test_closing_waits_for_a_copy_and_refuses_the_next(simulate, bundle, clip, monkeypatch):
    driver = simulate().driver
    scheduler = open_scheduler(bundle)
    copying = threading.Event()
    may_finish = threading.Event()

    def slow_copy(frames, block):
        copying.set()
        assert may_finish.wait(PATIENCE_SECONDS)

    monkeypatch.setattr(pinned_frames.cv2, "vconcat", slow_copy)
    with ThreadPoolExecutor(2) as pool:
        pool.submit(scheduler.pin, list(clip[:BLOCK_FRAMES]))
        assert copying.wait(PATIENCE_SECONDS)
        closed = pool.submit(scheduler.close)
        wait([closed], timeout=0.5)
        closed_early = closed.done()
        may_finish.set()
    assert not closed_early
    assert driver.leaks() == 0
    with pytest.raises(SignrtError, match="closed"):
        scheduler.pin(list(clip))
