"""From a serialised TensorRT engine to an execution context that runs it.

The sequence follows `samples/memoryManagement` and `samples/apiUsage` in NVIDIA's TensorRT-RTX repository.
"""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from signrt.runtime.backends.cuda.driver import CudaStream
from signrt.runtime.backends.cuda.packed_tensors import ALIGNMENT
from signrt.runtime.backends.tensorrt.api import TensorRt
from signrt.runtime.errors import BackendError
from signrt.runtime.files.storage import locked, write_atomically
from signrt.runtime.model.signature import FixedTensor

log = logging.getLogger(__name__)


class LoadedEngine:
    """An engine and its execution context, on one stream. They last until that stream's CUDA context closes.

    Call `deserialize` or `load`, then `prepare`, `bind` and `enqueue`, all with the CUDA context current.

    TensorRT's objects must be destroyed before their CUDA context. So they are kept only in attributes, and
    never in local variables, which the traceback of a failure would keep alive.

    Args:
        trt: The library that built the engine.
        stream: The only stream that the engine will run on.
        name: What error messages call the engine.
    """

    def __init__(self, trt: TensorRt, stream: CudaStream, name: str) -> None:
        self.name = name
        self._trt = trt
        self._stream = stream
        self._engine: Any = None
        self._config: Any = None
        self._kernels: Any = None
        self._context: Any = None
        self._runtime = trt.check(trt.construct("Runtime"), "start")
        stream.context.on_close(self._destroy)

    def deserialize(self, serialized: Any) -> bool:
        """Try to load an engine from its bytes. If TensorRT refuses it, the cause is in `trt.errors`."""
        self._engine = self._runtime.deserialize_cuda_engine(serialized)
        return self._engine is not None

    def load(self, serialized: Any) -> None:
        """Load an engine from its bytes, or raise a BackendError that says why TensorRT refuses it."""
        self._trt.check(self.deserialize(serialized), f"load {self.name}")

    def tensor(self, name: str) -> FixedTensor:
        """The type and shape that the engine has for one of its inputs or outputs."""
        dtype = np.dtype(self._trt.api.nptype(self._engine.get_tensor_dtype(name)))
        return FixedTensor(name, dtype.name, tuple(self._engine.get_tensor_shape(name)))

    def prepare(self, kernel_file: Path | None = None) -> None:
        """Create the execution context, and give it the stream's scratch memory for its activations.

        Args:
            kernel_file: Where `save_kernels` may have left TensorRT-RTX's kernels at an earlier start.
        """
        trt = self._trt
        # TensorRT-RTX allows no other strategy for an engine that was built with REQUIRE_USER_ALLOCATION.
        strategy = trt.api.ExecutionContextAllocationStrategy.USER_MANAGED
        if trt.is_rtx:
            self._configure(strategy, kernel_file)
            self._context = self._engine.create_execution_context(self._config)
        else:
            self._context = self._engine.create_execution_context(strategy)
        trt.check(self._context is not None, f"prepare {self.name}")

        # An engine may need no memory at all, but TensorRT has an error for a null address.
        size = max(self._engine.device_memory_size_v2, ALIGNMENT)
        # This call always returns None, so only the log shows a failure.
        self._context.set_device_memory(self._stream.scratch_memory(size), size)
        trt.check(not trt.errors, f"take memory for {self.name}")

    def _configure(self, strategy: Any, kernel_file: Path | None) -> None:
        trt = self._trt
        self._config = trt.check(self._engine.create_runtime_config(), "create a runtime configuration")
        self._config.set_execution_context_allocation_strategy(strategy)
        # A captured graph would go on using fallback kernels if better ones arrived later.
        self._config.dynamic_shapes_kernel_specialization_strategy = (
            trt.api.DynamicShapesKernelSpecializationStrategy.EAGER
        )
        # The library's own capture must be off when its caller captures the stream.
        self._config.cuda_graph_strategy = trt.api.CudaGraphStrategy.DISABLED
        self._kernels = trt.check(self._config.create_runtime_cache(), "create a runtime cache")
        if kernel_file and kernel_file.is_file() and not self._kernels.deserialize(kernel_file.read_bytes()):
            log.info("Compiling kernels again: %s does not suit this GPU and driver", kernel_file)
        trt.check(self._config.set_runtime_cache(self._kernels), "attach its runtime cache")

    def set_input_shape(self, name: str, shape: tuple[int, ...]) -> None:
        """Choose the shape of an input that was built with a range of them."""
        self._trt.check(self._context.set_input_shape(name, shape), f"give {name} the shape {shape}")

    def bind(self, addresses: Mapping[str, int]) -> None:
        """Give each input and output, by name, its device address."""
        for name, address in addresses.items():
            self._trt.check(self._context.set_tensor_address(name, address), f"bind {name} of {self.name}")

    def enqueue(self) -> None:
        """Queue one run on the stream."""
        trt = self._trt
        trt.errors.clear()
        succeeded = self._context.execute_async_v3(self._stream.handle)
        # Some failures are only logged.
        trt.check(succeeded and not trt.errors, f"run {self.name}")

    def is_capturable(self) -> bool:
        """Whether `enqueue` can be captured in a CUDA graph. Only TensorRT-RTX can be asked."""
        return not self._trt.is_rtx or bool(self._context.is_stream_capturable(self._stream.handle))

    def save_kernels(self, path: Path) -> None:
        """TensorRT-RTX finishes compiling on the GPU. Keeping the result spares the next start that work."""
        if not self._trt.is_rtx:
            return
        try:
            content = bytes(self._trt.check(self._kernels.serialize(), "serialise its runtime cache"))
            if not path.is_file() or path.read_bytes() != content:
                with locked(path.parent):
                    write_atomically(path, content)
        except (BackendError, OSError) as error:
            log.warning("Compiled kernels were not saved, so the next start will be slow too: %s", error)

    def _destroy(self) -> None:
        """Each object goes before the one that created it, as TensorRT requires."""
        self._context = None
        self._kernels = None
        self._config = None
        self._engine = None
        self._runtime = None
