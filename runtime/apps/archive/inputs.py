"""Expands folders and list files into the clips that they hold."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from signrt.runtime.errors import InputError
from signrt.runtime.files.text import read_lines
from signrt.runtime.media.recording import is_recording

LIST_SUFFIXES = (".txt", ".lst")
VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".dv", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"}
    | {".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)


def expand_inputs(given: Iterable[Path]) -> list[Path]:
    """Find the clips that the user means.

    Args:
        given: Clips, folders to search, and .txt or .lst files that list either.

    Returns:
        The clips, in order. A path that cannot be read is kept, so that it gets its own error.
    """
    clips = []
    for path in given:
        named = [path]
        if path.suffix.lower() in LIST_SUFFIXES and path.is_file():
            named = [path.parent / line for line in read_lines(path)]
            if not named:
                raise InputError(f"{path} lists no inputs.")
        for entry in named:
            clips += (list(_clips_in(entry, set())) if entry.is_dir() else []) or [entry]
    return clips


def _clips_in(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Pictures beside videos are taken for thumbnails; pictures alone are one clip's frames."""
    from signrt.runtime.media.pictures import SUFFIXES, natural_order

    if (real := folder.resolve()) in visited:  # Links can lead in a circle.
        return
    visited.add(real)
    try:
        visible = (path for path in folder.iterdir() if not path.name.startswith("."))
        entries = sorted(sorted(visible), key=natural_order)
    except OSError:
        yield folder
        return
    if is_recording(folder):
        yield folder
        return
    suffixes = {path.suffix.lower() for path in entries}
    if suffixes.intersection(SUFFIXES) and not suffixes & VIDEO_SUFFIXES:
        yield folder
    for path in entries:
        if path.suffix.lower() not in SUFFIXES and path.is_dir():
            yield from _clips_in(path, visited)
        elif path.suffix.lower() in VIDEO_SUFFIXES:
            yield path
