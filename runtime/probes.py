"""One tiny real inference for each back end: `probe.onnx` is a 1x1 FP16 convolution that doubles its input."""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.backends.contract import Request
from signrt.runtime.backends.onnx_runtime import import_onnxruntime, open_session
from signrt.runtime.errors import BackendError
from signrt.runtime.gpu.compiler import compile_engine, targets_for_gpu
from signrt.runtime.gpu.driver import Context, CudaStream, Gpu
from signrt.runtime.gpu.execution import LoadedEngine
from signrt.runtime.gpu.tensorrt_api import TensorRt

GRAPH = Path(__file__).with_name("probe.onnx")
INPUT = np.arange(16, dtype=np.float16).reshape(1, 1, 4, 4)


def check_doubled(output: NDArray[Any]) -> None:
    if not np.array_equal(output, 2 * INPUT):
        raise BackendError("A test convolution gave a wrong result.")


def probe_onnxruntime(gpu: int | None) -> str:
    request = Request(gpu, "fp32", threads=1)
    ort = import_onnxruntime(request)
    session = open_session(ort, GRAPH, request)
    check_doubled(session.run(None, {"input": INPUT})[0])
    return f"{ort.__version__} ran a test on {session.get_providers()[0]}"


def probe_tensorrt(trt: TensorRt, gpu: Gpu) -> str:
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
