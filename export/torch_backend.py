"""The PyTorch back end: eager on the CPU, and CUDA graphs under the stream scheduler on a GPU."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from signrt.export.onnx.graphs import Graph
from signrt.runtime.backends.contract import Backend, BackendConfig, Chunk, unpadded_inputs
from signrt.runtime.backends.cuda.captured_graphs import STEP, Program
from signrt.runtime.backends.cuda.driver import OUT_OF_MEMORY_ADVICE, CudaStream, Work
from signrt.runtime.backends.cuda.scheduler import Scheduler
from signrt.runtime.errors import BackendError
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.model.signature import NEXT, FixedTensor, Signature
from signrt.runtime.results import Scores

WARM_UP_RUNS = 3  # What PyTorch's notes on CUDA graphs advise.
RESTORE_ATTEMPTS = 5  # Each is a capture so short that it is hardly ever invalidated.
_flags_lock = threading.RLock()  # PyTorch's flags belong to the whole process.


def open_torch(load: Callable[[], tuple[ModelInfo, dict[str, Graph]]], config: BackendConfig) -> Backend:
    """Start the torch back end.

    Args:
        load: Gives the model's facts and its graphs by role. It is called only if the device can be used.
        config: The device, precision and window.

    Raises:
        BackendError: PyTorch cannot use the GPU.
    """
    if config.gpu is not None and not torch.cuda.is_available():
        raise BackendError(
            f"PyTorch {torch.__version__} cannot use CUDA here. Install a build that suits the driver."
        )
    info, graphs = load()
    if config.gpu is None:
        return EagerBackend(info, config, graphs)
    return Scheduler(info, config, TorchRunner(graphs, config.gpu))


class EagerBackend:
    """A `Backend` that calls the modules directly, on the CPU. `graphs` has the "backbone" and the "step"."""

    device_name = "cpu"
    overlap = 0

    def __init__(self, info: ModelInfo, config: BackendConfig, graphs: dict[str, Graph]) -> None:
        self.info = info
        self.layouts = config.layouts(info)
        self.graphs = graphs
        self.environment = {
            "PyTorch": str(torch.__version__),
            "CPU instructions": torch.backends.cpu.get_cpu_capability(),
        }
        if config.threads:
            torch.set_num_threads(config.threads)

    def new_stream_state(self) -> "EagerState":
        """The state for a sequence that has had no frames yet."""
        return EagerState(self)

    def close(self) -> None:
        """Release the modules."""
        self.graphs = {}


class EagerState:
    """One sequence's kept frames and LSTM memory on an `EagerBackend`."""

    def __init__(self, backend: EagerBackend) -> None:
        self._backend = backend
        backbone = backend.graphs["backbone"]
        step = backend.graphs["step"]
        state = (spec.fixed(backend.layouts[0].dimensions) for spec in backbone.signature.state)
        self._state = {
            tensor.name: torch.zeros(tensor.shape, dtype=getattr(torch, tensor.dtype)) for tensor in state
        }
        memory = step.signature.fixed(STEP.dimensions).get("memory")
        self._memory = torch.zeros(memory.shape if memory else 0)

    def branch(self) -> "EagerState":
        """A copy that goes on alone. They can share their values, as a chunk makes new ones and changes none."""
        return copy(self)

    @torch.inference_mode()
    def submit(self, chunk: Chunk) -> Callable[[], Scores]:
        """Compute a chunk now. The function returned gives its scores, one row for each output."""
        info = self._backend.info
        graphs = self._backend.graphs
        inputs = {name: torch.from_numpy(array) for name, array in unpadded_inputs(chunk, info).items()}
        encoded = graphs["backbone"].module(inputs | self._state)
        self._state = {name: encoded[NEXT + name] for name in self._state}
        priors = chunk.priors().astype(np.float32)
        scores = Scores(np.empty((len(priors), len(info.classes)), np.float32), np.empty_like(priors))
        for row, starts_clip in enumerate(chunk.clip_starts):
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


@contextmanager
def exact_cudnn() -> Iterator[None]:
    """cuDNN with its kernel search on, and TF32, which would pass for FP32, off for it and for products.

    `torch.backends.cudnn.flags` cannot do this: it reads `allow_tf32`, which raises an error once the host
    program has set any `fp32_precision`.
    """
    cudnn: Any = torch.backends.cudnn
    changes: list[tuple[Any, str, object]] = [(cudnn, "enabled", True), (cudnn, "benchmark", True)]
    with _flags_lock, ExitStack() as restore:
        for operation in (cudnn.conv, torch.backends.cuda.matmul):
            if operation.fp32_precision == "tf32":
                changes.append((operation, "fp32_precision", "ieee"))
        for owner, flag, value in changes:
            restore.callback(setattr, owner, flag, getattr(owner, flag))
            setattr(owner, flag, value)
        yield


def move_to_device(module: nn.Module, device: torch.device) -> None:
    """Tensor cores want channels last, and a convolution follows its weights' layout.

    `Module.to` would try that layout on 3D kernels too, and fail. A v2 model's blocks hold some.
    """
    module.to(device)
    for parameter in module.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.to(memory_format=torch.channels_last)


