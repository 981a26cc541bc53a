"""SRT and WebVTT."""

import html
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Literal

from signrt.runtime.results import Letter, Segment

# A letter lasts a frame or two, which is too short to read. No segment begins sooner than this after the last
# letter of the one before began, so a cue can be written without waiting for the next.
LINGER = 1.0
MAX_SECONDS = 7.0
MAX_CHARACTERS = 42
# SRT has no escapes. An invisible word joiner keeps players from reading text as markup or as a time line.
SRT_MARKUP = re.compile(r"[<{\\]|-(?=>)")

Word = list[Letter]


class SubtitleWriter:
    """Makes the text of a subtitle file, one segment at a time.

    Args:
        kind: "srt" or "vtt".

    Attributes:
        header: What the file begins with.
    """

    def __init__(self, kind: Literal["srt", "vtt"]) -> None:
        self.header = "WEBVTT\n\n" if kind == "vtt" else ""
        self._kind = kind
        self._count = 0
        self._shown_until = 0.0

    def add(self, segment: Segment) -> str:
        """The next segment's cues, as text. A long segment has several, parted between words."""
        return "".join(self._cue(*cue) for cue in _cues(segment))

    def _cue(self, start: float, end: float, text: str) -> str:
        self._count += 1
        if self._shown_until < end:
            start = max(start, self._shown_until)
        self._shown_until = end
        if self._kind == "vtt":
            return f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(text, quote=False)}\n\n"
        inert = SRT_MARKUP.sub("\\g<0>\N{WORD JOINER}", text)
        return f"{self._count}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{inert}\n\n"


def to_srt(segments: Iterable[Segment]) -> str:
    """A transcript's segments as the text of a SubRip file."""
    return _whole_file(SubtitleWriter("srt"), segments)


def to_vtt(segments: Iterable[Segment]) -> str:
    """A transcript's segments as the text of a WebVTT file."""
    return _whole_file(SubtitleWriter("vtt"), segments)


def _whole_file(writer: SubtitleWriter, segments: Iterable[Segment]) -> str:
    return writer.header + "".join(map(writer.add, segments))


def _cues(segment: Segment) -> Iterator[tuple[float, float, str]]:
    runs = groupby(segment.letters, lambda letter: letter.char.isspace())
    cues: list[list[Word]] = []
    for word in (list(letters) for is_space, letters in runs if not is_space):
        if cues and _fits([*cues[-1], word]):
            cues[-1].append(word)
        else:
            cues.append([word])
    for words, following in zip(cues, [*cues[1:], None], strict=False):
        last = words[-1][-1]
        end = max(last.end, last.start + LINGER)
        yield words[0][0].start, min(end, following[0][0].start) if following else end, _text(words)


def _fits(words: list[Word]) -> bool:
    return len(_text(words)) <= MAX_CHARACTERS and words[-1][-1].start - words[0][0].start <= MAX_SECONDS


def _text(words: list[Word]) -> str:
    return " ".join("".join(letter.char for letter in word) for word in words)


def _clock(seconds: float, decimal_mark: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{decimal_mark}{milliseconds % 1000:03}"
