"""Video files, read as a player shows them."""

import logging
from bisect import insort
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

from signrt.runtime.errors import InputError
from signrt.runtime.media.clock import Clock
from signrt.runtime.media.conversion import as_shown, count_hdr_form
from signrt.runtime.media.decoding import Decoder, Packet
from signrt.runtime.media.frames import Frame, describe_loss
from signrt.runtime.media.held_video import HeldVideo
from signrt.runtime.media.planes import sample_square
from signrt.runtime.settings import DEFAULT_FPS, DEFAULTS, MAX_PIXELS, Settings, check_picture_size

log = logging.getLogger(__name__)
DURATION_SLACK = 0.25  # Seconds by which a whole file may fall short of the length in its header.
# These formats index their frames. In others the timestamps may start again, so only reading on can tell the time.
SEEKABLE_FORMATS = {"mov", "matroska"}
SEEK_MARGIN = 1.0  # Seconds. A key frame is indexed by when it is decoded, which may be before it is shown.


def open_video(path: Path | HeldVideo) -> InputContainer:
    """Open a media file, or raise an InputError. It never opens a URL, and a held video opens no file either."""
    # An absolute path cannot be mistaken for a URL, and the whitelist keeps playlists off the network.
    is_held = isinstance(path, HeldVideo)
    options = {"protocol_whitelist": "none" if is_held else "file", "max_pixels": str(MAX_PIXELS)}
    file: Any = path.reader() if isinstance(path, HeldVideo) else str(path.absolute())
    try:
        container: InputContainer = av.open(file, "r", options=options)
    except av.FFmpegError as error:
        raise InputError(
            f"{path} is not a video that can be read, or is cut short: {error.strerror}."
        ) from error
    return container


def estimate_frames(path: Path, settings: Settings) -> int | None:
    """From the header, which may be wrong: fit for a progress bar only."""
    with open_video(path) as container:
        rate = video_stream(container, str(path)).average_rate
        if not container.duration or not rate:
            return None
        seconds = min(container.duration / av.time_base, settings.end or np.inf) - settings.start
        return round(max(seconds, 0) * min(float(rate), settings.fps or np.inf))


def video_stream(container: InputContainer, name: str) -> av.VideoStream:
    """The video track that a player would show, or an InputError. Cover art is not one."""
    for stream in (container.streams.best("video"), *container.streams.video):
        if (
            isinstance(stream, av.VideoStream)
            and stream.codec_context is not None
            and not stream.disposition & Disposition.attached_pic
            and container.format.name != "tty"
        ):
            return stream
    raise InputError(f"{name} has no video track that can be decoded.")


def read_video(
    path: Path | HeldVideo, lost: list[float] | None = None, settings: Settings = DEFAULTS
) -> Iterator[Frame]:
    """A video file's frames, as `read_container` gives them, from the `start` to the `end` of the settings."""
    with open_video(path) as container:
        is_pipe = isinstance(path, Path) and not path.is_file()
        can_seek = container.format.name.split(",")[0] in SEEKABLE_FORMATS and not is_pipe
        origin = _first_stamp(path) if can_seek and settings.start > SEEK_MARGIN else None
        yield from read_container(container, str(path), lost=lost, settings=settings, origin=origin)


def _first_stamp(path: Path | HeldVideo) -> float | None:
    """The timestamp, in seconds, of the first frame that can be decoded."""
    with open_video(path) as container:
        stream = video_stream(container, str(path))
        stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        frames = _decode(container, stream, Decoder(stream, lambda stamp: None), str(path))
        return next((stamp for _, stamp in _stamped(frames, stream)), None)


def _seek(container: InputContainer, stream: av.VideoStream, stamp: float, name: str) -> int:
    """Go to a key frame before a timestamp in seconds. Returns how many of the index's entries that passes."""
    assert stream.time_base
    ticks = int(min(stamp / stream.time_base, 2**62))
    try:
        container.seek(ticks, stream=stream)
    except av.FFmpegError as error:
        raise InputError(f"{name} is damaged or cut short: {error.strerror}.") from error
    return max(stream.index_entries.search_timestamp(ticks), 0)


