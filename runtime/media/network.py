"""Frames from a URL. A live stream that drops is opened again; a video with an end is played once."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import av
import numpy as np
from av.container import InputContainer

from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.media.frames import Frame
from signrt.runtime.media.playback import paced
from signrt.runtime.media.video import DURATION_SLACK, read_container

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Patience:
    """How long to wait for a network source. All values are in seconds.

    Attributes:
        to_open: For a connection to be made.
        to_read: For more data, before a silent stream counts as dropped.
        first_pause: Before the first try to reconnect. Each later pause is twice the last.
        longest_pause: Where that doubling stops.
        to_return: For a dropped stream to send a frame again.
    """

    to_open: float = 10.0
    to_read: float = 5.0
    first_pause: float = 0.5
    longest_pause: float = 8.0
    to_return: float = 60.0


def is_url(source: str) -> bool:
    """Whether `source` is a URL of a kind that can be read."""
    return re.match(r"(rtsps?|rtmps?|https?)://", source, re.IGNORECASE) is not None


def stream_name(url: str) -> str:
    """What messages call a stream. Only the host is named, as any other part of a URL can hold a password."""
    # With an @ after the first /, ? or #, what looks like the host may be a piece of an unescaped password.
    match = re.fullmatch(r"\w+://(?:[^/?#]*@)?([\w.-]+|\[[\w:.]+\])(?::\d+)?(?:[/?#][^@]*)?", url)
    return f"The stream from {match[1]}" if match else "The stream"


class NetworkStream:
    """Iterate to get a URL's frames. Their times count from the first, and go on rising after a reconnection.

    Args:
        url: An RTSP, RTMP or HTTP address.
        patience: The time limits.
        stopped: Ends the frames when it is set.
        announce: Is given a sentence when the stream drops, and another when it is back. Both are logged too.

    Raises:
        InputError: The first connection fails, a video with an end is cut short, or a live stream stays away.
    """

    def __init__(
        self, url: str, patience: Patience, stopped: threading.Event, announce: Callable[[str], None]
    ) -> None:
        self._url = url
        self._name = stream_name(url)
        self._patience = patience
        self._stopped = stopped
        self._announce = announce
        self._has_ended = False
        self._is_live = False
        self._opening_picture: Pixels | None = None
        self._last_time: float | None = None
        self._last_arrival = 0.0
        self._dropped_at: float | None = None

    def __iter__(self) -> Iterator[Frame]:
        pause = self._patience.first_pause
        while True:
            cause = f"{self._name} has no frames."
            try:
                yield from self._read_connection()
            except InputError as error:
                if not self._is_live:
                    raise
                cause = str(error)
            if self._has_ended or self._stopped.is_set():
                return
            if not self._is_live:
                raise InputError(cause)
            if self._dropped_at is None:
                self._dropped_at = time.monotonic()
                pause = self._patience.first_pause
                self._say(f"{self._name} dropped. Reconnecting for up to {self._patience.to_return:g} s.")
            time_left = self._dropped_at + self._patience.to_return - time.monotonic()
            if time_left <= 0:
                raise InputError(f"{cause} It has not come back within {self._patience.to_return:g} s.")
            if self._stopped.wait(min(pause, time_left)):
                return
            pause = min(2 * pause, self._patience.longest_pause)

    def _say(self, message: str) -> None:
        log.warning("%s", message)
        self._announce(message)

    def _open(self) -> InputContainer:
        timeouts = (self._patience.to_open, self._patience.to_read)
        try:
            container: InputContainer = av.open(
                self._url, "r", options={"rtsp_transport": "tcp"}, timeout=timeouts
            )
        except av.FFmpegError as error:  # Its own text holds the whole URL.
            reason = "it does not answer" if isinstance(error, av.ExitError) else error.strerror
            raise InputError(f"{self._name} cannot be opened: {reason}.") from None
        return container

    def _read_connection(self) -> Iterator[Frame]:
        with self._open() as container:
            frames = read_container(container, self._name, low_delay=True)
            has_end = _has_known_end(container)
            if has_end or container.format.name == "hls":  # These arrive faster than they play.
                frames = paced(frames, self._stopped)
            if not has_end:
                yield from self._continued(frames, may_be_file=self._may_be_file(container))
                return
            # A broadcast that is over can turn into a video of itself, which must not be read a second time.
            if not self._is_live:
                yield from _to_stated_end(frames, container)
            self._has_ended = True

    def _may_be_file(self, container: InputContainer) -> bool:
        """Whether this could be a stored video that a web server sends without saying how long it is."""
        return self._url.lower().startswith("http") and container.format.name != "mpjpeg"

    def _continued(self, frames: Iterator[Frame], may_be_file: bool) -> Iterator[Frame]:
        """One connection's frames, with times that follow the last connection's by the length of the outage."""
        offset = None
        for frame in frames:
            if offset is None:
                if may_be_file and self._starts_over(frame):
                    self._say(f"{self._name} sends the same video again, so it has ended.")
                    self._has_ended = True
                    return
                offset = self._resume()
            self._last_time = offset + frame.time
            self._last_arrival = time.monotonic()
            yield frame._replace(time=self._last_time)

    def _starts_over(self, first_frame: Frame) -> bool:
        """Whether this connection opens with exactly the picture that the last one did, as no camera would."""
        earlier = self._opening_picture
        self._opening_picture = first_frame.load()
        return earlier is not None and np.array_equal(earlier, self._opening_picture)

    def _resume(self) -> float:
        """Note that a connection has given its first frame, and return the time that this frame gets."""
        self._is_live = True
        self._dropped_at = None
        if self._last_time is None:
            return 0.0
        outage = time.monotonic() - self._last_arrival
        self._say(f"{self._name} is back after {outage:.1f} s.")
        return self._last_time + outage


def _to_stated_end(frames: Iterator[Frame], container: InputContainer) -> Iterator[Frame]:
    """Pass the frames on. FFmpeg calls the close of a download of unknown size an error, even at the video's end."""
    reached = 0.0
    try:
        for frame in frames:
            reached = frame.time
            yield frame
    except InputError:
        duration = (container.duration or 0) / av.time_base
        if _has_size(container) or not reached or reached < duration - DURATION_SLACK:
            raise


def _has_size(container: InputContainer) -> bool:
    # The size of an HLS source is only that of its playlist.
    return container.format.name not in ("hls", "rtsp") and (container.size or 0) > 0


def _has_known_end(container: InputContainer) -> bool:
    """Whether the source states its length, in bytes or in seconds. A live one can state neither."""
    if container.format.name == "mpjpeg":  # Always live, although some cameras claim a huge length.
        return False
    return _has_size(container) or (container.duration or 0) > 0
