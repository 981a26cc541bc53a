"""Live use: frames are pushed as they come."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from copy import copy
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from signrt.runtime.errors import InputError, SignrtError
from signrt.runtime.media.clock import Clock
from signrt.runtime.media.frames import model_square
from signrt.runtime.media.held_frames import Picture, held_frame, is_array, own_time
from signrt.runtime.pipeline.chunker import Chunker
from signrt.runtime.pipeline.clip_state import ClipState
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
        self._clock = Clock(clip.settings.frame_period, keeps_stamps=True)  # For frames with their own times.

    def push(self, frames: "Picture | Sequence[Picture]", time: float | None = None) -> Transcript:
        """Add one frame or several.

        Args:
            frames: A picture of any size, or a list of them. A picture is a uint8 array [height, width, 3] in
                `settings.colour_order`, a CPU tensor like it or with its channels first, a PIL image or a PyAV
                frame. An array or a tensor may have a first axis of frames. All may be reused once this returns.
            time: The time of the (first) frame in seconds. Without it, PyAV frames keep their own times. Frames
                that have none are `1 / settings.fps` apart.

        Returns:
            The best reading so far, which trails the input by `lag` frames; `preview` does not. Later frames
            may revise all but its `settled` characters. Its text has a space at each pause, as a file's does.
        """
        began = perf_counter()
        pool = self._get_pool()
        clip = self._clip
        settings = clip.settings
        given: Any = frames
        is_several = given.ndim == 4 if is_array(given) else isinstance(given, list | tuple)
        pictures = list(given) if is_several else [given]
        if time is not None and (not self._time <= time < math.inf or time == -math.inf):
            raise InputError(
                f"Frame times must be finite and never go back, but {time} follows {self._time}."
            )
        # The times are given out below, so that a picture that is refused leaves the clock as it was.
        squares = [
            model_square(held_frame(picture, 0.0, settings), settings, self._size, "").copy()
            for picture in pictures
        ]
        resized = perf_counter()

        # A chunk that fails leaves the state unknown, so the chunker is put back only on success.
        chunker = self._take_chunker()
        for frame_time, square in zip(self._times(pictures, time), squares, strict=True):
            self._time = frame_time
            chunker.add(clip, clip.workers.start(pool, [partial(np.asarray, square)], [self._time]), [square])
        while chunker.queued:
            chunker.dispatch()
        chunker.collect()
        self._chunker = chunker

        self.scores = chunker.latest
        model_seconds = perf_counter() - resized - clip.decode_seconds
        self.timings = Timings(resized - began, model_seconds, clip.decode_seconds, clip.workers.flow_seconds)
        return clip.transcript()

    def _times(self, pictures: Sequence[Picture], first: float | None) -> list[float]:
        """The times of the next pictures, given the first one's if the caller stated it."""
        period = self._clip.settings.frame_period
        stamps = [own_time(picture) for picture in pictures]
        if any(stamp is not None for stamp in stamps):
            own = [self._clock.advance(stamp) for stamp in stamps]
            if first is None:
                return [max(time, self._time) for time in own]
            return [first + (time - own[0]) for time in own]
        if first is None:
            first = self._time + period if self._clip.accepted else 0.0
        return [first + index * period for index in range(len(pictures))]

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
        branch._clock = copy(self._clock)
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
