"""Processing time for each frame at camera pace, the wait for its text, and the time to start."""

import os
import pickle
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from tempfile import TemporaryDirectory

import numpy as np

from signrt.bench.reporting.report import BASELINE, Row
from signrt.bench.session import BASELINE_WINDOW, BenchSession, LiveReader, with_ratios
from signrt.bench.suites import caption_wait
from signrt.runtime.arrays import Pixels

SUITE = "latency"
TOTAL = "all processing"
CAMERA_FPS = 30
ROUNDS = 3
STAGES = {"resize": "crop and resize", "model": "model, with transfers", "decode": "decoding", "flow": "flow"}


def run(session: BenchSession) -> list[Row]:
    """Milliseconds for a live frame, in all, by stage and until its text, and seconds for a warm and a cold start."""
    count = _frames_in_a_round(session)
    baseline_count = count if session.gpu is not None else count // 10  # On a CPU it is that much slower.
    readers: dict[str, tuple[LiveReader, int]] = {}
    if session.has_baseline:
        readers[BASELINE] = (session.baseline_window(), baseline_count)
    frames = iter(session.frames())
    for contender, _, recognizer in session.contenders:
        stream = recognizer.stream()
        stream.push(np.stack([next(frames) for _ in range(session.info.look_ahead + 1)]))
        readers[str(contender)] = (stream, count)
    samples: dict[tuple[str, str], list[float]] = defaultdict(list)
    for _ in range(ROUNDS):
        with session.load.watch():
            for subject, (reader, pushes) in readers.items():
                for case, seconds in _at_camera_pace(reader, frames, pushes):
                    samples[case, subject].append(1000 * seconds)
    rows = [_row(session, *key, milliseconds) for key, milliseconds in samples.items()]
    rows += [*caption_wait.rows(session, SUITE), *_time_starts(session)]
    return with_ratios(rows, {"cold start": "warm start", **caption_wait.BASELINE_CASES})


def _frames_in_a_round(session: BenchSession) -> int:
    if session.full:
        return 100
    return 10 if session.gpu is None else 45


def _at_camera_pace(reader: LiveReader, frames: Iterator[Pixels], count: int) -> Iterator[tuple[str, float]]:
    reader.push(next(frames))  # Untimed: memory that has lain idle is slow at first.
    for _ in range(count):
        frame = next(frames)
        began = time.perf_counter()
        reader.push(frame)
        spent = time.perf_counter() - began
        yield TOTAL, spent
        yield from ((STAGES[stage], seconds) for stage, seconds in reader.timings._asdict().items())
        time.sleep(max(1 / CAMERA_FPS - spent, 0))


def _row(session: BenchSession, case: str, subject: str, milliseconds: list[float]) -> Row:
    p90, p99 = np.percentile(milliseconds, [90, 99]).tolist()
    row = replace(Row.of(SUITE, case, subject, "ms", milliseconds, p90=p90, p99=p99), note="")
    if case == TOTAL:
        lag = BASELINE_WINDOW // 2 if subject == BASELINE else session.info.look_ahead
        return replace(
            row, note=f"plus a look-ahead of {lag} frames, {1000 * lag / CAMERA_FPS:.0f} ms at 30 FPS"
        )
    return replace(row, note="beside the model") if case == "flow" and subject != BASELINE else row


def _time_starts(session: BenchSession) -> Iterator[Row]:
    """From a new process to the text of a two-frame clip. A cold start has an empty cache."""

    def start(case: str, subject: str, environment: dict[str, str]) -> Iterator[Row]:
        request = pickle.dumps(
            (session.speller, session.info.input_size, subject, session.device, session.options.threads)
        )
        command = [sys.executable, "-m", "signrt.bench.start"]
        began = time.perf_counter()
        child = subprocess.run(command, input=request, capture_output=True, env=os.environ | environment)
        if child.returncode:
            session.note(f"No {case} for {subject}: {child.stderr.decode(errors='replace').strip()[-300:]}")
        else:
            seconds = time.perf_counter() - began
            yield Row.of(SUITE, case, subject, "s", [seconds], peak_MB=round(float(child.stdout.split()[-1])))

    subjects = [str(loaded.contender) for loaded in session.contenders]
    if session.has_baseline:
        yield from start("warm start", BASELINE, {})
    for subject in subjects if session.thorough else subjects[:1]:
        yield from start("warm start", subject, {})
    # An empty cache has no INT8 calibration to start from.
    if session.contenders[0].contender.precision != "int8":
        with TemporaryDirectory(prefix="signrt-") as empty:
            yield from start("cold start", subjects[0], {"SIGNRT_CACHE": empty})
