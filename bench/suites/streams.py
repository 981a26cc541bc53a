"""How many 30 FPS streams the machine holds."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from signrt.bench.reporting.report import BASELINE, Row
from signrt.bench.session import BenchSession, LiveReader, with_ratios
from signrt.runtime import Recognizer, Stream

SUITE = "streams"
CAMERA_FPS = 30
BOUND_SECONDS = 0.1
MAX_STREAMS = 512
CASE = f"30 FPS, every frame within {BOUND_SECONDS * 1000:.0f} ms"


def run(session: BenchSession) -> list[Row]:
    """For the baseline and each contender, the most streams at once in which no frame is late."""

    def primed_stream(recognizer: Recognizer) -> Stream:
        stream = recognizer.stream()
        stream.push(np.stack(list(session.frames(session.info.look_ahead))))
        return stream

    openers: dict[str, Callable[[], LiveReader]] = (
        {BASELINE: session.baseline_window} if session.has_baseline else {}
    )
    openers |= {
        str(loaded.contender): partial(primed_stream, loaded.recognizer) for loaded in session.contenders
    }
    rows = []
    for subject, open_reader in openers.items():
        with session.load.watch():
            held, worst = _search(partial(_worst_delay, session, open_reader))
        note = "" if held else "one stream falls behind"
        rows.append(
            replace(Row.of(SUITE, CASE, subject, "streams", [held], worst_ms=1000 * worst), note=note)
        )
    return with_ratios(rows)


def _search(worst_delay: Callable[[int], float]) -> tuple[int, float]:
    """The largest count within the bound, to a tenth, and its worst delay: doubling, then halving the gap."""
    held = 0
    failed = MAX_STREAMS + 1
    delays = {}
    while failed - held > max(1, held // 10):
        count = min(max(1, 2 * held), (held + failed) // 2)
        delays[count] = worst_delay(count)
        if delays[count] <= BOUND_SECONDS:
            held = count
        else:
            failed = count
    return held, delays[max(held, 1)]


def _worst_delay(session: BenchSession, open_reader: Callable[[], LiveReader], count: int) -> float:
    """Delay runs from when a camera would deliver a frame, so a backlog counts."""
    frames = list(session.frames(CAMERA_FPS * (4 if session.full else 2)))
    readers = [open_reader() for _ in range(count)]
    late = threading.Event()
    began = time.perf_counter() + 0.05

    def camera(number: int) -> float:
        worst = 0.0
        for index, frame in enumerate(frames):
            due = began + (index + number / count) / CAMERA_FPS
            if late.wait(max(due - time.perf_counter(), 0)):
                break
            readers[number].push(frame)
            worst = max(worst, time.perf_counter() - due)
            if worst > BOUND_SECONDS:
                late.set()
        return worst

    with ThreadPoolExecutor(count) as cameras:
        return max(cameras.map(camera, range(count)))
