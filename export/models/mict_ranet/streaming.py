"""The model rearranged for deployment: a backbone that carries its temporal state, and one recurrent step.

Every temporal operation is a *level*. It lines up a zero frame, the frames kept from earlier chunks and the
new frames, then picks each output's neighbours from that row by an index table. The tables, which
`signrt.runtime.temporal.tables` writes, are all that tells clips, streams and windows apart.
"""

import copy
from collections.abc import Iterator, Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval, fuse_linear_bn_eval

from signrt.export.models.mict_ranet.network import ATTENTION_FLOOR, FEATURES, Fusion, MiCTRANet, Normalise
from signrt.export.models.mict_ranet.recipe import Recipe
from signrt.runtime.model.signature import NEXT


def channels_first(x: Tensor) -> Tensor:
    """[frames, height, width, channels] to [frames, channels, height, width], which convolutions take."""
    return x.permute(0, 3, 1, 2)


def channels_last(x: Tensor) -> Tensor:
    """The layout between convolutions. It is the one that FP16 and INT8 kernels use, so the permutes cancel."""
    return x.permute(0, 2, 3, 1)


def neighbours(frames: Tensor, taps: Tensor) -> list[Tensor]:
    """For each column of the index table `taps`, [rows, depth], the frames that it names, [rows, ...]."""
    return [frames.index_select(0, taps[:, tap]) for tap in range(taps.shape[1])]


