"""Whole clips, packed end to end, with reading, flow, the model and decoding overlapped."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from functools import partial

from signrt.runtime.backends.contract import Backend, Pixels
from signrt.runtime.clip import Arrival, Clip
from signrt.runtime.errors import InputError
from signrt.runtime.feed import Feed
from signrt.runtime.settings import Settings
from signrt.runtime.sources.frames import Frame, Source, to_model_square

Event = tuple[Clip, Arrival | None]  # None ends the clip.


class Batch:
    def __init__(
        self, backend: Backend, window: int | None, pool: Executor, workers: int, settings: Settings
    ):
        self._backend, self._pool, self._settings = backend, pool, settings
        self._feed = Feed(backend, window)
        # Enough to keep the workers busy, and a bound on the full-size pictures in memory.
        self._read_ahead = 8 + 2 * workers

    def run(self, sources: Iterable[Source], progress: Callable[[int], None]) -> Iterator[Clip]:
        """Each clip, in order, once it is complete."""
        feed = self._feed
        ended: deque[Clip] = deque()
        unreadable = None

        def advance(leave: int) -> Iterator[Clip]:
            if decoded := feed.collect(leave):
                progress(decoded)
            while ended and ended[0].complete:
                yield ended.popleft()

        for clip, arrival in _ahead(self._start(sources), self._read_ahead):
            if arrival is None:
                feed.end(clip)
                ended.append(clip)
            elif clip is not unreadable:
                try:
                    feed.add(clip, arrival, arrival.picture.result().pixels)
                except (InputError, OSError) as error:
                    clip.fault, unreadable = error, clip
            # Staying a chunk behind gives the workers flows to compute while this thread waits for the model.
            while feed.queued >= 2 * feed.chunk_size:
                feed.dispatch()
                yield from advance(self._backend.overlap)
        while feed.unsent:
            feed.dispatch()
            yield from advance(self._backend.overlap)
        yield from advance(0)

    def _start(self, sources: Iterable[Source]) -> Iterator[Event]:
        for source in sources:
            clip = Clip(source.name, self._backend.info, source.effective(self._settings))
            try:
                empty = True
                for frame in source.frames:
                    if clip.fault:
                        break
                    empty = False
                    yield (
                        clip,
                        clip.start(self._pool, partial(self._square, clip.settings, frame), frame.time),
                    )
                if empty:
                    raise InputError(f"{source.name} has no frames.")
            except (InputError, OSError) as error:
                clip.fault = clip.fault or error
            yield clip, None

    def _square(self, settings: Settings, frame: Frame) -> Pixels:
        return to_model_square(frame.load(), settings.crop, self._backend.info.input_size, settings.mirror)


def _ahead(events: Iterator[Event], count: int) -> Iterator[Event]:
    started: deque[Event] = deque()
    for event in events:
        started.append(event)
        if len(started) > count:
            yield started.popleft()
    yield from started
