"""Feeds the frames of consecutive clips through one lane of a back end, in runs."""

from collections import deque
from collections.abc import Callable
from itertools import groupby

import numpy as np

from signrt.runtime.backends.contract import Backend, Pixels, Run, Scores
from signrt.runtime.clip import Arrival, Clip
from signrt.runtime.plan import Planner, StreamPlanner
from signrt.runtime.window import WindowPlanner


class Feed:
    def __init__(self, backend: Backend, window: int | None) -> None:
        info, largest = backend.info, backend.layouts[-1]
        self._lane = backend.open_lane()
        self._planner: Planner = (
            StreamPlanner(info.temporal_depths, largest.rows[0])
            if window is None
            else WindowPlanner(info.temporal_depths, window)
        )
        self._lag = info.look_ahead if window is None else self._planner.margin
        self._black = np.zeros(info.frame_shape, np.uint8)
        self.chunk_size = largest.frames
        self.latest: Scores | None = None
        # Frames wait here for later motion, if the prior looks further than the model.
        self._held: deque[Pixels] = deque()
        self._queue: deque[Pixels] = deque()
        self._sent = 0
        # For each frame yet to leave: is it its clip's first?
        self._awaited: deque[tuple[Clip, bool]] = deque()
        self._running: deque[tuple[Callable[[], Scores], list[Clip]]] = deque()

    @property
    def queued(self) -> int:
        return len(self._queue)

    def add(self, clip: Clip, arrival: Arrival, pixels: Pixels) -> None:
        if not clip.accepted:
            self._queue.extend([self._black] * self._planner.margin)
        self._awaited.append((clip, not clip.accepted))
        clip.accept(arrival)
        self._held.append(pixels)
        if len(self._held) > clip.settings.flow_span // 2 - self._lag:
            self._queue.append(self._held.popleft())

    def end(self, clip: Clip) -> None:
        clip.ended = True
        if clip.accepted:
            self._queue.extend([*self._held, *[self._black] * self._planner.margin])
            self._held.clear()
            self._planner.end_clip(self._sent + len(self._queue))

    def dispatch(self) -> None:
        """Start one run, on up to a chunk of the queued frames."""
        frames = [self._queue.popleft() for _ in range(min(len(self._queue), self.chunk_size))]
        self._sent += len(frames)
        plan = self._planner.advance(len(frames))
        leaving = [self._awaited.popleft() for _ in range(plan.outputs)]
        clips, starts = [clip for clip, _ in leaving], [first for _, first in leaving]

        def priors() -> Pixels:
            cells = (len(self._black) // 16) ** 2
            return np.array([clip.priors.next() for clip in clips], np.uint8).reshape(-1, cells)

        self._running.append((self._lane.submit(Run(frames, plan, starts, priors)), clips))

    def collect(self, leave: int = 0) -> int:
        """Decode finished runs until only `leave` are left running. Returns the frames decoded."""
        decoded = 0
        while len(self._running) > leave:
            wait, clips = self._running.popleft()
            scores, row = wait().checked(clips[0].name if clips else ""), 0
            for clip, frames in groupby(clips):
                count = len(list(frames))
                clip.decode(scores.probabilities[row : row + count])
                row += count
                self.latest = scores
            decoded += row
        return decoded

    @property
    def unsent(self) -> bool:
        """Whether frames have yet to leave the backbone. Once clips have ended, dispatching brings them out."""
        return bool(self._awaited)
