"""Casts a deployable module to its precision."""

import torch
from torch import Tensor, nn


def freeze(module: nn.Module, dtype: str) -> None:
    """Put a module in inference mode and cast its parameters, in place, to "float32" or "float16".

    Buffers stay FP32: normalising in FP16 would be the largest single source of error.
    """
    module.eval().requires_grad_(False)
    if dtype == "float16":
        for layer in module.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = round_kernels(layer.weight)
    for parameter in module.parameters():
        parameter.data = parameter.data.to(getattr(torch, dtype))


def round_kernels(weight: Tensor) -> Tensor:
    """Round a convolution's weights, [outputs, inputs, height, width], to FP16 so that each kernel keeps its sum.

    Each weight passes its rounding error to the next. Neighbouring pixels are alike, so errors that cancel
    within a kernel hardly reach its output.
    """
    rounded = []
    owed = torch.zeros(weight.shape[:2])
    for tap in weight.flatten(2).unbind(2):
        wanted = tap + owed
        rounded.append(wanted.half())
        owed = wanted - rounded[-1].float()
    return torch.stack(rounded, 2).view_as(weight)
