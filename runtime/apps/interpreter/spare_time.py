"""The time that a model has left between live frames, and how its streams share it."""

import math
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from statistics import median
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

SLOWDOWN = 2.0  # A frame takes about this many times as long beside a preview, as they share the processor.
MAX_LOAD = 0.4  # The share of the time that frames may take alone. Slowed by a preview, they still keep up.
MIN_IDLE = 0.1  # Of a period. A frame that comes sooner than this after the last reply was already waiting.
MAX_PLAYBACK_SPEED = 2.0  # Frames that come faster than this, by their own times, have no signer waiting.
REPLY_WITHIN = 0.7  # Of a period. A reply may wait this long for a preview, and still precede the next frame.
SAMPLES = 5


class FramePace:
    """How often one stream's frames come, and what they cost, over the latest few.

    Attributes:
        period: The seconds between arrivals, or 0 until two frames have come.
        arrived: When the latest frame came, by the clock of `SpareTime`.
        replied: When its reply was ready. Whoever makes the reply sets this.
        is_live: Whether that frame was waited for, and came at about the pace of a camera.
        estimated_cost: The seconds that a frame is taken to cost until the model has given a result.
    """

    def __init__(self) -> None:
        self.period = 0.0
        self.arrived = -math.inf
        self.replied = -math.inf
        self.is_live = False
        self.estimated_cost = 0.0
        self._frame_time: float | None = None
        self._intervals: deque[float] = deque(maxlen=SAMPLES)
        self._full_costs: deque[float] = deque(maxlen=SAMPLES)
        self._latest_cost = 0.0

    def add(self, frame_time: float, arrived: float, cost: float, gave_result: bool) -> None:
        """Count a frame.

        Args:
            frame_time: When it was taken, by its source's clock.
            arrived: When work on it began.
            cost: The seconds that it takes to read with no preview running.
            gave_result: False while the look-ahead is filling. Such frames cost less than later ones will.
        """
        if self._frame_time is not None:
            self._intervals.append(arrived - self.arrived)
            self.period = median(self._intervals)
            was_awaited = arrived - self.replied > MIN_IDLE * self.period
            self.is_live = was_awaited and frame_time - self._frame_time <= MAX_PLAYBACK_SPEED * self.period
        self._frame_time = frame_time
        self.arrived = arrived
        self._latest_cost = cost
        if gave_result:
            self._full_costs.append(cost)

    def load(self, now: float) -> float:
        """The share of the time that this stream's frames take. It is 0 once they have stopped coming."""
        if now - self.replied > SAMPLES * self.period or not self.period:
            return 0.0
        usual_cost = median(self._full_costs) if self._full_costs else self.estimated_cost
        return max(usual_cost, self._latest_cost) / self.period


class SpareTime:
    """What the streams of one model leave of the machine. Their previews take turns in it, on one thread."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "signrt-preview")
        self._busy_until = -math.inf
        self._streams: WeakSet[FramePace] = WeakSet()
        self._lock = threading.Lock()

    def now(self) -> float:
        """The time in seconds, on the clock that all pacing uses."""
        return perf_counter()

    def add_frame(self, pace: FramePace, frame_time: float, arrived: float, gave_result: bool) -> bool:
        """Count a frame that has just been read, and return whether there is room for a preview of it.

        Args:
            pace: Its stream's. The other arguments are those of `FramePace.add`.
        """
        now = self.now()
        cost = (now - arrived) / (SLOWDOWN if self.was_busy_since(arrived) else 1)
        with self._lock:
            self._streams.add(pace)
            pace.add(frame_time, arrived, cost, gave_result)
            pace.replied = now
            return pace.is_live and sum(stream.load(now) for stream in self._streams) <= MAX_LOAD

    def was_busy_since(self, time: float) -> bool:
        """Whether a preview has been running at any moment since `time`."""
        return self._busy_until > time

    def submit[T](self, work: Callable[[], T]) -> Future[T]:
        """Call `work` on the preview thread, after the work that was submitted before it."""

        def run() -> T:
            self._busy_until = math.inf
            try:
                return work()
            finally:
                self._busy_until = self.now()

        return self._thread.submit(run)

    def wait(self, job: Future[Any], deadline: float) -> None:
        """Return when `job` is done or `now` reaches `deadline`, whichever is first."""
        wait([job], max(deadline - self.now(), 0))

    def drain(self) -> None:
        """Wait for the previews that have been submitted, so that the model can be closed."""
        self._thread.submit(lambda: None).result()


_BY_MODEL: WeakKeyDictionary[object, SpareTime] = WeakKeyDictionary()


def spare_time_of(model: object) -> SpareTime:
    """The SpareTime that all streams of an open model share."""
    return _BY_MODEL.setdefault(model, SpareTime())


def expected_wait(frame_seconds: float, preview_seconds: float, period: float) -> float:
    """The mean seconds from a frame to a preview of it, for one stream. Infinite if there is no room for any.

    Args:
        frame_seconds: What a frame costs.
        preview_seconds: What a preview costs.
        period: The seconds between frames.
    """
    load = frame_seconds / period
    if load > MAX_LOAD:
        return math.inf
    if frame_seconds + preview_seconds <= REPLY_WITHIN * period:
        return frame_seconds + preview_seconds
    # A frame waits for half of the preview that is running, on average, and then for the whole of the next.
    return 1.5 * preview_seconds / (1 - load) + period / 2
