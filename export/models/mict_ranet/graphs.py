"""MiCT-RANet's two deployable modules, with their signatures."""

from signrt.export.models.mict_ranet.network import MiCTRANet
from signrt.export.models.mict_ranet.recipe import Recipe
from signrt.export.models.mict_ranet.streaming import AttentionStep, StreamingBackbone
from signrt.export.onnx.fp16 import freeze
from signrt.export.onnx.graphs import DTYPES, Graph, backbone_signature
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.model.signature import NEXT, Signature, TensorSpec


def speller_graphs(model: MiCTRANet, recipe: Recipe, info: ModelInfo, precision: str) -> dict[str, Graph]:
    """The "backbone" and "step" graphs, in "fp32" or "fp16". The plain `model` is left as it is."""
    dtype = DTYPES[precision]
    backbone = StreamingBackbone(model, recipe)
    step = AttentionStep(model)
    signature = backbone_signature(backbone, info.frame_shape, info.temporal_depths, "uint8", dtype)
    cells, width = signature.outputs[0].shape[1:]
    memory = ("batch", 2, model.architecture.hidden)
    step_signature = Signature(
        inputs=(
            TensorSpec("features", dtype, ("batch", cells, width)),
            TensorSpec("prior", "float32", ("batch", cells)),
            TensorSpec("memory", "float32", memory),
        ),
        outputs=(
            TensorSpec("probabilities", "float32", ("batch", model.architecture.classes)),
            TensorSpec("attention", "float32", ("batch", cells)),
            TensorSpec(NEXT + "memory", "float32", memory),
        ),
    )
    for module in (backbone, step):
        freeze(module, dtype)
    return {"backbone": Graph(backbone, signature), "step": Graph(step, step_signature)}
