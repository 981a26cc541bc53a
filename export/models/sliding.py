"""A classifier's two graphs: a backbone that encodes each frame once, and a step that reads a window."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from signrt.export.models.mict_ranet.streaming import TemporalContext
from signrt.export.onnx.fp16 import freeze
from signrt.export.onnx.graphs import DTYPES, Graph, backbone_signature
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.model.signature import Signature, TensorSpec

Activation = Callable[[Tensor], Tensor]


class SlidingBackbone(nn.Module):
    """Encodes each new frame with `encoder`, and keeps the codes that later windows need."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Prepared `frames`, channels last, to the next state and `features`, [rows, span, width].

        Each row holds the codes of one window.
        """
        state: dict[str, Tensor] = {}
        context = TemporalContext(0, inputs, state)
        frames = inputs["frames"].to(next(self.parameters()).dtype)
        codes = context.line_up("history", self.encoder(frames.movedim(-1, 1)))
        windows = codes.index_select(0, context.taps.flatten()).view(*context.taps.shape, codes.shape[1])
        return {"features": windows, **state}


class WindowStep(nn.Module):
    """Names the sign in one window with `head`."""

    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """`features`, [1, span, width], to `probabilities`, [1, classes]."""
        return {"probabilities": self.head(inputs["features"][0]).float().softmax(-1)}


class Recurrence(nn.Module):
    """An LSTM from a zero state, on inputs that are already projected. Its gates and cell state are FP32.

    Unrolled, it is the same plain operators on every back end, whatever its activations.

    Args:
        weights: The recurrent weights, [units, 4 * units], for the input, forget, cell and output gates.
        gate: The gates' activation.
        squash: The cell's activation.
    """

    def __init__(self, weights: Tensor, gate: Activation = torch.sigmoid, squash: Activation = torch.tanh):
        super().__init__()
        self.weights = nn.Parameter(weights.contiguous())
        self.gate = gate
        self.squash = squash

    def forward(self, projected: Sequence[Tensor]) -> list[Tensor]:
        """Each time step's projected input, [1, 4 * units], to its output, [1, units]."""
        units = len(self.weights)
        outputs: list[Tensor] = []
        cell: Tensor | None = None
        for given in projected:
            gates = (torch.addmm(given, outputs[-1], self.weights) if outputs else given).float()
            admit, forget, _, emit = self.gate(gates).chunk(4, 1)
            admitted = admit * self.squash(gates[:, 2 * units : 3 * units])
            cell = admitted if cell is None else forget * cell + admitted
            outputs.append((emit * self.squash(cell)).to(given.dtype))
        return outputs


def sliding_graphs(encoder: nn.Module, head: nn.Module, info: ModelInfo, precision: str) -> dict[str, Graph]:
    """The "backbone" and "step" graphs, in "fp32" or "fp16", from the halves of `ClassifierCheckpoint.split`."""
    dtype = DTYPES[precision]
    backbone = SlidingBackbone(encoder).eval()
    step = WindowStep(head).eval()
    # A classifier has one level, which reads its whole span.
    signature = backbone_signature(backbone, info.frame_shape, (info.span,), "float32", dtype)
    features = TensorSpec("features", dtype, (1, *signature.outputs[0].shape[1:]))
    step_signature = Signature((features,), (TensorSpec("probabilities", "float32", (1, len(info.classes))),))
    for module in (backbone, step):
        freeze(module, dtype)
    return {"backbone": Graph(backbone, signature), "step": Graph(step, step_signature)}
