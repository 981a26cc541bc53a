"""The TensorRT back end: engines that the stream scheduler drives."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path

from signrt.runtime.backends.contract import Request
from signrt.runtime.bundle import Bundle
from signrt.runtime.errors import BackendError
from signrt.runtime.gpu.compiler import targets_for_gpu
from signrt.runtime.gpu.driver import CudaStream, Work, find_gpu
from signrt.runtime.gpu.engines import EngineFile, engine_sha256
from signrt.runtime.gpu.execution import LoadedEngine
from signrt.runtime.gpu.programs import Program
from signrt.runtime.gpu.scheduler import Scheduler
from signrt.runtime.gpu.tensorrt_api import TensorRt
from signrt.runtime.signature import Signature
from signrt.runtime.storage import cache_folder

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

    def signature(self, role: str) -> Signature:
        return self._bundle.graph(role, self._precision).signature

    def load(self, program: Program, addresses: Mapping[str, int], stream: CudaStream) -> Work:
        engine = self._engine(program, stream)
        kernel_file = self._kernel_file(program, engine.name)
        engine.prepare(kernel_file)
        engine.bind(addresses)
        engine.enqueue()  # The first run does one-off work that cannot be captured.
        stream.synchronize()
        engine.save_kernels(kernel_file)
        if not engine.is_capturable():
            log.warning(
                "%s cannot capture %s as a CUDA graph; launches will be slower.", self._trt.name, engine.name
            )
            self._capturable = False
        return engine.enqueue

    def _engine(self, program: Program, stream: CudaStream) -> LoadedEngine:
        """The cached engine, or a new one if there is none that TensorRT accepts."""
        trt = self._trt
        targets = targets_for_gpu(trt, self._gpu)
        files = [EngineFile(trt, self._bundle, self._precision, program, target) for target in targets]
        path = next(filter(None, (file.find() for file in files)), None)
        engine = LoadedEngine(trt, stream, files[0].name if path is None else path.name)
        if path is None or not engine.deserialize(path.read_bytes()):
            refusal = "" if path is None else f"{trt.name} refused {path.name}. {' '.join(trt.errors)}"
            path = files[0].build(forced_by=refusal)
            engine.name = path.name
            engine.load(path.read_bytes())
        self.environment[path.name] = engine_sha256(path)
        for name, expected in files[0].tensors.items():
            found = engine.tensor(name)
            if found != expected:
                raise BackendError(
                    f"{path} has {name} as {found.dtype} {found.shape}; "
                    f"expected {expected.dtype} {expected.shape}."
                )
        return engine

    def _kernel_file(self, program: Program, engine_name: str) -> Path:
        graph = self._bundle.graph(program.role, self._precision)
        key = f"{graph.sha256} {engine_name} {self._trt.version} {self._gpu.name} {self._gpu.cuda_version}"
        return cache_folder() / "kernels" / hashlib.sha256(key.encode()).hexdigest()[:16]

    def capture(self, stream: CudaStream, work: Work) -> Work:
        return stream.capture(work) if self._capturable else work

    def close(self) -> None:
        """The engines go with their CUDA context, so nothing is left to release."""
