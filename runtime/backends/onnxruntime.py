"""The ONNX Runtime back end. I/O binding keeps state and features on the device, CPU or GPU."""

import importlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.arrays import Values
from signrt.runtime.backends import probe_graph
from signrt.runtime.backends.contract import (
    AnswerSource,
    Backend,
    BackendConfig,
    Chunk,
    Model,
    unpadded_inputs,
)
from signrt.runtime.backends.cuda.driver import find_gpu
from signrt.runtime.backends.winograd.switch import WinogradSwitch
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.cancellation import interruptible
from signrt.runtime.errors import BackendError
from signrt.runtime.host import usable_cores
from signrt.runtime.model.signature import NEXT, FixedTensor
from signrt.runtime.results import Scores

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"
NO_FP16_ON_THE_CPU = (
    "ONNX Runtime's CPU provider would compute an fp16 graph in fp32. "
    "Use fp32, or the torch back end for true half precision."
)


def open_backend(model: Model, config: BackendConfig) -> tuple[Backend, AnswerSource]:
    """Load a model's graphs in ONNX Runtime."""
    ort = import_onnxruntime(config)
    bundle = model.bundle(config.precision)
    return OnnxRuntimeBackend(ort, bundle, config), bundle


def probe(gpu: int | None) -> str:
    """Run one tiny graph, and say which provider ran it."""
    config = BackendConfig(gpu, "fp32", threads=1)
    ort = import_onnxruntime(config)
    session = open_session(ort, probe_graph.GRAPH, config)
    probe_graph.check_doubled(session.run(None, {"input": probe_graph.INPUT})[0])
    return f"{ort.__version__} ran a test on {session.get_providers()[0]}"


def import_onnxruntime(config: BackendConfig) -> Any:
    """The module, if it can run on the configured device."""
    try:
        ort = importlib.import_module("onnxruntime")
    except ImportError as error:
        raise BackendError(
            f"ONNX Runtime cannot be imported ({error}). Install signrt's `cpu`, `cu13` or `cu12` extra."
        ) from error
    if config.gpu is not None and CUDA_PROVIDER not in ort.get_available_providers():
        raise BackendError("This ONNX Runtime has no CUDA provider. `signrt doctor` says how to get one.")
    ort.disable_telemetry_events()
    return ort


def _set_threads(options: Any, threads: int | None) -> None:
    """Say how many threads a session has, and how they wait for work."""
    # ONNX Runtime ignores OpenMP's variable, which is the usual way to say that other programs share the cores.
    shares_cores = os.environ.get("OMP_WAIT_POLICY", "").lower() == "passive"
    has_whole_machine = usable_cores() == os.cpu_count() and not shares_cores
    # 0 has ONNX Runtime pin a thread to each physical core, whether or not this process may use them all.
    options.intra_op_num_threads = threads or (0 if has_whole_machine else usable_cores())
    if shares_cores:
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Between runs the cores belong to decoding and flow.
    options.add_session_config_entry("session.force_spinning_stop", "1")


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        raise BackendError(f"ONNX Runtime failed: {error}") from error


def open_session(ort: Any, graph: Path | bytes, config: BackendConfig) -> Any:
    """An InferenceSession for one graph, from its path or its bytes, on the configured device or not at all."""
    if config.gpu is not None:
        with redirect_stdout(sys.stderr):  # It prints its remarks, which must not mix with a transcript.
            ort.preload_dlls()
    options = ort.SessionOptions()
    _set_threads(options, config.threads)
    options.log_severity_level = 3
    options.enable_mem_pattern = False  # It would reserve another block for each new chunk length.
    cuda = {
        "device_id": config.gpu,
        # TF32 would round FP32 graphs, but turning it off also keeps FP16 convolutions off the tensor cores.
        "use_tf32": int(config.precision == "fp16"),
        "cudnn_conv_algo_search": "HEURISTIC",  # The default search makes each session's first run slow.
    }
    providers = [CPU_PROVIDER] if config.gpu is None else [(CUDA_PROVIDER, cuda)]
    source = graph if isinstance(graph, bytes) else str(graph)
    with _reported():
        session = ort.InferenceSession(source, options, providers, enable_fallback=False)
    session.disable_fallback()
    if config.gpu is not None and CUDA_PROVIDER not in session.get_providers():
        raise BackendError(
            "ONNX Runtime's CUDA provider did not start; it needs CUDA and cuDNN libraries that suit the "
            "driver. `signrt doctor` says how to get them."
        )
    return session


def _padded_inputs(chunk: Chunk, tensors: dict[str, FixedTensor]) -> dict[str, NDArray[Any]]:
    """A chunk's frames and tables, filled out with zeros to the shapes in `tensors`.

    No table points at a spare frame, and a spare row of a table reads only the level's zero frame.
    """
    inputs = {
        name: np.zeros(tensors[name].shape, tensors[name].dtype) for name in ("frames", *chunk.plan.tables)
    }
    for row, frame in enumerate(chunk.frames):
        inputs["frames"][row] = frame
    for name, table in chunk.plan.tables.items():
        inputs[name][: len(table)] = table
    return inputs


