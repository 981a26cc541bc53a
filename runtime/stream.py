"""Live use: frames are pushed as they come."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from signrt.runtime.backends.contract import Pixels, Scores
from signrt.runtime.clip import Clip
from signrt.runtime.errors import InputError, SignrtError
from signrt.runtime.feed import Feed
from signrt.runtime.sources.frames import checked_pixels, to_model_square
from signrt.runtime.transcript import Letter, Transcript


class Timings(NamedTuple):
    """Seconds that the latest push spent in each stage. Flow runs beside the others, on a worker."""

    resize: float = 0.0
    model: float = 0.0
    decode: float = 0.0
    flow: float = 0.0


class Stream:
    """Get one from `Recognizer.stream`. Any thread may use it, one at a time."""

    def __init__(self, feed: Feed, clip: Clip, size: int, pool: Callable[[], Executor]) -> None:
        self._feed: Feed | None = feed
        self._clip, self._size, self._pool = clip, size, pool
        self._time = -math.inf
        self.timings = Timings()
        self.scores: Scores | None = None  # Of the frames that were decoded last.

    def push(self, frames: Pixels, time: float | None = None) -> Transcript:
        """Add an RGB frame, or an array of consecutive ones, and get the best reading so far.

        `time` is the (first) frame's, in seconds; without it, frames are `1 / settings.fps` apart. The array
        may be reused as soon as this returns.
        """
        began, clip = perf_counter(), self._clip
        pool, settings = self._pool(), clip.settings
        batch = list(frames) if isinstance(frames, np.ndarray) and frames.ndim == 4 else [frames]
        if time is None:
            time = self._time + settings.frame_period if self._clip.accepted else 0.0
        elif not self._time <= time < math.inf or time == -math.inf:
            raise InputError(
                f"Frame times must be finite and never go back, but {time} follows {self._time}."
            )
        squares = [
            to_model_square(checked_pixels(frame), settings.crop, self._size, settings.mirror).copy()
            for frame in batch
        ]
        # A run that fails leaves the state unknown, so the feed is put back only on success.
        feed, resized = self._take_feed(), perf_counter()
        for index, square in enumerate(squares):
            self._time = time + index * settings.frame_period
            feed.add(self._clip, self._clip.start(pool, partial(np.asarray, square), self._time), square)
        while feed.queued:
            feed.dispatch()
        feed.collect()
        self._feed, self.scores = feed, feed.latest
        model = perf_counter() - resized - clip.decode_seconds
        self.timings = Timings(resized - began, model, clip.decode_seconds, clip.flow_seconds)
        return self._clip.transcript()

    def close_segment(self) -> tuple[Letter, ...]:
        """Take the letters so far as final. Later readings start empty; the model's state goes on."""
        return self._clip.close_segment()

    def finish(self) -> Transcript:
        """End the stream. The result is that of the whole clip."""
        if not self._clip.complete:
            self._pool()
            feed = self._take_feed()
            feed.end(self._clip)
            while feed.unsent:
                feed.dispatch()
            feed.collect()
        return self._clip.transcript()

    def _take_feed(self) -> Feed:
        feed, self._feed = self._feed, None
        if feed is None:
            raise SignrtError("This stream has finished or failed, or another thread is using it.")
        return feed
