"""What the pipeline asks of a back end, and what a back end asks of a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.arrays import Pixels
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.bundle.known_answers import KnownAnswers
from signrt.runtime.model.families import find_family
from signrt.runtime.model.family import Family
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.results import Scores
from signrt.runtime.temporal.tables import ChunkLayout, ChunkPlan


@dataclass(frozen=True)
class BackendConfig:
    """One way to run a model.

    Attributes:
        gpu: A CUDA device number, or None for the CPU.
        precision: "fp32", "fp16", "bf16" or "int8".
        window: Window mode's number of frames, or None for streaming.
        threads: How many CPU threads to use. None leaves it to the library, which counts physical cores.
        recheck: Whether to run the known answers even if they have passed before.
    """

    gpu: int | None
    precision: str
    window: int | None = None
    threads: int | None = None
    recheck: bool = False

    @property
    def fixed_shapes(self) -> bool:
        """Whether chunks are padded to a few sizes, each with a program of its own. A GPU needs that."""
        return self.gpu is not None

    def layouts(self, info: ModelInfo) -> tuple[ChunkLayout, ...]:
        """The sizes of chunk that the back end must take for this model, from the smallest to the largest."""
        return find_family(info.family).layouts(info, self.window, self.fixed_shapes)


@dataclass(frozen=True)
class Chunk:
    """One pass of the backbone over some new frames, then one step for each frame that leaves it.

    Attributes:
        frames: The new frames, each of the model's `frame_shape`. There may be none.
        plan: The index tables for this pass.
        clip_starts: For each output, whether the LSTM starts afresh there.
        priors: Gives the outputs' motion priors, [outputs, cells]; a classifier's have no cells. It may wait
            for optical flow, so a back end calls it late, while the backbone is already running.
    """

    frames: Sequence[NDArray[Any]]
    plan: ChunkPlan
    clip_starts: Sequence[bool]
    priors: Callable[[], Pixels]


class StreamState(Protocol):
    """What a back end remembers about one sequence of frames. Dropping it gives its memory back."""

    def submit(self, chunk: Chunk) -> Callable[[], Scores]:
        """Start a chunk. The function returned waits for its scores, which are the caller's to keep."""

    def branch(self) -> "StreamState":
        """A copy that goes on from the chunks submitted so far. What either does later leaves the other alone."""


class Backend(Protocol):
    """A loaded model. Any thread may use it, and each stream state is used by one thread at a time.

    Attributes:
        info: The model.
        layouts: The sizes of chunk that it takes, from `BackendConfig.layouts`.
        device_name: What messages call its device.
        environment: The libraries and hardware that its arithmetic depends on, with their versions.
        overlap: How many chunks may be left unfinished while the next is prepared.
    """

    info: ModelInfo
    layouts: tuple[ChunkLayout, ...]
    device_name: str
    environment: dict[str, str]
    overlap: int

    def new_stream_state(self) -> StreamState:
        """The state for a sequence that has had no frames yet."""

    def close(self) -> None:
        """Release the model's memory."""


@runtime_checkable
class PinningBackend(Protocol):
    """A back end that takes frames faster from memory of its own, which the pipeline's workers copy them to."""

    def pin(self, frames: list[Pixels]) -> list[Pixels]:
        """Equal frames, for consecutive places in chunks. They must not be read once the back end is closed."""


class AnswerSource(Protocol):
    """What a back end was loaded from: a bundle, or a checkpoint."""

    def known_answers(self, precision: str) -> KnownAnswers | None:
        """The answers that this precision must reproduce; None for a bundle that was exported without them."""

    def fingerprint(self, precision: str) -> Mapping[str, str]:
        """Changes whenever the model or its answers do, and is quick to get."""


@runtime_checkable
class Model(AnswerSource, Protocol):
    """A bundle, or a checkpoint from `signrt.export.prepare`."""

    @property
    def family(self) -> Family:
        """The model's family, which is known without loading its weights."""

    def bundle(self, *precisions: str) -> Bundle:
        """A bundle with graphs in these precisions. A checkpoint is exported if it has to be."""


@runtime_checkable
class TorchModel(Model, Protocol):
    """A checkpoint, whose weights PyTorch can run as they are."""

    def open_torch(self, config: BackendConfig) -> Backend:
        """Load the weights on the torch back end."""


def unpadded_inputs(chunk: Chunk, info: ModelInfo) -> dict[str, NDArray[Any]]:
    """Backbone inputs for back ends that take any shape. Idle levels get one row, as kernels dislike none."""
    frames = np.stack(chunk.frames) if chunk.frames else np.zeros((1, *info.frame_shape), np.uint8)
    tables = {
        name: table if len(table) else np.zeros((1, *table.shape[1:]), np.int32)
        for name, table in chunk.plan.tables.items()
    }
    return {"frames": frames, **tables}
