"""A user's own list of videos and labels."""

import os
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from signrt.bench.accuracy.lists import PUBLISHER_LABEL_COLUMN
from signrt.runtime.errors import InputError
from signrt.runtime.files.storage import real_path
from signrt.runtime.files.text import read_rows
from signrt.runtime.media.recording import is_recording
from signrt.runtime.settings import DEFAULTS

# A heading is matched by its words, so "Video file" and "video_path" both name the column of videos.
VIDEO_WORDS = {"video", "clip", "file", "filename", "filepath", "path", "folder"}
LABEL_WORDS = {"label", "text", "word", "transcript"}
HEADER_ADVICE = "To use other columns or another order, add a header that has `video` and `label`."
MISSING_NAMES_SHOWN = 5
APOSTROPHES = str.maketrans(dict.fromkeys("\u2018\u2019\u02bc\u00b4`", "'"))

Rows = list[tuple[int, list[str]]]


@dataclass(frozen=True)
class OwnClip:
    """One row of a user's list.

    Attributes:
        name: What the list calls it.
        label: The text that is spelled in it, as the user wrote it.
        frames: About how many frames it has; 0 if its header does not say.
        source: The absolute path of the video, folder of frames or recording.
    """

    name: str
    label: str
    frames: int
    source: Path


def read_own_list(path: Path, root: Path) -> list[OwnClip] | None:
    """Read a CSV of videos and labels, and check that each video opens.

    Args:
        path: The list.
        root: The absolute path of the folder that its paths start from.

    Returns:
        The clips, or None if the list is in one of ChicagoFSWild's forms.

    Raises:
        InputError: A row is incomplete, or its video is missing or cannot be opened. The message names it.
    """
    rows = [(line, [cell.strip() for cell in row]) for line, row in read_rows(path)]
    if rows and rows[0][1][0] == "sep=":  # Some exports begin with this line, to tell Excel their separator.
        del rows[0]
    if any(cell.lower() == PUBLISHER_LABEL_COLUMN for _, row in rows for cell in row):
        return None
    entries = _under_header(path, rows, root)
    if entries is None:
        if rows and any(rows[0][1][2:]) and not os.path.isfile(_locate(root, rows[0][1][0])):  # noqa: PTH113
            return None
        entries = _two_cells(path, rows, columns=(0, 1), width=2)
    _check_all_exist(path, entries, root)
    first_lines: dict[Path, int] = {}
    clips = []
    for line, (name, label) in entries:
        source = _locate(root, name)
        first_line = first_lines.setdefault(real_path(source), line)
        if first_line != line:
            raise InputError(f"{path} lists {name} twice, on lines {first_line} and {line}.")
        clips.append(OwnClip(name, label, _frames_in(source), source))
    return clips


def as_spelled(label: str, alphabet: Collection[str]) -> str:
    """A label as a hand would spell it, and so as a model with this alphabet should read it.

    Letters take the alphabet's case. Accents and punctuation that it lacks are dropped, and words are parted by
    single spaces. Any other character that it lacks, such as a digit, is kept for the caller to find.
    """
    spelled = []
    for char in unicodedata.normalize("NFC", label).translate(APOSTROPHES):
        is_known = char in alphabet or char.swapcase() in alphabet
        for part in char if is_known else unicodedata.normalize("NFKD", char.casefold()):
            is_silent = unicodedata.category(part).startswith(("P", "Mn", "Cf"))
            if part in alphabet:
                spelled.append(part)
            elif part.swapcase() in alphabet:
                spelled.append(part.swapcase())
            elif not is_silent:
                spelled.append(part)
    separator = " " if " " in alphabet else ""
    return separator.join("".join(spelled).split())


def _under_header(path: Path, rows: Rows, root: Path) -> Rows | None:
    """The video and label of each row below the header, which may follow a title; None if there is no header."""
    for position, (line, row) in enumerate(rows):
        if row[0] and not _is_heading(row[0]) and os.path.exists(_locate(root, row[0])):  # noqa: PTH110
            return None  # The clips have begun.
        videos = _columns(row, VIDEO_WORDS, "video")
        labels = _columns(row, LABEL_WORDS, "label")
        has_frame_count = any(cell.isdigit() for cell in row[2:3])  # The author's clip may be called `clip`.
        if not videos or not labels or has_frame_count:
            continue
        for found, heading in ((videos, "video"), (labels, "label")):
            if len(found) > 1:
                names = " and ".join(repr(row[column]) for column in found)
                raise InputError(
                    f"{path}, line {line}: {names} could each be the {heading}. Call one `{heading}`."
                )
        return _two_cells(path, rows[position + 1 :], (videos[0], labels[0]), len(row))
    return None


def _words(heading: str) -> set[str]:
    """A heading's words in the singular. A path, such as `clip.mp4` or `video/1`, gives none that we know."""
    words = re.split(r"[\s_-]+", heading.casefold().strip("#: "))
    return {word.removesuffix("s") for word in words} - {"name"}


def _is_heading(cell: str) -> bool:
    return bool(_words(cell)) and _words(cell) <= VIDEO_WORDS | LABEL_WORDS


def _columns(header: list[str], known: set[str], best: str) -> list[int]:
    """The columns whose headings are made of `known` words, or just those headed `best` if there are any."""
    words = [_words(cell) for cell in header]
    exact = [column for column, found in enumerate(words) if found == {best}]
    return exact or [column for column, found in enumerate(words) if found and found <= known]


def _two_cells(path: Path, rows: Rows, columns: tuple[int, int], width: int) -> Rows:
    entries = []
    for line, row in rows:
        if any(row[width:]):
            raise InputError(
                f"{path}, line {line}: expected {width} cells, found {row}. "
                f"Quote a label that has a comma. {HEADER_ADVICE}"
            )
        cells = [row[column] if column < len(row) else "" for column in columns]
        if not all(cells):
            raise InputError(f"{path}, line {line}: expected a video and its label, found {row}.")
        entries.append((line, cells))
    return entries


def _locate(root: Path, name: str) -> Path:
    """The file that a cell means. Windows parts folders with backslashes, and macOS stores accents apart."""
    portable = name.replace("\\", "/")
    spellings = (
        name,
        portable,
        unicodedata.normalize("NFC", portable),
        unicodedata.normalize("NFD", portable),
    )
    return root / next((each for each in spellings if os.path.exists(root / each)), name)  # noqa: PTH110


def _check_all_exist(path: Path, entries: Rows, root: Path) -> None:
    missing = [(line, name) for line, (name, _) in entries if not os.path.exists(_locate(root, name))]  # noqa: PTH110
    if not missing:
        return
    names = ", ".join(f"{name} (line {line})" for line, name in missing[:MISSING_NAMES_SHOWN])
    unnamed = len(missing) - MISSING_NAMES_SHOWN
    more = f" and {unnamed:,} more" if unnamed > 0 else ""
    # An unknown header, or columns in the other order, look like a first video that is missing.
    advice = f" {HEADER_ADVICE}" if missing[0][0] == entries[0][0] else ""
    raise InputError(
        f"{path} lists videos that are missing from {root}: {names}{more}. "
        f"If they are elsewhere, give --frames.{advice}"
    )


def _frames_in(source: Path) -> int:
    """Unlike a progress bar's estimate, this raises the InputError of a clip that cannot be opened."""
    from signrt.runtime.media import pictures, recording, video

    if is_recording(source):
        source = recording.read_recording(source).video
    if source.is_dir():
        return len(pictures.list_pictures(source) or pictures.list_frames(source))
    return video.estimate_frames(source, DEFAULTS) or 0
