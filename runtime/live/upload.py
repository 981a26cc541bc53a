"""Transcribes an uploaded clip, in memory."""

import asyncio
import io
from collections.abc import Iterator

import av
from starlette.requests import Request

from signrt.runtime import Settings, Transcript
from signrt.runtime.errors import InputError
from signrt.runtime.live.service import Refusal, Service
from signrt.runtime.sources.frames import Frame, RateLimit, Source
from signrt.runtime.sources.video import LENIENT, read_container

# Formats that hold their own pictures. Playlists and scripts would have FFmpeg open other files or URLs.
CONTAINERS = "mov,matroska,avi,gif,mpegts"
NO_PROTOCOL = "none"


async def receive_clip(service: Service, request: Request) -> io.BytesIO:
    limits, content = service.limits, io.BytesIO()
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
    except asyncio.TimeoutError:
        raise Refusal(
            "idle", 408, f"The upload must arrive within {limits.idle_seconds:g} seconds."
        ) from None
    content.seek(0)
    return content


def transcribe_clip(service: Service, content: io.BytesIO) -> Transcript:
    """With the settings that `signrt transcribe` uses."""
    settings, limits = Settings(), service.limits
    options = {"format_whitelist": CONTAINERS, "protocol_whitelist": NO_PROTOCOL}
    options["max_pixels"] = str(limits.picture_pixels)
    try:
        container = av.open(content, "r", options=options, **LENIENT)
    except (av.FFmpegError, OSError, ValueError):
        raise InputError("The body must be an MP4, MOV, WebM, MKV, AVI, GIF or MPEG-TS video.") from None

    def frames() -> Iterator[Frame]:
        rate = RateLimit(settings.fps)
        for count, frame in enumerate(read_container(container, "The upload", limits.picture_pixels), 1):
            if count > limits.upload_frames:
                raise too_long
            if rate.admits(frame.time):
                yield frame

    too_long = Refusal("upload_frames", 413, f"The limit for an upload is {limits.upload_frames:,} frames.")
    with container:
        if not container.streams.video or container.streams.video[0].codec_context is None:
            raise InputError("The upload has no video track that can be decoded.")
        if container.streams.video[0].frames > limits.upload_frames:
            raise too_long
        transcript = service.model.recognizer.transcribe(Source("upload", frames()), settings)
    service.frames.inc(transcript.frames)
    return transcript
