"""The part of the latency suite that times a signer's wait: from a frame's arrival to text that reflects it."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from statistics import fmean, median

import numpy as np

from signrt.bench.reporting.report import BASELINE, Row
from signrt.bench.session import BenchSession
from signrt.bench.suites.windows import AUTHOR
from signrt.runtime import Recognizer, Settings
from signrt.runtime.apps.interpreter.previews import Previewer
from signrt.runtime.apps.interpreter.readers import LetterReader
from signrt.runtime.apps.interpreter.spare_time import SpareTime
from signrt.runtime.arrays import Pixels

WITH_PREVIEWS = "frame to text, with previews"
WITHOUT_PREVIEWS = "frame to text, without previews"
PREVIEW_COST = "cost of a preview"
BASELINE_CASES = dict.fromkeys((WITH_PREVIEWS, WITHOUT_PREVIEWS), "frame to text, window 13")
CAMERA_FPS = 15  # The interpreter's default.
LOAD = (
    0.25  # The camera is slowed until the first contender's frames take no more than this share of the time.
)
FRAMES_PER_PREVIEW = 3  # Timed in turns, so that a slow spell of the machine falls on both.


def rows(session: BenchSession, suite: str) -> Iterator[Row]:
    """The waits, all at one frame rate, and what a preview costs. A quick run on a CPU has only one contender."""
    frames = iter(session.frames())
    period = 0.0
    for contender, _, recognizer in session.contenders if session.thorough else session.contenders[:1]:
        subject = str(contender)
        frame_seconds, preview_seconds = time_costs(recognizer, frames, 9 if session.thorough else 3)
        frame_cost = median(frame_seconds)
        period = period or max(1 / CAMERA_FPS, frame_cost / LOAD)
        in_frames = [seconds / frame_cost for seconds in preview_seconds]
        yield Row.of(suite, PREVIEW_COST, subject, "frames", in_frames, ms=1000 * median(preview_seconds))
        waits = play(recognizer, frames, period, 60 if session.thorough else 12)
        yield _wait_row(suite, WITH_PREVIEWS, subject, waits, period)
        yield _lagging_row(suite, WITHOUT_PREVIEWS, subject, frame_seconds, session.info.look_ahead, period)
    if not session.has_baseline:
        return
    for window in AUTHOR:
        baseline = session.baseline_window(window)
        if session.thorough:
            baseline.push(next(frames))  # Untimed: a new shape is slow at first.
        seconds = [_timed(partial(baseline.push, next(frames))) for _ in range(5 if session.thorough else 1)]
        yield _lagging_row(suite, f"frame to text, window {window}", BASELINE, seconds, window // 2, period)


def time_costs(
    recognizer: Recognizer, frames: Iterator[Pixels], rounds: int
) -> tuple[list[float], list[float]]:
    """Samples of the seconds that a streamed frame takes, and of those that a preview takes."""
    stream = recognizer.stream()
    stream.push(np.stack([next(frames) for _ in range(stream.lag + 1)]))
    stream.preview()  # Untimed: the first one allocates memory.
    frame_seconds = []
    preview_seconds = []
    for _ in range(rounds):
        frame_seconds += [_timed(partial(stream.push, next(frames))) for _ in range(FRAMES_PER_PREVIEW)]
        preview_seconds.append(_timed(stream.preview))
    return frame_seconds, preview_seconds


def play(recognizer: Recognizer, frames: Iterator[Pixels], period: float, count: int) -> list[float]:
    """Feed a caption a frame every `period` seconds, and return the seconds that each of `count` waited for text.

    The frames that fill the look-ahead come before those, and are not counted.
    """
    spare_time = SpareTime()
    previewer = Previewer(spare_time)
    reader = LetterReader(recognizer, Settings())
    first = recognizer.info.look_ahead
    waits: list[float] = []
    pushed = 0
    began = spare_time.now()
    while len(waits) < first + count:
        frame = next(frames)
        frame_time = pushed * period
        time.sleep(max(began + frame_time - spare_time.now(), 0))
        arrived = spare_time.now()
        reader.push(frame, frame_time)
        previewer.follow(reader, frame_time, arrived)
        pushed += 1
        replied = spare_time.now() - began
        waits += [replied - index * period for index in range(len(waits), pushed - reader.frames_behind)]
    spare_time.drain()
    return waits[first : first + count]


def _timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _wait_row(suite: str, case: str, subject: str, waits: list[float], period: float) -> Row:
    milliseconds = [1000 * wait for wait in waits]
    row = Row.of(suite, case, subject, "ms", milliseconds, mean_frames=fmean(waits) / period)
    return replace(row, note=f"at {1 / period:.1f} FPS")


def _lagging_row(suite: str, case: str, subject: str, seconds: list[float], lag: int, period: float) -> Row:
    """The wait of a reader whose text is always `lag` frames behind, and that takes `seconds` for a frame."""
    row = _wait_row(suite, case, subject, [lag * period + spent for spent in seconds], period)
    note = f"{row.note}: {lag} frames of look-ahead plus processing"
    return replace(row, note=note + (", were it to keep up" if median(seconds) > period else ""))
