"""The deployable modules with their signatures, and their conversion to ONNX."""

import logging
import warnings
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from signrt.runtime.arrays import Shape
from signrt.runtime.model.signature import NEXT, Signature, TensorSpec

DTYPES = {"fp32": "float32", "fp16": "float16"}
OPSET = 18


@dataclass(frozen=True)
class Graph:
    """A deployable module. It takes a mapping of the signature's inputs, and returns one of its outputs."""

    module: nn.Module
    signature: Signature


def backbone_signature(
    backbone: nn.Module, frame_shape: Shape, depths: tuple[int, ...], frame_dtype: str, dtype: str
) -> Signature:
    """Find a backbone's signature, by calling it once to see which state it keeps.

    Args:
        backbone: The module, still in FP32.
        frame_shape: One input frame.
        depths: For each level (a layer that mixes frames), how many frames it reads for one output.
        frame_dtype: The type of the input frames.
        dtype: The type that the features and the state will have.
    """
    inputs = [TensorSpec("frames", frame_dtype, ("frames", *frame_shape))]
    for level, depth in enumerate(depths):
        inputs.append(TensorSpec(f"taps_{level}", "int32", (f"rows_{level}", depth)))
        inputs.append(TensorSpec(f"keep_{level}", "int32", (f"kept_{level}",)))
    with torch.inference_mode():
        sample = backbone({spec.name: _zeros(spec, 1) for spec in inputs})
    rows = f"rows_{len(depths) - 1}"
    outputs = [TensorSpec("features", dtype, (rows, *sample.pop("features").shape[1:]))]
    for name, tensor in sample.items():
        shape = (f"kept_{name.rpartition('_')[2]}", *tensor.shape[1:])
        inputs.append(TensorSpec(name.removeprefix(NEXT), dtype, shape))
        outputs.append(TensorSpec(name, dtype, shape))
    return Signature(tuple(inputs), tuple(outputs))


def _zeros(spec: TensorSpec, free_size: int) -> Tensor:
    shape = [free_size if isinstance(size, str) else size for size in spec.shape]
    return torch.zeros(shape, dtype=getattr(torch, spec.dtype))


def to_onnx(graph: Graph) -> bytes:
    """The content of a graph's ONNX file. Only an input's first dimension can be free."""
    specs = graph.signature.inputs
    free = {spec.name: {0: spec.shape[0]} if isinstance(spec.shape[0], str) else {} for spec in specs}
    # The exporter's notices concern its own internals and packages that we do not use.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            graph.module,
            (),
            kwargs={"inputs": {spec.name: _zeros(spec, 2) for spec in specs}},  # Tracing fixes a size of 1.
            input_names=[spec.name for spec in specs],
            output_names=[spec.name for spec in graph.signature.outputs],
            dynamic_shapes={"inputs": free},
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    # Tracing notes hold stack traces, and with them this machine's paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.graph.metadata_props.clear()
    serialized: bytes = program.model_proto.SerializeToString()
    return serialized
