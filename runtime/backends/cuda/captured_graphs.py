"""The scheduler's fixed device memory, and the CUDA graphs that are captured on it."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from signrt.runtime.backends.cuda.driver import Context, CudaStream, Work
from signrt.runtime.backends.cuda.packed_tensors import PackedTensors
from signrt.runtime.errors import BackendError
from signrt.runtime.model.signature import NEXT, FixedTensor, Signature
from signrt.runtime.results import Scores
from signrt.runtime.temporal.tables import ChunkLayout

log = logging.getLogger(__name__)
# Each launch lets go of the GIL, so steps are launched in groups. The known answers' clip must hold a whole group.
STEPS_IN_GROUP = 4


@dataclass(frozen=True)
class Program:
    """One graph at fixed shapes."""

    role: str
    shape_name: str
    dimensions: Mapping[str, int]

    @classmethod
    def backbone(cls, layout: ChunkLayout) -> "Program":
        """The backbone at one layout's shapes."""
        return cls("backbone", layout.name, layout.dimensions)


STEP = Program("step", "x1", {"batch": 1})


class ProgramRunner(Protocol):
    """What differs between TensorRT and PyTorch. Its methods are called with the CUDA context current."""

    environment: dict[str, str]  # The library's version, and the hash of each engine loaded so far.

    def signature(self, role: str) -> Signature:
        """The inputs and outputs of the "backbone" or the "step"."""

    def load(self, program: Program, addresses: Mapping[str, int], stream: CudaStream) -> Work:
        """Bind a program to these addresses for good, warm it up, and return what enqueues it."""

    def capture(self, stream: CudaStream, work: Work) -> Work:
        """Return a replay of `work`. After a BackendError, the stream is no longer capturing."""

    def close(self) -> None:
        """Release what was loaded. The streams are idle by then."""


def zeroed_memory(context: Context, stream: CudaStream, size: int) -> int:
    """Warm-up runs read it, and zero is a valid index in every table."""
    address = context.device_memory(size)
    stream.zero(address, size)
    return address


def capture_each(runner: ProgramRunner, stream: CudaStream, works: Sequence[Work]) -> list[Work]:
    """A replay of each piece of work, or the work itself where its capture fails.

    Any thread of the host program invalidates a capture by synchronising the whole device, as
    `torch.cuda.synchronize()` does. That must cost only speed.
    """
    replays = []
    failures = []
    for work in works:
        try:
            replays.append(runner.capture(stream, work))
        except BackendError as error:
            failures.append(str(error))
            replays.append(work)
    if failures:
        log.warning(
            "%d of %d CUDA graphs could not be captured, so their launches will be slower: %s",
            len(failures),
            len(works),
            failures[0],
        )
    return replays


class BackbonePrograms:
    """A replay for each layout. They run on one stream, so they share their memory."""

    def __init__(
        self, context: Context, stream: CudaStream, runner: ProgramRunner, layouts: tuple[ChunkLayout, ...]
    ):
        allocate = partial(zeroed_memory, context, stream)
        signature = runner.signature("backbone")
        # Frames come last, so that a short chunk uploads no unused ones.
        fed = sorted(
            (s for s in signature.inputs if s not in signature.state), key=lambda s: s.name == "frames"
        )
        self.packed_inputs = {
            layout: PackedTensors(spec.fixed(layout.dimensions) for spec in fed) for layout in layouts
        }
        largest = layouts[-1]
        state = PackedTensors(spec.fixed(largest.dimensions) for spec in signature.state)
        self.input_size = self.packed_inputs[largest].size
        self.state_size = state.size
        self.inputs, self.state, self.next_state = map(allocate, (self.input_size, state.size, state.size))
        self.features = allocate(signature.fixed(largest.dimensions)["features"].nbytes)
        shared = (
            {"features": self.features} | state.addresses(self.state) | state.addresses(self.next_state, NEXT)
        )
        # The largest is loaded first, so that the others fit in its scratch memory.
        largest_first = layouts[::-1]
        enqueues = []
        for layout in largest_first:
            addresses = shared | self.packed_inputs[layout].addresses(self.inputs)
            enqueues.append(runner.load(Program.backbone(layout), addresses, stream))
        self.replays = dict(zip(largest_first, capture_each(runner, stream, enqueues), strict=True))


class StepPrograms:
    """A replay for each row of a chunk, and for each group of rows: fetch a row, take a step, and file its results.

    Rows are copied in and out because TensorRT leaves a captured graph undefined once its context's
    addresses change.
    """

    def __init__(self, context: Context, stream: CudaStream, runner: ProgramRunner, rows: int) -> None:
        self.rows = rows
        self._stream = stream
        allocate = partial(zeroed_memory, context, stream)
        tensors: dict[str, FixedTensor] = runner.signature("step").fixed(STEP.dimensions)
        self.packed_results = PackedTensors(tensors[name] for name in Scores._fields if name in tensors)
        names = ("features", "prior", "memory", NEXT + "memory")
        sizes = [tensors[name].nbytes if name in tensors else 0 for name in names]
        self.row_size, self.prior_size, self.memory_size, _ = sizes
        bound = dict(zip(names, map(allocate, sizes), strict=True))
        result_size = self.packed_results.size
        result = allocate(result_size)
        self.memory = bound["memory"]
        self.features, self.priors, self.results = (
            allocate(rows * size) for size in (self.row_size, self.prior_size, result_size)
        )
        used = {name: address for name, address in bound.items() if name in tensors}
        enqueue = runner.load(STEP, used | self.packed_results.addresses(result), stream)

        def take_steps(these_rows: range) -> None:
            for row in these_rows:
                stream.copy(bound["features"], self.features + row * self.row_size, self.row_size)
                stream.copy(bound["prior"], self.priors + row * self.prior_size, self.prior_size)
                enqueue()
                stream.copy(self.memory, bound[NEXT + "memory"], self.memory_size)
                stream.copy(self.results + row * result_size, result, result_size)

        runs = [
            range(first, first + length)
            for length in (1, STEPS_IN_GROUP)
            for first in range(0, rows - length + 1, length)
        ]
        replays = capture_each(runner, stream, [partial(take_steps, run) for run in runs])
        self._replays = dict(zip(runs, replays, strict=True))

    def launch(self, clip_starts: Sequence[bool]) -> None:
        """Queue a step for each of the first rows, given whether the LSTM starts afresh there."""
        row = 0
        while row < len(clip_starts):
            if clip_starts[row]:
                self._stream.zero(self.memory, self.memory_size)
            run = range(row, min(row + STEPS_IN_GROUP, len(clip_starts)))
            if run not in self._replays or any(clip_starts[row + 1 : run.stop]):
                run = range(row, row + 1)
            self._replays[run]()
            row = run.stop
