"""Previews of a live caption: readings of the newest frames, made in spare time."""

import logging
from concurrent.futures import Future
from typing import NamedTuple

from signrt.runtime.apps.interpreter.readers import LetterReader
from signrt.runtime.apps.interpreter.spare_time import REPLY_WITHIN, FramePace, SpareTime
from signrt.runtime.errors import SignrtError
from signrt.runtime.results import Transcript
from signrt.runtime.stream import Stream

log = logging.getLogger(__name__)


class Request(NamedTuple):
    """A preview to be made: the reader that it is for, a branch of its stream, and the frames still pending."""

    reader: LetterReader
    branch: Stream
    pending: int


class Previewer:
    """Keeps one caption's preview as fresh as spare time allows.

    On a CPU a preview takes longer than the time between two frames. So a branch of the stream is finished
    on another thread while frames go on being read, and a later frame's reply carries the result. A reply
    waits for a preview only if that is expected to end before the next frame is due, as it does on a GPU.

    Args:
        spare_time: What the model's streams share.
    """

    def __init__(self, spare_time: SpareTime) -> None:
        self._spare_time = spare_time
        self._pace = FramePace()
        self._request: Request | None = None
        self._job: Future[tuple[Request, Transcript]] | None = None
        self._job_began = 0.0
        self._job_seconds = 0.0
        self._has_failed = False

    def follow(self, reader: LetterReader, frame_time: float, arrived: float) -> None:
        """After each frame, give the reader any preview that is ready, and begin the next if there is room.

        Args:
            reader: It has just read the frame.
            frame_time: When the frame was taken, by its source's clock.
            arrived: When work on it began, by the clock of the `SpareTime`.
        """
        has_room = self._spare_time.add_frame(self._pace, frame_time, arrived, reader.has_result)
        deadline = arrived + (REPLY_WITHIN * self._pace.period if has_room else 0)
        try:
            self._collect(deadline)
            if has_room and reader.pending and not self._has_failed:
                self._ask(reader)
                self._collect(deadline)
        except SignrtError as error:  # A preview needs more memory than a frame, so it can fail alone.
            log.warning("The caption goes on without previews, because one failed: %s", error)
            self._has_failed = True
        self._pace.replied = self._spare_time.now()

    def _ask(self, reader: LetterReader) -> None:
        if self._job is not None and self._job.running():
            return
        # A job that is waiting behind other streams keeps its place, and reads the newest request.
        self._request = Request(reader, reader.branch(), reader.pending)
        if self._job is None:
            self._job = self._spare_time.submit(self._finish_branch)

    def _finish_branch(self) -> tuple[Request, Transcript]:
        request = self._request
        assert request is not None
        self._job_began = self._spare_time.now()
        transcript = request.branch.finish()
        self._job_seconds = self._spare_time.now() - self._job_began
        return request, transcript

    def _collect(self, deadline: float) -> None:
        job = self._job
        if job is None:
            return
        began = self._job_began if job.running() else self._spare_time.now()
        if began + self._job_seconds <= deadline:
            self._spare_time.wait(job, deadline)
        if job.done():
            self._job = None
            request, transcript = job.result()
            self._pace.estimated_cost = self._job_seconds / request.pending
            request.reader.show(transcript)
