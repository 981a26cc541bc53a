"""One source's way through the pipeline. A recording's resets cut it into clips, and its keys edit their text."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from signrt.runtime.arrays import Values
from signrt.runtime.media.frames import Source
from signrt.runtime.media.recording import Edit, RecordedSource
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.pipeline.clip_state import ClipState
from signrt.runtime.pipeline.replay import ReplayedCaption
from signrt.runtime.preprocess.crop import Framing
from signrt.runtime.results import Segment, Transcript
from signrt.runtime.settings import Settings
from signrt.runtime.text.segments import Passage

HALF_MILLISECOND = 0.0005  # A recording's times are whole milliseconds.


class Part(ClipState):
    """The frames between two resets of the model. A source that is no recording has one part.

    Attributes:
        times: When each of its frames that have been started was taken.
        pauses: For each pause that the search has yet to reach, how many frames come before it.
        closed: The passages before the latest pause that the search has passed.
        endings: The keys and the resets that follow its last frame.
    """

    def __init__(self, source: Source, info: ModelInfo, settings: Settings) -> None:
        super().__init__(source.name, info, settings, source.lost)
        self.on_attention = source.on_attention
        self.times: list[float] = []
        self.pauses: deque[int] = deque()
        self.closed: list[Passage] = []
        self.endings: list[Edit] = []

    def decode(self, probabilities: Values) -> None:
        """As `ClipState.decode`, but the search starts afresh at each pause, as it did live."""
        while self.pauses and self.pauses[0] < self.decoded + len(probabilities):
            count = max(self.pauses.popleft() - self.decoded, 0)
            super().decode(probabilities[:count])
            self.segmenter.finish()
            self.closed += self.segmenter.passages
            self.close_segment()
            probabilities = probabilities[count:]
        super().decode(probabilities)


class SourceState:
    """The parts of one source, and the transcript that they add up to.

    Args:
        source: The frames, and a recording's edits.
        info: The model's facts.
        settings: The settings that the source is read with.
        lag: How many frames a live reading with those settings is behind its input.

    Attributes:
        part: The part that the latest frame belongs to.
        fault: Why the source could not be read to its end, if it could not.
        framing: The part of a file's picture that the model sees.
    """

    def __init__(self, source: Source, info: ModelInfo, settings: Settings, lag: int) -> None:
        self.part = Part(source, info, settings)
        self.fault: Exception | None = None
        self.framing = Framing()
        self._source = source
        self._info = info
        self._lag = lag
        self._parts = [self.part]
        edits = source.edits if isinstance(source, RecordedSource) else ()
        self._edits = deque(edit for edit in edits if settings.covers(max(edit.after, 0.0)))
        self._segments_taken = 0

    @property
    def complete(self) -> bool:
        """Whether every part has been decoded."""
        return all(part.complete for part in reversed(self._parts))

    def place(self, time: float) -> None:
        """Make `part` the one that takes the next frame, which was taken at `time` seconds."""
        while self._edits and self._edits[0].after < time - HALF_MILLISECOND:
            edit = self._edits.popleft()
            if edit.action == "pause":
                self.part.pauses.append(len(self.part.times))
            else:
                self.part.endings.append(edit)
        if self.part.endings:
            self.part = Part(self._source, self._info, self.part.settings)
            self._parts.append(self.part)
        if self._edits:
            self.part.times.append(time)

    def take_segments(self) -> Sequence[Segment]:
        """The segments that have become final since the last call. A recording's are final only at its end."""
        segments: Sequence[Segment] = ()
        if self.complete:
            segments = self.transcript().segments
        elif not isinstance(self._source, RecordedSource):  # A later key may erase what came before.
            segments = self.part.segmenter.segments
        taken = segments[self._segments_taken :]
        self._segments_taken += len(taken)
        return taken

    def transcript(self) -> Transcript:
        """The reading of the whole source, once it is complete."""
        box, others, is_moved = self.framing
        return replace(self._reading(), crop=box, other_signers=others, crop_moved=is_moved)

    def _reading(self) -> Transcript:
        readings = [part.transcript() for part in self._parts]
        if not isinstance(self._source, RecordedSource):
            return readings[0]
        caption = ReplayedCaption()
        for part in self._parts:
            # Keys that come after a fault were meant for letters that could not be read.
            endings = [*self._edits] if part is self.part and not self.fault else part.endings
            endings = [edit for edit in endings if edit.action != "pause"]
            caption.add(self._kept(part, endings))
            for edit in endings:
                caption.apply(edit)
        text, segments = caption.reading(self.part.settings.min_confidence)
        scores = [reading.probabilities for reading in readings if reading.probabilities is not None]
        return replace(
            readings[-1],
            text=text,
            segments=segments,
            frames=sum(reading.frames for reading in readings),
            letters=tuple(caption.letters),
            probabilities=np.concatenate(scores) if scores else None,
        )

    def _kept(self, part: Part, endings: list[Edit]) -> list[Passage]:
        passages = [*part.closed, *part.segmenter.passages]
        if not (endings and endings[0].drops_look_ahead and self._lag and part.times):
            return passages
        first_unread = part.times[-self._lag :][0]
        kept = []
        for passage in passages:
            if letters := tuple(letter for letter in passage.letters if letter.start < first_unread):
                kept.append(passage if letters == passage.letters else Passage(letters))
        return kept
