"""The entry point of the Python API."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cached_property
from typing import Literal, overload

from signrt.runtime.errors import InputError
from signrt.runtime.loaded_model import LoadedModel
from signrt.runtime.media.held_video import is_encoded
from signrt.runtime.media.opening import Input, open_source
from signrt.runtime.model.family import SpellerFamily
from signrt.runtime.pipeline.chunker import Chunker
from signrt.runtime.pipeline.clip_state import ClipState
from signrt.runtime.pipeline.offline import OfflinePipeline
from signrt.runtime.results import Result, Segment, Transcript, UnreadableSource
from signrt.runtime.settings import DEFAULTS, Settings
from signrt.runtime.stream import Stream

Progress = Callable[[int], None]
OnSegment = Callable[[Segment], object] | None


class Recognizer(LoadedModel):
    """A loaded MiCT-RANet, which reads fingerspelling. Threads may share it.

    Its arguments and attributes are those of `LoadedModel`.
    """

    _family_kind = SpellerFamily

    @property
    def lag(self) -> int:
        """How many frames a stream with the default settings is behind its input. `Stream.lag` is for any."""
        return self._lag_with(DEFAULTS)

    def _lag_with(self, settings: Settings) -> int:
        look_ahead = self.info.look_ahead
        if self.window is not None:
            look_ahead = min(self.window // 2, look_ahead)
        return max(look_ahead, settings.flow_span // 2)  # The model and the motion prior wait side by side.

    def transcribe(
        self, source: Input, settings: Settings = DEFAULTS, *, on_segment: OnSegment = None
    ) -> Transcript:
        """Read one clip.

        Args:
            source: The path of a video, a folder of frames or a recording; a video's bytes or binary file object;
                or frames, as an array [frames, height, width, 3], a tensor, or an iterable of the pictures that
                `Stream.push` takes. Frames without times of their own are `1 / settings.fps` apart.
            settings: How to prepare the frames and decode the scores.
            on_segment: Called with each of the result's segments as soon as it is final, on the caller's thread.

        Returns:
            The likeliest text, with its segments and each letter's times. A recording's text is edited by its keys.

        Raises:
            UnreadableSource: The source is missing or damaged. The error holds what could be read.
        """
        (transcript,) = self.transcribe_many([source], settings, on_segment=on_segment)
        return transcript

    @overload
    def transcribe_many(
        self,
        sources: Iterable[Input],
        settings: Settings = ...,
        *,
        progress: Progress = ...,
        on_segment: OnSegment = ...,
    ) -> Iterator[Transcript]: ...

    @overload
    def transcribe_many(
        self,
        sources: Iterable[Input],
        settings: Settings = ...,
        *,
        progress: Progress = ...,
        on_segment: OnSegment = ...,
        yield_errors: Literal[True],
    ) -> Iterator[Result]: ...

    def transcribe_many(
        self,
        sources: Iterable[Input],
        settings: Settings = DEFAULTS,
        *,
        progress: Progress = lambda frames: None,
        on_segment: OnSegment = None,
        yield_errors: bool = False,
    ) -> Iterator[Result]:
        """Read many clips, with the pipeline kept full from one to the next.

        Args:
            sources: Each is what `transcribe` takes.
            settings: As for `transcribe`.
            progress: Called with the number of frames that have just been decoded.
            on_segment: As for `transcribe`. A segment belongs to the result that is yielded next.
            yield_errors: Whether a source that cannot be read yields its `UnreadableSource`, so that the rest
                go on, instead of raising it.

        Yields:
            One result for each source, in order.
        """
        if isinstance(sources, str | os.PathLike) or is_encoded(sources):
            raise InputError("transcribe_many takes a list of sources; for one, call transcribe.")
        pool = self._pool()
        pipeline = OfflinePipeline(self._backend, self.window, pool, self.threads, settings, self._lag_with)
        size = self.info.input_size
        opened = (open_source(source, settings, self.window, self.precision, size) for source in sources)
        for clip in pipeline.run(opened, progress, on_segment):
            if clip.fault is None:
                yield clip.transcript()
            elif yield_errors:
                yield UnreadableSource(str(clip.fault), clip.transcript())
            else:
                raise UnreadableSource(str(clip.fault), clip.transcript()) from clip.fault
            self._check_process()  # The caller may have forked between two results.

    def transcribe_each(
        self,
        sources: Iterable[Input],
        settings: Settings,
        progress: Progress = lambda frames: None,
        on_segment: OnSegment = None,
    ) -> Iterator[tuple[int, Result]]:
        """Each source's position and result: the form that a Ray cluster, which keeps no order, has too."""
        return enumerate(
            self.transcribe_many(
                sources, settings, progress=progress, on_segment=on_segment, yield_errors=True
            )
        )

    def stream(self, settings: Settings = DEFAULTS) -> Stream:
        """Begin a live sequence of frames. Streams are cheap, and each has a state of its own."""
        self._pool()
        clip = ClipState("<stream>", self.info, settings)
        return Stream(
            Chunker(self._backend, self.window),
            clip,
            self.info.input_size,
            self._lag_with(settings),
            self._pool,
        )

    @cached_property
    def _workers(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.threads, "signrt")

    def _pool(self) -> Executor:
        self._check_open()
        return self._workers

    def close(self) -> None:
        """Stop the worker threads and release the model's memory."""
        if not self._is_inherited:
            self._workers.shutdown()
        super().close()
