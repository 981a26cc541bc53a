"""Plain PyTorch MiCT-RANet, with the tensor names of the published checkpoints.

This is the reference that `verify` trusts and the baseline that benchmarks time: whole clips, Conv3d,
separate batch norm.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from signrt.export.models.mict_ranet.recipe import Recipe

STAGES = ((64, 1), (128, 2), (256, 2), (512, 1))  # channels, stride
FEATURES = 512
ATTENTION_FLOOR = 1e-5


@dataclass(frozen=True)
class Architecture:
    """A MiCT-RANet's sizes.

    Attributes:
        generation: 1 has a 3D convolution in each stage, and 2 has a pair in each residual block.
        blocks: How many residual blocks each of the four stages has.
        depth: How many frames each 3D convolution reads.
        hidden: The LSTM's units.
        attention: The width of the attention's keys and values.
        classes: The alphabet's length, plus one for the CTC blank.
    """

    generation: int = 1
    blocks: tuple[int, ...] = (3, 4, 6, 3)
    depth: int = 5
    hidden: int = 512
    attention: int = 512
    classes: int = 32

    @property
    def name(self) -> str:
        """The generation, ResNet size and depth, as in "v1-34-depth5"."""
        return f"v{self.generation}-{2 * sum(self.blocks) + 2}-depth{self.depth}"


class Fusion(NamedTuple):
    """The unit both generations are made of: after(spatial(x) + temporal(x))."""

    spatial: nn.Module
    temporal: nn.Sequential
    after: nn.Sequential


def add_convolution(
    owner: nn.Module, suffix: str, inputs: int, outputs: int, kernel: tuple[int, ...], stride: int = 1
) -> None:
    """Give `owner` the pair conv<suffix>, bn<suffix>. A kernel of three sizes is temporal."""
    convolution = nn.Conv3d if len(kernel) == 3 else nn.Conv2d
    norm = nn.BatchNorm3d if len(kernel) == 3 else nn.BatchNorm2d
    strides = (1, stride, stride)[-len(kernel) :]
    padding = tuple(size // 2 for size in kernel)
    layer = convolution(inputs, outputs, kernel, strides, padding, bias=False)  # type: ignore[arg-type]
    owner.add_module(f"conv{suffix}", layer)
    owner.add_module(f"bn{suffix}", norm(outputs))


def rectified(owner: nn.Module, *suffixes: str) -> nn.Sequential:
    """Convolution, batch norm and ReLU for each of `owner`'s named pairs."""
    path = nn.Sequential()
    for suffix in suffixes:
        pair = [owner.get_submodule(f"conv{suffix}"), owner.get_submodule(f"bn{suffix}")]
        path.extend([*pair, nn.ReLU(inplace=True)])
    return path


