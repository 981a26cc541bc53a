"""Prepares one clip's frames, and measures their motion, on a pool of threads."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from copy import copy
from time import perf_counter
from typing import NamedTuple

from signrt.runtime.arrays import Pixels
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.preprocess.motion import Grey, Motion, MotionPrior, flow_input, measure_motion
from signrt.runtime.settings import Settings


class PreparedFrame(NamedTuple):
    """The model's square, and the grey picture that flow sees."""

    pixels: Pixels
    grey: Grey


class PendingFrame(NamedTuple):
    """A frame that a worker is on. Its picture is ready well before its motion."""

    picture: "Future[PreparedFrame]"
    motion: "Future[Motion | None]"
    time: float


class FrameWorkers:
    """Hands each frame of a clip to a worker, and gathers their motions into priors.

    Attributes:
        flow_seconds: How long the latest optical flow took.
    """

    def __init__(self, info: ModelInfo, settings: Settings) -> None:
        self.flow_seconds = 0.0
        self._denoise = settings.denoise
        self._prior = MotionPrior(info.input_size, info.map_size, settings.flow_span)
        self._latest_picture: Future[PreparedFrame] | None = None
        self._motions: deque[Future[Motion | None]] = deque()

    def start(self, pool: Executor, load_square: Callable[[], Pixels], time: float) -> PendingFrame:
        """Have a worker fetch the clip's next frame, as the model's square, and measure its motion."""
        previous = self._latest_picture
        picture: Future[PreparedFrame] = Future()
        self._latest_picture = picture

        def work() -> Motion | None:
            try:
                pixels = load_square()
                grey = flow_input(pixels, self._denoise)
            except BaseException as error:
                picture.set_exception(error)
                raise
            picture.set_result(PreparedFrame(pixels, grey))
            if previous is None:
                return None
            # The pool is first in, first out, so the previous frame's worker has already begun.
            previous_grey = previous.result().grey
            began = perf_counter()
            motion = measure_motion(previous_grey, grey)
            self.flow_seconds = perf_counter() - began
            return motion

        return PendingFrame(picture, pool.submit(work), time)

    def accept(self, frame: PendingFrame) -> None:
        """Count a frame as part of the clip. One whose picture could not be read never is."""
        self._motions.append(frame.motion)

    def branch(self) -> "FrameWorkers":
        """A copy that goes on alone. Flows that have been started serve both."""
        branch = copy(self)
        branch._prior = self._prior.branch()
        branch._motions = self._motions.copy()
        return branch

    def next_prior(self) -> Pixels:
        """The next frame's prior, [map, map]. This waits for the flows that it averages."""
        while self._prior.wants_motion and self._motions:
            self._prior.add(self._motions.popleft().result())
        return self._prior.next()
