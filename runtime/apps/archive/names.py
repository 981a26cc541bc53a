"""Where in an output folder each input's file goes."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, count
from pathlib import Path, PurePosixPath

from signrt.runtime.apps.archive.inputs import is_list


def places_in_tree(given: Sequence[Path], clips: Sequence[Path]) -> dict[Path, PurePosixPath]:
    """Each clip's path below the deepest folder that holds all the inputs. No such path leads upwards.

    Args:
        given: The paths that the user named. The tree starts no deeper than a folder among them.
        clips: What `expand_inputs` found in those.
    """
    parts = {clip: _parts(clip) for clip in clips}
    folders = {_parts(path) for path in given if os.path.isdir(path)}  # noqa: PTH112
    for folder in (_parts(path)[:-1] for path in given if is_list(path)):
        if all(each[: len(folder)] == folder for each in parts.values()):
            folders.add(folder)
    folders |= {each[:-1] for each in parts.values() if each not in folders}
    depth = len(os.path.commonprefix(list(folders)))  # noqa: RUF071  # These are names, not characters.
    # A folder of frames can be the top of the tree itself.
    return {clip: PurePosixPath(*(each[depth:] or each[-1:])) for clip, each in parts.items()}


def _parts(path: Path) -> tuple[str, ...]:
    """The absolute path's names, without "..". The first is Windows's drive, or else a mere dash."""
    anchor, *names = Path(os.path.abspath(path)).parts  # noqa: PTH100
    return "".join(filter(str.isalnum, anchor)) or "-", *names


def file_names(places: dict[Path, PurePosixPath], suffix: str, taken: Iterable[str]) -> dict[Path, str]:
    """A different name for each clip's file: a.srt, or if that could be another's a.mp4.srt, then a.mp4.2.srt.

    Args:
        places: From `places_in_tree`.
        suffix: The format's.
        taken: The names that belong to other clips.
    """
    usual = {
        clip: str(place if os.path.isdir(clip) else place.parent / place.stem) + suffix  # noqa: PTH112
        for clip, place in places.items()
    }
    wanted = Counter(map(_folded, usual.values()))
    folders = {str(folder) for place in places.values() for folder in place.parents}
    used = set(map(_folded, chain(taken, folders)))
    names = {}
    for clip, place in places.items():
        plain = [usual[clip]] if wanted[_folded(usual[clip])] == 1 else []
        numbered = (f"{place}.{number}{suffix}" for number in count(2))
        choices = chain(plain, [f"{place}{suffix}"], numbered)
        names[clip] = next(name for name in choices if _folded(name) not in used)
        used.add(_folded(names[clip]))
    return names


def _folded(name: str) -> str:
    """Many file systems take names that differ only in case, or in how an accent is stored, for the same."""
    return unicodedata.normalize("NFC", name).casefold()