class ResidualBlock(nn.Module):
    """The ResNet basic block. In v2 it also owns the weights of its parallel temporal path."""

    conv1: nn.Module
    bn1: nn.Module
    conv2: nn.Module
    bn2: nn.Module

    def __init__(self, architecture: Architecture, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        add_convolution(self, "1", inputs, outputs, (3, 3), stride)
        add_convolution(self, "2", outputs, outputs, (3, 3))
        self.downsample = nn.Sequential()
        if inputs != outputs:
            shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample.extend([shortcut, nn.BatchNorm2d(outputs)])
        if architecture.generation == 2:
            add_convolution(self, "21", inputs, outputs, (architecture.depth, 3, 3), stride)
            add_convolution(self, "22", outputs, outputs, (architecture.depth, 3, 3))

    def forward(self, x: Tensor) -> Tensor:
        """The spatial path: [frames, inputs, height, width] to [frames, outputs, height / stride, width / stride]."""
        residual: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return residual.add_(self.downsample(x)).relu_()


class Stage(nn.Module):
    """`count` residual blocks from `inputs` to `outputs` channels, the first of which has the `stride`."""

    def __init__(
        self, architecture: Architecture, count: int, inputs: int, outputs: int, stride: int
    ) -> None:
        super().__init__()
        self.generation = architecture.generation
        if self.generation == 1:
            add_convolution(self, "", inputs, outputs, (architecture.depth, 3, 3), stride)
        self.bottlenecks = nn.ModuleList([ResidualBlock(architecture, inputs, outputs, stride)])
        self.bottlenecks.extend(ResidualBlock(architecture, outputs, outputs, 1) for _ in range(count - 1))

    def fusions(self) -> list[Fusion]:
        """The stage's units in order: one in v1, and one for each block in v2."""
        if self.generation == 1:
            first, *others = self.bottlenecks
            return [Fusion(first, rectified(self, ""), nn.Sequential(*others))]
        return [Fusion(block, rectified(block, "21", "22"), nn.Sequential()) for block in self.bottlenecks]


class Backbone(nn.Module):
    """The convolutional network: a stem and four stages, each of which mixes neighbouring frames."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        depth = architecture.depth
        if architecture.generation == 1:
            self.stem_name = ""
            temporal = [("2", 3, 64, 7, 2)]
        else:
            self.stem_name = "stem"
            temporal = [("21", 3, 16, 3, 2), ("22", 16, 32, 3, 1), ("23", 32, 64, 3, 1)]
            self.stem = nn.Module()
        self.stem_suffixes = [suffix for suffix, *_ in temporal]
        stem = self.get_submodule(self.stem_name)
        add_convolution(stem, "1", 3, 64, (7, 7), 2)
        for suffix, inputs, outputs, size, stride in temporal:
            add_convolution(stem, suffix, inputs, outputs, (depth, size, size), stride)
        inputs = 64
        for number, (count, (outputs, stride)) in enumerate(zip(architecture.blocks, STAGES, strict=True), 1):
            self.add_module(f"layer{number}", Stage(architecture, count, inputs, outputs, stride))
            inputs = outputs

    def fusions(self) -> list[Fusion]:
        """Every unit in order, from the stem's."""
        stem = self.get_submodule(self.stem_name)
        spatial = rectified(stem, "1").append(nn.MaxPool2d(3, 2, 1))
        temporal = rectified(stem, *self.stem_suffixes).append(nn.MaxPool3d(3, (1, 2, 2), 1))
        stages = [child for child in self.children() if isinstance(child, Stage)]
        return [Fusion(spatial, temporal, nn.Sequential()), *(f for stage in stages for f in stage.fusions())]

    def forward(self, x: Tensor) -> Tensor:
        """Normalised frames, [frames, 3, size, size], to features, [frames, 512, size / 16, size / 16]."""
        for spatial, temporal, after in self.fusions():
            volume = temporal(x.transpose(0, 1).contiguous()[None])
            x = after(spatial(x) + volume[0].transpose(0, 1))
        return x


class AttentionCell(nn.Module):
    """An LSTM cell that chooses where in each frame's feature map to look."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.v = nn.Parameter(torch.zeros(architecture.attention, 1))
        self.Wh = nn.Parameter(torch.zeros(architecture.hidden, architecture.attention))
        self.Wk = nn.Parameter(torch.zeros(FEATURES, architecture.attention))
        self.Wv = nn.Parameter(torch.zeros(FEATURES, architecture.attention))
        self.lstm_cell = nn.LSTMCell(architecture.attention, architecture.hidden)

    def attend(self, features: Tensor, prior: Tensor, hidden: Tensor) -> Tensor:
        """The weight of each cell, [1, cells], before the weights are scaled to sum to one."""
        scores = torch.tanh(hidden @ self.Wh + features @ self.Wk) @ self.v
        return scores.T.softmax(-1) * prior

    def forward(self, features: Tensor, prior: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        """Read one frame.

        Args:
            features: The frame's features, [cells, 512].
            prior: Its motion prior, [cells].
            state: The LSTM's output and cell state after the frame before, each [1, hidden].

        Returns:
            The state after this frame.
        """
        attention = self.attend(features, prior, state[0])
        pooled = attention @ (features @ self.Wv) / attention.sum().clamp(min=ATTENTION_FLOOR)
        next_state: tuple[Tensor, Tensor] = self.lstm_cell(pooled, state)
        return next_state


class MiCTRANet(nn.Module):
    """The whole model: the backbone, the attention LSTM and a linear layer that scores each class."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.cnn = Backbone(architecture)
        self.attn_cell = AttentionCell(architecture)
        self.fc = nn.Linear(architecture.hidden, architecture.classes)
        self.eval().requires_grad_(False)

    def forward(self, frames: Tensor, priors: Tensor) -> Tensor:
        """Probabilities [T, classes] for a clip of normalised frames and its priors [T, S/16, S/16]."""
        return self.read(self.cnn(frames), priors)

    def read(self, features: Tensor, priors: Tensor) -> Tensor:
        """Probabilities [T, classes] for the backbone's features."""
        return torch.softmax(self.fc(torch.cat(self.hidden_states(features, priors))), -1)

    def hidden_states(self, features: Tensor, priors: Tensor) -> list[Tensor]:
        """The LSTM's output after each frame, each [1, hidden]."""
        hidden = features.new_zeros(1, self.architecture.hidden)
        cell = torch.zeros_like(hidden)
        rows = []
        for cells, prior in zip(features.flatten(2).transpose(1, 2), priors.flatten(1), strict=True):
            hidden, cell = self.attn_cell(cells, prior, (hidden, cell))
            rows.append(hidden)
        return rows


class Normalise(nn.Module):
    """Scales pixels by the recipe's mean and deviation."""

    scale: Tensor
    shift: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        # One value for each byte of a row of pixels: broadcasting over three channels alone is slow.
        mean = torch.tensor(recipe.mean).repeat(recipe.size, 1)
        std = torch.tensor(recipe.std).repeat(recipe.size, 1)
        self.register_buffer("scale", 1 / (255 * std))
        self.register_buffer("shift", -mean / std)

    def channels_last(self, frames: Tensor) -> Tensor:
        """RGB uint8 [frames, size, size, 3] to normalised floats of the same shape."""
        # TensorRT accepts uint8 only as the direct input of a cast.
        return frames.to(self.scale.dtype) * self.scale + self.shift

    def forward(self, frames: Tensor) -> Tensor:
        """RGB uint8 [frames, size, size, 3] to the network's input, [frames, 3, size, size]."""
        return self.channels_last(frames).permute(0, 3, 1, 2).contiguous()
