"""Derives a backbone with no index tables and no state from the streaming one, without PyTorch.

A whole clip is a single chunk that keeps nothing. Every level then lines up one zero frame and the clip's
frames, and has one output for each frame. So its `taps` table follows from the number of frames alone, and
the graph can compute it.
"""

from typing import TYPE_CHECKING

from signrt.export.onnx.metadata import describe
from signrt.runtime.host import require_packages
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.model.signature import Signature, TensorSpec

if TYPE_CHECKING:
    from onnx import NodeProto

ROLE = "whole-clip"
PRECISIONS = ("fp32", "fp16")


def whole_clip_backbone(content: bytes, signature: Signature, info: ModelInfo) -> tuple[Signature, bytes]:
    """From the streaming backbone's ONNX content and signature, those of the whole-clip backbone."""
    require_packages("onnx")
    import onnx
    from onnx.utils import Extractor

    model = onnx.load_model_from_string(content)
    graph = model.graph
    state = {spec.name for spec in signature.state}
    for node in graph.node:
        if node.op_type == "Concat":  # Only the line-ups read the kept frames.
            node.input[:] = [name for name in node.input if name not in state]
    for position, node in enumerate(_table_nodes(info.temporal_depths)):
        graph.node.insert(position, node)
    del graph.input[1:]
    del graph.value_info[:]  # These shapes are written in terms of the tables' sizes.
    graph.output[0].type.tensor_type.shape.dim[0].dim_param = "frames"
    model = Extractor(model).extract_model(["frames"], ["features"])
    describe(model, info)
    features = signature.outputs[0]
    output = TensorSpec(features.name, features.dtype, ("frames", *features.shape[1:]))
    return Signature(signature.inputs[:1], (output,)), model.SerializeToString()


def _table_nodes(depths: tuple[int, ...]) -> "list[NodeProto]":
    """Nodes that compute each `taps_N`. The frames stand at positions 1 to `count`, after the zero frame."""
    from onnx import parser

    lines = [
        "clip_shape = Shape(frames)",
        "clip_zero = Constant<value = int64 {0}>()",
        "clip_one = Constant<value = int64 {1}>()",
        "clip_axis = Constant<value = int64[1] {1}>()",
        "clip_count = Gather(clip_shape, clip_zero)",
        "clip_numbers = Range(clip_zero, clip_count, clip_one)",
        "clip_rows = Unsqueeze(clip_numbers, clip_axis)",
    ]
    for level, depth in enumerate(depths):
        offsets = ", ".join(str(1 + tap - depth // 2) for tap in range(depth))
        lines += [
            f"clip_offsets_{level} = Constant<value = int64[1, {depth}] {{{offsets}}}>()",
            f"clip_wanted_{level} = Add(clip_rows, clip_offsets_{level})",
            f"clip_started_{level} = Max(clip_wanted_{level}, clip_zero)",
            f"clip_ended_{level} = Greater(clip_wanted_{level}, clip_count)",
            f"clip_taps_{level} = Where(clip_ended_{level}, clip_zero, clip_started_{level})",
            f"taps_{level} = Cast<to = 6>(clip_taps_{level})",  # Type 6 is int32.
        ]
    return [parser.parse_node(line) for line in lines]
