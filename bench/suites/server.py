"""What the server and the page add to the runtime's own latency, and whether a long session drifts."""

import importlib.util
import json
import time
from contextlib import AbstractContextManager
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import numpy as np
import psutil

from signrt.bench.null_backend import null_recognizer
from signrt.bench.reporting.machine import MEGABYTE
from signrt.bench.reporting.report import Row
from signrt.bench.session import BenchSession
from signrt.runtime import Recognizer
from signrt.runtime.apps.interpreter.live_model import LiveModel, keeps_up
from signrt.runtime.apps.server.config import ServerConfig
from signrt.runtime.model.families import MICT_RANET

SUITE = "server"
SETTLING_FRAMES = 30
PACED_FRAMES = 150
LONG_FRAMES = 10_000
FAST_FPS = 60
# The browser needs cores too.
PACES = (15, 10, 5, 2)
HEADROOM = 1.5
COLLECT = """count => new Promise(resolve => {
  const samples = [];
  document.addEventListener("reading", ({detail}) => {
    const heap = samples.length % 50 ? samples.at(-1)[2] : performance.memory.usedJSHeapSize;
    if (samples.push([detail.total, detail.runtime, heap]) === count) resolve(samples.slice());
  });
})"""


class Sample(NamedTuple):
    """One frame's round trip.

    Attributes:
        total_ms: From the frame to its reading, as the client saw it.
        runtime_ms: The part of that which the runtime took.
        memory_bytes: The memory of the process, or of the page, at that moment.
    """

    total_ms: float
    runtime_ms: float
    memory_bytes: float


def run(session: BenchSession) -> list[Row]:
    """Milliseconds that each client's round trip adds to the first contender, and the drift of a long session."""
    from signrt.bench.serving import find_chromium

    clients = {"Python client": _python_client}
    if find_chromium() and importlib.util.find_spec("playwright"):
        clients["the page, in Chromium"] = _page
    else:
        session.note("No figures for the page: it takes Chromium and signrt's `test` extra.")
    contender, _, recognizer = session.contenders[0]
    # A frame that waits behind the one before would measure the model's speed, not the server's.
    rows = []
    fps = next((rate for rate in PACES if keeps_up(recognizer, HEADROOM * rate)), PACES[-1])
    for name, client in clients.items():
        samples = client(
            session, recognizer, fps, SETTLING_FRAMES + PACED_FRAMES * (6 if session.full else 1)
        )
        added = [sample.total_ms - sample.runtime_ms for sample in samples[SETTLING_FRAMES:]]
        p90, p99 = np.percentile(added, [90, 99]).tolist()
        row = Row.of(SUITE, f"added to {contender} at {fps} FPS", name, "ms", added, p90=p90, p99=p99)
        rows.append(replace(row, note=""))
    for name, client in clients.items():
        if session.full or client is _python_client:  # The page runs at its camera's pace.
            with null_recognizer(session.info) as idle:
                samples = client(session, idle, FAST_FPS, SETTLING_FRAMES + LONG_FRAMES, paced=False)
            rows.append(_drift(name, samples[SETTLING_FRAMES:], "page" if client is _page else "process"))
    return rows


def _drift(name: str, samples: list[Sample], whose: str) -> Row:
    tenth = max(len(samples) // 10, 1)
    first = samples[:tenth]
    last = samples[-tenth:]
    growth = min(sample.memory_bytes for sample in last) - min(sample.memory_bytes for sample in first)
    details = {
        "first_tenth_ms": median(sample.total_ms for sample in first),
        "last_tenth_ms": median(sample.total_ms for sample in last),
        f"{whose}_growth_MB": round(growth / MEGABYTE, 1),
    }
    totals = [sample.total_ms for sample in samples]
    row = Row.of(SUITE, "round trip in a long session, without a model", name, "ms", totals, **details)
    return replace(row, note="")


def _served(recognizer: Recognizer, fps: int) -> AbstractContextManager[str]:
    from signrt.bench.serving import serving

    config = ServerConfig(settings=replace(MICT_RANET.live_settings, fps=fps))
    return serving(LiveModel(lambda window, int8: recognizer, None), config)


def _python_client(
    session: BenchSession, recognizer: Recognizer, fps: int, count: int, paced: bool = True
) -> list[Sample]:
    from websockets.sync.client import connect

    from signrt.bench.serving import frame_message

    samples = []
    process = psutil.Process()
    with _served(recognizer, fps) as url, connect(f"ws{url[4:]}stream", proxy=None) as socket:
        socket.recv()
        for index, frame in enumerate(session.frames(count)):
            began = time.perf_counter()
            socket.send(frame_message(frame, index / fps))
            reply = json.loads(socket.recv())
            spent = time.perf_counter() - began
            samples.append(Sample(1000 * spent, reply["runtime_ms"], float(process.memory_info().rss)))
            time.sleep(max(1 / fps - spent, 0) if paced else 0)
    return samples


def _page(
    session: BenchSession, recognizer: Recognizer, fps: int, count: int, paced: bool = True
) -> list[Sample]:
    """From the camera's frame, through JPEG encoding and the server, to the updated caption and bars."""
    from signrt.bench.serving import browser_page

    flags = [f"--use-fake-device-for-media-stream=fps={fps}", "--enable-precise-memory-info"]
    with _served(recognizer, fps) as url, browser_page(flags) as page:
        page.goto(url)
        return [Sample(*values) for values in page.evaluate(COLLECT, count)]
