"""Rewrites a backbone's wide 3x3 convolutions as matrix products. It imports `onnx`, so import it late.

A convolution takes [frames, channels, height, width]. The products take *maps first*: [height, width, frames,
channels], in which transforming an axis is one product for all frames and channels. Tensors stay maps first
through biases, ReLUs and sums, until some other operator needs them.
"""

from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from signrt.runtime.arrays import Values
from signrt.runtime.backends.winograd.transforms import KERNEL, Tiling

# With fewer channels or larger maps the transforms cost about what they save. Smaller maps have too few tiles.
LEAST_CHANNELS = 256
SIDES = range(7, 21)
TO_MAPS_FIRST = (2, 3, 0, 1)  # It is its own inverse.
ELEMENTWISE = ("Add", "Relu")
# What a convolution must have to be rewritten, each with the value that ONNX assumes if it is left out.
PLAIN_CONVOLUTION = {
    "pads": ([1, 1, 1, 1], [0, 0, 0, 0]),
    "strides": ([1, 1], [1, 1]),
    "dilations": ([1, 1], [1, 1]),
    "group": (1, 1),
}


def rewrite_backbone(path: Path) -> tuple[bytes, dict[str, Values]] | None:
    """The FP32 graph at `path` with Winograd's method, or None if no convolution in it would gain.

    Returns:
        The new graph, and its transformed weights by name. They are inputs of the graph, after the original
        ones, so that a library reads them where they are and makes no copy of its own.
    """
    model = onnx.load(path)
    rewriter = _Rewriter(model.graph)
    for node in model.graph.node:
        rewriter.add(node)
    if not rewriter.weights:
        return None
    rewritten = helper.make_model(
        rewriter.finish(), opset_imports=model.opset_import, ir_version=model.ir_version
    )
    return rewritten.SerializeToString(), rewriter.weights


class _Rewriter:
    """Copies a graph node by node, putting products in place of the convolutions that gain."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.weights: dict[str, Values] = {}
        self._graph = graph
        self._nodes: list[onnx.NodeProto] = []
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._shapes = {
            value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim]
            for value in (*graph.input, *graph.value_info, *graph.output)
        }
        self._maps_first: dict[str, str] = {}  # For a tensor of the original graph, its twin's name.
        self._rewritten: set[str] = set()  # The tensors that are computed maps first.
        self._names = (f"winograd_{number}" for number in count())

    def add(self, node: onnx.NodeProto) -> None:
        """Take the original graph's next node."""
        if self._gains(node):
            result = self._convolve(node)
        elif self._can_stay_maps_first(node):
            result = self._node(node.op_type, *(self._as_maps_first(name) for name in node.input))
        else:
            self._nodes.append(node)
            return
        self._maps_first[node.output[0]] = result
        self._rewritten.add(node.output[0])
        # `finish` drops this again unless something reads the tensor in its original layout.
        self._nodes.append(helper.make_node("Transpose", [result], node.output, perm=TO_MAPS_FIRST))

    def finish(self) -> onnx.GraphProto:
        """The new graph, without the nodes and constants that its outputs do not need."""
        needed = {output.name for output in self._graph.output}
        nodes = []
        for node in reversed(self._nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        weights = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, array.shape)
            for name, array in self.weights.items()
        ]
        constants = [tensor for name, tensor in self._constants.items() if name in needed]
        inputs = [*self._graph.input, *weights]
        return helper.make_graph(nodes[::-1], self._graph.name, inputs, self._graph.output, constants)

    def _gains(self, node: onnx.NodeProto) -> bool:
        if node.op_type != "Conv" or node.input[1] not in self._constants:
            return False
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        outputs, inputs, *kernel = self._constants[node.input[1]].dims
        sides = self._shapes.get(node.output[0], [])[2:]
        return (
            kernel == [KERNEL, KERNEL]
            and min(inputs, outputs) >= LEAST_CHANNELS
            and any(sides == [side, side] for side in SIDES)
            and all(
                attributes.get(name, usual) == plain for name, (plain, usual) in PLAIN_CONVOLUTION.items()
            )
        )

    def _can_stay_maps_first(self, node: onnx.NodeProto) -> bool:
        return (
            node.op_type in ELEMENTWISE
            and not self._rewritten.isdisjoint(node.input)
            and all(len(self._shapes.get(name, [])) == len(TO_MAPS_FIRST) for name in node.input)
        )

    def _as_maps_first(self, name: str) -> str:
        if name not in self._maps_first:
            self._maps_first[name] = self._node("Transpose", name, perm=TO_MAPS_FIRST)
        return self._maps_first[name]

    def _convolve(self, node: onnx.NodeProto) -> str:
        source, kernels_name, *bias = filter(None, node.input)
        kernels = numpy_helper.to_array(self._constants[kernels_name])
        outputs, inputs = kernels.shape[:2]
        tiling = Tiling.cheapest(self._shapes[node.output[0]][2])
        weights = next(self._names)
        self.weights[weights] = tiling.weights(kernels)
        tiles = self._to_points(self._as_maps_first(source), tiling)
        products = self._node("MatMul", self._reshape(tiles, tiling.points**2, -1, inputs), weights)
        maps = self._reshape(self._from_points(products, tiling), tiling.side, tiling.side, -1, outputs)
        return self._node("Add", maps, *bias) if bias else maps

    def _to_points(self, maps: str, tiling: Tiling) -> str:
        """Maps first, to the order [row point, column point, column of tiles, row of tiles, frames, channels]."""
        matrix = self._constant(tiling.input_matrix())
        rows_done = self._node("MatMul", matrix, self._reshape(maps, tiling.side, -1))
        by_column = self._swap_middle_axes(rows_done, (tiling.points, tiling.tiles, tiling.side))
        return self._node("MatMul", matrix, self._reshape(by_column, tiling.points, tiling.side, -1))

    def _from_points(self, products: str, tiling: Tiling) -> str:
        """The way back from the order that `_to_points` gives, to [height, everything else]."""
        matrix = self._constant(tiling.output_matrix())
        length = tiling.points * tiling.tiles
        columns_done = self._node("MatMul", matrix, self._reshape(products, tiling.points, length, -1))
        by_row = self._swap_middle_axes(columns_done, (tiling.points, tiling.side, tiling.tiles))
        return self._node("MatMul", matrix, self._reshape(by_row, length, -1))

    def _swap_middle_axes(self, tensor: str, leading_axes: Sequence[int]) -> str:
        return self._node("Transpose", self._reshape(tensor, *leading_axes, -1), perm=(0, 2, 1, 3))

    def _reshape(self, tensor: str, *shape: int) -> str:
        return self._node("Reshape", tensor, self._constant(np.array(shape, np.int64)))

    def _constant(self, array: NDArray[Any]) -> str:
        name = next(self._names)
        self._constants[name] = numpy_helper.from_array(array, name)
        return name

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = next(self._names)
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output
