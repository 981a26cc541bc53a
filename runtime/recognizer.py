"""The entry point of the Python API."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Literal, overload

from signrt.runtime.backends.choice import Choice, Model, choose_backend
from signrt.runtime.backends.contract import usable_cores
from signrt.runtime.batch import Batch
from signrt.runtime.bundle import Bundle
from signrt.runtime.clip import Clip
from signrt.runtime.errors import InputError, SignrtError
from signrt.runtime.feed import Feed
from signrt.runtime.settings import Settings
from signrt.runtime.sources.opening import Input, open_source
from signrt.runtime.stream import Stream
from signrt.runtime.transcript import Result, Transcript, UnreadableSource

DEFAULTS = Settings()
Progress = Callable[[int], None]


class Recognizer:
    """A loaded model, which threads may share.

    `model` is a bundle's folder, or what `signrt.export.prepare` returns. A back end, device or precision
    other than "auto" is either honoured or an error. `window` selects window mode. `threads` bounds the
    cores used.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Model | Choice,
        *,
        backend: str = "auto",
        device: str = "auto",
        precision: str = "auto",
        window: int | None = None,
        threads: int | None = None,
        allow_untrained: bool = False,
    ) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"The number of threads must be at least 1, not {threads}.")
        if not isinstance(model, Choice):
            source = model if isinstance(model, Model) else Bundle(model)
            model = choose_backend(source, backend, device, precision, window, threads)
        self._backend, self.window, self.threads = model.backend, window, threads or usable_cores()
        self.info, self.backend, self.precision = model.backend.info, model.name, model.precision
        self.device, self.description = model.backend.device_name, str(model)
        self._workers: ThreadPoolExecutor | None = ThreadPoolExecutor(self.threads, "signrt")
        if self.info.untrained and not allow_untrained:
            self.close()
            raise InputError("This model's weights are untrained, so its letters would mean nothing.")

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

    def _pool(self) -> Executor:
        if self._workers is None:
            raise SignrtError("The recognizer has been closed.")
        return self._workers

    def close(self) -> None:
        workers, self._workers = self._workers, None
        if workers is not None:
            workers.shutdown()
            self._backend.close()

    def __enter__(self) -> "Recognizer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
