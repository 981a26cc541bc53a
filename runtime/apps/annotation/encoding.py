"""Writes pictures as the kind of MP4 that every player opens."""

from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from typing import IO

import av
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from signrt.runtime.arrays import Pixels
from signrt.runtime.media.conversion import BT709
from signrt.runtime.settings import DEFAULT_FPS

TICK = Fraction(1, 90_000)  # Every common frame rate has a period of a whole number of these, or nearly.
# Without B-frames, packets come out in the order of their pictures. The short look-ahead saves memory at 4K.
ENCODING = {"crf": "20", "preset": "superfast", "bf": "0"}


def write_mp4(file: IO[bytes], pictures: Iterable[tuple[Pixels, float]], period: float) -> None:
    """Encode H.264 in 8-bit YUV 4:2:0.

    Args:
        file: An empty binary file.
        pictures: At least one RGB uint8 picture [height, width, 3], all of one even size, each with its time in
            seconds. The video starts at the first.
        period: How many seconds a lone picture lasts. Otherwise the last lasts as long as the one before it.
    """
    pictures = iter(pictures)
    first = next(pictures)
    origin = first[1]
    container = av.open(file, "w", format="mp4")
    try:
        stream = container.add_stream("libx264", round(DEFAULT_FPS), ENCODING)
        context = stream.codec_context
        context.height, context.width = first[0].shape[:2]
        context.pix_fmt = "yuv420p"
        context.time_base = TICK
        context.colorspace = context.color_primaries = context.color_trc = BT709
        context.color_range = ColorRange.MPEG
        reformatter = VideoReformatter()
        latest = -1
        duration = round(period / TICK)

        def mux(frame: av.VideoFrame | None) -> None:
            for packet in stream.encode(frame):
                packet.duration = duration  # Only the last one's is kept; the others follow from the times.
                container.mux(packet)

        for picture, time in chain([first], pictures):
            frame = reformatter.reformat(
                av.VideoFrame.from_ndarray(picture, "rgb24"),
                format="yuv420p",
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
            )
            stamp = max(round((time - origin) / TICK), latest + 1)  # MP4 cannot repeat a time.
            if latest >= 0 and stamp > latest + 1:
                duration = stamp - latest
            frame.pts = latest = stamp
            frame.time_base = TICK
            mux(frame)
        mux(None)
    except BaseException:
        with suppress(OSError, av.FFmpegError):  # The first error is the one to report.
            container.close()
        raise
    container.close()
