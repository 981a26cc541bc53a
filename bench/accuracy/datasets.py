"""ChicagoFSWild and FSboard: labelled clips, and where their frames are."""

import importlib
import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from signrt.bench.accuracy.lists import Entry, read_chicago_list, read_fsboard_list
from signrt.runtime.errors import InputError
from signrt.runtime.files.text import read_json_object
from signrt.runtime.media.frames import Frame, Source
from signrt.runtime.settings import DEFAULT_FPS, Box, Crop, check_picture_size

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledClip:
    name: str
    label: str
    frames: int
    location: Path  # A folder of JPEGs, or an HDF5 file of them.
    crop: Crop | None

    def jpegs(self) -> Iterator[tuple[bytes, str]]:
        """Each frame's bytes and name."""
        if self.location.suffix != ".h5":
            for path in (self.location / _frame_name(number) for number in range(1, self.frames + 1)):
                yield path.read_bytes(), str(path)
            return
        try:
            with _h5py().File(self.location) as file:
                if len(file["frames"]) != self.frames:
                    raise InputError(
                        f"{self.location} has {len(file['frames'])} frames; its list says {self.frames}."
                    )
                for number, row in enumerate(file["frames"], 1):
                    yield bytes(row), f"Frame {number} of {self.location}"
        except (KeyError, OSError) as error:
            raise InputError(f"{self.location} has no readable `frames` data set: {error}") from error

    def source(self) -> Source:
        from signrt.runtime.media.pictures import decode_picture

        frames = (
            Frame(partial(decode_picture, *jpeg), n / DEFAULT_FPS) for n, jpeg in enumerate(self.jpegs())
        )
        return Source(self.name, frames, self.crop)


@dataclass(frozen=True)
class Dataset:
    path: Path
    clips: list[LabelledClip]
    left_out: int = 0

    def labels(self, alphabet: Sequence[str]) -> list[str]:
        """In the alphabet's letter case."""
        known = set(alphabet)
        labels = ["".join(c if c in known else c.swapcase() for c in clip.label) for clip in self.clips]
        for clip, label in zip(self.clips, labels, strict=True):
            if unknown := [char for char in label if char not in known]:
                raise InputError(
                    f"{self.path}: the label {clip.label!r} of {clip.name} has {unknown[0].swapcase()!r}, "
                    "which is not in the model's alphabet."
                )
        return labels


def open_dataset(
    path: Path, root: Path | None = None, boxes: Path | None = None, scale: int = 2, partition: str = "test"
) -> Dataset:
    """`path` is a list file, or a folder with `test.csv`. Frames and boxes are looked for beside the list."""
    path = path / f"{partition}.csv" if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"{path} does not exist; expected a ChicagoFSWild CSV or an FSboard JSON file.")
    root = root or (path.parent / "frames" if (path.parent / "frames").is_dir() else path.parent)
    root = root.absolute()  # Ray's workers have another working folder.
    is_fsboard = path.suffix.lower() == ".json"
    dataset = _fsboard(path, root) if is_fsboard else _chicago(path, root, boxes, scale, partition)
    if not dataset.clips:
        raise InputError(f"{path} lists no clips to evaluate.")
    name, count = Counter(clip.name for clip in dataset.clips).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path} lists {name} {count} times.")
    return dataset


def _frame_name(number: int) -> str:
    return f"{number:04}.jpg"


def _h5py() -> Any:
    try:
        return importlib.import_module("h5py")
    except ImportError as error:
        raise InputError("Reading FSboard needs h5py. Install signrt's `bench` extra.") from error


def _fsboard(path: Path, root: Path) -> Dataset:
    entries = read_fsboard_list(path)
    counted = [entry for entry in entries if entry.label.isascii() and entry.label.replace(" ", "").isalpha()]
    clips = [LabelledClip(*entry, root / f"{entry.name}.h5", "none") for entry in counted]
    for clip in clips:
        if not clip.location.is_file():
            raise InputError(f"{clip.location} is missing. If the clips are elsewhere, give --frames.")
    return Dataset(path, clips, len(entries) - len(counted))


def _chicago(path: Path, root: Path, boxes: Path | None, scale: int, partition: str) -> Dataset:
    entries, from_publisher = read_chicago_list(path, partition)
    if boxes is None and not from_publisher:
        boxes = path.with_name(f"lambda_x_{path.stem}.json")
    if boxes is None:
        log.warning(
            "This list has no boxes, so --crop decides what the model sees. Published figures use boxes."
        )
    elif not boxes.is_file():
        raise InputError(f"{boxes} is missing. Give the file of each clip's square with --boxes.")
    squares = {} if boxes is None else read_json_object(boxes)
    clips = []
    for entry in entries:
        folder = root / entry.name
        present = set(os.listdir(folder)) if folder.is_dir() else set()  # noqa: PTH208
        if missing := next(
            (name for name in map(_frame_name, range(1, entry.frames + 1)) if name not in present), ""
        ):
            raise InputError(f"{folder / missing} is missing. If the frames are elsewhere, give --frames.")
        clips.append(
            LabelledClip(*entry, folder, None if boxes is None else _square(squares, entry, scale, boxes))
        )
    return Dataset(path, clips)


def _square(squares: dict[str, Any], entry: Entry, scale: int, path: Path) -> Box:
    try:
        x, y, radius = (int(squares[entry.name][str(scale)][key]) for key in ("cx", "cy", "r"))
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError(f"{path} has no square (cx, cy, r) for {entry.name} at scale {scale}.") from None
    check_picture_size(2 * radius, 2 * radius, f"The square of {entry.name} in {path}")
    return Box(x - radius, y - radius, 2 * radius, 2 * radius)
