"""Prepares one clip's frames, and measures their motion, in batches on a pool of threads."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from copy import copy
from time import perf_counter
from typing import NamedTuple

from signrt.runtime.arrays import Pixels
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.preprocess.motion import (
    FlowFrame,
    Motion,
    MotionPrior,
    has_moved,
    measure_motion,
    prepare_frame,
)
from signrt.runtime.settings import Settings

LoadSquare = Callable[[], Pixels]


class Squares(NamedTuple):
    """A batch's frames as the model's squares, up to any that could not be read, and why that one could not."""

    pixels: list[Pixels]
    fault: BaseException | None


class Change(NamedTuple):
    """How a frame differs from the one before: its motion for the prior, and whether anything really moved."""

    motion: Motion | None
    moved: bool


class PendingBatch(NamedTuple):
    """Consecutive frames that a worker is on. Their squares are ready well before their changes."""

    squares: "Future[Squares]"
    changes: "Future[list[Change]]"
    times: Sequence[float]


class FrameWorkers:
    """Hands batches of a clip's frames to workers, and gathers their motions into priors.

    Attributes:
        flow_seconds: How long a frame's optical flow took in the latest batch.
    """

    def __init__(self, info: ModelInfo, settings: Settings) -> None:
        self.flow_seconds = 0.0
        self._denoise = settings.denoise
        self._prior = MotionPrior(info.map_size, settings.flow_span)
        self._latest_frame: Future[FlowFrame | None] | None = None
        self._changes: deque[Future[list[Change]]] = deque()
        self._moved: deque[bool] = deque()

    def start(self, pool: Executor, loaders: Sequence[LoadSquare], times: Sequence[float]) -> PendingBatch:
        """Have a worker fetch the clip's next frames, as the model's squares, and measure their motions."""
        frame_before = self._latest_frame
        squares: Future[Squares] = Future()
        last_frame: Future[FlowFrame | None] = Future()
        self._latest_frame = last_frame
        waiting = deque(loaders)

        def work() -> list[Change]:
            loaded = _load(waiting)
            squares.set_result(loaded)
            began = perf_counter()
            # The next batch needs this one's last frame, so that comes first.
            last = None
            try:
                last = prepare_frame(loaded.pixels[-1], self._denoise) if loaded.pixels else None
            finally:
                last_frame.set_result(last)
            if last is None:
                return []
            # Going backwards leaves the frame that another worker prepares until the end.
            changes = []
            later = last
            for pixels in reversed(loaded.pixels[:-1]):
                earlier = prepare_frame(pixels, self._denoise)
                changes.append(_change(earlier, later))
                later = earlier
            # The pool is first in, first out, so the previous batch's worker has already begun.
            previous = frame_before.result() if frame_before else None
            changes.append(_change(previous, later) if previous else Change(None, False))
            self.flow_seconds = (perf_counter() - began) / len(changes)
            return changes[::-1]

        return PendingBatch(squares, pool.submit(work), times)

    def accept(self, batch: PendingBatch) -> None:
        """Count a batch's readable frames as part of the clip."""
        self._changes.append(batch.changes)

    def branch(self) -> "FrameWorkers":
        """A copy that goes on alone. Flows that have been started serve both."""
        branch = copy(self)
        branch._prior = self._prior.branch()
        branch._changes = self._changes.copy()
        branch._moved = self._moved.copy()
        return branch

    def next_priors(self, count: int) -> Pixels:
        """The next frames' priors, [count, map, map]. This waits for the flows that they average."""
        while self._changes and self._prior.lacks(count):
            motions, moved = zip(*self._changes.popleft().result(), strict=True)
            self._prior.add(motions)
            self._moved.extend(moved)
        return self._prior.take(count)

    def next_movements(self, count: int) -> list[bool]:
        """Whether each of the next frames moved. Their priors must have been taken."""
        return [self._moved.popleft() for _ in range(count)]

    def end(self) -> None:
        """Say that no more frames will be started, which lets go of the last one's expansion."""
        self._latest_frame = None


def _change(previous: FlowFrame, current: FlowFrame) -> Change:
    return Change(measure_motion(previous, current), has_moved(previous, current))


def _load(waiting: deque[LoadSquare]) -> Squares:
    """Each loader holds a full-size picture, so it is dropped as soon as it has been used."""
    pixels = []
    try:
        while waiting:
            pixels.append(waiting.popleft()())
    except BaseException as error:  # The thread that reads the clip decides what it means.
        return Squares(pixels, error)
    return Squares(pixels, None)
