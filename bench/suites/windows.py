"""The author's table of live predictions a second, with streaming beside it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np

from signrt.bench.arena import Arena, rate, with_ratios
from signrt.bench.baseline import BaselineWindow
from signrt.bench.report import BASELINE, Row
from signrt.runtime import Stream
from signrt.runtime.backends.contract import Pixels
from signrt.runtime.errors import BackendError

SUITE, UNIT, STREAMING = "windows", "a second", "streaming, against window 13"
AUTHOR = {9: 19.5, 13: 16.5, 17: 13.3, 21: 12.1}
BUDGET_SECONDS = 3  # For each window.
STREAMED_PER_PREDICTION = 8
Task = Callable[[], dict[tuple[str, str], float]]


def run(arena: Arena) -> list[Row]:
    rows = []
    for window, his in AUTHOR.items():
        case = f"window {window}"
        lags = {case: min(window // 2, arena.info.look_ahead), STREAMING: arena.info.look_ahead}
        with ExitStack() as stack:
            samples = arena.take_turns(list(_tasks(arena, window, case, stack)), BUDGET_SECONDS)
        for (name, subject), values in samples.items():
            lag = window // 2 if subject == BASELINE else lags[name]
            rows.append(Row.of(SUITE, name, subject, UNIT, values, lag_frames=lag))
        rows.append(Row(SUITE, case, "the author's figure", UNIT, his, note="his own, on a TITAN RTX"))
    rows.sort(key=lambda row: row.case == STREAMING)
    return with_ratios(rows, {STREAMING: "window 13"})


def _tasks(arena: Arena, window: int, case: str, stack: ExitStack) -> Iterator[Task]:
    count = 30 if arena.gpu is not None else 4 if arena.full else 1
    checked, lag = 2 if arena.thorough else 1, min(window // 2, arena.info.look_ahead)
    start = np.stack(list(arena.frames(window // 2 + checked)))
    expected = arena.reference.probabilities(start, window, first=checked)
    baseline = BaselineWindow(arena.baseline, window)
    yield partial(_time, (case, BASELINE), baseline, iter(arena.frames()), count)
    for contender, _, streaming in arena.entrants:
        try:
            stream, found = stack.enter_context(arena.open(contender, window).recognizer).stream(), []
            for frame in start[: lag + checked]:
                stream.push(frame)
                found += [] if stream.scores is None else [stream.scores.probabilities[0]]
            if problem := contender.disagreement(np.stack(found), expected):
                raise BackendError(problem)
        except BackendError as error:
            arena.note(f"No figure for {contender} in {case}: {error}")
        else:
            yield partial(_time, (case, str(contender)), stream, iter(arena.frames()), count)
        if window == 13:
            stream, frames = streaming.stream(), iter(arena.frames())
            stream.push(np.stack([next(frames) for _ in range(arena.info.look_ahead)]))
            yield partial(_time, (STREAMING, str(contender)), stream, frames, STREAMED_PER_PREDICTION * count)


def _time(
    key: tuple[str, str], live: Stream | BaselineWindow, frames: Iterator[Pixels], count: int
) -> dict[tuple[str, str], float]:
    def push() -> None:
        for _ in range(count):
            live.push(next(frames))

    live.push(next(frames))  # Untimed: memory that has lain idle is slow at first.
    return {key: rate(count, push)}
