"""A recording's folder, as `transcribe` reads it: the frames that the model read, and how it read them."""

from dataclasses import dataclass
from pathlib import Path

from signrt.runtime.errors import InputError
from signrt.runtime.settings import Settings
from signrt.runtime.text_files import read_json_object

FORMAT, VERSION = "signrt-recording", 1
DESCRIPTION_NAME, VIDEO_NAME = "recording.json", "video.mkv"


@dataclass(frozen=True)
class Recording:
    video: Path
    settings: Settings
    window: int | None


def is_recording(path: Path) -> bool:
    return (path / DESCRIPTION_NAME).is_file()


def read_recording(folder: Path) -> Recording:
    path = folder / DESCRIPTION_NAME
    document = read_json_object(path)
    if document.get("format") != FORMAT:
        raise InputError(f"{path} does not describe a signrt recording.")
    if document.get("version") != VERSION:
        raise InputError(f"{path} has format version {document.get('version')}; this signrt reads {VERSION}.")
    try:
        window = document["window"]
        return Recording(
            folder / VIDEO_NAME, Settings.from_dict(document["settings"]), window and int(window)
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
