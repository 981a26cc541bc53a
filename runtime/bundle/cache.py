"""Lists and clears the cache. It may share a folder with other files, so only signrt's own are touched."""

import re
from pathlib import Path
from typing import NamedTuple

from signrt.runtime.bundle.bundle import MANIFEST_NAME, Bundle
from signrt.runtime.errors import InputError
from signrt.runtime.files.storage import LOCK_NAME, cache_folder, folder_size, locked

OUR_FILES = re.compile(
    r"(backbone|step|whole-clip)-.+\.(onnx|engine|engine\.json)|answers-.+\.npz|manifest\.json|[0-9a-f]{16}"
)
SHARED_FOLDERS = {"kernels": "compiled kernels", "checks": "records of passed known answers"}


class CacheEntry(NamedTuple):
    """One folder of the cache: its name there, its size in bytes, and what it holds in words."""

    name: str
    size: int
    contents: str


def _folders() -> list[Path]:
    patterns = (f"{pattern}/{LOCK_NAME}" for pattern in ("bundles/*", "engines/*", *SHARED_FOLDERS))
    return sorted(lock.parent for pattern in patterns for lock in cache_folder().glob(pattern))


def _our_files(folder: Path) -> list[Path]:
    """The manifest comes first, so that a half-cleared bundle does not load."""
    files = (path for path in folder.iterdir() if OUR_FILES.fullmatch(path.name))
    return sorted(files, key=lambda path: path.name != MANIFEST_NAME)


def _describe(folder: Path) -> str:
    if folder.parent.name != "bundles":
        return SHARED_FOLDERS.get(folder.name, "engines of a read-only bundle")
    try:
        manifest = Bundle(folder).manifest
    except InputError:
        return "an unfinished export"
    precisions = " ".join(dict.fromkeys(graph.precision for graph in manifest.graphs))
    engines = len(list(folder.glob("*.engine")))
    return f"{manifest.model}: {precisions}, {engines} engines"


def list_cache() -> list[CacheEntry]:
    """The folders of the cache that hold signrt's files."""
    return [
        CacheEntry(folder.relative_to(cache_folder()).as_posix(), folder_size(folder), _describe(folder))
        for folder in _folders()
        if _our_files(folder)
    ]


def clear_cache() -> None:
    """Delete signrt's files from the cache, INT8 calibrations included."""
    for folder in _folders():
        with locked(folder):
            for path in _our_files(folder):
                path.unlink()
