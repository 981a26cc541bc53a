"""Plays stored frames at their own pace, as if they came from a camera."""

import threading
import time
from collections.abc import Iterable, Iterator

from signrt.runtime.media.frames import Frame

LONGEST_WAIT = 1.0  # Seconds. A paused recording, or a clock that jumps, can leave a gap of hours.


def paced(frames: Iterable[Frame], stopped: threading.Event) -> Iterator[Frame]:
    """Yield each frame when it is due, until `stopped` is set. A long gap is cut short, but no time is changed."""
    due = 0.0
    previous_time = None
    for frame in frames:
        if previous_time is None:
            due = time.monotonic()
        else:
            due += min(frame.time - previous_time, LONGEST_WAIT)
        previous_time = frame.time
        if stopped.wait(due - time.monotonic()):
            return
        yield frame
