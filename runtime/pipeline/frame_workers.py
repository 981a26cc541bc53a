"""Prepares one clip's frames, and measures their motion, in batches on a pool of threads."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from copy import copy
from time import perf_counter
from typing import NamedTuple

from signrt.runtime.arrays import Pixels
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.preprocess.motion import Change, Grey, MotionPrior, flow_input, measure_changes
from signrt.runtime.settings import Settings

LoadSquare = Callable[[], Pixels]
Pin = Callable[[list[Pixels]], list[Pixels]]


class Squares(NamedTuple):
    """A batch's frames as the model's squares, up to any that could not be read, and why that one could not."""

    pixels: list[Pixels]
    fault: BaseException | None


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
        self._latest_frame: Future[Grey | None] | None = None
        self._changes: deque[Future[list[Change]]] = deque()
        self._moved: deque[bool] = deque()

    def start(
        self, pool: Executor, loaders: Sequence[LoadSquare], times: Sequence[float], pin: Pin = list
    ) -> PendingBatch:
        """Have a worker fetch the clip's next frames, as the model's squares, and measure their motions.

        `pin` gives the copies of the squares that go to the back end.
        """
        frame_before = self._latest_frame
        squares: Future[Squares] = Future()
        last_frame: Future[Grey | None] = Future()
        self._latest_frame = last_frame
        waiting = deque(loaders)

        def work() -> list[Change]:
            loaded = _load(waiting)
            squares.set_result(_pinned(loaded, pin))
            began = perf_counter()
            greys = []
            try:
                greys = [flow_input(pixels, self._denoise) for pixels in loaded.pixels]
            finally:
                last_frame.set_result(greys[-1] if greys else None)
            if not greys:
                return []
            # The pool is first in, first out, so the previous batch's worker has already begun.
            previous = frame_before.result() if frame_before else None
            # A clip's first frame is compared with itself, and so has no motion.
            changes = measure_changes([greys[0] if previous is None else previous, *greys])
            self.flow_seconds = (perf_counter() - began) / len(changes)
            return changes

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


def _load(waiting: deque[LoadSquare]) -> Squares:
    """Each loader holds a full-size picture, so it is dropped as soon as it has been used."""
    pixels = []
    try:
        while waiting:
            pixels.append(waiting.popleft()())
    except BaseException as error:  # The thread that reads the clip decides what it means.
        return Squares(pixels, error)
    return Squares(pixels, None)


def _pinned(squares: Squares, pin: Pin) -> Squares:
    try:
        return Squares(pin(squares.pixels), squares.fault)
    except BaseException as error:  # The thread that reads the clip is waiting, and must hear of it.
        return Squares(squares.pixels, error)
