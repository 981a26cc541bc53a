"""The TensorRT back end: engines that the stream scheduler drives."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from signrt.runtime.backends.contract import Request
from signrt.runtime.bundle import Bundle
from signrt.runtime.errors import BackendError
from signrt.runtime.gpu.compiler import targets_for_gpu
from signrt.runtime.gpu.driver import CudaStream, Work, find_gpu
from signrt.runtime.gpu.engines import EngineFile, engine_sha256
from signrt.runtime.gpu.programs import Program
from signrt.runtime.gpu.scheduler import Scheduler
from signrt.runtime.gpu.tensorrt_api import TensorRt
from signrt.runtime.signature import Signature
from signrt.runtime.storage import cache_folder, locked, write_atomically

log = logging.getLogger(__name__)


def open_tensorrt(trt: TensorRt, bundle: Bundle, request: Request) -> Scheduler:
    return Scheduler(bundle.info, request, TensorRtExecutor(trt, bundle, request))


class TensorRtExecutor:
    def __init__(self, trt: TensorRt, bundle: Bundle, request: Request) -> None:
        assert request.gpu is not None
        self._trt, self._bundle, self._precision = trt, bundle, request.precision
        self._gpu = find_gpu(request.gpu)
        self._capturable = True
        self.environment = {trt.name: trt.version}
        # The only references to TensorRT's objects, so that `close` decides when they die, and in what order.
        self._objects: list[Any] = []

    def _keep(self, created: Any, action: str) -> Any:
        self._objects.append(self._trt.check(created, action))
        return created

    def signature(self, role: str) -> Signature:
        return self._bundle.graph(role, self._precision).signature

    def load(self, program: Program, addresses: Mapping[str, int], stream: CudaStream) -> Work:
        trt = self._trt
        engine, name = self._engine(program)
        kernel_file = self._kernel_file(program, name)
        if trt.is_rtx:
            config, kernels = self._runtime_config(engine, kernel_file)
            context = self._keep(engine.create_execution_context(config), f"prepare {name} for {self._gpu}")
        else:
            context = self._keep(engine.create_execution_context(), f"prepare {name} for {self._gpu}")
        position = len(self._objects) - 1
        for tensor, address in addresses.items():
            trt.check(context.set_tensor_address(tensor, address), f"bind {tensor} of {name}")

        def enqueue() -> None:
            trt.run(self._objects[position], stream.handle, name)

        enqueue()  # The first run does one-off work that cannot be captured.
        stream.synchronize()
        if trt.is_rtx:
            _save_kernels(kernel_file, bytes(trt.check(kernels.serialize(), "save its compiled kernels")))
            if not context.is_stream_capturable(stream.handle):
                log.warning("%s cannot capture %s as a CUDA graph; launches will be slower.", trt.name, name)
                self._capturable = False
        return enqueue

    def _engine(self, program: Program) -> tuple[Any, str]:
        trt = self._trt
        if not self._objects:
            self._keep(trt.construct("Runtime"), "start")
        runtime = self._objects[0]
        targets = targets_for_gpu(trt, self._gpu)
        files = [EngineFile(trt, self._bundle, self._precision, program, target) for target in targets]
        path = next(filter(None, (file.find() for file in files)), None)
        engine = None if path is None else runtime.deserialize_cuda_engine(path.read_bytes())
        if engine is None:
            refusal = "" if path is None else f"{trt.name} refused {path.name}. {' '.join(trt.errors)}"
            path = files[0].build(forced_by=refusal)
            engine = runtime.deserialize_cuda_engine(path.read_bytes())
        assert path is not None
        self._keep(engine, f"load {path} on {self._gpu}")
        self.environment[path.name] = engine_sha256(path)
        for name, tensor in files[0].tensors.items():
            found = (
                tuple(engine.get_tensor_shape(name)),
                np.dtype(trt.api.nptype(engine.get_tensor_dtype(name))).name,
            )
            if found != (tensor.shape, tensor.dtype):
                raise BackendError(f"{path} has {name} as {found}; expected {(tensor.shape, tensor.dtype)}.")
        return engine, path.name

    def _kernel_file(self, program: Program, engine_name: str) -> Path:
        graph = self._bundle.graph(program.role, self._precision)
        key = f"{graph.sha256} {engine_name} {self._trt.version} {self._gpu.name} {self._gpu.cuda_version}"
        return cache_folder() / "kernels" / hashlib.sha256(key.encode()).hexdigest()[:16]

    def _runtime_config(self, engine: Any, kernel_file: Path) -> tuple[Any, Any]:
        """TensorRT-RTX finishes compiling on the GPU, and its runtime cache spares the next start that."""
        trt = self._trt
        config = self._keep(engine.create_runtime_config(), "create a runtime configuration")
        # A captured graph would go on using fallback kernels if better ones arrived later.
        config.dynamic_shapes_kernel_specialization_strategy = (
            trt.api.DynamicShapesKernelSpecializationStrategy.EAGER
        )
        config.cuda_graph_strategy = trt.api.CudaGraphStrategy.DISABLED
        kernels = self._keep(config.create_runtime_cache(), "create a runtime cache")
        if kernel_file.is_file() and not kernels.deserialize(kernel_file.read_bytes()):
            log.info("Compiling kernels again: %s does not suit this GPU and driver", kernel_file)
        trt.check(config.set_runtime_cache(kernels), "attach its runtime cache")
        return config, kernels

    def capture(self, stream: CudaStream, work: Work) -> Work:
        return stream.capture(work) if self._capturable else work

    def close(self) -> None:
        while self._objects:
            self._objects.pop()


def _save_kernels(path: Path, content: bytes) -> None:
    try:
        if not path.is_file() or path.read_bytes() != content:
            with locked(path.parent):
                write_atomically(path, content)
    except OSError as error:
        log.warning("Compiled kernels were not saved, so the next start will be slow too: %s", error)
