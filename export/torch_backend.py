"""The PyTorch back end: eager on the CPU, and CUDA graphs under the stream scheduler on a GPU."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from signrt.export.graphs import Graph
from signrt.runtime import probes
from signrt.runtime.backends.contract import Backend, Request, Run, Scores, unpadded_inputs
from signrt.runtime.errors import BackendError
from signrt.runtime.gpu.driver import OUT_OF_MEMORY_ADVICE, CudaStream, Work
from signrt.runtime.gpu.programs import STEP, Program
from signrt.runtime.gpu.scheduler import Scheduler
from signrt.runtime.signature import NEXT, FixedTensor, ModelInfo, Signature

if TYPE_CHECKING:
    from signrt.export.exportable import Exportable

WARM_UP_RUNS = 3  # What PyTorch's notes on CUDA graphs advise.


def open_torch(checkpoint: "Exportable", request: Request) -> Backend:
    if request.gpu is not None and not torch.cuda.is_available():
        raise BackendError(
            f"PyTorch {torch.__version__} cannot use CUDA here. Install a build that suits the driver."
        )
    graphs = checkpoint.graphs(request.precision)
    if request.gpu is None:
        return EagerBackend(checkpoint.info, request, graphs)
    return Scheduler(checkpoint.info, request, TorchExecutor(graphs, request.gpu))


def probe_torch(gpu: int | None) -> str:
    device = "cpu" if gpu is None else f"cuda:{gpu}"
    frames = torch.from_numpy(probes.INPUT).to(device)
    probes.check_doubled(torch.conv2d(frames, frames.new_full((1, 1, 1, 1), 2)).cpu().numpy())
    return f"{torch.__version__} ran a test on {device}"


class EagerBackend:
    device_name, overlap = "cpu", 0

    def __init__(self, info: ModelInfo, request: Request, graphs: dict[str, Graph]) -> None:
        self.info, self.layouts, self.graphs = info, request.layouts(info), graphs
        self.environment = {
            "PyTorch": str(torch.__version__),
            "CPU instructions": torch.backends.cpu.get_cpu_capability(),
        }
        if request.threads:
            torch.set_num_threads(request.threads)

    def open_lane(self) -> "EagerLane":
        return EagerLane(self)

    def close(self) -> None:
        self.graphs = {}


class EagerLane:
    def __init__(self, backend: EagerBackend) -> None:
        self._backend = backend
        backbone, step = backend.graphs["backbone"], backend.graphs["step"]
        state = (spec.fixed(backend.layouts[0].dimensions) for spec in backbone.signature.state)
        self._state = {
            tensor.name: torch.zeros(tensor.shape, dtype=getattr(torch, tensor.dtype)) for tensor in state
        }
        memory = step.signature.fixed(STEP.dimensions).get("memory")
        self._memory = torch.zeros(memory.shape if memory else 0)

    @torch.inference_mode()
    def submit(self, run: Run) -> Callable[[], Scores]:
        info, graphs = self._backend.info, self._backend.graphs
        inputs = {name: torch.from_numpy(array) for name, array in unpadded_inputs(run, info).items()}
        encoded = graphs["backbone"].module(inputs | self._state)
        self._state = {name: encoded[NEXT + name] for name in self._state}
        priors = run.priors().astype(np.float32)
        scores = Scores(np.empty((len(priors), len(info.classes)), np.float32), np.empty_like(priors))
        for row, starts_clip in enumerate(run.clip_starts):
            stepped = graphs["step"].module(
                {
                    "features": encoded["features"][row : row + 1],
                    "prior": torch.from_numpy(priors[row : row + 1]),
                    "memory": torch.zeros_like(self._memory) if starts_clip else self._memory,
                }
            )
            self._memory = stepped.get(NEXT + "memory", self._memory)
            for name, array in scores._asdict().items():
                if array.size:
                    array[row] = stepped[name].numpy()
        return lambda: scores


def exact_cudnn() -> Any:
    """cuDNN with its kernel search on and TF32, which would pass for FP32, off."""
    return torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False)


def device_view(address: int, tensor: FixedTensor, device: torch.device) -> Tensor:
    """A tensor on memory that the scheduler owns."""
    interface = {
        "shape": tensor.shape,
        "typestr": np.dtype(tensor.dtype).str,
        "data": (address, False),
        "version": 2,
    }
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=device)


class TorchExecutor:
    def __init__(self, graphs: dict[str, Graph], gpu: int) -> None:
        self._graphs, self._device = graphs, torch.device("cuda", gpu)
        cudnn_version = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
        self.environment = {"PyTorch": str(torch.__version__), "cuDNN": str(cudnn_version)}
        self._captured: list[torch.cuda.CUDAGraph] = []
        self._pools: dict[int, Any] = {}  # Graphs of one stream never overlap, so they can share memory.

    @contextmanager
    def _on(self, stream: CudaStream) -> Iterator[None]:
        try:
            with torch.cuda.device(self._device):
                external = torch.cuda.ExternalStream(stream.handle)  # type: ignore[no-untyped-call]
                with torch.cuda.stream(external):
                    yield
        except torch.OutOfMemoryError as error:
            raise BackendError(f"The GPU ran out of memory. {OUT_OF_MEMORY_ADVICE}") from error
        except RuntimeError as error:
            raise BackendError(f"PyTorch failed on {self._device}: {error}") from error

    def signature(self, role: str) -> Signature:
        return self._graphs[role].signature

    def load(self, program: Program, addresses: Mapping[str, int], stream: CudaStream) -> Work:
        graph = self._graphs[program.role]
        tensors = graph.signature.fixed(program.dimensions)

        @torch.no_grad()
        def enqueue() -> None:
            with exact_cudnn():
                for name, value in module(inputs).items():
                    views[name].copy_(value)

        with self._on(stream):
            # Tensor cores want channels last; a convolution follows its weights' layout.
            module = graph.module.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            views = {
                name: device_view(address, tensors[name], self._device) for name, address in addresses.items()
            }
            inputs = {spec.name: views[spec.name] for spec in graph.signature.inputs}
            for _ in range(WARM_UP_RUNS):
                enqueue()
        stream.synchronize()
        return enqueue

    def capture(self, stream: CudaStream, work: Work) -> Work:
        # PyTorch must do the capturing, because its allocator has to reserve the graph's memory.
        with self._on(stream):
            graph = torch.cuda.CUDAGraph()
            pool = self._pools.setdefault(stream.handle, torch.cuda.graph_pool_handle())
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
            self._captured.append(graph)
            external = torch.cuda.current_stream()

        def replay() -> None:
            with torch.cuda.stream(external):
                graph.replay()

        return replay

    def close(self) -> None:
        while self._captured:
            self._captured.pop().reset()
        self._graphs = {}
