"""Labelled clips, and where their frames are: a user's own, ChicagoFSWild's and FSboard's."""

import importlib
import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from signrt.bench.accuracy.lists import ListedClip, read_chicago_list, read_fsboard_list
from signrt.bench.accuracy.own_clips import OwnClip, as_spelled, read_own_list
from signrt.export.models.mict_ranet.conf import Conf, read_conf
from signrt.runtime.errors import InputError, OptionError
from signrt.runtime.files.text import read_json_object
from signrt.runtime.media.frames import Frame, Source
from signrt.runtime.settings import DEFAULT_FPS, Box, Crop, check_picture_size

log = logging.getLogger(__name__)
DEFAULT_SCALE = 2
KINDS_OF_LIST = "a CSV of videos and labels, a ChicagoFSWild CSV or an FSboard JSON file"


@dataclass(frozen=True)
class LabelledClip:
    """One clip of ChicagoFSWild or FSboard.

    Attributes:
        name: What its list calls it.
        label: The text that is spelled in it.
        frames: How many frames it has.
        location: A folder of JPEGs, or an HDF5 file of them.
        crop: The part of each picture that the model sees.
    """

    name: str
    label: str
    frames: int
    location: Path
    crop: Crop

    def jpegs(self) -> Iterator[tuple[bytes, str]]:
        """Yield each frame's encoded bytes, and what an error message should call that frame."""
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
        """The clip as a recognizer's input. Each frame is decoded only when it is needed."""
        from signrt.runtime.media.pictures import decode_picture

        frames = (
            Frame(partial(decode_picture, *jpeg), n / DEFAULT_FPS) for n, jpeg in enumerate(self.jpegs())
        )
        return Source(self.name, frames, self.crop)


@dataclass(frozen=True)
class Dataset:
    """The clips to evaluate on.

    Attributes:
        path: The file that lists them.
        clips: In the list's order.
        left_out: How many more it lists, whose labels cannot be scored.
    """

    path: Path
    clips: Sequence[LabelledClip | OwnClip]
    left_out: int = 0

    def in_alphabet(self, alphabet: Sequence[str]) -> "Dataset":
        """The clips that a model with this `alphabet` can be scored on, with their labels as it would read them.

        A user's clip whose label has a character that the model cannot read is left out, and logged. In a
        published data set that is an InputError, since the score would not compare with others.
        """
        known = set(alphabet)
        kept = []
        for clip in self.clips:
            if isinstance(clip, OwnClip):
                label = as_spelled(clip.label, known)
            else:
                label = "".join(char if char in known else char.swapcase() for char in clip.label)
            unknown = [char.swapcase() for char in label if char not in known]
            if not unknown:
                kept.append(replace(clip, label=label))
                continue
            shown = unknown[0] if unknown[0] in clip.label else unknown[0].swapcase()
            fault = (
                f"the label {clip.label!r} of {clip.name} has {shown!r}, which is not in the model's alphabet"
            )
            if not isinstance(clip, OwnClip):
                raise InputError(f"{self.path}: {fault}.")
            log.warning("Leaving out a clip: %s.", fault)
        if not kept:
            raise InputError(f"{self.path} has no label that the model's alphabet can spell.")
        return Dataset(self.path, kept, self.left_out + len(self.clips) - len(kept))


