"""Gives a video's frames times that start at zero and never go back."""

import math


class Clock:
    """Times frames, in the order in which they are shown, from timestamps that may be untidy.

    Args:
        period: The seconds between frames that have no usable timestamp.
        keeps_stamps: Whether the first frame's time is its timestamp instead of zero.

    Attributes:
        time: The latest frame's time in seconds.
    """

    RESTART = 0.5  # Seconds. A shorter step back is a misplaced timestamp, and moves no later frame.
    MAX_REPEATS = 3  # A timestamp that is repeated more often than this has stuck.

    def __init__(self, period: float, keeps_stamps: bool = False) -> None:
        self.time = 0.0
        self._period = period
        self._keeps_stamps = keeps_stamps
        self._started = False
        self._origin: float | None = None
        self._first_stamp = -math.inf
        self._last_stamp = -math.inf
        self._repeats = 0
        self._origin_before_restart: float | None = None

    def advance(self, stamp: float | None) -> float:
        """The time of the next frame, whose timestamp is `stamp` seconds, or None if it has none."""
        first = max(stamp or 0.0, 0.0) if self._keeps_stamps else 0.0
        following = self.time + self._period if self._started else first
        self._started = True
        if stamp is None:
            self.time = following
            return self.time
        step = stamp - self._last_stamp
        self._last_stamp = stamp
        self._repeats = self._repeats + 1 if step == 0 else 0
        if self._origin_before_restart is not None and step > self.RESTART:
            self._origin = self._origin_before_restart  # It was one stray frame, as damage can leave.
        restarts = step < -self.RESTART or (step < 0 and stamp <= self._first_stamp)
        self._origin_before_restart = self._origin if restarts else None
        if self._origin is None or restarts:  # A clock restarts where files were joined.
            self._origin = stamp - following
            self._first_stamp = stamp
        stuck_for = self._repeats * self._period if self._repeats > self.MAX_REPEATS else 0.0
        self.time = max(self.time, stamp - self._origin + stuck_for)
        return self.time

    def place(self, stamp: float | None) -> float:
        """The time of a recent timestamp whose frame was not shown."""
        if stamp is None or self._origin is None:
            return self.time
        return max(stamp - self._origin, 0.0)
