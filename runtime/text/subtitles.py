"""SRT and WebVTT."""

import html
import re
from collections.abc import Iterator, Sequence

from signrt.runtime.results import Letter

PAUSE = 1.0  # Seconds without a letter that end a cue.
LINGER = 1.0  # A letter lasts a frame or two, which is too short to read.
MAX_SECONDS = 7.0
MAX_CHARACTERS = 42


def _cues(letters: Sequence[Letter]) -> Iterator[tuple[float, float, str]]:
    groups: list[list[Letter]] = []
    for letter in letters:
        group = groups[-1] if groups else []
        fits = 0 < len(group) < MAX_CHARACTERS and letter.end - group[0].start <= MAX_SECONDS
        if fits and letter.start - group[-1].end < PAUSE:
            group.append(letter)
        elif not letter.char.isspace():
            groups.append([letter])
    for group, following in zip(groups, [*groups[1:], None], strict=False):
        end = group[-1].end + LINGER
        text = " ".join("".join(letter.char for letter in group).split())
        yield group[0].start, min(end, following[0].start) if following else end, text


def _clock(seconds: float, decimal_mark: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}{decimal_mark}{milliseconds % 1000:03}"


def to_srt(letters: Sequence[Letter]) -> str:
    """A transcript's letters as the text of a SubRip file."""
    # SRT has no escapes. An invisible word joiner keeps players from reading text as markup or as a time line.
    inert = re.compile(r"[<{\\]|-(?=>)")
    joined = "\\g<0>\N{WORD JOINER}"
    return "".join(
        f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{inert.sub(joined, text)}\n\n"
        for number, (start, end, text) in enumerate(_cues(letters), 1)
    )


def to_vtt(letters: Sequence[Letter]) -> str:
    """A transcript's letters as the text of a WebVTT file."""
    return "WEBVTT\n\n" + "".join(
        f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(text, quote=False)}\n\n"
        for start, end, text in _cues(letters)
    )
