"""A recording's folder, as `transcribe` reads it: the frames that the model read, and how it read them."""

import json
import math
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from signrt.runtime.errors import InputError
from signrt.runtime.files.schema import FileFormat
from signrt.runtime.files.text import read_json_object, read_text
from signrt.runtime.media.frames import Source
from signrt.runtime.settings import Settings
from signrt.runtime.text.editing import Key

FORMAT = FileFormat("signrt-recording", 1, "the description of a signrt recording")
LINE_FORMAT = replace(FORMAT, title="a line of a signrt recording")
DESCRIPTION_NAME = "recording.json"
VIDEO_NAME = "video.mkv"
SQUARES_NAME = "model-input.mkv"
TRANSCRIPT_NAME = "transcript.jsonl"
EDITS_NAME = "edits.jsonl"
BEFORE_FIRST_FRAME = -0.001  # Seconds.

Action = Literal[Key, "finish", "pause"]


@dataclass(frozen=True)
class Edit:
    """Something other than a frame that shaped a recording's text.

    Attributes:
        action: A key; "finish", which like every key restarts the model; or "pause", which restarts the search.
        after: The time, in seconds, of the last frame before it.
        drops_look_ahead: Whether the frames within the look-ahead were never read. That is so of Backspace and
            Delete in a recording that has no file of edits.
    """

    action: Action
    after: float
    drops_look_ahead: bool = False


@dataclass(frozen=True)
class RecordedSource(Source):
    """A recording's frames, and its edits in the order in which they were made."""

    edits: tuple[Edit, ...] = ()


@dataclass(frozen=True)
class Recording:
    """A recording's video file, and what it was made with.

    `square_size` is the side of the pictures that are stored without loss, if there are any.
    """

    video: Path
    settings: Settings
    window: int | None
    precision: str | None
    square_size: int | None


@dataclass(frozen=True)
class _Description:
    """The fields of `recording.json` that a replay needs."""

    settings: dict[str, Any]
    window: int | None
    precision: str | None = None
    square_size: int | None = None


@dataclass(frozen=True)
class _TranscriptLine:
    """A letter, which has an `end`, or a key and its `time`."""

    end: float | None = None
    key: Key | None = None
    time: float = -math.inf


def is_recording(path: Path) -> bool:
    """Whether this is a folder that the interpreter recorded. A path that cannot be looked at is none."""
    return os.path.isfile(path / DESCRIPTION_NAME)  # noqa: PTH113


def stored_settings(path: Path) -> Settings | None:
    """A recording's settings. None means any other input, or a damaged recording, which gets its error in turn."""
    with suppress(InputError, OSError):
        if is_recording(path):
            return read_recording(path).settings
    return None


def read_recording(folder: Path) -> Recording:
    """Read a recording's description. An InputError names the file and the field that is wrong."""
    path = folder / DESCRIPTION_NAME
    document = read_json_object(path)
    FORMAT.version_of(document, str(path))
    description = FORMAT.convert(document, _Description, str(path))
    try:
        settings = Settings.from_dict(description.settings)
    except InputError as error:
        raise FORMAT.damaged(str(path), str(error).rstrip(".")) from error
    return Recording(
        folder / VIDEO_NAME, settings, description.window, description.precision, description.square_size
    )


def read_edits(folder: Path) -> tuple[Edit, ...]:
    """A recording's keys and resets. An InputError names the file and the line that is wrong."""
    if (folder / EDITS_NAME).exists():
        return tuple(_read_lines(folder / EDITS_NAME, Edit))
    if (folder / TRANSCRIPT_NAME).exists():
        return _keys_of_transcript(folder / TRANSCRIPT_NAME)
    return ()


def _keys_of_transcript(path: Path) -> tuple[Edit, ...]:
    """The first release kept only the keys, among the letters."""
    edits = []
    latest = BEFORE_FIRST_FRAME
    for line in _read_lines(path, _TranscriptLine):
        if line.end is not None:
            latest = line.end
        elif line.key is not None and line.time > 0:
            latest = line.time
            edits.append(Edit(line.key, latest, drops_look_ahead=line.key in ("backspace", "delete")))
        elif line.key is not None:  # With `--source` a key has no time, so it follows the letter before it.
            edits.append(Edit(line.key, latest))
    return tuple(edits)


def _read_lines[T](path: Path, schema: type[T]) -> list[T]:
    lines = read_text(path).split("\n")
    records = []
    for number, line in enumerate(lines, 1):
        where = f"{path}, line {number},"
        try:
            if line.strip():
                records.append(LINE_FORMAT.convert(json.loads(line), schema, where))
        except json.JSONDecodeError as error:
            if number < len(lines):  # A crash can cut the last line short.
                raise LINE_FORMAT.damaged(where, error.msg) from error
    return records
