"""What a user would do alone: export the plain Conv3d backbone, and keep the rest of the original's loop."""

import copy
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import Tensor, nn

from signrt.export.models.mict_ranet.network import FEATURES
from signrt.export.models.mict_ranet.reference import Reference
from signrt.export.onnx.graphs import DTYPES, Graph, to_onnx
from signrt.runtime.backends.contract import BackendConfig
from signrt.runtime.backends.cuda.driver import Context, CudaStream, find_gpu
from signrt.runtime.backends.onnxruntime import import_onnxruntime, open_session
from signrt.runtime.backends.openvino.api import CompiledGraph, check_precision, import_openvino, read_graph
from signrt.runtime.backends.tensorrt.api import import_tensorrt
from signrt.runtime.backends.tensorrt.compiler import ShapeRange, compile_engine, targets_for_gpu
from signrt.runtime.backends.tensorrt.loaded_engine import LoadedEngine
from signrt.runtime.bundle.bundle import stored_precision
from signrt.runtime.model.signature import Signature, TensorSpec

Backbone = Callable[[Tensor], Tensor]
# As a precision, this leaves OpenVINO to its defaults: BF16 where the processor has it, and otherwise FP32.
OPENVINO_DEFAULTS = "auto"
# Exporting is slow, so the peers of one model share an ONNX file for each data type.
_exports: weakref.WeakKeyDictionary[Reference, dict[str, bytes]] = weakref.WeakKeyDictionary()


class _Plain(nn.Module):
    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.backbone = backbone

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {"features": self.backbone(inputs["frames"])}


def plain_backbone(reference: Reference, backend: str, config: BackendConfig, lengths: list[int]) -> Backbone:
    """The unchanged Conv3d backbone, loaded on a back end's library.

    Args:
        reference: The plain model.
        backend: One of `PLAIN_BACKENDS`.
        config: The device and the precision, which for OpenVINO may be `OPENVINO_DEFAULTS`.
        lengths: The clips' numbers of frames, which TensorRT must know in advance.

    Returns:
        A function from normalised frames, [frames, 3, size, size], to features, [frames, channels, map, map].
        Both are FP32 tensors on the reference's device.
    """
    precision = "fp32" if config.precision == OPENVINO_DEFAULTS else stored_precision(config.precision)
    dtype = getattr(torch, DTYPES[precision])
    module = copy.deepcopy(reference.model.cnn).to(dtype)
    run: Backbone = module
    if backend != "torch":
        with _exported(module.cpu(), reference, DTYPES[precision]) as path:
            run = ONNX_LOADERS[backend](path, reference, config, lengths)
    return lambda frames: run(frames.to(dtype)).float()


@contextmanager
def _exported(module: nn.Module, reference: Reference, dtype: str) -> Iterator[Path]:
    size = reference.info.input_size
    cells = reference.info.map_size
    signature = Signature(
        (TensorSpec("frames", dtype, ("frames", 3, size, size)),),
        (TensorSpec("features", dtype, ("frames", FEATURES, cells, cells)),),
    )
    with TemporaryDirectory(prefix="signrt-") as folder:
        path = Path(folder) / "plain.onnx"
        exports = _exports.setdefault(reference, {})
        if dtype not in exports:
            exports[dtype] = to_onnx(Graph(_Plain(module).eval(), signature))
        path.write_bytes(exports[dtype])
        yield path


def _features_like(frames: Tensor) -> Tensor:
    return frames.new_empty(len(frames), FEATURES, frames.shape[2] // 16, frames.shape[3] // 16)


def _onnxruntime(path: Path, reference: Reference, config: BackendConfig, lengths: list[int]) -> Backbone:
    session = open_session(import_onnxruntime(config), path, config)

    def run(frames: Tensor) -> Tensor:
        features = _features_like(frames)
        binding = session.io_binding()
        device = (frames.device.type, config.gpu or 0, np.dtype(DTYPES[config.precision]).type)
        binding.bind_input("frames", *device, tuple(frames.shape), frames.data_ptr())
        binding.bind_output("features", *device, tuple(features.shape), features.data_ptr())
        if frames.is_cuda:
            torch.cuda.synchronize(frames.device)
        session.run_with_iobinding(binding)
        return features

    return run


def _openvino(path: Path, reference: Reference, config: BackendConfig, lengths: list[int]) -> Backbone:
    ov = import_openvino()
    check_precision(ov, config.precision)
    precision = None if config.precision == OPENVINO_DEFAULTS else config.precision
    graph = CompiledGraph(ov, read_graph(ov, path), precision, config.threads)
    return lambda frames: torch.from_numpy(graph.run([frames.contiguous().numpy()])[0])


def _tensorrt(path: Path, reference: Reference, config: BackendConfig, lengths: list[int]) -> Backbone:
    gpu = find_gpu(config.gpu or 0)
    trt = import_tensorrt(gpu=gpu.number)
    size = reference.info.input_size
    shapes = ShapeRange(
        *((n, 3, size, size) for n in (min(lengths), sum(lengths) // len(lengths), max(lengths)))
    )

    def run(frames: Tensor) -> Tensor:
        features = _features_like(frames)
        with cuda.current():
            engine.set_input_shape("frames", tuple(frames.shape))
            engine.bind({"frames": frames.data_ptr(), "features": features.data_ptr()})
            torch_stream.wait_stream(torch.cuda.current_stream(gpu.number))
            engine.enqueue()
            stream.synchronize()
        return features

    with ExitStack() as cleanup:
        cuda = cleanup.enter_context(closing(Context(gpu.number)))
        with cuda.current():
            stream = CudaStream(cuda)
            torch_stream = torch.cuda.ExternalStream(stream.handle, gpu.number)  # type: ignore[no-untyped-call]
            engine = LoadedEngine(trt, stream, "the plain backbone")
            engine.load(compile_engine(trt, path, {"frames": shapes}, targets_for_gpu(trt, gpu)[0]))
            engine.prepare()
        weakref.finalize(run, cleanup.pop_all().close)
    return run


# How each library loads a plain ONNX file. A back end that is not here is timed without such a peer.
ONNX_LOADERS = {"onnxruntime": _onnxruntime, "openvino": _openvino, "tensorrt": _tensorrt}
PLAIN_BACKENDS = ("torch", *ONNX_LOADERS)
