"""Takes frames from a camera, a network stream or a file, on a thread, and keeps only the newest."""

import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import cv2
import numpy as np

from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.media.frames import Frame, RateLimit
from signrt.runtime.media.network import NetworkStream, Patience, is_url
from signrt.runtime.media.opening import open_source
from signrt.runtime.media.playback import paced
from signrt.runtime.settings import Settings

WAITING_FRAMES = 2  # Rides out one slow frame, and bounds the lag.
CAMERA_SIZE = (640, 480)
USUAL_PATIENCE = Patience()


def check_source(source: str) -> None:
    """Raise an InputError unless this is a camera's number, a stream's URL or an existing path."""
    # Path.exists would raise for an over-long name, with that name in its error.
    if source.isdecimal() or is_url(source) or os.path.exists(source):  # noqa: PTH110
        return
    if re.search(r":/|@|\?.*=", source):  # A mistyped URL is not repeated, because it can hold a password.
        raise InputError(
            "The source is not an existing file, or a URL that starts with rtsp://, rtmp://, http:// "
            "or one of their secure forms."
        )
    raise InputError(f"{source} is not a camera number, a URL or an existing file.")


@dataclass(frozen=True)
class Interruption:
    """A break between frames: a network stream has dropped, or is back. `message` says which."""

    message: str


class Capture:
    """Iterate to get each (RGB picture [height, width, 3], time in seconds), and any Interruption between them.

    When the reader is slow, the oldest waiting frame is dropped. If the source fails, its error is raised
    after its last frame.

    Args:
        source: A camera's number, a URL or a path.
        fps: The most frames to keep in a second.
        keep_every: Only one of the source's frames in this many is considered.
        patience: How long to wait for a network source.

    Attributes:
        dropped: How many frames the reader was too slow for.
        limit: Chooses the frames. Replace it to change the rate.
    """

    def __init__(
        self, source: str, fps: float, keep_every: int = 1, patience: Patience = USUAL_PATIENCE
    ) -> None:
        self.dropped = 0
        self.limit = RateLimit(fps)
        self._source = source
        self._keep_every = keep_every
        self._patience = patience
        self._waiting: deque[tuple[Pixels, float] | Interruption] = deque()
        self._changed = threading.Condition()
        self._stopped = threading.Event()
        self._ended = False
        self._fault: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="signrt-capture", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        try:
            for frame in islice(self._frames(), None, None, self._keep_every):
                if self._stopped.is_set():
                    break
                if self.limit.admits(frame.time):
                    self._offer((frame.load(), frame.time))
        except Exception as error:  # Raised again in the reader's thread.
            self._fault = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify()

    def _offer(self, item: tuple[Pixels, float] | Interruption) -> None:
        with self._changed:
            self._waiting.append(item)
            places = [place for place, waiting in enumerate(self._waiting) if isinstance(waiting, tuple)]
            if len(places) > WAITING_FRAMES:
                del self._waiting[places[0]]
                self.dropped += 1
            self._changed.notify()

    def _announce(self, message: str) -> None:
        self._offer(Interruption(message))

    def _frames(self) -> Iterable[Frame]:
        if self._source.isdecimal():
            return _camera_frames(int(self._source))
        if is_url(self._source):
            return NetworkStream(self._source, self._patience, self._stopped, self._announce)
        return paced(open_source(self._source, Settings(fps=0)).frames, self._stopped)

    def __iter__(self) -> "Capture":
        return self

    def __next__(self) -> tuple[Pixels, float] | Interruption:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ended or self._stopped.is_set())
            if self._waiting:
                return self._waiting.popleft()
        raise self._fault or StopIteration

    def close(self) -> None:
        """Stop capturing. The frames that are waiting can still be read. Any thread may call it."""
        self._stopped.set()
        with self._changed:
            self._changed.notify()
        self._thread.join(0.5)  # Long enough for a camera to be let go; a stalled network is not waited for.


def _camera_frames(number: int) -> Iterator[Frame]:
    camera = cv2.VideoCapture(number)
    try:
        if not camera.isOpened():
            raise InputError(f"Camera {number} is missing, busy in another program, or not permitted.")
        camera.set(cv2.CAP_PROP_FRAME_WIDTH, CAMERA_SIZE[0])
        camera.set(cv2.CAP_PROP_FRAME_HEIGHT, CAMERA_SIZE[1])
        began = time.perf_counter()
        while True:
            read, picture = camera.read()
            if not read:
                raise InputError(f"Camera {number} stopped sending pictures. Is it still plugged in?")
            # Cameras misreport their rate and their clock, so frames are timed on arrival.
            yield Frame(partial(np.ascontiguousarray, picture[..., ::-1]), time.perf_counter() - began)
    finally:
        camera.release()
