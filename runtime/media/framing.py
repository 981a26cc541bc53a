"""Decides which part of a file's picture MiCT-RANet sees."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from signrt.runtime.arrays import Pixels
from signrt.runtime.media.held_video import HeldVideo
from signrt.runtime.preprocess.crop import Framing, crop_box
from signrt.runtime.preprocess.signer_search import find_signer
from signrt.runtime.settings import Box, Settings


def framing_of_file(path: Path | HeldVideo, settings: Settings, searches: bool = True) -> Framing:
    """The rectangle that the settings' crop means in a video or a folder of frames. It never raises for a bad file.

    Args:
        path: The video or the folder. A pipe can be read only once, so it is left alone.
        settings: They give the crop, and the part of the clip to search.
        searches: Whether "auto" looks for the signer, instead of meaning the centre square.
    """
    # Imported here so that arrays, and with them the benchmarks, need neither PyAV nor Pillow.
    from signrt.runtime.media.bursts import folder_bursts, video_bursts
    from signrt.runtime.media.video import open_video

    if isinstance(settings.crop, Box):
        return Framing(settings.crop)
    # Unlike Path's methods, these answer False for a path that may not be looked at.
    if isinstance(path, Path) and os.path.isdir(path):  # noqa: PTH112
        bursts = folder_bursts(path, settings)
    elif isinstance(path, HeldVideo) or os.path.isfile(path):  # noqa: PTH113
        bursts = video_bursts(partial(open_video, path), settings)
    else:
        return Framing()
    return framing_of_bursts(bursts, settings, searches)


def framing_of_bursts(
    bursts: Iterable[Iterable[Pixels]], settings: Settings, searches: bool = True
) -> Framing:
    """As `framing_of_file`, for a named crop and short runs of pictures from across a clip."""
    if searches and settings.crop == "auto":
        return find_signer(bursts)
    picture = next((picture for burst in bursts for picture in burst), None)
    if picture is None:
        return Framing()
    return Framing(crop_box(settings.crop, picture.shape[1], picture.shape[0], settings.mirror))
