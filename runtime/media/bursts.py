"""Samples a video or a folder of frames in bursts: short runs of pictures, spread over its length.

Sampling stops quietly at any fault. The reading that follows meets the same fault, and reports it.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import dropwhile, islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from signrt.runtime.arrays import Pixels
from signrt.runtime.cancellation import check_cancelled
from signrt.runtime.errors import InputError
from signrt.runtime.media.conversion import as_shown
from signrt.runtime.media.decoding import Packet
from signrt.runtime.media.pictures import list_frames, read_picture
from signrt.runtime.media.video import video_stream
from signrt.runtime.settings import DEFAULT_FPS, MAX_PIXELS, Settings

Bursts = Iterator[Iterator[Pixels]]

SAMPLED_SHARE = 0.025  # Of a clip's length, within the next two limits.
MIN_SECONDS = 6.0
MAX_SECONDS = 20.0
BURST_SECONDS = 0.6
# The seconds between a burst's pictures. A hand moves visibly in the least, and slides last over twice the most.
MIN_GAP = 0.13
MAX_GAP = 0.3
USUAL_PICTURES = 12  # A long burst widens its gaps to stay near this many pictures.
MIN_PICTURES = 4  # A burst of a slow video goes on until it has this many.
MAX_RATE = 240  # Frames a second. With it a burst ends even if the timestamps stand still.
MAX_SKIPPED_PACKETS = 600  # How far to look for a key frame after a seek, which in MPEG-TS lands anywhere.
FAULTS = (av.FFmpegError, InputError, OSError)


def folder_bursts(folder: Path, settings: Settings) -> Bursts:
    """Bursts of a folder's frames, from between the settings' start and end."""
    period = settings.frame_period
    with suppress(*FAULTS):
        timed = enumerate(list_frames(folder, quiet=True))
        paths = [
            path for index, path in timed if settings.start <= index * period < (settings.end or math.inf)
        ]
        starts, seconds = _plan(len(paths) * period)
        stride = math.ceil(_gap(seconds / len(starts)) / period)
        count = max(math.ceil(seconds / len(starts) / period / stride), MIN_PICTURES)
        for start in starts:
            yield _read_pictures(paths[round(start / period) :: stride][:count])


def _read_pictures(paths: list[Path]) -> Iterator[Pixels]:
    with suppress(*FAULTS):
        yield from map(read_picture, paths)


def video_bursts(
    open_container: Callable[[], InputContainer], settings: Settings, limit: int = MAX_PIXELS
) -> Bursts:
    """Bursts of a video's frames, from between the settings' start and end. Finish each before taking the next.

    A burst begins at a key frame, so that nothing is decoded only to reach it. A video with few key frames gets
    fewer and longer bursts, and one that cannot seek gets one, at its start.

    Args:
        open_container: Opens the video afresh.
        settings: They give the start and the end.
        limit: The most pixels that a frame may have.
    """
    with suppress(*FAULTS):
        with open_container() as container:
            video = _Video(container, settings, limit)
            starts, seconds = _plan(video.length)
            if len(starts) == 1 and not settings.start:
                yield video.burst(seconds)
                return
            targets = video.seek_targets([settings.start + start for start in starts])
            for target in targets:
                video.seek(target)
                yield video.burst(seconds / len(targets))
        if not targets:
            with open_container() as container:
                yield _Video(container, settings, limit).burst(seconds)


def _plan(length: float) -> tuple[list[float], float]:
    """When each burst of a clip should begin, and the seconds that they take together. Unknown lengths are 0."""
    if length <= MIN_SECONDS:
        return [0.0], length or MAX_SECONDS
    seconds = min(max(SAMPLED_SHARE * length, MIN_SECONDS), MAX_SECONDS)
    return np.linspace(0, length, round(seconds / BURST_SECONDS), endpoint=False).tolist(), seconds


def _gap(burst_seconds: float) -> float:
    return min(max(burst_seconds / USUAL_PICTURES, MIN_GAP), MAX_GAP)


class _Video:
    """An open video. Times are seconds from its first frame, and `length` is that of the part to be read."""

    def __init__(self, container: InputContainer, settings: Settings, limit: int) -> None:
        self._container = container
        self._stream = stream = video_stream(container, "The video")
        self._limit = limit
        self._start = settings.start
        self._end = settings.end or math.inf
        self._tick = float(stream.time_base or 1 / av.time_base)
        self._origin = stream.start_time or 0
        duration = (container.duration or 0) / av.time_base
        self.length = max(min(duration, self._end) - self._start, 0.0)
        stream.codec_context.options = {"max_pixels": str(limit)}
        stream.codec_context.thread_type = "AUTO"
        stream.codec_context.skip_frame = "NONREF"  # Most frames are passed over anyway.

    def seek(self, time: float) -> None:
        """Go to a key frame at or before `time`, or near it if the file has no index."""
        ticks = round(min(time / self._tick, 2**62))  # FFmpeg's times have 64 bits.
        self._container.seek(self._origin + ticks, stream=self._stream)

    def seek_targets(self, times: list[float]) -> list[float]:
        """Those of the times that lead to different key frames. Nothing is decoded."""
        by_key_frame: dict[float, float] = {}
        with suppress(av.FFmpegError):
            for time in times:
                self.seek(time)
                packets = islice(self._container.demux(self._stream), MAX_SKIPPED_PACKETS)
                key = next((packet for packet in packets if packet.is_keyframe), None)
                if key is not None and key.pts is not None:
                    by_key_frame.setdefault(self._time(key.pts), time)
        inside = [
            time for key, time in by_key_frame.items() if self._start <= key < self._end - BURST_SECONDS
        ]
        before = [time for key, time in by_key_frame.items() if key < self._start]
        # Decoding up to the start is worth its cost only if the part to be read has few key frames of its own.
        return inside if len(inside) > 2 else before[-1:] + inside

    def burst(self, seconds: float) -> Iterator[Pixels]:
        """Pictures from about the next `seconds` of the part to be read."""
        aspect = float(self._stream.sample_aspect_ratio or 1)
        first = None
        due = -math.inf
        taken = 0
        with suppress(*FAULTS):
            frames = dropwhile(lambda timed: self._start and timed[0] < self._start, self._timed_frames())
            for time, frame in islice(frames, math.ceil(seconds * MAX_RATE)):
                first = time if first is None else first
                if time >= self._end or (time > first + seconds and taken >= MIN_PICTURES):
                    return
                if time >= due:
                    due = time + _gap(seconds)
                    taken += 1
                    yield as_shown(frame, aspect, "The video", self._limit)

    def _timed_frames(self) -> Iterator[tuple[float, av.VideoFrame]]:
        period = 1 / float(self._stream.guessed_rate or DEFAULT_FPS)
        packets: Iterator[Packet] = self._container.demux(self._stream)
        failures = 0
        for index, packet in enumerate(dropwhile(lambda packet: not packet.is_keyframe, packets)):
            check_cancelled()
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                failures += 1
                if failures > MAX_RATE:
                    return
                continue
            for frame in frames:
                yield index * period if frame.pts is None else self._time(frame.pts), frame

    def _time(self, pts: int) -> float:
        return (pts - self._origin) * self._tick