def open_dataset(
    path: Path,
    root: Path | None = None,
    boxes: Path | None = None,
    scale: int = DEFAULT_SCALE,
    partition: str = "test",
    crop: Crop = "auto",
) -> Dataset:
    """Read a data set's list, and check that the files of its clips exist.

    Args:
        path: A CSV of videos and labels, a ChicagoFSWild CSV, a folder that has `PARTITION.csv`, or an FSboard
            JSON file.
        root: The folder of clips. None looks beside the list.
        boxes: ChicagoFSWild's file of the squares to crop. None looks beside the list.
        scale: Which of each clip's squares to crop, from 1 to 4.
        partition: "train", "dev" or "test".
        crop: What to crop from a published data set's frames. "auto" is what its author crops. A user's own
            clips follow the settings that they are read with.

    Raises:
        InputError: A file is missing or damaged. The message names it.
    """
    path = path / f"{partition}.csv" if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"{path} does not exist; expected {KINDS_OF_LIST}.")
    folder = (root or path.parent).absolute()  # Ray's workers have another working folder.
    frames = folder / "frames" if root is None and (folder / "frames").is_dir() else folder
    if path.suffix.lower() == ".json":
        dataset = _fsboard(path, frames, "none" if crop == "auto" else crop)
    elif (own_clips := read_own_list(path, folder)) is not None:
        if boxes:
            raise OptionError(f"--boxes goes with ChicagoFSWild's lists. For {path}, use --crop.")
        if _boxes_beside(path).is_file():
            log.warning("%s is not used: it goes with a list in the author's form.", _boxes_beside(path))
        dataset = Dataset(path, own_clips)
    else:
        dataset = _chicago(path, frames, boxes, scale, partition, crop)
    if not dataset.clips:
        raise InputError(f"{path} lists no clips to evaluate.")
    name, count = Counter(clip.name for clip in dataset.clips).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path} lists {name} {count} times.")
    return dataset


def find_dataset(
    path: Path | None,
    conf: Path | None,
    root: Path | None,
    boxes: Path | None,
    scale: int,
    partition: str,
    crop: Crop,
) -> Dataset:
    """Open the data set at `path` or, if there is none, the one that the author's `conf` file names.

    The other arguments are those of `open_dataset`, and win over what `conf` says.
    """
    if crop != "auto" and (boxes or scale != DEFAULT_SCALE):
        raise OptionError(f"--crop and {'--boxes' if boxes else '--scale'} both choose the square. Give one.")
    named = read_conf(conf) if conf and path is None else Conf()
    path = path or named.dataset
    if path is None:
        raise OptionError(f"Name a data set: {KINDS_OF_LIST}.")
    return open_dataset(path, root or named.frames, boxes or named.boxes, scale, partition, crop)


def _boxes_beside(path: Path) -> Path:
    return path.with_name(f"lambda_x_{path.stem}.json")


def _frame_name(number: int) -> str:
    return f"{number:04}.jpg"


def _h5py() -> Any:
    try:
        return importlib.import_module("h5py")
    except ImportError as error:
        raise InputError("Reading FSboard needs h5py. Install signrt's `bench` extra.") from error


def _fsboard(path: Path, root: Path, crop: Crop) -> Dataset:
    entries = read_fsboard_list(path)
    counted = [entry for entry in entries if entry.label.isascii() and entry.label.replace(" ", "").isalpha()]
    clips = [LabelledClip(*entry, root / f"{entry.name}.h5", crop) for entry in counted]
    for clip in clips:
        if not clip.location.is_file():
            raise InputError(f"{clip.location} is missing. If the clips are elsewhere, give --frames.")
    return Dataset(path, clips, len(entries) - len(counted))


def _chicago(path: Path, root: Path, boxes: Path | None, scale: int, partition: str, crop: Crop) -> Dataset:
    entries, from_publisher = read_chicago_list(path, partition)
    if crop != "auto":
        boxes = None
    elif boxes is None and not from_publisher:
        boxes = _boxes_beside(path)
    elif boxes is None:
        log.warning(
            "This list has no boxes, so the model sees the centre square. Published figures use boxes."
        )
        crop = "centre"
    if boxes and not boxes.is_file():
        raise InputError(
            f"{boxes} is missing. Give the file of each clip's square with --boxes, or one for all with --crop."
        )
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
            LabelledClip(*entry, folder, crop if boxes is None else _square(squares, entry, scale, boxes))
        )
    return Dataset(path, clips)


def _square(squares: dict[str, Any], entry: ListedClip, scale: int, path: Path) -> Box:
    try:
        x, y, radius = (int(squares[entry.name][str(scale)][key]) for key in ("cx", "cy", "r"))
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError(f"{path} has no square (cx, cy, r) for {entry.name} at scale {scale}.") from None
    check_picture_size(2 * radius, 2 * radius, f"The square of {entry.name} in {path}")
    return Box(x - radius, y - radius, 2 * radius, 2 * radius)