class OnnxRuntimeBackend:
    """A bundle's graphs in ONNX Runtime sessions.

    On the CPU, one backbone session takes chunks of any length. The CUDA provider plans a convolution again
    whenever its input's shape differs from the last one, and keeps no earlier plan. So on a GPU each layout
    has a session of its own, and a chunk is padded to the smallest layout that holds it.

    Args:
        ort: The module that `import_onnxruntime` returned.
        bundle: The model. It must have graphs in the precision asked for.
        config: The device, precision, window and threads to use.
    """

    overlap = 0

    def __init__(self, ort: Any, bundle: Bundle, config: BackendConfig) -> None:
        self.ort = ort
        self.info = bundle.info
        self.layouts = config.layouts(bundle.info)
        self.device = ("cpu", 0) if config.gpu is None else ("cuda", config.gpu)
        self.device_name = "cpu"
        self.environment: dict[str, str] = {"onnxruntime": ort.__version__, "provider": CPU_PROVIDER}
        if config.gpu is not None:
            gpu = find_gpu(config.gpu)
            self.device_name = str(gpu)
            self.environment |= {"provider": CUDA_PROVIDER, **gpu.environment}
        backbone = bundle.graph("backbone", config.precision)
        step = bundle.graph("step", config.precision)
        self.backbone_signature = backbone.signature
        self.step_tensors = step.signature.fixed({"batch": 1})
        self._layout_tensors = {
            layout: backbone.signature.fixed(layout.dimensions) for layout in self.layouts
        }
        backbone_path = bundle.checked_path(backbone)
        with_sessions = self.layouts[-1:] if config.gpu is None else self.layouts
        self._backbones = {layout: open_session(ort, backbone_path, config) for layout in with_sessions}
        self.step = open_session(ort, bundle.checked_path(step), replace(config, threads=1))
        self._config = config
        self._weights: Mapping[str, Values] = {}
        self.winograd: WinogradSwitch[OnnxRuntimeBackend] = WinogradSwitch(bundle, config)

    def with_backbone(self, graph: bytes, weights: Mapping[str, Values]) -> "OnnxRuntimeBackend":
        """A twin on the CPU that runs this ONNX graph as its backbone, with `weights` as further inputs."""
        twin = copy(self)
        twin._backbones = {self.layouts[-1]: open_session(self.ort, graph, self._config)}
        twin._weights = weights
        return twin

    def new_stream_state(self) -> "OnnxRuntimeState":
        """The state for a sequence that has had no frames yet."""
        return OnnxRuntimeState(self)

    def session_and_inputs(self, chunk: Chunk) -> tuple[Any, dict[str, NDArray[Any]]]:
        """The backbone session that takes this chunk, and the frames and tables to give it."""
        if self.device[0] == "cpu":
            return self._backbones[self.layouts[-1]], {**unpadded_inputs(chunk, self.info), **self._weights}
        layout = next(layout for layout in self.layouts if layout.holds(chunk.plan))
        return self._backbones[layout], _padded_inputs(chunk, self._layout_tensors[layout])

    def close(self) -> None:
        """Drop the sessions."""
        self.winograd.close()
        self._backbones = {}
        self.step = None


class OnnxRuntimeState:
    """One sequence's kept frames and LSTM memory, as values on the device."""

    def __init__(self, backend: OnnxRuntimeBackend) -> None:
        self._backend = backend
        state = (spec.fixed(backend.layouts[0].dimensions) for spec in backend.backbone_signature.state)
        self._state = {tensor.name: self._zeros(tensor.shape, tensor.dtype) for tensor in state}
        memory = backend.step_tensors.get("memory")
        self._blank_memory = memory and self._zeros(memory.shape, memory.dtype)
        self._memory = self._blank_memory

    def _zeros(self, shape: tuple[int, ...], dtype: str) -> Any:
        with _reported():
            return self._backend.ort.OrtValue.ortvalue_from_numpy(
                np.zeros(shape, dtype), *self._backend.device
            )

    def submit(self, chunk: Chunk) -> Callable[[], Scores]:
        """Compute a chunk now. The function returned gives its scores."""
        if self._backend.step is None:
            raise BackendError("The model has been closed.")
        options = self._backend.ort.RunOptions()
        with interruptible(lambda: setattr(options, "terminate", True)), _reported():
            features = self._encode(chunk, options)
        priors = chunk.priors().astype(np.float32)
        with _reported():
            scores = self._attend(features, priors, chunk)
        return lambda: scores

    def branch(self) -> "OnnxRuntimeState":
        """A copy that goes on alone. They can share their values, as a chunk makes new ones and changes none."""
        return copy(self)

    def _encode(self, chunk: Chunk, options: Any) -> Any:
        backend = self._backend.winograd.choose(self._backend, chunk)
        session, inputs = backend.session_and_inputs(chunk)
        binding = session.io_binding()
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        for name, value in self._state.items():
            binding.bind_ortvalue_input(name, value)
        for name in ("features", *(NEXT + name for name in self._state)):
            binding.bind_output(name, *backend.device)
        binding.synchronize_inputs()
        session.run_with_iobinding(binding, options)
        features, *state = binding.get_outputs()
        self._state = dict(zip(self._state, state, strict=True))
        return features

    def _attend(self, features: Any, priors: Any, chunk: Chunk) -> Scores:
        backend = self._backend
        row = backend.step_tensors["features"]
        scores = Scores(np.empty((len(priors), len(backend.info.classes)), np.float32), np.empty_like(priors))
        for index, starts_clip in enumerate(chunk.clip_starts):
            binding = backend.step.io_binding()
            address = features.data_ptr() + index * row.nbytes
            binding.bind_input("features", *backend.device, np.dtype(row.dtype).type, row.shape, address)
            if self._memory is not None:
                binding.bind_cpu_input("prior", priors[index : index + 1])
                binding.bind_ortvalue_input("memory", self._blank_memory if starts_clip else self._memory)
                binding.bind_output(NEXT + "memory", *backend.device)
            for name, array in scores._asdict().items():
                if array.size:
                    binding.bind_output(
                        name, "cpu", 0, np.float32, (1, array.shape[1]), array[index].ctypes.data
                    )
            binding.synchronize_inputs()
            backend.step.run_with_iobinding(binding)
            if self._memory is not None:
                self._memory = binding.get_outputs()[0]
        return scores
