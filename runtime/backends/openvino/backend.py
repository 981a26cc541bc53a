"""Runs a bundle's graphs in OpenVINO."""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any

import numpy as np

from signrt.runtime.arrays import Values
from signrt.runtime.backends import probe_graph
from signrt.runtime.backends.contract import (
    AnswerSource,
    Backend,
    BackendConfig,
    Chunk,
    Model,
)
from signrt.runtime.backends.openvino.api import (
    CompiledGraph,
    check_precision,
    import_openvino,
    read_graph,
    reported,
)
from signrt.runtime.backends.openvino.backbones import Frames, StagedBackbone, State, WholeBackbone
from signrt.runtime.backends.winograd.switch import WinogradSwitch
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import BackendError
from signrt.runtime.model.family import SpellerFamily
from signrt.runtime.model.signature import NEXT
from signrt.runtime.results import Scores


def open_backend(model: Model, config: BackendConfig) -> tuple[Backend, AnswerSource]:
    """Load a model's graphs in OpenVINO."""
    ov = import_openvino()
    check_precision(ov, config.precision)
    bundle = model.bundle(config.precision)
    return OpenVinoBackend(ov, bundle, config), bundle


def probe(gpu: int | None) -> str:
    """Run one tiny graph, and say whether the processor has BF16."""
    ov = import_openvino()
    graph = CompiledGraph(ov, read_graph(ov, probe_graph.GRAPH), "fp32", threads=1)
    (output,) = graph.run([probe_graph.INPUT])
    probe_graph.check_doubled(output)
    try:
        check_precision(ov, "bf16")
    except BackendError:
        return f"{_version(ov)} ran a test; this processor has no BF16"
    return f"{_version(ov)} ran a test; this processor has BF16, for --precision bf16"


def _version(ov: Any) -> str:
    return str(ov.__version__).partition("-")[0]


class OpenVinoBackend:
    """A bundle's graphs in OpenVINO. Chunks may have any length, and are never padded.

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
        self.blank_state: State = {
            tensor.name: list(np.zeros(tensor.shape, tensor.dtype)) for tensor in state
        }
        memory = (spec.fixed({"batch": 1}) for spec in step.signature.state)
        self.blank_memory = {tensor.name: np.zeros(tensor.shape, tensor.dtype) for tensor in memory}

        backbone_graph = read_graph(ov, bundle.checked_path(backbone))
        step_graph = read_graph(ov, bundle.checked_path(step))
        with reported():
            step_graph.reshape({spec.name: spec.fixed({"batch": 1}).shape for spec in step.signature.inputs})
        self.step_signature = step.signature
        kind = StagedBackbone if isinstance(bundle.family, SpellerFamily) else WholeBackbone
        self.graphs: tuple[StagedBackbone | WholeBackbone, CompiledGraph] | None = (
            kind(ov, backbone_graph, backbone.signature, self.info, config),
            # The step's memory sums over a whole clip, so it is never rounded to BF16.
            CompiledGraph(ov, step_graph, "fp32", threads=1),
        )
        self._ov = ov
        self._config = config
        self._backbone_signature = backbone.signature
        self.winograd: WinogradSwitch[OpenVinoBackend] = WinogradSwitch(bundle, config)

    def with_backbone(self, graph: bytes, weights: Mapping[str, Values]) -> "OpenVinoBackend":
        """A twin that runs this ONNX graph as its backbone, whole, with `weights` as further inputs."""
        model = read_graph(self._ov, graph)
        backbone = WholeBackbone(
            self._ov, model, self._backbone_signature, self.info, self._config, list(weights.values())
        )
        twin = copy(self)
        twin.graphs = twin.graphs and (backbone, twin.graphs[1])
        return twin

    def new_stream_state(self) -> "OpenVinoState":
        """The state for a sequence that has had no frames yet."""
        return OpenVinoState(self)

    def close(self) -> None:
        """Drop the compiled graphs."""
        self.winograd.close()
        self.graphs = None


class OpenVinoState:
    """One sequence's kept frames and LSTM memory. A classifier has no memory."""

    def __init__(self, backend: OpenVinoBackend) -> None:
        self._backend = backend
        self._state = backend.blank_state
        self._memory = backend.blank_memory

    def submit(self, chunk: Chunk) -> Callable[[], Scores]:
        """Compute a chunk now. The function returned gives its scores."""
        graphs = self._backend.winograd.choose(self._backend, chunk).graphs
        if graphs is None:
            raise BackendError("The model has been closed.")
        backbone, step = graphs
        features, self._state = backbone.run(chunk, self._state)
        scores = self._attend(step, features, chunk)
        return lambda: scores

    def branch(self) -> "OpenVinoState":
        """A copy that goes on alone. They can share their arrays, as a chunk makes new ones and changes none."""
        return copy(self)

    def _attend(self, step: CompiledGraph, features: Frames, chunk: Chunk) -> Scores:
        priors = chunk.priors().astype(np.float32)
        signature = self._backend.step_signature
        classes = len(self._backend.info.classes)
        scores = Scores(np.empty((len(priors), classes), np.float32), np.empty_like(priors))
        for index, starts_clip in enumerate(chunk.clip_starts):
            row = slice(index, index + 1)
            memory = self._backend.blank_memory if starts_clip else self._memory
            inputs = {"features": features[index][None], "prior": priors[row], **memory}
            results = step.run([inputs[spec.name] for spec in signature.inputs])
            outputs = {spec.name: array for spec, array in zip(signature.outputs, results, strict=True)}
            self._memory = {name: outputs[NEXT + name] for name in self._memory}
            for name, array in scores._asdict().items():
                if array.size:
                    array[row] = outputs[name]
        return scores
