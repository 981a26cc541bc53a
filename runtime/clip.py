"""What the pipeline remembers about one clip: its priors, its timing and its decoding."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from time import perf_counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.backends.contract import Pixels
from signrt.runtime.decoder import BeamSearch
from signrt.runtime.motion import Grey, Motion, PriorTrack, flow_input, measure_motion
from signrt.runtime.settings import Settings
from signrt.runtime.signature import ModelInfo
from signrt.runtime.transcript import Letter, Transcript


class Prepared(NamedTuple):
    pixels: Pixels
    grey: Grey


class Arrival(NamedTuple):
    """A frame that a worker is on. Its picture is ready well before its motion."""

    picture: "Future[Prepared]"
    motion: "Future[Motion | None]"
    time: float


class Clip:
    def __init__(self, name: str, info: ModelInfo, settings: Settings) -> None:
        self.name, self.settings = name, settings
        self.priors = PriorTrack(info.input_size, info.map_size, settings.flow_span)
        self.accepted = self.decoded = 0
        self.ended = False
        self.flow_seconds = self.decode_seconds = 0.0  # Of the latest call.
        self.fault: Exception | None = None
        self._decoder = BeamSearch(info.classes, settings.beam_width)
        self._latest_picture: Future[Prepared] | None = None
        self._times: deque[float] = deque()
        self._period = settings.frame_period
        self._probabilities = [np.empty((0, len(info.classes)), np.float32)]

    def start(self, pool: Executor, square: Callable[[], Pixels], time: float) -> Arrival:
        """Have a worker fetch the next frame and measure its motion."""
        previous = self._latest_picture
        picture: Future[Prepared] = Future()
        self._latest_picture = picture

        def work() -> Motion | None:
            try:
                pixels = square()
                grey = flow_input(pixels, self.settings.denoise)
            except BaseException as error:
                picture.set_exception(error)
                raise
            picture.set_result(Prepared(pixels, grey))
            # The pool is first in, first out, so the previous frame's worker has already begun.
            if previous is None:
                return None
            before, began = previous.result().grey, perf_counter()
            motion = measure_motion(before, grey)
            self.flow_seconds = perf_counter() - began
            return motion

        return Arrival(picture, pool.submit(work), time)

    def accept(self, arrival: Arrival) -> None:
        self.priors.add(arrival.motion)
        self._times.append(arrival.time)
        self.accepted += 1

    def decode(self, probabilities: NDArray[np.float32]) -> None:
        spans, began = [], perf_counter()
        for _ in probabilities:
            start = self._times.popleft()
            if self._times:
                self._period = self._times[0] - start
            spans.append((start, start + self._period))
        self._decoder.extend(probabilities, spans)
        self.decoded += len(probabilities)
        self.decode_seconds = perf_counter() - began
        if self.settings.keep_probabilities:
            self._probabilities.append(probabilities)

    def close_segment(self) -> tuple[Letter, ...]:
        letters = self._decoder.best()
        self._decoder.restart()
        return letters

    @property
    def complete(self) -> bool:
        return self.ended and self.decoded == self.accepted

    def transcript(self) -> Transcript:
        letters = self._decoder.best()
        probabilities = None
        if self.settings.keep_probabilities and self.ended:
            probabilities = np.concatenate(self._probabilities)
        return Transcript(self.name, "".join([x.char for x in letters]), self.decoded, letters, probabilities)
