"""The TensorRT back end: engines that the stream scheduler drives."""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path

from signrt.runtime.backends.contract import AnswerSource, Backend, BackendConfig, Model
from signrt.runtime.backends.cuda.captured_graphs import Program
from signrt.runtime.backends.cuda.driver import Context, CudaStream, Work, find_gpu
from signrt.runtime.backends.cuda.scheduler import Scheduler
from signrt.runtime.backends.probe_graph import GRAPH, INPUT, check_doubled
from signrt.runtime.backends.tensorrt.api import TensorRt, import_tensorrt
from signrt.runtime.backends.tensorrt.compiler import compile_engine, targets_for_gpu
from signrt.runtime.backends.tensorrt.engine_cache import EngineFile, engine_sha256
from signrt.runtime.backends.tensorrt.loaded_engine import LoadedEngine
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import BackendError
from signrt.runtime.files.storage import cache_folder
from signrt.runtime.model.signature import Signature

log = logging.getLogger(__name__)


def open_backend(model: Model, config: BackendConfig) -> tuple[Backend, AnswerSource]:
    """Load a model's engines, building those that are missing or stale."""
    assert config.gpu is not None
    trt = import_tensorrt(gpu=config.gpu)
    bundle = model.bundle(config.precision)
    return Scheduler(bundle.info, config, TensorRtRunner(trt, bundle, config)), bundle


def probe(gpu_number: int | None) -> str:
    """Build and run one tiny engine."""
    assert gpu_number is not None
    trt = import_tensorrt(gpu=gpu_number)
    gpu = find_gpu(gpu_number)
    with closing(Context(gpu.number)) as cuda, cuda.current():
        serialized = compile_engine(trt, GRAPH, {"input": INPUT.shape}, targets_for_gpu(trt, gpu)[0])
        stream = CudaStream(cuda)
        engine = LoadedEngine(trt, stream, "a test engine")
        engine.load(serialized)
        engine.prepare()
        addresses = {name: cuda.device_memory(INPUT.nbytes) for name in ("input", "output")}
        engine.bind(addresses)
        host = cuda.pinned_memory(INPUT.nbytes).view(INPUT.dtype).reshape(INPUT.shape)
        host[:] = INPUT
        stream.upload(addresses["input"], host)
        engine.enqueue()
        stream.download(host, addresses["output"])
        stream.synchronize()
        check_doubled(host.copy())
    return f"{trt.name} {trt.version} built and ran a test engine"


class TensorRtRunner:
    """Gives the scheduler a bundle's programs as TensorRT engines. It is a `ProgramRunner`."""

    def __init__(self, trt: TensorRt, bundle: Bundle, config: BackendConfig) -> None:
        assert config.gpu is not None
        self._trt = trt
        self._bundle = bundle
        self._precision = config.precision
        self._gpu = find_gpu(config.gpu)
        self._capturable = True
        self.environment = {trt.name: trt.version}

    def signature(self, role: str) -> Signature:
        """The inputs and outputs of the "backbone" or the "step"."""
        return self._bundle.graph(role, self._precision).signature

    def load(self, program: Program, addresses: Mapping[str, int], stream: CudaStream) -> Work:
        """Bind a program's engine to these addresses, warm it up, and return what enqueues it."""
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
        """A replay of `work` as a CUDA graph, or `work` itself if an engine cannot be captured."""
        return stream.capture(work) if self._capturable else work

    def close(self) -> None:
        """The engines go with their CUDA context, so nothing is left to release."""
