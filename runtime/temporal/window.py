"""Window mode: each frame gets the features of the centre of its own W-frame clip.

Only the cone of values that the centre depends on is computed. A value whose reach stays inside the window
is the same in every window that holds it, so it is computed once and kept.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

import numpy as np

from signrt.runtime.errors import OptionError
from signrt.runtime.temporal.tables import ChunkLayout, ChunkPlan, IndexTable

MAX_WINDOW = 41


def check_window(window: int) -> None:
    """Raise an InputError unless a window can have this many frames."""
    if window % 2 == 0 or not 1 <= window <= MAX_WINDOW:
        raise OptionError(f"The window must be an odd number from 1 to {MAX_WINDOW}, not {window}.")


class WindowPlanner:
    """Plans window mode, in which each chunk takes one new frame.

    Args:
        depths: How many frames each level reads for one output.
        window: How many frames, centred on it, each frame is read from.
    """

    def __init__(self, depths: tuple[int, ...], window: int) -> None:
        check_window(window)
        self._depths = depths
        # Frames beyond the model's look-ahead cannot reach the centre.
        self.margin = min(window // 2, sum(depth // 2 for depth in depths))
        self._planned = 0
        self._clip_start = 0
        self._clip_ends: set[int] = set()

    @property
    def layout(self) -> ChunkLayout:
        """The one layout that holds all its chunks."""
        plan = _window_plan(self._depths, self.margin, full=True)
        name = f"window{2 * self.margin + 1}"
        return ChunkLayout(name, 1, tuple(map(len, plan.taps)), tuple(map(len, plan.keep)))

    def end_clip(self, end: int) -> None:
        """Say that a clip, with its black margin, ends before frame number `end`."""
        self._clip_ends.add(end)

    def advance(self, frames: int) -> ChunkPlan:
        """Plan the next chunk. `frames` must be 1."""
        assert frames == 1
        if self._planned in self._clip_ends:
            self._clip_ends.remove(self._planned)
            self._clip_start = self._planned
        self._planned += 1
        return _window_plan(self._depths, self.margin, self._planned - self._clip_start > 2 * self.margin)

    def plans_for_short_clip(self, length: int) -> Iterator[ChunkPlan]:
        """Plans that pad a clip with zeros at every level, as streaming does, instead of with black frames.

        A clip of at most `margin + 1` frames lies whole in each of its windows, and so gets streaming's result.
        """
        for newest in range(length + self.margin):
            first = self.margin - newest  # The clip's first frame, as an offset from the window's centre.
            yield _window_plan(self._depths, self.margin, first <= 0, range(first, first + length))


@lru_cache(maxsize=64)
def _window_plan(depths: tuple[int, ...], half: int, full: bool, clip: range | None = None) -> ChunkPlan:
    """Frames are named by their offset from the centre. Until the window is full, only shared values run.

    Offsets outside the window, or outside `clip` if there is one, read as zeros.
    """
    readable = {offset for offset in range(-half, half + 1) if clip is None or offset in clip}
    reaches = list(accumulate(depth // 2 for depth in depths))
    taps: list[IndexTable] = []
    keep = []
    # Inputs at offsets up to `shared` are shared; the newest of them is new.
    shared = half
    new = [half]
    for depth, reach in zip(depths, reaches, strict=True):
        # A level keeps at least one frame, even if no table points at it.
        kept = list(range(-shared, shared)) or [MAX_WINDOW]
        position = {offset: index for index, offset in enumerate([*kept, *new], 1)}
        keep.append([position[offset + 1] for offset in range(-shared, shared)] or [0])
        shared = half - reach
        cone = min(half, reaches[-1] - reach)
        is_last = len(taps) == len(depths) - 1
        newest_shared = [shared] if shared >= 0 and (full or not is_last) else []
        new = newest_shared + [offset for offset in range(-cone, cone + 1) if full and abs(offset) > shared]
        neighbours = range(-(depth // 2), depth // 2 + 1)
        rows = [[position[row + tap] if row + tap in readable else 0 for tap in neighbours] for row in new]
        taps.append(np.array(rows, np.int32).reshape(-1, depth))
    return ChunkPlan(1, tuple(taps), tuple(np.array(table, np.int32) for table in keep))
