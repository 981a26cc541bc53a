"""The entry point of the Python API."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cached_property
from typing import Literal, overload

from signrt.runtime.batch import Batch
from signrt.runtime.classify.families import require_speller
from signrt.runtime.clip import Clip
from signrt.runtime.errors import InputError
from signrt.runtime.feed import Feed
from signrt.runtime.loaded import LoadedModel
from signrt.runtime.settings import DEFAULTS, Settings
from signrt.runtime.sources.opening import Input, open_source
from signrt.runtime.stream import Stream
from signrt.runtime.transcript import Result, Transcript, UnreadableSource

Progress = Callable[[int], None]


class Recognizer(LoadedModel):
    """A loaded MiCT-RANet, which threads may share.

    `model` is a bundle's folder, or what `signrt.export.prepare` returns. A back end, device or precision
    other than "auto" is either honoured or an error. `window` selects window mode. `threads` bounds the
    cores used.
    """

    def _accept(self, family: str) -> None:
        require_speller(family)

    @property
    def lag(self) -> int:
        """How many frames a stream's reading is behind its input."""
        return self.info.look_ahead if self.window is None else min(self.window // 2, self.info.look_ahead)

    def transcribe(self, source: Input, settings: Settings = DEFAULTS) -> Transcript:
        """Read a video, a folder of frames, or RGB uint8 frames in memory."""
        (transcript,) = self.transcribe_many([source], settings)
        return transcript

    @overload
    def transcribe_many(
        self, sources: Iterable[Input], settings: Settings = ..., *, progress: Progress = ...
    ) -> Iterator[Transcript]: ...

    @overload
    def transcribe_many(
        self,
        sources: Iterable[Input],
        settings: Settings = ...,
        *,
        progress: Progress = ...,
        yield_errors: Literal[True],
    ) -> Iterator[Result]: ...

    def transcribe_many(
        self,
        sources: Iterable[Input],
        settings: Settings = DEFAULTS,
        *,
        progress: Progress = lambda frames: None,
        yield_errors: bool = False,
    ) -> Iterator[Result]:
        """One transcript for each source, in order, with the pipeline kept full from one to the next.

        `progress` is called with the number of frames just decoded. With `yield_errors`, a source that cannot
        be read yields its error instead of raising it, and the rest go on.
        """
        if isinstance(sources, str | os.PathLike):
            raise InputError("transcribe_many takes a list of sources; for one, call transcribe.")
        pool = self._pool()
        batch = Batch(self._backend, self.window, pool, self.threads, settings)
        for clip in batch.run((open_source(source, settings, self.window) for source in sources), progress):
            if clip.fault is None:
                yield clip.transcript()
            elif yield_errors:
                yield UnreadableSource(str(clip.fault), clip.transcript())
            else:
                raise UnreadableSource(str(clip.fault), clip.transcript()) from clip.fault

    def transcribe_each(
        self, sources: Iterable[Input], settings: Settings, progress: Progress = lambda frames: None
    ) -> Iterator[tuple[int, Result]]:
        """Each source's position and result: the form that a Ray cluster, which keeps no order, has too."""
        return enumerate(self.transcribe_many(sources, settings, progress=progress, yield_errors=True))

    def stream(self, settings: Settings = DEFAULTS) -> Stream:
        self._pool()
        clip = Clip("<stream>", self.info, settings)
        return Stream(Feed(self._backend, self.window), clip, self.info.input_size, self._pool)

    @cached_property
    def _workers(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.threads, "signrt")

    def _pool(self) -> Executor:
        self._check_open()
        return self._workers

    def close(self) -> None:
        self._workers.shutdown()
        super().close()
