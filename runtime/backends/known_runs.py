"""Takes the known answers' clip through a back end, in every size of run that the back end has."""

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.backends.contract import Backend, Request, Run, Scores
from signrt.runtime.known_answers import KnownAnswers, relative_error
from signrt.runtime.plan import Plan, StreamPlanner, sliding_plan
from signrt.runtime.signature import SPELLER
from signrt.runtime.window import WindowPlanner

# A CPU runs one graph at any size, so one short size that still hands state on stands for all of them.
CPU_CHUNK_SIZE = 3
Step = tuple[NDArray[Any], Plan]  # A run's frames, and its plan.


class Trial(NamedTuple):
    """One way of feeding the clip, and the `relative_error` of its outputs."""

    name: str
    error: float


def run_trials(backend: Backend, request: Request, answers: KnownAnswers) -> Iterator[Trial]:
    """Compare the back end with the answers, once for each of its sizes of run."""
    info = backend.info
    frames = answers.frames(info.frame_shape)

    def trial(name: str, steps: Iterable[Step], length: int) -> Trial:
        found = read_steps(backend, steps, answers.priors[:length])
        return Trial(name, relative_error(found, answers.expected[length]))

    if info.family != SPELLER:
        for layout in backend.layouts:
            yield trial(f"chunks of {layout.frames}", _sliding_steps(frames, layout.frames), len(frames))
    elif request.window is not None:
        planner = WindowPlanner(info.temporal_depths, request.window)
        length = max(length for length in answers.expected if length <= planner.margin + 1)
        yield trial(f"window {request.window}", _window_steps(frames[:length], planner), length)
    elif request.gpu is None:
        steps = stream_steps(frames, info.temporal_depths, CPU_CHUNK_SIZE, repeats=1)
        yield trial(f"chunks of {CPU_CHUNK_SIZE}", steps, len(frames))
    else:
        for layout in backend.layouts:
            filling = _steps_that_fill(frames, info.temporal_depths, layout.frames)
            yield trial(f"chunks of {layout.frames}", filling, len(frames))


def read_steps(backend: Backend, steps: Iterable[Step], priors: NDArray[np.uint8]) -> Scores:
    """The scores of runs that hold the clip one or more times. They overlap, as a file's runs do."""
    lane = backend.open_lane()
    output_numbers = count()
    waits = []
    for frames, plan in steps:
        positions = [next(output_numbers) % len(priors) for _ in range(plan.outputs)]
        clip_starts = [position == 0 for position in positions]
        wait = lane.submit(Run(list(frames), plan, clip_starts, priors[positions].copy))
        if plan.outputs:
            waits.append(wait)
    results = [wait() for wait in waits]
    return Scores(*(np.concatenate(parts) for parts in zip(*results, strict=True)))


def stream_steps(
    clip: NDArray[Any], depths: tuple[int, ...], chunk_size: int, repeats: int
) -> Iterator[Step]:
    """Copies of the clip, packed end to end and cut into chunks."""
    planner = StreamPlanner(depths, chunk_size)
    for repeat in range(1, repeats + 1):
        planner.end_clip(repeat * len(clip))
    waiting = np.concatenate([clip] * repeats)
    outputs_left = len(waiting)
    while outputs_left:
        chunk = waiting[:chunk_size]
        waiting = waiting[chunk_size:]
        plan = planner.advance(len(chunk))
        outputs_left -= plan.outputs
        yield chunk, plan


def _steps_that_fill(clip: NDArray[Any], depths: tuple[int, ...], chunk_size: int) -> list[Step]:
    """The fewest copies of the clip with which a program takes over its own state and fills its last row."""
    repeats = -(-2 * chunk_size // len(clip))
    while True:
        steps = list(stream_steps(clip, depths, chunk_size, repeats))
        if any(plan.outputs == chunk_size for _, plan in steps):
            return steps
        repeats += 1


def _window_steps(clip: NDArray[Any], planner: WindowPlanner) -> Iterator[Step]:
    """Each window holds the whole of this short clip, so it must give the whole clip's answer."""
    for index, plan in enumerate(planner.plans_for_short_clip(len(clip))):
        yield clip[None, index % len(clip)], plan  # No table points at the frames after the clip.


def _sliding_steps(clip: NDArray[Any], chunk_size: int) -> Iterator[Step]:
    """A classifier's clip is one frame longer than its window, so there are two predictions."""
    span = len(clip) - 1
    for start in range(0, len(clip), chunk_size):
        chunk = clip[start : start + chunk_size]
        yield chunk, sliding_plan(span, len(chunk), is_full=start + len(chunk) >= span)
