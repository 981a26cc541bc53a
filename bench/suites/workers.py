"""One-core Ray workers against one process on the same cores."""

import random
from contextlib import ExitStack
from functools import partial

import psutil

from signrt.bench.reporting.machine import MEGABYTE
from signrt.bench.reporting.report import BASELINE, Row
from signrt.bench.session import CLIP_LENGTHS, BenchSession, rate, with_ratios
from signrt.runtime import Recognizer, Settings
from signrt.runtime.apps.archive.cluster import Cluster

SUITE = "ray"
CASE = "clips of test-set length, once started"
BUDGET_SECONDS = 60


def run(session: BenchSession) -> list[Row]:
    """Frames a second on many short videos, for the first contender in one process and on local Ray workers."""
    from signrt.bench.videos import synthetic_video

    contender, _, recognizer = session.contenders[0]
    size = session.info.input_size
    growths = []
    process = psutil.Process()
    with ExitStack() as stack:
        paths = [stack.enter_context(synthetic_video(length, size, size)) for length in CLIP_LENGTHS]
        random.Random(0).shuffle(paths)
        paths *= 3 if session.full else 1  # A longer job loses less to the worker that finishes last.
        cluster = stack.enter_context(
            Cluster(
                "local",
                session.speller,
                backend=contender.backend,
                device=session.device.partition(":")[0],
                precision=contender.precision,
                threads=1 if session.gpu is None else None,
                allow_untrained=True,
            )
        )

        def time(subject: str, runner: Recognizer | Cluster) -> dict[str, float]:
            frames: list[int] = []
            before = process.memory_info().rss
            seconds = 1 / rate(1, lambda: list(runner.transcribe_each(paths, Settings(), frames.append)))
            if runner is cluster:  # The single process's turns happen in this process too.
                growths.append((process.memory_info().rss - before) / MEGABYTE)
            return {subject: sum(frames) / seconds}

        tasks = [partial(time, BASELINE, recognizer), partial(time, cluster.description, cluster)]
        samples = session.take_turns(tasks, BUDGET_SECONDS, in_this_process=False)
    single = Row.of(SUITE, CASE, BASELINE, "FPS", samples.pop(BASELINE))
    ((subject, values),) = samples.items()
    on_ray = Row.of(SUITE, CASE, subject, "FPS", values, driver_growth_MB=round(growths[-1], 1))
    return with_ratios([single.noting(f"one process, {contender}"), on_ray])
