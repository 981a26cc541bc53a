"""What the pipeline asks of a back end."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.errors import BackendError
from signrt.runtime.plan import Layout, Plan, sliding_layout, stream_layout
from signrt.runtime.signature import SPELLER, ModelInfo
from signrt.runtime.window import WindowPlanner

Pixels = NDArray[np.uint8]
# One frame for live use, a full chunk for files, and one between for short clips and tails.
GPU_CHUNK_SIZES = (1, 8, 32)
CPU_CHUNK_SIZE = 16


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Request:
    """One way to run a model. `gpu` is a CUDA device number, or None for the CPU."""

    gpu: int | None
    precision: str
    window: int | None = None
    threads: int | None = None  # None leaves it to the library, which counts physical cores.
    recheck: bool = False  # Run the known answers even if they have passed before.

    def layouts(self, info: ModelInfo) -> tuple[Layout, ...]:
        """From the smallest to the largest."""
        if info.family != SPELLER:  # A live frame, and a whole clip.
            return tuple(sliding_layout(info.span, frames) for frames in sorted({1, info.span}))
        if self.window is not None:
            return (WindowPlanner(info.temporal_depths, self.window).layout,)
        if self.gpu is None:  # Spare rows let a clip's last frames and its look-ahead leave in one run.
            return (stream_layout(info.temporal_depths, CPU_CHUNK_SIZE, rows=2 * CPU_CHUNK_SIZE),)
        return tuple(stream_layout(info.temporal_depths, size, rows=size) for size in GPU_CHUNK_SIZES)


@dataclass(frozen=True)
class Run:
    """One pass of the backbone, then one step for each frame that leaves it.

    A classifier's step has no prior, memory or attention: here they have no cells.
    """

    frames: Sequence[NDArray[Any]]
    plan: Plan
    clip_starts: Sequence[bool]  # For each output: whether the LSTM starts afresh there.
    priors: Callable[[], Pixels]  # [outputs, cells]. Called late, so that flow overlaps the backbone.


class Scores(NamedTuple):
    probabilities: NDArray[np.float32]  # [outputs, classes]
    attention: NDArray[np.float32] = np.empty((0, 0), np.float32)  # [outputs, cells]

    def checked(self, source: str) -> "Scores":
        if not np.isfinite(self.probabilities).all():
            raise BackendError(
                f"The model gave non-finite probabilities on {source}. "
                "If it overflows FP16, use --precision fp32; otherwise its weights are damaged."
            )
        return self


class Lane(Protocol):
    """The state of one sequence of frames. Its memory goes back to the back end when it is dropped."""

    def submit(self, run: Run) -> Callable[[], Scores]:
        """Start a run. The function returned waits for its scores, which are the caller's to keep."""


class Backend(Protocol):
    """A loaded model. Lanes may be opened and used from any thread, each by one thread at a time."""

    info: ModelInfo
    layouts: tuple[Layout, ...]
    device_name: str
    environment: dict[str, str]  # The libraries and hardware that its arithmetic depends on.
    overlap: int  # How many runs may be left unfinished while the next is prepared.

    def open_lane(self) -> Lane: ...

    def close(self) -> None: ...


def unpadded_inputs(run: Run, info: ModelInfo) -> dict[str, NDArray[Any]]:
    """Backbone inputs for back ends that take any shape. Idle levels get one row: kernels dislike none."""
    frames = np.stack(run.frames) if run.frames else np.zeros((1, *info.frame_shape), np.uint8)
    tables = {
        name: table if len(table) else np.zeros((1, *table.shape[1:]), np.int32)
        for name, table in run.plan.tables.items()
    }
    return {"frames": frames, **tables}
