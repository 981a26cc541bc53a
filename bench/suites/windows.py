"""The author's table of live predictions a second, with streaming beside it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

import numpy as np

from signrt.bench.reporting.report import BASELINE, Row
from signrt.bench.session import BenchSession, LiveReader, rate, with_ratios
from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import BackendError

SUITE = "windows"
UNIT = "a second"
STREAMING = "streaming, against window 13"
AUTHOR = {9: 19.5, 13: 16.5, 17: 13.3, 21: 12.1}
BUDGET_SECONDS = 3  # For each window.
STREAMED_PER_PREDICTION = 8
Task = Callable[[], dict[tuple[str, str], float]]


def run(session: BenchSession) -> list[Row]:
    """Live predictions a second in each of the author's window sizes, and when streaming."""
    rows = []
    for window, author_rate in AUTHOR.items():
        case = f"window {window}"
        lags = {case: min(window // 2, session.info.look_ahead), STREAMING: session.info.look_ahead}
        with ExitStack() as stack:
            samples = session.take_turns(list(_tasks(session, window, case, stack)), BUDGET_SECONDS)
        for (name, subject), values in samples.items():
            lag = window // 2 if subject == BASELINE else lags[name]
            rows.append(Row.of(SUITE, name, subject, UNIT, values, lag_frames=lag))
        if session.is_the_authors_model:
            rows.append(
                Row(SUITE, case, "the author's figure", UNIT, author_rate, note="his own, on a TITAN RTX")
            )
    rows.sort(key=lambda row: row.case == STREAMING)
    return with_ratios(rows, {STREAMING: "window 13"})


def _tasks(session: BenchSession, window: int, case: str, stack: ExitStack) -> Iterator[Task]:
    count_on_cpu = 4 if session.full else 1
    count = count_on_cpu if session.gpu is None else 30
    checked = 2 if session.thorough else 1
    lag = min(window // 2, session.info.look_ahead)
    start = np.stack(list(session.frames(window // 2 + checked)))
    expected = None
    if session.has_baseline:
        expected = session.reference.probabilities(start, window, first=checked)
        yield partial(_time, (case, BASELINE), session.baseline_window(window), iter(session.frames()), count)
    for contender, _, streaming in session.contenders:
        try:
            stream = stack.enter_context(session.open(contender, window).recognizer).stream()
            found = []
            for frame in start[: lag + checked]:
                stream.push(frame)
                if stream.scores is not None:
                    found.append(stream.scores.probabilities[0])
            if expected is not None and (problem := contender.disagreement(np.stack(found), expected)):
                raise BackendError(problem)
        except BackendError as error:
            session.note(f"No figure for {contender} in {case}: {error}")
        else:
            yield partial(_time, (case, str(contender)), stream, iter(session.frames()), count)
        if window == 13:
            stream = streaming.stream()
            frames = iter(session.frames())
            stream.push(np.stack([next(frames) for _ in range(session.info.look_ahead)]))
            yield partial(_time, (STREAMING, str(contender)), stream, frames, STREAMED_PER_PREDICTION * count)


def _time(
    key: tuple[str, str], live: LiveReader, frames: Iterator[Pixels], count: int
) -> dict[tuple[str, str], float]:
    def push() -> None:
        for _ in range(count):
            live.push(next(frames))

    live.push(next(frames))  # Untimed: memory that has lain idle is slow at first.
    return {key: rate(count, push)}
