"""Cuts MiCT-RANet's backbone at its temporal levels, into stages that each compute one frame.

OpenVINO removes the transposes around a convolution only if shapes are fixed. But each fixed shape of the whole
backbone would hold its own copy of the weights, and chunks would have to be padded to it. A stage has one fixed
shape and runs once for each row of its level's table. So nothing is padded, the weights are held once, and
lining frames up becomes a matter of Python lists, which copies no pixels.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from signrt.runtime.backends.openvino.api import reported
from signrt.runtime.model.signature import Signature
from signrt.runtime.temporal.tables import stream_layout

CHANNELS_FIRST = (0, 3, 1, 2)
CHANNELS_LAST = (0, 2, 3, 1)


class Tap(NamedTuple):
    """An input of a stage: the frame that a `column` of its level's table names, in the line of this `state`."""

    state: str
    column: int


class Stage(NamedTuple):
    """The part of the backbone between two levels.

    Attributes:
        graph: An `openvino.Model`. Each of its inputs and outputs is one frame, with a first axis of 1.
            A line's frames are [1, channels, height, width], which OpenVINO stacks and reorders fastest.
        taps: What each input is. The first stage has none, as its one input is a picture.
        outputs: For each output, the state whose line it joins, or "features".
    """

    graph: Any
    taps: tuple[Tap, ...]
    outputs: tuple[str, ...]


def _level_of(state: str) -> int:
    """The level that a state belongs to: 2 for "history_2"."""
    return int(state.rpartition("_")[2])


def cut_into_stages(ov: Any, graph: Any, signature: Signature, depths: tuple[int, ...]) -> list[Stage]:
    """The stage before the first level, and then the one after each level.

    Args:
        ov: The module that `import_openvino` returned.
        graph: The backbone, from `read_graph`. It is used up.
        signature: Its inputs and outputs.
        depths: How many frames each level reads for one output.
    """
    with reported():
        _fix_shapes(ov, graph, signature, depths)
        inputs = {port.any_name: port.get_node() for port in graph.inputs}
        # A line is the concatenation of a zero frame, the state and the new frames.
        lines = {spec.name: next(_first_below(inputs[spec.name], "Concat")) for spec in signature.state}
        tapped = [_replace_gathers(ov, inputs[f"taps_{level}"], lines) for level in range(len(depths))]
        stages = []
        for level, taps in enumerate([{}, *tapped]):
            new = {
                name: _transposed(ov, line.input_value(2), CHANNELS_FIRST)
                for name, line in lines.items()
                if _level_of(name) == level
            }
            outputs = new or {"features": graph.output("features").get_node().input_value(0)}
            parameters = list(taps.values()) or [inputs["frames"]]
            stage = ov.Model(list(outputs.values()), parameters, f"stage_{level}")
            _stack_channels_first(ov, stage)
            stages.append(Stage(stage, tuple(taps), tuple(outputs)))
    return stages


def _fix_shapes(ov: Any, graph: Any, signature: Signature, depths: tuple[int, ...]) -> None:
    """Give every level one row. Shapes become constants, so that no stage reads another's tensors for them."""
    dimensions = stream_layout(depths, frames=1, rows=1).dimensions
    graph.reshape({spec.name: spec.fixed(dimensions).shape for spec in signature.inputs})
    for node in graph.get_ordered_ops():
        if node.get_type_name() == "ShapeOf":
            shape = ov.opset13.constant(list(node.input_value(0).shape), node.get_element_type())
            node.output(0).replace(shape.output(0))


def _replace_gathers(ov: Any, table: Any, lines: dict[str, Any]) -> dict[Tap, Any]:
    """Put a new input in the place of each frame that this table of taps picks, and return the inputs."""
    states = {line.get_name(): name for name, line in lines.items()}
    parameters: dict[Tap, Any] = {}
    for column in list(_first_below(table, "Gather")):
        number = int(column.input_value(1).get_node().data.item())
        for gather in list(_first_below(column, "Gather")):
            line = gather
            while line.get_name() not in states:  # In an INT8 graph, a quantisation lies between them.
                line = line.input_value(0).get_node()
            tap = Tap(states[line.get_name()], number)
            if tap not in parameters:
                shape = [gather.output(0).shape[axis] for axis in CHANNELS_FIRST]
                parameters[tap] = ov.opset13.parameter(shape, gather.get_element_type())
            gather.output(0).replace(_transposed(ov, parameters[tap].output(0), CHANNELS_LAST))
    return dict(sorted(parameters.items()))


def _stack_channels_first(ov: Any, stage: Any) -> None:
    """Stack a convolution's frames as whole planes, which is far quicker than a few channels at a time."""
    for node in stage.get_ordered_ops():
        if node.get_type_name() == "Concat" and len(node.output(0).shape) == 4 and node.get_axis() in (-1, 3):
            frames = [_transposed(ov, frame, CHANNELS_FIRST) for frame in node.input_values()]
            node.output(0).replace(_transposed(ov, ov.opset13.concat(frames, 1).output(0), CHANNELS_LAST))


def _transposed(ov: Any, value: Any, order: tuple[int, ...]) -> Any:
    """OpenVINO cancels a transpose against its inverse when it compiles."""
    return ov.opset13.transpose(value, np.array(order)).output(0)


def _first_below(node: Any, kind: str) -> Iterator[Any]:
    """The first node of this kind on each path that starts from `node`."""
    for reader in node.output(0).get_target_inputs():
        below = reader.get_node()
        if below.get_type_name() == kind:
            yield below
        else:
            yield from _first_below(below, kind)
