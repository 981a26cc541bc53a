"""Takes frames from a camera, a network stream or a file, on a thread, and keeps only the newest."""

import re
import threading
import time
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from urllib.parse import urlsplit

import av
import cv2
import numpy as np

from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.media.frames import Frame, RateLimit
from signrt.runtime.media.opening import open_source
from signrt.runtime.media.video import LENIENT, read_container
from signrt.runtime.settings import Settings

WAITING_FRAMES = 2  # Rides out one slow frame, and bounds the lag.
CAMERA_SIZE = (640, 480)
NETWORK_TIMEOUTS = (10.0, 5.0)  # Seconds to open, and to read.


def check_source(source: str) -> None:
    """Raise an InputError unless this is a camera's number, a stream's URL or an existing path."""
    if not (source.isdecimal() or _is_url(source) or Path(source).exists()):
        raise InputError(f"{source} is not a camera number, a URL or an existing file.")


def _is_url(source: str) -> bool:
    return re.match(r"(rtsps?|rtmps?|https?)://", source, re.IGNORECASE) is not None


class Capture:
    """Iterate to get (picture, time). When the reader is slow, the oldest waiting frame is dropped."""

    def __init__(self, source: str, fps: float, keep_every: int = 1) -> None:
        self.dropped = 0
        self.limit = RateLimit(fps)
        self._source = source
        self._keep_every = keep_every
        self._waiting: deque[tuple[Pixels, float]] = deque(maxlen=WAITING_FRAMES)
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
                    picture = frame.load()
                    with self._changed:
                        self.dropped += len(self._waiting) == WAITING_FRAMES
                        self._waiting.append((picture, frame.time))
                        self._changed.notify()
        except Exception as error:  # Raised again in the reader's thread.
            self._fault = error
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify()

    def _frames(self) -> Iterator[Frame]:
        if self._source.isdecimal():
            yield from _camera_frames(int(self._source))
        elif _is_url(self._source):
            yield from _network_frames(self._source)
        else:
            began = None
            for frame in open_source(self._source, Settings(fps=0)).frames:
                began = time.monotonic() if began is None else began
                self._stopped.wait(began + frame.time - time.monotonic())
                yield frame

    def __iter__(self) -> "Capture":
        return self

    def __next__(self) -> tuple[Pixels, float]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._ended or self._stopped.is_set())
            if self._waiting and not self._stopped.is_set():
                return self._waiting.popleft()
        raise self._fault or StopIteration

    def close(self) -> None:
        """Stop capturing. Any thread may call it."""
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


def _network_frames(url: str) -> Iterator[Frame]:
    name = f"The stream from {urlsplit(url).hostname}"  # The rest of a URL can hold a password.
    try:
        options = {"rtsp_transport": "tcp"}
        with av.open(url, "r", options=options, timeout=NETWORK_TIMEOUTS, **LENIENT) as container:
            if not container.streams.video:
                raise InputError(f"{name} has no video.")
            yield from read_container(container, name, low_delay=True)
    except av.FFmpegError as error:
        raise InputError(f"{name} cannot be opened: {error.strerror}.") from None
