"""Turns a whole input into the fixed number of frames that a classifier reads."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from signrt.runtime.arrays import Pixels, Values
from signrt.runtime.errors import InputError
from signrt.runtime.media.frames import Frame
from signrt.runtime.media.held_frames import IN_MEMORY, as_keypoints, held_frame, is_one_picture
from signrt.runtime.media.held_video import HeldVideo
from signrt.runtime.media.opening import Input, open_source, readable_again
from signrt.runtime.model.family import ClassifierFamily
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.preprocess.classifier_inputs import Positions
from signrt.runtime.preprocess.keypoints import checked_keypoints, list_keypoint_files, read_keypoints
from signrt.runtime.settings import Settings

Prepare = Callable[[Pixels, Settings, str], Values]  # The text is what errors call the input.


class Sample(NamedTuple):
    """An input's name, how many frames it had, and the prepared frames that the model reads."""

    name: str
    length: int
    frames: list[Values]


def sample_input(
    given: Any, info: ModelInfo, family: ClassifierFamily, settings: Settings, prepare: Prepare
) -> Sample:
    """Choose and prepare the `info.span` frames that stand for a whole input.

    Args:
        given: What `Classifier.classify` takes.
        info: The model.
        family: Its family, which says which frames it reads.
        settings: The caller's settings.
        prepare: Turns each chosen picture, in order, into one input frame.
    """
    given = readable_again(as_keypoints(given) if family.prepare is None else given)
    path = Path(given) if isinstance(given, str | os.PathLike) else None
    name = IN_MEMORY if path is None else os.fspath(given)
    name = given.name if isinstance(given, HeldVideo) else name
    suffix = "" if path is None else path.suffix.lower()
    if path is not None and not path.exists():
        raise InputError(f"{name} does not exist.")
    is_array = isinstance(given, np.ndarray)
    is_keypoints = suffix == ".npy" or (family.prepare is None and _is_keypoint_folder(path))
    if family.prepare is None and (is_keypoints or (is_array and given.dtype != np.uint8)):
        rows = checked_keypoints(given if path is None else read_keypoints(path), info.keypoint_layout, name)
        return Sample(name, len(rows), _blend(rows, family.sample(len(rows), info.span)))
    if is_keypoints:
        raise InputError(f"{name} would hold keypoints, but this model reads pictures.")
    picture = None
    if path is not None and path.is_file():
        from signrt.runtime.media.pictures import SUFFIXES, read_picture

        picture = read_picture(path) if suffix in SUFFIXES else None
    elif is_one_picture(given):
        picture = held_frame(given, 0.0, settings).load()
    elif isinstance(given, HeldVideo) and info.span == 1:
        from signrt.runtime.media.pictures import decode_picture

        picture = decode_picture(given.reader().read(), name)
    if picture is None and info.span == 1:
        raise InputError(
            f"{name} is not a JPEG or PNG picture, which is what this model reads. "
            "For a video, use `signrt webcam --source FILE --headless`."
        )
    if picture is None:
        return _sample_clip(given, info.span, family, settings, prepare)
    if info.span > 1:
        raise InputError(
            f"{name} is one picture, but this model reads a clip: a video or a folder of frames."
        )
    return Sample(name, 1, [prepare(picture, settings, name)])


def _is_keypoint_folder(path: Path | None) -> bool:
    if path is None or not path.is_dir() or not list_keypoint_files(path):
        return False
    from signrt.runtime.media.pictures import SUFFIXES

    if any(file.suffix.lower() in SUFFIXES and not file.name.startswith(".") for file in path.iterdir()):
        raise InputError(f"{path} has both pictures and .npy files. Keep each kind in a folder of its own.")
    return True


def _sample_clip(
    given: Input, span: int, family: ClassifierFamily, settings: Settings, prepare: Prepare
) -> Sample:
    settings = replace(settings, fps=0)
    source = open_source(given, settings)
    frames: Iterable[Frame]
    # Reading it twice keeps memory constant.
    if isinstance(given, str | os.PathLike | HeldVideo) or callable(given):
        count = sum(1 for _ in source.frames)
        frames = open_source(given, settings).frames
    else:
        frames = list(source.frames)
        count = len(frames)
    if not count:
        raise InputError(f"{source.name} has no frames.")
    try:
        positions = family.sample(count, span)
    except InputError as error:
        raise InputError(f"{source.name}: {error}") from None
    needed = {*np.floor(positions), *np.ceil(positions)}
    settings = source.effective(settings)
    frames = islice(
        frames, count
    )  # Stopping here keeps the second reading from warning of lost frames again.
    chosen = {
        index: prepare(frame.load(), settings, source.name)
        for index, frame in enumerate(frames)
        if index in needed
    }
    if len(chosen) < len(needed):
        raise InputError(f"{source.name} changed while it was being read.")
    return Sample(source.name, count, _blend(chosen, positions))


def _blend(frames: Mapping[int, Values], positions: Positions) -> list[Values]:
    blends = []
    for position in positions.tolist():
        index = int(position)
        share = position % 1
        blend = frames[index] * (1 - share) + frames[index + 1] * share if share else frames[index]
        blends.append(np.asarray(blend, np.float32))
    return blends
