"""Ways to feed one short clip to a back end, so that checking its answers tries every program it has."""

from collections.abc import Collection
from itertools import count
from typing import NamedTuple

from signrt.runtime.temporal.tables import ChunkPlan, StreamPlanner, sliding_plan
from signrt.runtime.temporal.window import WindowPlanner

# A graph with free shapes is one program, so one short size that still hands state on stands for all sizes.
SHORT_CHUNK_SIZE = 3


class Schedule(NamedTuple):
    """A sequence of chunks whose outputs are the clip's, one or more times over.

    Attributes:
        name: What reports call it.
        length: How many of the clip's first frames it uses.
        chunks: For each chunk, the numbers of the frames that it takes in, and its plan.
    """

    name: str
    length: int
    chunks: list[tuple[list[int], ChunkPlan]]


def in_short_chunks(depths: tuple[int, ...], length: int) -> Schedule:
    """The clip once, for a back end that takes any shape."""
    return _packed(depths, length, SHORT_CHUNK_SIZE, repeats=1)


def filling_chunks(depths: tuple[int, ...], length: int, chunk_size: int) -> Schedule:
    """The fewest copies of the clip with which a program takes over its own state and fills its last row."""
    two_chunks = -(-2 * chunk_size // length)
    candidates = (_packed(depths, length, chunk_size, repeats) for repeats in count(two_chunks))
    return next(found for found in candidates if any(plan.outputs == chunk_size for _, plan in found.chunks))


def in_windows(depths: tuple[int, ...], window: int, lengths: Collection[int]) -> Schedule:
    """The longest clip that lies whole in each of its windows, and so must give the whole clip's answer."""
    planner = WindowPlanner(depths, window)
    length = max(length for length in lengths if length <= planner.margin + 1)
    # No table points at the frames that follow the clip, so any frame can stand there.
    chunks = [([number % length], plan) for number, plan in enumerate(planner.plans_for_short_clip(length))]
    return Schedule(f"window {window}", length, chunks)


def sliding(span: int, length: int, chunk_size: int) -> Schedule:
    """A classifier's clip, with a prediction after each chunk once there are `span` frames."""
    chunks = []
    for start in range(0, length, chunk_size):
        end = min(start + chunk_size, length)
        chunks.append((list(range(start, end)), sliding_plan(span, end - start, is_full=end >= span)))
    return Schedule(f"chunks of {chunk_size}", length, chunks)


def _packed(depths: tuple[int, ...], length: int, chunk_size: int, repeats: int) -> Schedule:
    planner = StreamPlanner(depths, chunk_size)
    for repeat in range(1, repeats + 1):
        planner.end_clip(repeat * length)
    waiting = list(range(length)) * repeats
    outputs_left = len(waiting)
    chunks = []
    while outputs_left:
        numbers = waiting[:chunk_size]
        waiting = waiting[chunk_size:]
        plan = planner.advance(len(numbers))
        outputs_left -= plan.outputs
        chunks.append((numbers, plan))
    return Schedule(f"chunks of {chunk_size}", length, chunks)
