"""A recording's folder, as `transcribe` reads it: the frames that the model read, and how it read them."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from signrt.runtime.errors import InputError
from signrt.runtime.files.schema import FileFormat
from signrt.runtime.files.text import read_json_object
from signrt.runtime.settings import Settings

FORMAT = FileFormat("signrt-recording", 1, "the description of a signrt recording")
DESCRIPTION_NAME = "recording.json"
VIDEO_NAME = "video.mkv"


@dataclass(frozen=True)
class Recording:
    """A recording's video file, and the settings and window mode that it was made with."""

    video: Path
    settings: Settings
    window: int | None


@dataclass(frozen=True)
class _Description:
    """The fields of `recording.json` that a replay needs."""

    settings: dict[str, Any]
    window: int | None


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
    return Recording(folder / VIDEO_NAME, settings, description.window)
