"""Gives each convolution its bias, shortcut and ReLU in one cuDNN call, for the torch back end on a GPU.

PyTorch otherwise makes a pass over the convolution's output for each of the three.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

from signrt.export.models.mict_ranet.network import ResidualBlock
from signrt.export.models.mict_ranet.streaming import channels_first, channels_last

CHANNEL_MULTIPLE = 8  # Tensor cores read this many FP16 channels at once.


class FusedConvolution(nn.Module):
    """A convolution and its ReLU. Its input is given zero channels, up to a number that tensor cores take."""

    def __init__(self, source: nn.Conv2d) -> None:
        super().__init__()
        self.missing_channels = -source.in_channels % CHANNEL_MULTIPLE
        self.weight = nn.Parameter(self._padded(source.weight), requires_grad=False)
        self.bias = source.bias
        self.geometry = (source.stride, tuple(map(int, source.padding)), source.dilation, source.groups)

    def _padded(self, x: Tensor) -> Tensor:
        if not self.missing_channels:
            return x
        return channels_first(nn.functional.pad(channels_last(x), (0, self.missing_channels)))

    def forward(self, x: Tensor, shortcut: Tensor | None = None) -> Tensor:
        """The ReLU of the convolution of `x`, plus `shortcut` if there is one."""
        x = self._padded(x)
        if shortcut is None:
            return torch.cudnn_convolution_relu(x, self.weight, self.bias, *self.geometry)
        return torch.cudnn_convolution_add_relu(x, self.weight, shortcut, 1, self.bias, *self.geometry)


class FusedBlock(nn.Module):
    """A `ResidualBlock` whose batch norms have been folded."""

    def __init__(self, source: ResidualBlock) -> None:
        super().__init__()
        assert isinstance(source.conv1, nn.Conv2d)
        assert isinstance(source.conv2, nn.Conv2d)
        self.first = FusedConvolution(source.conv1)
        self.second = FusedConvolution(source.conv2)
        self.downsample = source.downsample

    def forward(self, x: Tensor) -> Tensor:
        """As `ResidualBlock.forward`."""
        fused: Tensor = self.second(self.first(x), self.downsample(x))
        return fused


def fuse_convolutions(module: nn.Module) -> None:
    """Rewrite a `StreamingBackbone` in place. It then runs only on a GPU, and cannot be exported."""
    for name, child in list(module.named_children()):
        if isinstance(child, ResidualBlock):
            module.add_module(name, FusedBlock(child))
        else:
            fuse_convolutions(child)
    if isinstance(module, nn.Sequential):
        layers = [
            (name, layer) for name, layer in module.named_children() if not isinstance(layer, nn.Identity)
        ]
        for (name, layer), (next_name, next_layer) in pairwise(layers):
            if isinstance(layer, nn.Conv2d) and isinstance(next_layer, nn.ReLU):
                module.add_module(name, FusedConvolution(layer))
                module.add_module(next_name, nn.Identity())
