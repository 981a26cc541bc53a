"""What the pipeline remembers about one clip while its frames pass through the model."""

from collections import deque
from collections.abc import Callable, Sequence
from copy import copy
from itertools import islice
from time import perf_counter

import numpy as np

from signrt.runtime.arrays import Values
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.pipeline.frame_workers import FrameWorkers, PendingBatch
from signrt.runtime.results import Letter, Transcript
from signrt.runtime.settings import Settings
from signrt.runtime.text.alternatives import KeyFrames
from signrt.runtime.text.segments import Segmenter
from signrt.runtime.text.vocabulary_search import start_search


class ClipState:
    """One clip's frame times, its search for the likeliest text, and how far it has got.

    Attributes:
        name: What results and errors call the clip.
        settings: The settings that it is read with.
        workers: Prepares its frames and gives their priors.
        lost: The times of the frames that its source could not decode.
        accepted: How many of its frames have gone towards the model.
        decoded: How many of those have come out and been searched.
        ended: Whether its last frame has been accepted.
        segmenter: Feeds the search, and parts its reading into segments.
        decode_seconds: How long the latest `decode` took.
        on_attention: As in `Source`.
    """

    def __init__(self, name: str, info: ModelInfo, settings: Settings, lost: Sequence[float] = ()) -> None:
        self.name = name
        self.settings = settings
        self.workers = FrameWorkers(info, settings)
        self.lost = lost
        self.accepted = 0
        self.decoded = 0
        self.ended = False
        self.decode_seconds = 0.0
        self.on_attention: Callable[[Sequence[float], Values], None] | None = None
        self._search = start_search(info.classes, settings)
        self._classes = info.classes
        self.segmenter = self._new_segmenter()
        self._undecoded_times: deque[float] = deque()
        self._period = settings.frame_period
        self._probabilities = [np.empty((0, len(info.classes)), np.float32)]

    def _new_segmenter(self) -> Segmenter:
        key_frames = KeyFrames(self._classes, self.settings.beam_width)
        return Segmenter(self._search, key_frames, self.settings.min_confidence)

    @property
    def complete(self) -> bool:
        """Whether every frame has been decoded."""
        return self.ended and self.decoded == self.accepted

    def accept(self, batch: PendingBatch, count: int) -> None:
        """Count the first `count` frames of a batch, whose pictures have been read, as the clip's next."""
        self.workers.accept(batch)
        self._undecoded_times.extend(batch.times[:count])
        self.accepted += count

    def report_attention(self, attention: Values) -> None:
        """Pass on the attention, [frames, cells], to the frames that will be decoded next, if anyone wants it."""
        if self.on_attention:
            self.on_attention(list(islice(self._undecoded_times, len(attention))), attention)

    def decode(self, probabilities: Values) -> None:
        """Extend the search by the next frames' probabilities, [frames, classes]."""
        began = perf_counter()
        spans = []
        for _ in range(len(probabilities)):
            start = self._undecoded_times.popleft()
            # The last frame, or one whose time the next repeats, lasts as long as the one before it.
            if self._undecoded_times and self._undecoded_times[0] > start:
                self._period = self._undecoded_times[0] - start
            spans.append((start, start + self._period))
        self.segmenter.extend(probabilities, spans, self.workers.next_movements(len(spans)))
        self.decoded += len(probabilities)
        self.decode_seconds = perf_counter() - began
        if self.settings.keep_probabilities:
            self._probabilities.append(probabilities)

    def branch(self) -> "ClipState":
        """A copy that goes on alone."""
        branch = copy(self)
        branch.workers = self.workers.branch()
        branch.segmenter = self.segmenter.branch()
        branch._search = branch.segmenter.search
        branch._undecoded_times = self._undecoded_times.copy()
        branch._probabilities = self._probabilities.copy()
        return branch

    def close_segment(self) -> tuple[Letter, ...]:
        """Take the letters so far as final, and start the search afresh."""
        letters = self._search.best()
        self._search.restart()
        self.segmenter = self._new_segmenter()
        return letters

    def transcript(self) -> Transcript:
        """The likeliest reading of the frames decoded so far."""
        letters = self._search.best()
        probabilities = None
        if self.settings.keep_probabilities and self.ended:
            probabilities = np.concatenate(self._probabilities)
        if self.complete:
            self.segmenter.finish()
        segments, unsettled = self.segmenter.reading()
        text = " ".join([segment.text for segment in segments])
        lost = tuple(self.lost)
        return Transcript(self.name, text, self.decoded, letters, probabilities, lost, unsettled, segments)