class StackedConvolution(nn.Module):
    """A KxNxN convolution and its ReLU, as a 2D convolution over K frames stacked on the channel axis."""

    def __init__(self, source: nn.Conv3d) -> None:
        super().__init__()
        self.depth, size, _ = source.kernel_size
        inputs = self.depth * source.in_channels
        self.conv = nn.Conv2d(inputs, source.out_channels, size, source.stride[1], size // 2, device="meta")
        self.conv.weight = nn.Parameter(source.weight.transpose(1, 2).flatten(1, 2).contiguous())
        self.conv.bias = source.bias
        self.pool: nn.Module = nn.Identity()

    def forward(self, frames: Tensor, taps: Tensor) -> Tensor:
        """Convolve the frames, [frames, height, width, channels], that each row of `taps`, [rows, depth], names."""
        stacked = torch.cat(neighbours(frames, taps), -1)
        return channels_last(self.pool(self.conv(channels_first(stacked)).relu_()))


class TemporalMaximum(nn.Module):
    """The time axis of the 3D max-pool. Zero frames can pad it because its input follows a ReLU."""

    depth = 3

    def forward(self, frames: Tensor, taps: Tensor) -> Tensor:
        """The maximum of the frames, [frames, height, width, channels], that each row of `taps`, [rows, 3], names."""
        before, centre, after = neighbours(frames, taps)
        return before.maximum(centre).maximum(after)


class StreamingFusion(nn.Module):
    """A `Fusion` whose temporal layers are levels."""

    def __init__(self, fusion: Fusion) -> None:
        super().__init__()
        self.spatial = fusion.spatial
        self.after = fusion.after
        convolutions = [
            StackedConvolution(layer) for layer in fusion.temporal if isinstance(layer, nn.Conv3d)
        ]
        self.levels = nn.ModuleList(convolutions)
        if isinstance(fusion.temporal[-1], nn.MaxPool3d):
            convolutions[-1].pool = nn.MaxPool2d(3, 2, 1)  # Pooling space first quarters the kept frames.
            self.levels.append(TemporalMaximum())

    def forward(self, x: Tensor, contexts: Iterator["TemporalContext"]) -> Tensor:
        """New frames to the outputs that are ready, both channels last. Each level takes the next of `contexts`."""
        bypass = None  # The fusion's input, which waits for the temporal path to catch up.
        for level in self.levels:
            context = next(contexts)
            frames = context.line_up("history", x)
            bypass = context.centre(frames if bypass is None else context.line_up("bypass", bypass))
            x = level(frames, context.taps)
        assert bypass is not None
        return channels_last(self.after(self.spatial(channels_first(bypass)) + channels_first(x)))


class TemporalContext:
    """One level's view of a chunk's `inputs`. It adds the state for the next chunk to `outputs`.

    Attributes:
        taps: For each output, the positions in the row of the frames that it reads, [rows, depth].
        keep: The positions of the frames that the next chunk needs, [kept].
    """

    def __init__(self, level: int, inputs: Mapping[str, Tensor], outputs: dict[str, Tensor]) -> None:
        self.level = level
        self.inputs = inputs
        self.outputs = outputs
        self.taps = inputs[f"taps_{level}"]
        self.keep = inputs[f"keep_{level}"]

    def line_up(self, kind: str, new: Tensor) -> Tensor:
        """Join a zero frame, the kept frames and the `new` ones along axis 0, and store those to keep.

        `kind` names the state: "history" for the level's input, or "bypass" for the spatial path's.
        """
        name = f"{kind}_{self.level}"
        # A call without state, which is how the state's shapes are discovered, starts from nothing.
        kept = [self.inputs[name]] if name in self.inputs else []
        frames = torch.cat([new.new_zeros(1, *new.shape[1:]), *kept, new])
        self.outputs[NEXT + name] = frames.index_select(0, self.keep)
        return frames

    def centre(self, frames: Tensor) -> Tensor:
        """From the result of `line_up`, the middle one of the frames that each output reads, [rows, ...]."""
        return frames.index_select(0, self.taps[:, self.taps.shape[1] // 2])


class StreamingBackbone(nn.Module):
    """The backbone, for a chunk of frames at a time, with its normalisation and the attention's keys."""

    def __init__(self, model: MiCTRANet, recipe: Recipe) -> None:
        super().__init__()
        folded = copy.deepcopy(model.cnn)
        fold_batch_norms(folded)
        self.normalise = Normalise(recipe)
        fusions = [StreamingFusion(fusion) for fusion in folded.fusions()]
        self.fusions = nn.ModuleList(fusions)
        self.depths = temporal_depths(model)
        self.key_weights = nn.Parameter(model.attn_cell.Wk.clone())

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """uint8 `frames`, [frames, size, size, 3], with index tables and state, to the next state and `features`.

        `features` is [rows, cells, 512 + attention]: each cell's features, then its key.
        """
        state: dict[str, Tensor] = {}
        contexts = iter([TemporalContext(level, inputs, state) for level in range(len(self.depths))])
        x = self.normalise.channels_last(inputs["frames"]).to(self.key_weights.dtype)
        for fusion in self.fusions:
            x = fusion(x, contexts)
        cells = x.flatten(1, 2)
        return {"features": torch.cat([cells, cells @ self.key_weights], 2), **state}


class AttentionStep(nn.Module):
    """One frame of the attention LSTM for a batch of clips. `memory` is [batch, 2, hidden]: h, then c.

    Products run in the weights' type. The softmaxes, the prior, the division and the cell state stay FP32:
    the attention floor is subnormal in FP16, and the cell state sums over the whole clip.
    """

    def __init__(self, model: MiCTRANet) -> None:
        super().__init__()
        cell = model.attn_cell
        lstm = model.attn_cell.lstm_cell
        self.query_weights = nn.Parameter(cell.Wh.clone())
        self.score_weights = nn.Parameter(cell.v.clone())
        # Wv is linear, so it can follow the weighted sum and merge with the LSTM's input weights.
        self.gate_weights = nn.Parameter(torch.cat([cell.Wv @ lstm.weight_ih.T, lstm.weight_hh.T]))
        self.gate_bias = nn.Parameter(lstm.bias_ih + lstm.bias_hh)
        self.fc = copy.deepcopy(model.fc)

    def forward(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Read one frame of each clip.

        Args:
            inputs: `features`, [batch, cells, 512 + attention]; `prior`, [batch, cells]; and `memory`.

        Returns:
            `probabilities`, [batch, classes]; `attention`, [batch, cells]; and `next_memory`.
        """
        dtype = self.gate_weights.dtype
        features = inputs["features"][..., :FEATURES]
        keys = inputs["features"][..., FEATURES:]
        hidden = inputs["memory"][:, 0].to(dtype)
        cell = inputs["memory"][:, 1]
        scores = torch.tanh((hidden @ self.query_weights)[:, None] + keys) @ self.score_weights
        attention = scores[..., 0].float().softmax(-1) * inputs["prior"]
        attention = attention / attention.sum(-1, keepdim=True).clamp(min=ATTENTION_FLOOR)
        pooled = (attention.to(dtype)[:, None] @ features)[:, 0]
        gates = torch.addmm(self.gate_bias, torch.cat([pooled, hidden], 1), self.gate_weights).float()
        admit, forget, candidate, emit = gates.chunk(4, 1)
        cell = forget.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
        hidden = emit.sigmoid() * cell.tanh()
        return {
            "probabilities": self.fc(hidden.to(dtype)).float().softmax(-1),
            "attention": attention,
            NEXT + "memory": torch.stack([hidden, cell], 1),
        }


def temporal_depths(model: MiCTRANet) -> tuple[int, ...]:
    """How many frames each level reads for one output, in the order that they run."""
    return tuple(
        layer.kernel_size[0] if isinstance(layer, nn.Conv3d) else TemporalMaximum.depth
        for fusion in model.cnn.fusions()
        for layer in fusion.temporal
        if isinstance(layer, nn.Conv3d | nn.MaxPool3d)
    )


def fold_batch_norms(network: nn.Module) -> None:
    """Merge each batch norm into the convolution or linear layer before it, in place."""
    for owner in list(network.modules()):
        for (name, product), (norm_name, norm) in pairwise(list(owner.named_children())):
            if isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
                assert isinstance(product, nn.Conv2d | nn.Conv3d)
                owner.add_module(name, fuse_conv_bn_eval(product, norm))
                owner.add_module(norm_name, nn.Identity())
            elif isinstance(norm, nn.BatchNorm1d):
                assert isinstance(product, nn.Linear)
                owner.add_module(name, fuse_linear_bn_eval(product, norm))
                owner.add_module(norm_name, nn.Identity())
