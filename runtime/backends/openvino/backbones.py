"""The two ways to run a backbone: whole, for any length of chunk, or a stage and a frame at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.backends.contract import BackendConfig, Chunk, unpadded_inputs
from signrt.runtime.backends.openvino.api import CompiledGraph
from signrt.runtime.backends.openvino.stages import CHANNELS_FIRST, CHANNELS_LAST, cut_into_stages
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.model.signature import NEXT, Signature

Frames = Sequence[NDArray[Any]]
State = Mapping[str, Frames]  # The kept frames, by the name of the backbone's input. They are never changed.


class WholeBackbone:
    """A backbone that is compiled once, for chunks of any length.

    Args:
        ov: The module that `import_openvino` returned.
        graph: The backbone, from `read_graph`.
        signature: Its inputs and outputs.
        info: The model.
        config: The precision and threads to use.
        weights: The arrays for any inputs that the graph has after those of the signature.
    """

    def __init__(
        self,
        ov: Any,
        graph: Any,
        signature: Signature,
        info: ModelInfo,
        config: BackendConfig,
        weights: Sequence[NDArray[Any]] = (),
    ) -> None:
        self._info = info
        self._weights = weights
        self._names = [spec.name for spec in signature.inputs]
        self._output_names = [spec.name for spec in signature.outputs]
        self._graph = CompiledGraph(ov, graph, config.precision, config.threads)

    def run(self, chunk: Chunk, state: State) -> tuple[Frames, State]:
        """The features of each frame that leaves the backbone, and the state for the next chunk."""
        inputs = unpadded_inputs(chunk, self._info) | {name: np.asarray(kept) for name, kept in state.items()}
        results = self._graph.run([*(inputs[name] for name in self._names), *self._weights])
        outputs = {name: list(array) for name, array in zip(self._output_names, results, strict=True)}
        return outputs["features"], {name: outputs[NEXT + name] for name in state}


class StagedBackbone:
    """MiCT-RANet's backbone, cut as `stages` explains. The arguments are those of `WholeBackbone`."""

    def __init__(
        self, ov: Any, graph: Any, signature: Signature, info: ModelInfo, config: BackendConfig
    ) -> None:
        self._stages = [
            (CompiledGraph(ov, stage.graph, config.precision, config.threads), stage.taps, stage.outputs)
            for stage in cut_into_stages(ov, graph, signature, info.temporal_depths)
        ]
        state = (spec.fixed(config.layouts(info)[0].dimensions) for spec in signature.state)
        self._zero_frames = {tensor.name: np.zeros(tensor.shape[1:], tensor.dtype) for tensor in state}

    def run(self, chunk: Chunk, state: State) -> tuple[Frames, State]:
        """The features of each frame that leaves the backbone, and the state for the next chunk."""
        first, _, names = self._stages[0]
        new = _run_rows(first, [[frame[None]] for frame in chunk.frames], names)
        next_state = {}
        for level, (graph, taps, names) in enumerate(self._stages[1:]):
            lines = {name: [self._zero_frames[name], *state[name], *frames] for name, frames in new.items()}
            for name, line in lines.items():
                next_state[name] = [line[position] for position in chunk.plan.keep[level]]
            rows = [
                [_for_stage(lines[tap.state][row[tap.column]]) for tap in taps]
                for row in chunk.plan.taps[level]
            ]
            new = _run_rows(graph, rows, names)
        return new["features"], next_state


def _run_rows(graph: CompiledGraph, rows: Sequence[Frames], names: Sequence[str]) -> dict[str, Frames]:
    """Run a stage on each row of input frames, and collect each of its outputs under its name."""
    results = [graph.run(row) for row in rows]
    return {name: [_from_stage(outputs[index]) for outputs in results] for index, name in enumerate(names)}


def _for_stage(frame: NDArray[Any]) -> NDArray[Any]:
    """[height, width, channels] as [1, channels, height, width]. This undoes `_from_stage`, so nothing is copied."""
    return frame[None].transpose(CHANNELS_FIRST)


def _from_stage(output: NDArray[Any]) -> NDArray[Any]:
    """A view of a stage's output in the shape that the backbone's signature gives to one frame of it."""
    return np.asarray((output.transpose(CHANNELS_LAST) if output.ndim == 4 else output)[0])
