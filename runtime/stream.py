"""Live use: frames are pushed as they come."""

import math
from collections.abc import Callable
from concurrent.futures import Executor
from copy import copy
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np

from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError, SignrtError
from signrt.runtime.media.frames import checked_pixels
from signrt.runtime.pipeline.chunker import Chunker
from signrt.runtime.pipeline.clip_state import ClipState
from signrt.runtime.preprocess.crop import to_model_square
from signrt.runtime.results import Letter, Scores, Transcript


class Timings(NamedTuple):
    """Seconds that the latest push spent in each stage. Flow runs beside the others, on a worker."""

    resize: float = 0.0
    model: float = 0.0
    decode: float = 0.0
    flow: float = 0.0


class Stream:
    """One live sequence of frames. Get one from `Recognizer.stream`. Any thread may use it, one at a time.

    Attributes:
        lag: How many frames the reading is behind the input, for the look-ahead or for the flow span.
        timings: How long each stage of the latest push took.
        scores: The raw outputs for the frames that were decoded last, or None before the first.
    """

    def __init__(
        self, chunker: Chunker, clip: ClipState, size: int, lag: int, get_pool: Callable[[], Executor]
    ) -> None:
        self.lag = lag
        self.timings = Timings()
        self.scores: Scores | None = None
        self._chunker: Chunker | None = chunker
        self._clip = clip
        self._size = size
        self._get_pool = get_pool  # It raises once the recognizer has been closed, and in a forked child.
        self._time = -math.inf

    def push(self, frames: Pixels, time: float | None = None) -> Transcript:
        """Add one frame or several.

        Args:
            frames: RGB uint8, [height, width, 3] or [frames, height, width, 3], of any size. The array may be
                reused as soon as this returns.
            time: The time of the (first) frame in seconds. Without it, frames are `1 / settings.fps` apart.

        Returns:
            The best reading so far, which trails the input by `lag` frames; `preview` does not. Later frames
            may revise all but its `settled` characters. Its text has a space at each pause, as a file's does.
        """
        began = perf_counter()
        pool = self._get_pool()
        clip = self._clip
        settings = clip.settings
        pictures = list(frames) if isinstance(frames, np.ndarray) and frames.ndim == 4 else [frames]
        if time is None:
            time = self._time + settings.frame_period if clip.accepted else 0.0
        elif not self._time <= time < math.inf or time == -math.inf:
            raise InputError(
                f"Frame times must be finite and never go back, but {time} follows {self._time}."
            )
        squares = [
            to_model_square(checked_pixels(picture), settings.crop, self._size, settings.mirror).copy()
            for picture in pictures
        ]
        resized = perf_counter()

        # A chunk that fails leaves the state unknown, so the chunker is put back only on success.
        chunker = self._take_chunker()
        for index, square in enumerate(squares):
            self._time = time + index * settings.frame_period
            chunker.add(clip, clip.workers.start(pool, [partial(np.asarray, square)], [self._time]), [square])
        while chunker.queued:
            chunker.dispatch()
        chunker.collect()
        self._chunker = chunker

        self.scores = chunker.latest
        model_seconds = perf_counter() - resized - clip.decode_seconds
        self.timings = Timings(resized - began, model_seconds, clip.decode_seconds, clip.workers.flow_seconds)
        return clip.transcript()

    def preview(self) -> Transcript:
        """Read the frames so far without waiting for the look-ahead. The stream stays as it was.

        Only the values that are still pending are computed, however long the stream has run.

        Returns:
            What `finish` would return now. Its `settled` says how much of the text later frames cannot change.
        """
        settled = self._clip.transcript().settled
        finished = self.branch().finish()
        return replace(finished, unsettled=len(finished.text) - settled)

    def branch(self) -> "Stream":
        """A cheap copy of this stream, which goes on alone. Another thread may use it while this one goes on."""
        branch = copy(self)
        if not self._clip.complete:
            self._get_pool()
            chunker = self._take_chunker()
            try:
                branch._clip = self._clip.branch()
                branch._chunker = chunker.branch(branch._clip)
            finally:
                self._chunker = chunker
        return branch

    def close_segment(self) -> tuple[Letter, ...]:
        """Take the letters so far as final, and return them. Later readings start empty; the model's state goes on."""
        return self._clip.close_segment()

    def finish(self) -> Transcript:
        """End the stream.

        Returns:
            What `Recognizer.transcribe` gives for the same frames, less what `close_segment` took.
        """
        if not self._clip.complete:
            self._get_pool()
            chunker = self._take_chunker()
            chunker.end(self._clip)
            while chunker.awaits_outputs:
                chunker.dispatch()
            chunker.collect()
        return self._clip.transcript()

    def _take_chunker(self) -> Chunker:
        chunker = self._chunker
        self._chunker = None
        if chunker is None:
            raise SignrtError("This stream has finished or failed, or another thread is using it.")
        return chunker
