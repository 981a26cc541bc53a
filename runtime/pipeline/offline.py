"""Whole clips, packed end to end, with reading, flow, the model and decoding overlapped."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from functools import partial
from time import perf_counter

from signrt.runtime.backends.contract import Backend, PinningBackend
from signrt.runtime.errors import InputError
from signrt.runtime.media.frames import Frame, Source, model_square
from signrt.runtime.pipeline.chunker import Chunker
from signrt.runtime.pipeline.clip_state import ClipState
from signrt.runtime.pipeline.frame_workers import PendingBatch, Pin
from signrt.runtime.pipeline.source_state import SourceState
from signrt.runtime.results import Segment
from signrt.runtime.settings import Settings

Event = tuple[SourceState, ClipState, PendingBatch | None]  # None ends the clip.
MAX_BATCH = 32  # Frames that go to a worker together, which spares this thread most of the hand-overs.
# A batch gathers for no longer than this. So large pictures cannot pile up, and a slow source is not kept waiting.
MAX_BATCH_SECONDS = 0.01


class OfflinePipeline:
    """Reads many sources through one stream state, so that the back end never runs dry between them.

    Args:
        backend: The loaded model.
        window: Window mode's number of frames, or None for streaming.
        pool: The threads that prepare frames.
        workers: How many of them there are.
        settings: The caller's settings, which a source may override.
        lag_with: Gives how many frames a live reading is behind its input, with some settings.
    """

    def __init__(
        self,
        backend: Backend,
        window: int | None,
        pool: Executor,
        workers: int,
        settings: Settings,
        lag_with: Callable[[Settings], int],
    ) -> None:
        self._backend = backend
        self._pin: Pin = backend.pin if isinstance(backend, PinningBackend) else list
        self._pool = pool
        self._settings = settings
        self._lag_with = lag_with
        self._chunker = Chunker(backend, window)
        # This is enough to keep the workers busy, and it bounds the full-size pictures in memory.
        self._batches_ahead = workers + 2
        self._workers = workers
        self._frames_started = 0

    def run(
        self,
        sources: Iterable[Source],
        progress: Callable[[int], None],
        on_segment: Callable[[Segment], object] | None = None,
    ) -> Iterator[SourceState]:
        """Each source, in order, once it is complete.

        `progress` is told how many frames were just decoded. `on_segment` is given each segment, once it is
        final, of the source that will be yielded next.
        """
        chunker = self._chunker
        begun: deque[SourceState] = deque()
        unreadable = None

        def collect(leave: int) -> Iterator[SourceState]:
            if decoded := chunker.collect(leave):
                progress(decoded)
            while begun:
                if on_segment:
                    for segment in begun[0].take_segments():
                        on_segment(segment)
                if not begun[0].complete:
                    break
                yield begun.popleft()

        for state, clip, batch in _ahead(self._start(sources), self._batches_ahead):
            if not begun or begun[-1] is not state:
                begun.append(state)
            if batch is None:
                chunker.end(clip)
            elif state is not unreadable:
                squares, fault = batch.squares.result()
                chunker.add(clip, batch, squares)
                if isinstance(fault, InputError | OSError):
                    state.fault = fault
                    unreadable = state
                elif fault is not None:
                    raise fault
            # Staying a chunk behind gives the workers flows to compute while this thread waits for the model.
            while chunker.queued >= 2 * chunker.chunk_size:
                chunker.dispatch()
                yield from collect(self._backend.overlap)
        while chunker.awaits_outputs:
            chunker.dispatch()
            yield from collect(self._backend.overlap)
        yield from collect(0)

    def _start(self, sources: Iterable[Source]) -> Iterator[Event]:
        """Hand the frames to workers. A source's fault is kept with its state, so that the others go on."""
        for source in sources:
            settings, framing = source.framed(self._settings)
            state = SourceState(source, self._backend.info, settings, self._lag_with(settings))
            state.framing = framing
            frames: list[Frame] = []
            fault = None
            try:
                is_empty = True
                for frame in source.frames:
                    if state.fault:
                        break
                    is_empty = False
                    previous = state.part
                    state.place(frame.time)
                    if state.part is not previous:
                        yield from self._hand_over(state, previous, frames)
                        yield state, previous, None
                    if not frames:
                        due = perf_counter() + MAX_BATCH_SECONDS
                        # A batch is a small part of the work so far, so that one short clip keeps every worker busy.
                        wanted = min(2 + self._frames_started // (2 * self._workers), MAX_BATCH)
                    frames.append(frame)
                    if len(frames) >= wanted or perf_counter() > due:
                        yield from self._hand_over(state, state.part, frames)
                if is_empty:
                    where = f" from {settings.start:g} s" if settings.start else ""
                    where += f" before {settings.end:g} s" if settings.end else ""
                    raise InputError(f"{source.name} has no frames{where}.")
            except (InputError, OSError) as error:
                fault = error
            yield from self._hand_over(state, state.part, frames)
            state.fault = state.fault or fault
            yield state, state.part, None

    def _hand_over(self, state: SourceState, clip: ClipState, frames: list[Frame]) -> list[Event]:
        """Start the frames, if there are any, as one batch, and empty their list."""
        if not frames:
            return []
        size = self._backend.info.input_size
        loaders = [partial(model_square, frame, clip.settings, size, clip.name) for frame in frames]
        batch = clip.workers.start(self._pool, loaders, [frame.time for frame in frames], self._pin)
        self._frames_started += len(frames)
        frames.clear()
        return [(state, clip, batch)]


def _ahead(events: Iterator[Event], count: int) -> Iterator[Event]:
    """The same events, each given out only once `count` later ones have been started."""
    started: deque[Event] = deque()
    for event in events:
        started.append(event)
        if len(started) > count:
            yield started.popleft()
    yield from started
