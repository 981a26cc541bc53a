"""Reads an uploaded clip, in memory."""

import asyncio
import io
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

import av
from av.container import InputContainer
from starlette.requests import Request

from signrt.runtime import Prediction, Recognizer, Transcript
from signrt.runtime.apps.server.config import Limits
from signrt.runtime.apps.server.refusal import Refusal
from signrt.runtime.apps.server.service import Service
from signrt.runtime.cancellation import check_cancelled
from signrt.runtime.errors import InputError
from signrt.runtime.media.bursts import video_bursts
from signrt.runtime.media.frames import Frame, Source, at_most
from signrt.runtime.media.framing import framing_of_bursts
from signrt.runtime.media.pictures import decode_picture
from signrt.runtime.media.video import read_container, video_stream
from signrt.runtime.preprocess.crop import Framing
from signrt.runtime.settings import Box, Settings

# Formats that hold their own pictures. Playlists and scripts would have FFmpeg open other files or URLs.
CONTAINERS = "mov,matroska,avi,gif,mpegts"
NO_PROTOCOL = "none"


async def receive_clip(service: Service, request: Request) -> bytes:
    """The body of an HTTP request. One that passes the service's limits on size or time is a Refusal."""
    limits = service.limits
    content = io.BytesIO()
    too_large = Refusal("upload_size", 413, f"The upload limit is {limits.upload_bytes:,} bytes.")
    if int(request.headers.get("content-length", 0)) > limits.upload_bytes:
        raise too_large

    async def read() -> None:
        async for chunk in request.stream():
            if content.tell() + len(chunk) > limits.upload_bytes:
                raise too_large
            content.write(chunk)

    try:
        await asyncio.wait_for(read(), limits.idle_seconds)
    except TimeoutError:
        raise Refusal(
            "idle", 408, f"The upload must arrive within {limits.idle_seconds:g} seconds."
        ) from None
    return content.getvalue()


def read_upload(service: Service, content: bytes, settings: Settings) -> Transcript | Prediction:
    """Run the model on an upload, as `signrt transcribe` or `signrt classify` does on a file.

    Args:
        service: It has the model and the limits.
        content: A video file's bytes, or a picture's for a model that reads one frame.
        settings: How to read it.

    Returns:
        A recognizer's transcript, or a classifier's prediction.

    Raises:
        InputError: The content cannot be decoded.
        Refusal: It has too many frames.
    """
    model = service.model.recognizer
    limits = service.limits
    result: Transcript | Prediction
    if isinstance(model, Recognizer):
        lost: list[float] = []
        frames = at_most(settings.fps, _frames(content, limits, settings, lost))
        if settings.start:
            _check_length(content, limits)
        result = model.transcribe(
            Source("upload", frames, lost=lost, find_framing=partial(_framing, content, limits, settings)),
            settings,
        )
    elif model.info.span == 1:
        result = model.classify(decode_picture(content, "The upload", limits.picture_pixels), settings)
    else:
        result = model.classify(lambda: Source("upload", _frames(content, limits, settings, [])), settings)
    service.frames.inc(result.frames)
    return replace(result, source="upload")


def _open(content: bytes, limits: Limits) -> InputContainer:
    options = {"format_whitelist": CONTAINERS, "protocol_whitelist": NO_PROTOCOL}
    options["max_pixels"] = str(limits.picture_pixels)
    try:
        container: InputContainer = av.open(io.BytesIO(content), "r", options=options)
    except (av.FFmpegError, OSError, ValueError):
        raise InputError("The body must be an MP4, MOV, WebM, MKV, AVI, GIF or MPEG-TS video.") from None
    with ExitStack() as if_refused:
        if_refused.enter_context(container)
        if video_stream(container, "The upload").frames > limits.upload_frames:
            raise _too_long(limits)
        if_refused.pop_all()
    return container


def _check_length(content: bytes, limits: Limits) -> None:
    """Refuse a video that has too many frames. Those before a start are decoded too, but never reach `_frames`."""
    with _open(content, limits) as container, suppress(av.FFmpegError):  # The reading reports any damage.
        packets = container.demux(video_stream(container, "The upload"))
        if sum(1 for packet in packets if packet.size) > limits.upload_frames:
            raise _too_long(limits)


def _framing(content: bytes, limits: Limits, settings: Settings) -> Framing:
    if isinstance(settings.crop, Box):
        return Framing(settings.crop)
    bursts = video_bursts(partial(_open, content, limits), settings, limits.picture_pixels)
    return framing_of_bursts(bursts, settings)


def _too_long(limits: Limits) -> Refusal:
    return Refusal("upload_frames", 413, f"The limit for an upload is {limits.upload_frames:,} frames.")


def _frames(content: bytes, limits: Limits, settings: Settings, lost: list[float]) -> Iterator[Frame]:
    with _open(content, limits) as container:
        frames = read_container(container, "The upload", limits.picture_pixels, lost=lost, settings=settings)
        for count, frame in enumerate(frames, 1):
            check_cancelled()
            if count + len(lost) > limits.upload_frames:
                raise _too_long(limits)
            yield frame
