"""Video files, read as a player shows them."""

import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.media.frames import Frame
from signrt.runtime.settings import DEFAULT_FPS, MAX_PIXELS, check_picture_size

DURATION_SLACK = 0.25  # Seconds by which a whole file may fall short of the length in its header.
_per_thread = threading.local()
# Before 19, which Python 3.10 cannot have, PyAV fails on tags that are not UTF-8 unless told otherwise.
LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}


def open_video(path: Path) -> InputContainer:
    """Open a file that has a video track, or raise an InputError. It never opens a URL."""
    # An absolute path cannot be mistaken for a URL, and the whitelist keeps playlists off the network.
    options = {"protocol_whitelist": "file", "max_pixels": str(MAX_PIXELS)}
    try:
        container: InputContainer = av.open(str(path.absolute()), "r", options=options, **LENIENT)
    except av.FFmpegError as error:
        raise InputError(
            f"{path} is not a video that can be read, or is cut short: {error.strerror}."
        ) from error
    stream = container.streams.best("video")
    if stream is None or stream.codec_context is None or container.format.name == "tty":
        container.close()
        raise InputError(f"{path} has no video track that can be decoded.")
    return container


def estimate_frames(path: Path, fps: float) -> int | None:
    """From the header, which may be wrong: fit for a progress bar only."""
    with open_video(path) as container:
        rate = video_stream(container).average_rate
        if not container.duration or not rate:
            return None
        return round(container.duration / av.time_base * min(float(rate), fps or np.inf))


def video_stream(container: InputContainer) -> av.VideoStream:
    """The video track that a player would show."""
    stream = container.streams.best("video")
    assert isinstance(stream, av.VideoStream)
    return stream


def read_video(path: Path) -> Iterator[Frame]:
    """Every frame of a video file, as `read_container` gives them."""
    with open_video(path) as container:
        yield from read_container(container, str(path))


def read_container(
    container: InputContainer, name: str, limit: int = MAX_PIXELS, low_delay: bool = False
) -> Iterator[Frame]:
    """Every frame, timed from the first. Raises InputError after the last good frame of a damaged file."""
    stream = video_stream(container)
    if not stream.codec_context.width:  # FFmpeg forgets a size that is over `max_pixels`.
        raise InputError(f"{name} has no picture that can be decoded within the limit of {limit:,} pixels.")
    check_picture_size(stream.codec_context.width, stream.codec_context.height, name, limit)
    stream.codec_context.options = {"max_pixels": str(limit)}
    stream.codec_context.thread_type = "SLICE" if low_delay else "AUTO"  # A frame thread holds a frame back.
    period = 1 / float(stream.guessed_rate or DEFAULT_FPS)
    aspect = float(stream.sample_aspect_ratio or 1)
    origin = 0.0
    time = None
    for frame in _decode(container, stream, name):
        stamp = None if frame.pts is None else frame.time
        if time is not None and stamp is not None and stamp - origin > time:
            time = stamp - origin
        else:  # The first frame, one without a timestamp, or a clock that restarts where files were joined.
            time = 0.0 if time is None else time + period
            origin = origin if stamp is None else stamp - time
        yield Frame(partial(_as_shown, frame, aspect, limit), time)


def _decode(container: InputContainer, stream: av.VideoStream, name: str) -> Iterator[av.VideoFrame]:
    reached = 0.0
    fault = ""
    suspect: list[Any] = []
    try:
        for packet in container.demux():
            if packet.pts is not None and packet.time_base:
                reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is stream and packet.size:
                # A flagged packet is a cut only if it is the last: the seam of joined files is flagged too.
                whole, suspect = (suspect, [packet]) if packet.is_corrupt else ([*suspect, packet], [])
                for ready in whole:
                    yield from stream.codec_context.decode(ready)
        fault = "its last frame is incomplete" if suspect else ""
    except av.FFmpegError as error:
        fault = error.strerror or "it cannot be decoded"
    try:
        for frame in stream.codec_context.decode(None):
            frame.time_base = stream.time_base
            yield frame
    except av.FFmpegError as error:
        fault = fault or error.strerror or "it cannot be decoded"
    promised = (container.duration or 0) / av.time_base
    slack = max(DURATION_SLACK, 2 / float(stream.average_rate or DEFAULT_FPS))
    if not fault and 0 < reached < promised - slack:
        fault = f"it ends at {reached:.1f} s of {promised:.1f} s"
    if fault:
        raise InputError(f"{name} is damaged or cut short: {fault}.")


def _as_shown(frame: av.VideoFrame, pixel_aspect: float, limit: int) -> Pixels:
    width = round(frame.width * pixel_aspect)
    height = frame.height
    check_picture_size(width, height, "A video frame", limit)
    if not hasattr(_per_thread, "reformatter"):  # Setting one up costs more than converting a frame.
        _per_thread.reformatter = VideoReformatter()
    try:
        converted = _per_thread.reformatter.reformat(
            frame, width, height, "rgb24", src_color_range=frame.color_range, threads=1
        )
    except av.FFmpegError as error:
        raise InputError(
            f"A {frame.format.name} frame cannot be converted to RGB: {error.strerror}."
        ) from error
    picture = converted.to_ndarray()
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is not None:
        # A stored point (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            picture = cv2.transpose(picture)
            a = c
            d = b
        if a < 0 or d < 0:
            picture = cv2.flip(picture, -1 if a < 0 and d < 0 else int(a < 0))
    return np.asarray(picture)
