"""Notices other programs that take the CPU while a benchmark runs."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from signrt.bench.reporting.machine import has_psutil

BUSY_SHARE = 0.1
SHORTEST_SECONDS = 0.3  # The system counts in hundredths of a second, so a shorter look is mostly rounding.


def core_seconds() -> tuple[float, float] | None:
    """The seconds that our cores have been idle, and their seconds in all. None if the system does not tell."""
    if sys.platform == "linux":
        ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
        lines = (line.split() for line in Path("/proc/stat").read_text().splitlines())
        # The columns are user, nice, system, idle, iowait, irq, softirq, and steal: the time of other guests.
        ticks = [[int(count) for count in counts[:8]] for name, *counts in lines if name in ours]
        per_second = os.sysconf("SC_CLK_TCK")
        return sum(core[3] + core[4] for core in ticks) / per_second, sum(map(sum, ticks)) / per_second
    if not has_psutil():
        return None
    import psutil

    times = psutil.cpu_times()
    return times.idle, times.user + times.system + times.idle


class OtherLoad:
    """How much of the CPU other processes take.

    Attributes:
        worst: Their largest share of our cores in any stretch that was watched, from 0 to 1. None if not known.
    """

    def __init__(self) -> None:
        self.worst: float | None = None

    @property
    def is_busy(self) -> bool:
        """Whether they took enough to spoil the figures."""
        return self.worst is not None and self.worst > BUSY_SHARE

    @contextmanager
    def watch(self) -> Iterator[None]:
        """Watch a stretch in which all of the benchmark's own work is done by this process."""
        began = time.perf_counter()
        own_before = time.process_time()
        before = core_seconds()
        yield
        after = core_seconds()
        if before is None or after is None or time.perf_counter() - began < SHORTEST_SECONDS:
            return
        idle = after[0] - before[0]
        total = after[1] - before[1]
        if total > 0:  # Some sandboxes' counters stand still.
            others = total - idle - (time.process_time() - own_before)
            self.worst = max(self.worst or 0.0, others / total)

    def glance(self) -> None:
        """Watch for a moment while the benchmark does nothing."""
        with self.watch():
            time.sleep(1.1 * SHORTEST_SECONDS)
