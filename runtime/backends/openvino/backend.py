"""Runs a bundle's graphs in OpenVINO."""

import threading
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.backends import probe_graph
from signrt.runtime.backends.contract import (
    AnswerSource,
    Backend,
    BackendConfig,
    Chunk,
    Model,
    unpadded_inputs,
)
from signrt.runtime.backends.openvino.api import (
    check_precision,
    compile_graph,
    import_openvino,
    read_graph,
    reported,
)
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import BackendError
from signrt.runtime.model.signature import NEXT
from signrt.runtime.results import Scores

Arrays = dict[str, NDArray[Any]]


def open_backend(model: Model, config: BackendConfig) -> tuple[Backend, AnswerSource]:
    """Load a model's graphs in OpenVINO."""
    ov = import_openvino()
    check_precision(ov, config.precision)
    bundle = model.bundle(config.precision)
    return OpenVinoBackend(ov, bundle, config), bundle


def probe(gpu: int | None) -> str:
    """Run one tiny graph, and say whether the processor has BF16."""
    ov = import_openvino()
    graph = CompiledGraph(compile_graph(ov, read_graph(ov, probe_graph.GRAPH), "fp32", threads=1))
    (output,) = graph.run({"input": probe_graph.INPUT}).values()
    probe_graph.check_doubled(output)
    try:
        check_precision(ov, "bf16")
    except BackendError:
        return f"{_version(ov)} ran a test; this processor has no BF16"
    return f"{_version(ov)} ran a test; this processor has BF16, for --precision bf16"


def _version(ov: Any) -> str:
    return str(ov.__version__).partition("-")[0]


class CompiledGraph:
    """A compiled graph that any thread may run.

    Threads take turns with one request. OpenVINO would run several requests in turn too, as each inference
    has all the threads, and each request would keep buffers of its own.

    Args:
        compiled: What `compile_graph` returned.
    """

    def __init__(self, compiled: Any) -> None:
        with reported():
            self._request = compiled.create_infer_request()
        self._output_names = [output.any_name for output in compiled.outputs]
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, NDArray[Any]]) -> Arrays:
        """The graph's outputs by name, which are the caller's to keep. The `inputs` are not changed."""
        with self._lock, reported():
            outputs = self._request.infer(dict(inputs), share_inputs=True)
        return dict(zip(self._output_names, outputs.to_tuple(), strict=True))


class OpenVinoBackend:
    """A bundle's graphs in OpenVINO. One compiled backbone takes chunks of any length.

    Args:
        ov: The module that `import_openvino` returned.
        bundle: The model. It must have the graphs that the precision needs.
        config: The precision, window and threads to use.
    """

    overlap = 0
    device_name = "cpu"

    def __init__(self, ov: Any, bundle: Bundle, config: BackendConfig) -> None:
        self.info = bundle.info
        self.layouts = config.layouts(bundle.info)
        self.environment = {"openvino": str(ov.__version__)}
        backbone = bundle.graph("backbone", config.precision)
        step = bundle.graph("step", config.precision)
        state = (spec.fixed(self.layouts[0].dimensions) for spec in backbone.signature.state)
        self.blank_state = {tensor.name: np.zeros(tensor.shape, tensor.dtype) for tensor in state}
        memory = (spec.fixed({"batch": 1}) for spec in step.signature.state)
        self.blank_memory = {tensor.name: np.zeros(tensor.shape, tensor.dtype) for tensor in memory}

        backbone_graph = read_graph(ov, bundle.checked_path(backbone))
        step_graph = read_graph(ov, bundle.checked_path(step))
        with reported():
            step_graph.reshape({spec.name: spec.fixed({"batch": 1}).shape for spec in step.signature.inputs})
        self.graphs: tuple[CompiledGraph, CompiledGraph] | None = (
            CompiledGraph(compile_graph(ov, backbone_graph, config.precision, config.threads)),
            # The step's memory sums over a whole clip, so it is never rounded to BF16.
            CompiledGraph(compile_graph(ov, step_graph, "fp32", threads=1)),
        )

    def new_stream_state(self) -> "OpenVinoState":
        """The state for a sequence that has had no frames yet."""
        return OpenVinoState(self)

    def close(self) -> None:
        """Drop the compiled graphs."""
        self.graphs = None


class OpenVinoState:
    """One sequence's kept frames and LSTM memory. A classifier has no memory."""

    def __init__(self, backend: OpenVinoBackend) -> None:
        self._backend = backend
        self._state = backend.blank_state
        self._memory = backend.blank_memory

    def submit(self, chunk: Chunk) -> Callable[[], Scores]:
        """Compute a chunk now. The function returned gives its scores."""
        graphs = self._backend.graphs
        if graphs is None:
            raise BackendError("The model has been closed.")
        backbone, step = graphs
        outputs = backbone.run(unpadded_inputs(chunk, self._backend.info) | self._state)
        self._state = {name: outputs[NEXT + name] for name in self._state}
        scores = self._attend(step, outputs["features"], chunk)
        return lambda: scores

    def branch(self) -> "OpenVinoState":
        """A copy that goes on alone. They can share their arrays, as a chunk makes new ones and changes none."""
        return copy(self)

    def _attend(self, step: CompiledGraph, features: NDArray[Any], chunk: Chunk) -> Scores:
        priors = chunk.priors().astype(np.float32)
        classes = len(self._backend.info.classes)
        scores = Scores(np.empty((len(priors), classes), np.float32), np.empty_like(priors))
        for index, starts_clip in enumerate(chunk.clip_starts):
            row = slice(index, index + 1)
            inputs = {"features": features[row]}
            if self._memory:
                inputs["prior"] = priors[row]
                inputs |= self._backend.blank_memory if starts_clip else self._memory
            outputs = step.run(inputs)
            self._memory = {name: outputs[NEXT + name] for name in self._memory}
            for name, array in scores._asdict().items():
                if array.size:
                    array[row] = outputs[name]
        return scores
