"""Turns what a caller passes to `transcribe` into a Source."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.media.frames import Frame, RateLimit, Source, checked_pixels
from signrt.runtime.media.recording import is_recording, read_recording
from signrt.runtime.preprocess.crop import to_model_square
from signrt.runtime.settings import Settings

log = logging.getLogger(__name__)
Input = str | os.PathLike[str] | Iterable[Pixels] | Source | Callable[[], Source]


def open_source(given: Input, settings: Settings, window: int | None = None) -> Source:
    """Nothing is read, and so nothing fails, until the source's frames are asked for."""
    if isinstance(given, Source):
        return given
    if callable(given):
        return given()
    if isinstance(given, str | os.PathLike) and is_recording(Path(given)):
        return _recording(os.fspath(given), settings, window)
    if isinstance(given, str | os.PathLike):
        return Source(os.fspath(given), _file_frames(Path(given), settings))
    return Source("<frames>", _array_frames(given, settings))


def load_squares(given: Input, settings: Settings, size: int, limit: int) -> tuple[str, Pixels]:
    """A source's name, and up to `limit` of its frames as the model sees them."""
    source = open_source(given, settings)
    settings = source.effective(settings)
    squares = [
        to_model_square(frame.load(), settings.crop, size, settings.mirror)
        for frame in islice(source.frames, limit)
    ]
    if not squares:
        raise InputError(f"{source.name} has no frames.")
    return source.name, np.stack(squares)


def _recording(name: str, settings: Settings, window: int | None) -> Source:
    def failing(error: InputError) -> Iterator[Frame]:
        yield from ()
        raise error

    try:
        recording = read_recording(Path(name))
    except InputError as error:
        return Source(name, failing(error))
    if window is None and recording.window is not None:
        log.warning("%s was recorded with --window %d, and is being read without it.", name, recording.window)
    replayed = settings.over(recording.settings)
    return Source(name, _file_frames(recording.video, replayed), settings=replayed)


def _file_frames(path: Path, settings: Settings) -> Iterator[Frame]:
    # Imported here so that arrays, and with them the benchmarks, need neither PyAV nor Pillow.
    if path.is_dir():
        from signrt.runtime.media.pictures import list_pictures, read_picture

        pictures = list_pictures(path)
        if not pictures:
            raise InputError(f"{path} holds no JPEG or PNG frames.")
        for index, picture in enumerate(pictures):
            yield Frame(partial(read_picture, picture), index * settings.frame_period)
    elif path.exists():
        from signrt.runtime.media.video import read_video

        limit = RateLimit(settings.fps)
        yield from (frame for frame in read_video(path) if limit.admits(frame.time))
    else:
        raise InputError(f"{path} does not exist.")


def _array_frames(frames: Iterable[Pixels], settings: Settings) -> Iterator[Frame]:
    if not isinstance(frames, Iterable) or (isinstance(frames, np.ndarray) and frames.ndim != 4):
        found = (
            f"an array of shape {frames.shape}" if isinstance(frames, np.ndarray) else type(frames).__name__
        )
        raise InputError(f"Expected a path, or frames as (frames, height, width, 3), not {found}.")
    # A generator may refill the same buffer before a worker has read it.
    keep = np.asarray if isinstance(frames, np.ndarray | Sequence) else np.array
    for index, frame in enumerate(frames):
        yield Frame(partial(np.asarray, keep(checked_pixels(frame))), index * settings.frame_period)


def estimate_frames(path: Path, settings: Settings) -> int | None:
    """About how many frames will be read from a path, for a progress bar; None if that is unknown."""
    from signrt.runtime.media import pictures, video

    try:
        return (
            len(pictures.list_pictures(path)) if path.is_dir() else video.estimate_frames(path, settings.fps)
        )
    except (InputError, OSError):
        return None