def device_view(address: int, tensor: FixedTensor, device: torch.device) -> Tensor:
    """A tensor of the given shape and type, on the GPU memory at `address`, which the scheduler owns."""
    interface = {
        "shape": tensor.shape,
        "typestr": np.dtype(tensor.dtype).str,
        "data": (address, False),
        "version": 2,
    }
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device=device)


class TorchRunner:
    """Runs the modules on a GPU for the scheduler, which owns the streams and the inputs' and outputs' memory.

    Args:
        graphs: The modules with their signatures, by role.
        gpu: The CUDA device number.
    """

    def __init__(self, graphs: dict[str, Graph], gpu: int) -> None:
        self._graphs = graphs
        self._device = torch.device("cuda", gpu)
        cudnn_version = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
        self.environment = {"PyTorch": str(torch.__version__), "cuDNN": str(cudnn_version)}
        self._roles_on_device: set[str] = set()
        self._captured: list[torch.cuda.CUDAGraph] = []
        self._pools: dict[int, Any] = {}  # Graphs of one stream never overlap, so they can share memory.

    @contextmanager
    def _on(self, stream: CudaStream) -> Iterator[None]:
        try:
            with torch.cuda.device(self._device):
                external = torch.cuda.ExternalStream(stream.handle)  # type: ignore[no-untyped-call]
                with torch.cuda.stream(external):
                    yield
        except BackendError:
            raise
        except torch.OutOfMemoryError as error:
            raise BackendError(f"The GPU ran out of memory. {OUT_OF_MEMORY_ADVICE}") from error
        except RuntimeError as error:
            raise BackendError(f"PyTorch failed on {self._device}: {error}") from error

    def signature(self, role: str) -> Signature:
        """The inputs and outputs of the "backbone" or the "step"."""
        return self._graphs[role].signature

    def load(self, program: Program, addresses: Mapping[str, int], stream: CudaStream) -> Work:
        """Bind a module to its tensors, and warm it up.

        Args:
            program: The module's role, and the sizes of its free dimensions.
            addresses: Where each input and output lies on the GPU, by name.
            stream: The stream that it will run on.

        Returns:
            A function that queues one pass of the module.
        """
        signature = self.signature(program.role)
        tensors = signature.fixed(program.dimensions)
        with self._on(stream):
            # Programs share their role's weights, which must stay where a captured graph last saw them.
            if program.role not in self._roles_on_device:
                move_to_device(self._graphs[program.role].module, self._device)
                self._roles_on_device.add(program.role)
            views = {
                name: device_view(address, tensors[name], self._device) for name, address in addresses.items()
            }
        inputs = {spec.name: views[spec.name] for spec in signature.inputs}

        # It chooses its own stream, because it is called directly if its capture fails.
        def enqueue() -> None:
            no_autocast = torch.autocast(self._device.type, enabled=False)
            with self._on(stream), torch.no_grad(), no_autocast, exact_cudnn():
                for name, value in self._graphs[program.role].module(inputs).items():
                    views[name].copy_(value)

        for _ in range(WARM_UP_RUNS):
            enqueue()
        stream.synchronize()
        return enqueue

    def capture(self, stream: CudaStream, work: Work) -> Work:
        """Record `work` on `stream` as a CUDA graph, and return the function that replays it."""
        # PyTorch must do the capturing, because its allocator has to reserve the graph's memory.
        with self._on(stream):
            try:
                graph = self._capture(stream, work)
            except BaseException:
                self._restore_generator(stream)
                raise
            external = torch.cuda.current_stream()

        def replay() -> None:
            with torch.cuda.stream(external):
                graph.replay()

        return replay

    def _capture(self, stream: CudaStream, work: Callable[[], object]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        pool = self._pools.setdefault(stream.handle, torch.cuda.graph_pool_handle())
        try:
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            work()
        except BaseException:
            # The stream is unusable until the capture ends. That may fail too, but says less about the cause.
            with suppress(RuntimeError):
                self._end_capture(graph, stream)
            raise
        self._end_capture(graph, stream)
        return graph

    def _restore_generator(self, stream: CudaStream) -> None:
        """A failed capture leaves the device's random generator in capture mode, until another succeeds.

        Until then the host program gets no random numbers, and in some versions no graph replays.
        """
        for _ in range(RESTORE_ATTEMPTS):
            with suppress(RuntimeError):
                self._capture(stream, lambda: torch.zeros(1, device=self._device))
                return

    def _end_capture(self, graph: torch.cuda.CUDAGraph, stream: CudaStream) -> None:
        self._captured.append(graph)
        try:
            graph.capture_end()
        except RuntimeError:
            # Before its pull request 180395, PyTorch's allocator went on recording into the pool of a failed
            # capture, and later aborted the process. Newer versions have stopped already, and refuse this call.
            pool = self._pools.pop(stream.handle)
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(self._device.index, pool)
            raise

    def close(self) -> None:
        """Release the CUDA graphs, the modules and their memory."""
        while self._captured:
            self._captured.pop().reset()
        self._graphs = {}
        # PyTorch would keep the freed memory for our streams, which are about to be destroyed.
        torch.cuda.empty_cache()