def read_container(
    container: InputContainer,
    name: str,
    limit: int = MAX_PIXELS,
    low_delay: bool = False,
    lost: list[float] | None = None,
    settings: Settings = DEFAULTS,
    origin: float | None = None,
) -> Iterator[Frame]:
    """Every frame that can be decoded, timed from the first. Lost frames get one warning in the log.

    Args:
        container: An open file or stream.
        name: What messages call it.
        limit: The most pixels that a frame may have.
        low_delay: Whether it is live, so that frames, and the warning, must not be held back.
        lost: A list that receives the time of each frame that could not be decoded.
        settings: Only the frames from their `start` to their `end` are given.
        origin: The first frame's timestamp. With it, reading seeks to the start instead of decoding up to it.

    Raises:
        InputError: It has no video, or is cut short. The frames before the cut come first.
    """
    stream = video_stream(container, name)
    if not stream.codec_context.width:  # FFmpeg forgets a size that is over `max_pixels`.
        raise InputError(f"{name} has no picture that can be decoded within the limit of {limit:,} pixels.")
    check_picture_size(stream.codec_context.width, stream.codec_context.height, name, limit)
    stream.codec_context.options = {"max_pixels": str(limit)}
    # A frame thread holds a frame back. In VP9 it also lets a damaged packet spoil the sound one after it.
    by_slices = low_delay or stream.codec_context.name == "vp9"
    stream.codec_context.thread_type = "SLICE" if by_slices else "AUTO"
    aspect = float(stream.sample_aspect_ratio or 1)
    clock = Clock(1 / float(stream.guessed_rate or DEFAULT_FPS))
    lost_times = [] if lost is None else lost

    def on_loss(stamp: float | None) -> None:
        time = clock.place(stamp)
        if not settings.covers(time):
            return
        if not low_delay:
            insort(lost_times, time)
        elif not lost_times:  # A live stream has no end at which to sum up.
            lost_times.append(time)
            log.warning("%s lost a frame at %.2f s. Frames that cannot be decoded are skipped.", name, time)

    decoder = Decoder(stream, on_loss)
    if origin is not None:
        clock.advance(origin)
        decoder.packets = _seek(container, stream, origin + settings.start - SEEK_MARGIN, name)
    is_empty = True
    hdr_forms: set[str] = set()
    for frame, stamp in _stamped(_decode(container, stream, decoder, name), stream):
        is_empty = False
        time = clock.advance(stamp)
        if not settings.covers(time):
            if time < settings.start:
                continue
            decoder.stop()
            break
        count_hdr_form(frame, hdr_forms, name)
        yield shown_frame(frame, time, name, aspect, limit)
    if is_empty and decoder.error:
        raise InputError(f"{name} is damaged or cut short: {decoder.error}.")
    if lost_times and not low_delay:
        log.warning("%s", describe_loss(name, lost_times))


def shown_frame(
    frame: av.VideoFrame, time: float, name: str, aspect: float = 1, limit: int = MAX_PIXELS
) -> Frame:
    """A decoded frame as a Frame at `time` seconds. The other arguments are those of `as_shown`."""
    # Only `as_shown` stretches pixels, and refuses a frame that is too large.
    is_plain = aspect == 1 and frame.width * frame.height <= limit
    shortcut = partial(sample_square, frame) if is_plain else None
    return Frame(partial(as_shown, frame, aspect, name, limit), time, shortcut)


def _stamped(
    frames: Iterator[av.VideoFrame], stream: av.VideoStream
) -> Iterator[tuple[av.VideoFrame, float | None]]:
    """Each frame with its timestamp in seconds.

    AVI stores only the order of decoding, so FFmpeg's guess at a reordered frame's presentation time is wrong.
    The time at which the frame left the decoder is right.
    """
    is_shuffled = stream.container.format.name == "avi" and stream.codec_context.has_b_frames
    for frame in frames:
        ticks = frame.dts if is_shuffled else frame.pts
        yield frame, None if ticks is None or not stream.time_base else float(ticks * stream.time_base)


def _decode(
    container: InputContainer, stream: av.VideoStream, decoder: Decoder, name: str
) -> Iterator[av.VideoFrame]:
    reached = 0.0
    suspect: list[Packet] = []
    try:
        for packet in container.demux():
            if packet.pts is not None and packet.time_base:
                reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream is stream and packet.size:
                # A flagged packet is a cut only if it is the last: the seam of joined files is flagged too.
                whole, suspect = (suspect, [packet]) if packet.is_corrupt else ([*suspect, packet], [])
                for ready in whole:
                    yield from decoder.decode(ready)
        fault = "its last frame is incomplete" if suspect else ""
    except av.FFmpegError as error:
        fault = error.strerror or "it cannot be read"
    yield from decoder.finish()
    promised = (container.duration or 0) / av.time_base
    slack = max(DURATION_SLACK, 2 / float(stream.average_rate or DEFAULT_FPS))
    # MP4 and MOV list every packet, which is better evidence than a length that an edit list can overstate.
    has_list = "mov" in container.format.name and stream.frames > 0
    is_whole = has_list and decoder.packets >= len(stream.index_entries)
    if not fault and not is_whole and 0 < reached < promised - slack:
        fault = f"it ends at {reached:.1f} s of {promised:.1f} s"
    if fault:
        raise InputError(f"{name} is damaged or cut short: {fault}.")
