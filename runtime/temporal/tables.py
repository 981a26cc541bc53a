"""Index tables that tell the backbone which frames each temporal level reads and keeps.

A level's frames are lined up as [zero frame, kept frames, new frames]. Row r of its `taps` table holds the
positions of output r's neighbours, with 0 for a neighbour outside the clip. Its `keep` table holds the
positions that become the next chunk's kept frames. A level's outputs are the next level's new frames.
"""

from collections import deque
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

IndexTable = NDArray[np.int32]


@dataclass(frozen=True)
class ChunkLayout:
    """The most that one chunk can hold. Back ends with fixed shapes compile one program for each layout.

    Attributes:
        name: What engine files and reports call it.
        frames: How many new frames it takes.
        rows: How many outputs each level can compute.
        kept: How many frames each level hands on to the next chunk.
    """

    name: str
    frames: int
    rows: tuple[int, ...]
    kept: tuple[int, ...]

    @property
    def dimensions(self) -> dict[str, int]:
        """The size of each named dimension in the backbone's signature."""
        rows = {f"rows_{level}": count for level, count in enumerate(self.rows)}
        kept = {f"kept_{level}": count for level, count in enumerate(self.kept)}
        return {"frames": self.frames, **rows, **kept}

    def holds(self, plan: "ChunkPlan") -> bool:
        """Whether a chunk with this plan fits."""
        fits = (len(taps) <= rows for taps, rows in zip(plan.taps, self.rows, strict=True))
        return plan.frames <= self.frames and all(fits)


@dataclass(frozen=True)
class ChunkPlan:
    """What the backbone does for one chunk.

    Attributes:
        frames: How many new frames it takes.
        taps: For each level, the positions that its outputs read, [outputs, depth].
        keep: For each level, the positions that it hands on to the next chunk, [kept].
    """

    frames: int
    taps: tuple[IndexTable, ...]
    keep: tuple[IndexTable, ...]

    @property
    def outputs(self) -> int:
        """How many frames leave the backbone."""
        return len(self.taps[-1])

    @property
    def tables(self) -> dict[str, IndexTable]:
        """The tables under the names of the backbone's inputs."""
        taps = {f"taps_{level}": table for level, table in enumerate(self.taps)}
        return taps | {f"keep_{level}": table for level, table in enumerate(self.keep)}


class Planner(Protocol):
    """Plans the chunks of one sequence of frames, in which clips follow one another."""

    margin: int  # Black frames that the sequence must have on each side of a clip.

    def end_clip(self, end: int) -> None:
        """Say that a clip ends before frame number `end`, which may not have been planned yet."""

    def advance(self, frames: int) -> ChunkPlan:
        """Plan a chunk that takes this many new frames."""


def stream_layout(depths: tuple[int, ...], frames: int, rows: int) -> ChunkLayout:
    """The layout for chunks of `frames` new frames, with up to `rows` outputs at each level."""
    return ChunkLayout(f"x{frames}", frames, (rows,) * len(depths), tuple(depth - 1 for depth in depths))


class StreamPlanner:
    """Computes each frame once at each level, as soon as its neighbours exist: the whole-clip result.

    Args:
        depths: How many frames each level reads for one output.
        capacity: The most outputs that a level may compute in one chunk.
    """

    margin = 0

    def __init__(self, depths: tuple[int, ...], capacity: int) -> None:
        self._depths = depths
        self._capacity = capacity
        self._arrived = [0] * (len(depths) + 1)  # Frames that have reached each level, and left the last.
        self._clip_edges = deque([0])

    def end_clip(self, end: int) -> None:
        """Say that a clip ends before frame number `end`, which may not have been planned yet."""
        self._clip_edges.append(end)

    def advance(self, frames: int) -> ChunkPlan:
        """Plan a chunk that takes this many new frames."""
        before = self._arrived.copy()
        new = frames
        self._arrived[0] += frames
        tables = []
        for level, depth in enumerate(self._depths):
            arrived = self._arrived[level]
            done = before[level + 1]
            edges = [edge for edge in self._clip_edges if edge <= arrived]
            rows = min(max(arrived - depth // 2, edges[-1]) - done, self._capacity)
            near_edges = tuple(edge - done for edge in edges if edge > done - depth // 2)
            tables.append(_stream_tables(depth, before[level] - done, new, rows, near_edges))
            self._arrived[level + 1] += rows
            new = rows
        while len(self._clip_edges) > 1 and self._clip_edges[1] <= self._arrived[-1]:
            self._clip_edges.popleft()
        taps, keep = zip(*tables, strict=True)
        return ChunkPlan(frames, taps, keep)


@lru_cache(maxsize=1024)
def _stream_tables(
    depth: int, waiting: int, new: int, rows: int, edges: tuple[int, ...]
) -> tuple[IndexTable, IndexTable]:
    """Frames are numbered from the first one to be output; `waiting` of them are among the kept frames."""
    centres = np.arange(rows)[:, None]
    neighbours = centres + np.arange(depth) - depth // 2
    same_clip = np.searchsorted(edges, neighbours, "right") == np.searchsorted(edges, centres, "right")
    taps = np.where(same_clip, neighbours + depth - waiting, 0)
    return taps.astype(np.int32), np.arange(1 + new, depth + new, dtype=np.int32)


def sliding_layout(span: int, frames: int) -> ChunkLayout:
    """A classifier's layout: `frames` new frames, and one output that reads the latest `span`."""
    return ChunkLayout(f"x{frames}", frames, (1,), (max(span - 1, 1),))  # A level keeps at least one frame.


@lru_cache(maxsize=64)
def sliding_plan(span: int, new: int, is_full: bool) -> ChunkPlan:
    """A classifier's chunk: one output, once there are `span` frames, which reads the latest of them."""
    (kept,) = sliding_layout(span, new).kept
    line = np.arange(1 + kept + new, dtype=np.int32)
    return ChunkPlan(new, (line[None, -span:][: int(is_full)],), (line[-kept:],))
