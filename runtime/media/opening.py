"""Turns what a caller passes to `transcribe` into a Source."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.files.storage import check_exists
from signrt.runtime.media.clock import Clock
from signrt.runtime.media.frames import Frame, Source, at_most, model_square
from signrt.runtime.media.framing import framing_of_file
from signrt.runtime.media.held_frames import (
    IN_MEMORY,
    Picture,
    Tensor,
    held_frame,
    is_array,
    is_one_picture,
    own_time,
)
from signrt.runtime.media.held_video import Encoded, HeldVideo, is_encoded
from signrt.runtime.media.recording import (
    SQUARES_NAME,
    RecordedSource,
    is_recording,
    read_edits,
    read_recording,
)
from signrt.runtime.settings import Settings

log = logging.getLogger(__name__)
Input = (
    str | os.PathLike[str] | Encoded | HeldVideo | Iterable[Picture] | Tensor | Source | Callable[[], Source]
)


def open_source(
    given: Input,
    settings: Settings,
    window: int | None = None,
    precision: str | None = None,
    input_size: int | None = None,
) -> Source:
    """Nothing is read, and so nothing fails, until the source's frames are asked for.

    The last three arguments describe the model that will read it, and matter only for a recording. A window or
    a precision that is not the recording's gets a warning. With `input_size`, the frames may come already cropped.
    """
    if isinstance(given, Source):
        return given
    if callable(given):
        return given()
    if isinstance(given, str | os.PathLike) and is_recording(Path(given)):
        return _recording(os.fspath(given), settings, window, precision, input_size)
    if isinstance(given, str | os.PathLike):
        return _file_source(os.fspath(given), Path(given), settings)
    if isinstance(held := readable_again(given), HeldVideo):
        return _file_source(held.name, held, settings)
    return Source(IN_MEMORY, _held_frames(given, settings))


def readable_again(given: Any) -> Any:
    """Bytes or a file object as a HeldVideo, which can be opened more than once. Anything else is unchanged."""
    return HeldVideo(given) if is_encoded(given) else given


def load_squares(given: Input, settings: Settings, size: int, limit: int) -> tuple[str, Pixels]:
    """A source's name, and up to `limit` of its frames as the model sees them."""
    source = open_source(given, settings)
    settings, _ = source.framed(settings)
    squares = [model_square(frame, settings, size, source.name) for frame in islice(source.frames, limit)]
    if not squares:
        raise InputError(f"{source.name} has no frames.")
    return source.name, np.stack(squares)


def _recording(
    name: str, settings: Settings, window: int | None, precision: str | None, input_size: int | None
) -> Source:
    def failing(error: Exception) -> Iterator[Frame]:
        yield from ()
        raise error

    try:
        recording = read_recording(Path(name))
        edits = read_edits(Path(name))
    except (InputError, OSError) as error:
        return Source(name, failing(error))
    if window != recording.window:
        log.warning(
            "%s was recorded with --window %d, and is being read %s.",
            name,
            recording.window or 0,
            "without it" if window is None else f"with --window {window}",
        )
    if precision and recording.precision and precision != recording.precision:
        log.warning(
            "%s was recorded with --precision %s, and is being read with %s, so its text may differ.",
            name,
            recording.precision,
            precision,
        )
    replayed = settings.over(recording.settings)
    squares = Path(name) / SQUARES_NAME
    is_exact = (
        input_size == recording.square_size
        and replayed.crop == recording.settings.crop
        and (replayed.crop != "corner" or replayed.mirror == recording.settings.mirror)
        and os.path.isfile(squares)  # noqa: PTH113
    )
    lost: list[float] = []
    frames = _file_frames(squares if is_exact else recording.video, replayed, lost)
    # The signer sat in the square that the live app showed, so the replay keeps it.
    find_framing = partial(framing_of_file, recording.video, replayed, searches=False)
    return RecordedSource(
        name, frames, "none" if is_exact else None, replayed, lost, edits, find_framing=find_framing
    )


def _file_source(name: str, path: Path | HeldVideo, settings: Settings) -> Source:
    lost: list[float] = []
    return Source(
        name,
        _file_frames(path, settings, lost),
        lost=lost,
        find_framing=partial(framing_of_file, path, settings),
    )


def _file_frames(path: Path | HeldVideo, settings: Settings, lost: list[float]) -> Iterator[Frame]:
    if isinstance(path, Path):
        check_exists(path)
    # Imported here so that arrays, and with them the benchmarks, need neither PyAV nor Pillow.
    if isinstance(path, Path) and path.is_dir():
        from signrt.runtime.media.pictures import list_frames, read_picture

        for time, picture in _timed(list_frames(path), settings):
            yield Frame(partial(read_picture, picture), time)
    else:
        from signrt.runtime.media.video import read_video

        yield from at_most(settings.fps, read_video(path, lost, settings))


def _held_frames(given: Any, settings: Settings) -> Iterator[Frame]:
    if not isinstance(given, Iterable) or is_one_picture(given):
        found = f"an array of shape {tuple(given.shape)}" if is_array(given) else type(given).__name__
        raise InputError(
            f"Expected a path, a video's bytes, a file object, or frames as (frames, height, width, 3), not {found}."
        )
    # A generator may refill the same buffer before a worker has read it.
    copies = not (is_array(given) or isinstance(given, Sequence))
    rest = iter(given)
    first = list(islice(rest, 1))
    is_stamped = any(own_time(picture) is not None for picture in first)
    timed = (_stamped if is_stamped else _timed)(chain(first, rest), settings)
    frames = (held_frame(picture, time, settings, copies) for time, picture in timed)
    yield from at_most(settings.fps, frames) if is_stamped else frames


def _stamped[T](pictures: Iterable[T], settings: Settings) -> Iterator[tuple[float, T]]:
    """Keeps the pictures whose own times are from the settings' start to their end."""
    clock = Clock(settings.frame_period, keeps_stamps=True)
    return _covered(((clock.advance(own_time(picture)), picture) for picture in pictures), settings)


def _timed[T](pictures: Iterable[T], settings: Settings) -> Iterator[tuple[float, T]]:
    """Gives times to pictures that have none, and keeps those from the settings' start to their end."""
    timed = ((index * settings.frame_period, picture) for index, picture in enumerate(pictures))
    return _covered(timed, settings)


def _covered[T](timed: Iterable[tuple[float, T]], settings: Settings) -> Iterator[tuple[float, T]]:
    for time, picture in timed:
        if settings.covers(time):
            yield time, picture
        elif time > settings.start:
            return


def estimate_frames(path: Path, settings: Settings) -> int | None:
    """About how many frames will be read from a path, for a progress bar; None if that is unknown."""
    from signrt.runtime.media import pictures, video

    try:
        if path.is_dir():
            return len(list(_timed(pictures.list_pictures(path), settings)))
        return video.estimate_frames(path, settings)
    except (InputError, OSError):
        return None
