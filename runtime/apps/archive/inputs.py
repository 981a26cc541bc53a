"""Expands folders and list files into the clips that they hold."""

import logging
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import filterfalse
from pathlib import Path

from signrt.runtime.errors import InputError
from signrt.runtime.files.storage import real_path
from signrt.runtime.files.text import read_lines
from signrt.runtime.media.recording import is_recording

log = logging.getLogger(__name__)
LIST_SUFFIXES = (".txt", ".lst")
VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".dv", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"}
    | {".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)
SKIPPED_NAMES_SHOWN = 3


def expand_inputs(
    given: Iterable[Path], is_output: Callable[[Path], bool] = lambda path: False
) -> list[Path]:
    """Find the clips that the user means, and log what is left out.

    Args:
        given: Clips, folders to search, and .txt or .lst files that list either.
        is_output: Tells the job's own results, which may lie among its inputs. They are passed over in silence.

    Returns:
        The clips, in order. A path that cannot be read is kept, so that it gets its own error.
    """
    clips = []
    for path in given:
        if is_output(path):  # A shell's * also names these, and a .txt among them is no list.
            continue
        for entry in _listed(path) if is_list(path) else [path]:
            clips += _clips_in(entry, is_output) if os.path.isdir(entry) else [entry]  # noqa: PTH112
    return clips


def is_list(path: Path) -> bool:
    """Whether this is a file that lists inputs."""
    # Unlike pathlib's tests, those of os.path never raise an error.
    return path.suffix.lower() in LIST_SUFFIXES and os.path.isfile(path)  # noqa: PTH113


def _listed(path: Path) -> list[Path]:
    lines = read_lines(path)
    if not lines:
        raise InputError(f"{path} lists no inputs.")
    if any("\0" in line for line in lines):
        raise InputError(f"{path} is not UTF-8 text (it has zero bytes). Save it as UTF-8.")
    return [path.parent / line for line in lines]


def _clips_in(folder: Path, is_output: Callable[[Path], bool]) -> list[Path]:
    search = _Search(folder)
    others = {reason: list(filterfalse(is_output, paths)) for reason, paths in search.skipped.items()}
    skipped = {reason: paths for reason, paths in others.items() if paths}
    if search.skipped and not skipped:  # All else that is here is the job's own.
        return search.clips
    if not search.clips:  # The user named this folder, so it is read as frames or gets its own error.
        return [folder]
    for reason, paths in skipped.items():
        names = ", ".join(map(str, paths[:SKIPPED_NAMES_SHOWN]))
        unnamed = len(paths) - SKIPPED_NAMES_SHOWN
        log.warning("Skipping %s: %s%s", reason, names, f" and {unnamed:,} more" if unnamed > 0 else "")
    return search.clips


class _Search:
    """What lies below one folder, in natural order.

    Attributes:
        clips: The videos, recordings and folders of frames, and whatever could not be looked at.
        skipped: Everything else, by the reason why it is no clip.
    """

    def __init__(self, root: Path) -> None:
        self.clips: list[Path] = []
        self.skipped: dict[str, list[Path]] = defaultdict(list)
        self._visited: set[Path] = set()
        waiting = [root]  # Folders can be nested more deeply than Python's calls.
        while waiting:
            path = waiting.pop()
            try:
                waiting += reversed(self._visit(path))
            except OSError:
                self.clips.append(path)

    def _visit(self, path: Path) -> list[Path]:
        """Account for one path, and return those inside it that are still to be visited."""
        mode = path.stat().st_mode
        suffix = path.suffix.lower()
        if stat.S_ISDIR(mode):
            return self._visit_folder(path)
        if not stat.S_ISREG(mode):
            self.skipped["pipes and devices"].append(path)
        elif suffix in VIDEO_SUFFIXES:
            self.clips.append(path)
        else:
            self.skipped[f"{suffix} files" if suffix else "files with no extension"].append(path)
        return []

    def _visit_folder(self, folder: Path) -> list[Path]:
        from signrt.runtime.media.pictures import list_pictures, natural_order

        real = real_path(folder)
        if real in self._visited:  # Links can lead in a circle.
            self.skipped["folders that were already searched under another name"].append(folder)
            return []
        self._visited.add(real)
        if is_recording(folder):
            self.clips.append(folder)
            return []
        entries = sorted(sorted(folder.iterdir()), key=natural_order)
        hidden = [path for path in entries if path.name.startswith(".")]
        if hidden:
            self.skipped["hidden files and folders"] += hidden
        pictures = list_pictures(folder)
        if _are_frames(pictures, entries):
            self.clips.append(folder)
        elif pictures:
            self.skipped["pictures that are not numbered frames"] += pictures
        accounted_for = {*hidden, *pictures}
        return [path for path in entries if path not in accounted_for]


def _are_frames(pictures: Sequence[Path], neighbours: Sequence[Path]) -> bool:
    """Frames are several, and numbered. A picture that is named after a video is its thumbnail."""
    from signrt.runtime.media.pictures import is_numbered

    videos = [path for path in neighbours if path.suffix.lower() in VIDEO_SUFFIXES]
    video_names = {name.casefold() for video in videos for name in (video.stem, video.name)}
    return sum(is_numbered(path) and path.stem.casefold() not in video_names for path in pictures) > 1
