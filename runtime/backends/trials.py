"""Takes the known answers' clip through a back end, in every size of chunk that the back end has."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from signrt.runtime.backends.contract import Backend, BackendConfig, Chunk
from signrt.runtime.bundle.known_answers import KnownAnswers, relative_error
from signrt.runtime.model.families import find_family
from signrt.runtime.results import Scores
from signrt.runtime.temporal.schedules import Schedule


class Trial(NamedTuple):
    """One way of feeding the clip, and the `relative_error` of its outputs."""

    name: str
    error: float


def run_trials(backend: Backend, config: BackendConfig, answers: KnownAnswers) -> Iterator[Trial]:
    """Compare the back end with the answers, once for each of its sizes of chunk."""
    family = find_family(backend.info.family)
    for schedule in family.check_schedules(
        backend.info, config.window, config.fixed_shapes, answers.expected
    ):
        found = run_schedule(backend, schedule, answers)
        yield Trial(schedule.name, relative_error(found, answers.expected[schedule.length]))


def run_schedule(backend: Backend, schedule: Schedule, answers: KnownAnswers) -> Scores:
    """The scores of all the schedule's chunks, end to end. The chunks overlap in time, as a file's do."""
    frames = answers.frames(backend.info.frame_shape)
    stream_state = backend.new_stream_state()
    output_numbers = count()
    waits = []
    for frame_numbers, plan in schedule.chunks:
        positions = [next(output_numbers) % schedule.length for _ in range(plan.outputs)]
        clip_starts = [position == 0 for position in positions]
        chunk = Chunk(list(frames[frame_numbers]), plan, clip_starts, answers.priors[positions].copy)
        wait = stream_state.submit(chunk)
        if plan.outputs:
            waits.append(wait)
    results = [wait() for wait in waits]
    return Scores(*(np.concatenate(parts) for parts in zip(*results, strict=True)))
