"""Decodes a video track past damaged packets, and keeps account of the frames that they cost."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import av

type Packet = av.Packet[Any]  # Only the type stubs make it generic.

MAX_THREADS = 16  # The most that FFmpeg chooses by itself. Each holds one packet back.
MAX_DELAY = 4 * MAX_THREADS  # Packets by which threads and reordering can delay a frame, with room to spare.
MAX_REPLAY_BYTES = 64 << 20
# Other codecs have sound packets that show nothing, and so has interlaced video.
ONE_FRAME_A_PACKET = {"h264", "hevc", "vp9", "av1", "mjpeg"}


class Decoder:
    """Turns one track's packets into frames, reading on after damage as a player does.

    Decoding threads report an error some packets late, or not at all. So a frame counts as lost when its
    packet went in and no frame with that timestamp came out.

    Args:
        stream: The track.
        on_loss: Called with each lost frame's timestamp in seconds, or None if it has none.

    Attributes:
        packets: How many packets have gone in, or were passed by a seek.
        error: What FFmpeg said of the latest packet that it could not decode, if there was one.
    """

    def __init__(self, stream: av.VideoStream, on_loss: Callable[[float | None], None]) -> None:
        self.packets = 0
        self.error = ""
        self._stream = stream
        self._on_loss = on_loss
        self._awaited: deque[tuple[int, int]] = deque()  # Each packet's number and timestamp.
        self._first_pts: int | None = None
        self._last_pts: int | None = None
        self._expects_every_frame = stream.codec_context.codec.canonical_name in ONE_FRAME_A_PACKET
        self._replay: deque[list[Packet]] = deque()  # Recent runs of packets, each from a key frame.
        self._replay_bytes = 0

    def decode(self, packet: Packet) -> Iterator[av.VideoFrame]:
        """The frames that are ready once this packet has gone in."""
        self.packets += 1
        if packet.pts is not None and not packet.is_discard:
            self._awaited.append((self.packets, packet.pts))
        self._remember(packet)
        frames = self._send(packet)
        if frames is None and packet.pts is None:
            self._on_loss(None)
        yield from map(self._received, frames or [])
        self._give_up(before=self.packets - MAX_DELAY)

    def finish(self) -> Iterator[av.VideoFrame]:
        """The frames that the decoder still holds after the last packet."""
        yield from map(self._received, self._send(None) or [])
        if self._replay and any(self._is_to_come(pts) for _, pts in self._awaited):
            yield from self._decode_end_again()
        self._give_up(before=self.packets + 1)

    def stop(self) -> None:
        """Report the frames that were lost before the latest one, because no more will be asked for."""
        self._awaited = deque(entry for entry in self._awaited if not self._is_to_come(entry[1]))
        self._give_up(before=self.packets + 1)

    def _decode_end_again(self) -> Iterator[av.VideoFrame]:
        # An error while the threads are drained takes their good frames with it, and PyAV cannot drain twice.
        # Copies of a key frame push the last packets through the threads one at a time instead.
        self._stream.codec_context.flush_buffers()
        packets = [packet for run in self._replay for packet in run]
        for packet in [*packets, *[packets[0]] * MAX_THREADS, None]:
            for frame in self._send(packet) or []:
                if any(pts == frame.pts and self._is_to_come(pts) for _, pts in self._awaited):
                    yield self._received(frame)

    def _is_to_come(self, pts: int) -> bool:
        return self._last_pts is None or pts > self._last_pts

    def _remember(self, packet: Packet) -> None:
        runs = self._replay
        if packet.is_keyframe:
            runs.append([])
        if runs:
            runs[-1].append(packet)
            self._replay_bytes += packet.size
        while runs and (
            self._replay_bytes > MAX_REPLAY_BYTES or sum(map(len, runs)) - len(runs[0]) > MAX_DELAY
        ):
            self._replay_bytes -= sum(old.size for old in runs.popleft())

    def _send(self, packet: "Packet | None") -> list[av.VideoFrame] | None:
        try:
            return self._stream.codec_context.decode(packet)
        except av.FFmpegError as error:
            self.error = error.strerror or "it cannot be decoded"
            return None

    def _received(self, frame: av.VideoFrame) -> av.VideoFrame:
        with suppress(StopIteration):
            self._awaited.remove(next(entry for entry in self._awaited if entry[1] == frame.pts))
        if self._first_pts is None:
            self._first_pts = frame.pts
        self._last_pts = frame.pts
        if frame.interlaced_frame:
            self._expects_every_frame = False
        return frame

    def _give_up(self, before: int) -> None:
        while self._awaited and self._awaited[0][0] < before:
            _, pts = self._awaited.popleft()
            # A stream that was joined midway begins with packets that no player could show.
            has_begun = self._first_pts is not None and pts >= self._first_pts
            if self.error or (has_begun and self._expects_every_frame):
                self._on_loss(float(pts * (self._stream.time_base or 0)))
