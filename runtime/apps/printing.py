"""Prints text and subtitles while their input is still being read."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from signrt.runtime.media.recording import is_recording
from signrt.runtime.results import Segment, Transcript
from signrt.runtime.text.subtitles import SubtitleWriter


class SegmentPrinter:
    """Prints one input's result to standard output: `add` its segments as they come, if any do, and then `finish`.

    Args:
        kind: The format.
        prefix: What each line of text begins with, such as the input's name and a tab.
        by_lines: Whether each segment of text gets a line. A terminal's progress bar would erase half a line.
    """

    def __init__(self, kind: Literal["text", "srt", "vtt"], prefix: str = "", by_lines: bool = False) -> None:
        self._subtitles = None if kind == "text" else SubtitleWriter(kind)
        self._prefix = prefix
        self._by_lines = by_lines
        self._count = 0

    def add(self, segment: Segment) -> None:
        """Print the next segment."""
        if self._subtitles:
            text = ("" if self._count else self._subtitles.header) + self._subtitles.add(segment)
        elif self._by_lines:
            text = f"{self._prefix}{segment.text}\n"
        else:
            text = (" " if self._count else self._prefix) + segment.text
        self._count += 1
        sys.stdout.write(text)
        sys.stdout.flush()

    def finish(self, transcript: Transcript) -> None:
        """Print what is left. An input of which nothing could be read prints nothing."""
        if not transcript.frames:
            return
        if self._subtitles:
            for segment in transcript.segments[self._count :]:
                self.add(segment)
            rest = "" if self._count else self._subtitles.header
        elif self._count:
            rest = "" if self._by_lines else "\n"
        else:
            # A recording's Enter must not look like the start of another input's line.
            text = transcript.text.replace("\n", " ") if self._prefix else transcript.text
            rest = f"{self._prefix}{text}\n"
        print(rest, end="", flush=True)


class ResultPrinter:
    """Prints the results of a list of inputs. Make it before a progress bar takes over standard output.

    Args:
        kind: The format.
        clips: The inputs.
        prefix: Gives what a line of text begins with, from its input's name.
    """

    def __init__(
        self, kind: Literal["text", "srt", "vtt"], clips: Sequence[Path], prefix: Callable[[str], str]
    ) -> None:
        self._kind = kind
        self._clips = clips
        self._prefix = prefix
        self._is_terminal = sys.stdout.isatty()
        self._finished = 0
        self._current: SegmentPrinter | None = None

    def add(self, segment: Segment) -> None:
        """Print a segment of the first input that has not finished."""
        clip = self._clips[self._finished]
        if not is_recording(clip):  # Its text has what its keys typed too, so it is printed whole.
            self._printer(str(clip)).add(segment)

    def finish(self, transcript: Transcript) -> None:
        """Print what is left of an input."""
        self._printer(transcript.source).finish(transcript)
        self._current = None
        self._finished += 1

    def _printer(self, name: str) -> SegmentPrinter:
        self._current = self._current or SegmentPrinter(self._kind, self._prefix(name), self._is_terminal)
        return self._current
