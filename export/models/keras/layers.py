"""A loaded Keras model as PyTorch modules, cut into a per-frame encoder and a head.

Tracing Keras's own layers would give 1x1 convolutions as matrix products, batch norm as loose arithmetic and
one precision throughout.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from signrt.export.models.keras.config import OLD_HARD_SIGMOID
from signrt.export.models.keras.loading import Operation
from signrt.export.models.sliding import Activation, Recurrence
from signrt.runtime.arrays import Values
from signrt.runtime.errors import InputError

ACTIVATIONS: dict[str, Activation] = {
    "linear": lambda x: x,
    "relu": torch.relu,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "hard_sigmoid": lambda x: (x / 6 + 0.5).clamp(0, 1),
    OLD_HARD_SIGMOID: lambda x: (0.2 * x + 0.5).clamp(0, 1),
    "softmax": partial(torch.softmax, dim=1),
}
AGREEMENT = 1e-2  # Wide, because a large ReLU state amplifies rounding.
Step = tuple[nn.Module, tuple[int, ...]]


class Apply(nn.Module):
    """A function of tensors, as a module."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.forward = function


class Scale(nn.Module):
    """Batch norm at inference: one `scale` and one `shift` for each channel."""

    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.scale = nn.Parameter(scale)
        self.shift = nn.Parameter(shift)

    def forward(self, x: Tensor) -> Tensor:
        """Scale and shift `x`, [frames, channels, ...]. The shape stays the same."""
        return (x.movedim(1, -1) * self.scale + self.shift).movedim(-1, 1)


class LstmOutputs(nn.Module):
    """Runs `recurrence`, and gives the output of `every_step` or only of the last."""

    def __init__(self, recurrence: Recurrence, every_step: bool) -> None:
        super().__init__()
        self.recurrence = recurrence
        self.every_step = every_step

    def forward(self, projected: Tensor) -> Tensor:
        """Projected inputs, [steps, 4 * units], to outputs, [steps, units] or [1, units]."""
        outputs: list[Tensor] = self.recurrence(projected.split(1))  # type: ignore[no-untyped-call]
        return torch.cat(outputs) if self.every_step else outputs[-1]


class Wired(nn.Module):
    """Each step reads earlier results. They are numbered as in the whole model, where the input is `first`."""

    def __init__(self, steps: Sequence[Step], first: int) -> None:
        super().__init__()
        self.steps = nn.ModuleList(module for module, _ in steps)
        self.sources = [[source - first for source in sources] for _, sources in steps]
        if min(map(min, self.sources)) < 0:
            raise InputError("The model has a connection around its LSTM, which is not supported.")

    def forward(self, x: Tensor) -> Tensor:
        """The last step's result for the input `x`."""
        results = [x]
        for step, sources in zip(self.steps, self.sources, strict=True):
            results.append(step(*(results[source] for source in sources)))
        return results[-1]


def split_keras(operations: Sequence[Operation]) -> tuple[nn.Module, nn.Module]:
    """The cut follows the first LSTM's input projection or, without an LSTM, precedes the last Dense layer."""
    *body, last = operations
    # The step applies the final softmax itself.
    operations = [*body, last._replace(options=last.options | {"activation": "linear"})]
    steps: list[Step] = [(_module(operation), operation.sources) for operation in operations]
    _fold_batch_norms(steps)
    kinds = [operation.kind for operation in operations]
    cut = (
        kinds.index("LSTM") if "LSTM" in kinds else max(i for i, kind in enumerate(kinds) if kind == "Dense")
    )
    module, sources = steps[cut]
    assert isinstance(module, nn.Sequential)
    before = module[0] if "LSTM" in kinds else nn.Identity()
    after = module[1] if "LSTM" in kinds else module
    return Wired([*steps[:cut], (before, sources)], 0), Wired([(after, (cut,)), *steps[cut + 1 :]], cut)


@torch.inference_mode()
def agrees(encoder: nn.Module, head: nn.Module, window: Values, expected: Values) -> bool:
    """Whether the two halves turn `window`, [span, *frame_shape], into the `expected` probabilities, [classes]."""
    try:
        found = head(encoder(torch.from_numpy(window).movedim(-1, 1))).softmax(-1)
    except RuntimeError:
        return False
    return found.shape == (1, len(expected)) and bool(abs(found.numpy() - expected).max() <= AGREEMENT)


def _module(operation: Operation) -> nn.Module:
    """Between layers, frames or time steps run along axis 0 and channels along axis 1."""
    kind, options, _, layer = operation
    weights = [torch.from_numpy(values).float() for values in layer.get_weights()]
    activation = ACTIVATIONS[options.get("activation", "linear")]
    if kind == "LSTM":
        recurrence = Recurrence(weights.pop(1), ACTIVATIONS[options["recurrent_activation"]], activation)
        return nn.Sequential(_linear(*weights), LstmOutputs(recurrence, layer.return_sequences))
    if kind in ("Dense", "Conv2D"):
        product = _linear(*weights) if kind == "Dense" else _convolution(layer, *weights)
        return nn.Sequential(product, *([] if activation is ACTIVATIONS["linear"] else [Apply(activation)]))
    if kind == "BatchNormalization":
        if layer.axis not in (-1, len(layer.input.shape) - 1):
            raise InputError(
                "The model has batch norm over an axis other than the last, which is not supported."
            )
        *learnt, mean, variance = weights
        scale = (learnt[0] if layer.scale else 1) / (variance + layer.epsilon).sqrt()
        return Scale(scale, (learnt[-1] if layer.center else 0) - mean * scale)
    if kind == "MaxPooling2D":
        return nn.MaxPool2d(layer.pool_size, layer.strides, _padding(layer, layer.pool_size))
    if kind == "AveragePooling2D":
        padding = _padding(layer, layer.pool_size)
        return nn.AvgPool2d(layer.pool_size, layer.strides, padding, count_include_pad=False)
    functions: dict[str, Any] = {
        "Concatenate": lambda *parts: torch.cat(parts, 1),
        "Flatten": lambda x: x.movedim(1, -1).flatten(1),
        "GlobalAveragePooling2D": lambda x: nn.functional.avg_pool2d(x, x.shape[2:]).flatten(1),
    }
    return Apply(functions.get(kind, activation))


def _linear(kernel: Tensor, bias: Tensor | None = None) -> nn.Module:
    return _holding(nn.Linear(len(kernel), kernel.shape[1], device="meta"), kernel.T, bias)


def _convolution(layer: Any, kernel: Tensor, bias: Tensor | None = None) -> nn.Module:
    shape = (
        kernel.shape[2],
        layer.filters,
        layer.kernel_size,
        layer.strides,
        _padding(layer, layer.kernel_size),
    )
    return _holding(nn.Conv2d(*shape, device="meta"), kernel.permute(3, 2, 0, 1), bias)


def _holding(module: nn.Module, weight: Tensor, bias: Tensor | None) -> nn.Module:
    module.weight = nn.Parameter(weight.contiguous())
    module.bias = nn.Parameter(torch.zeros(len(weight)) if bias is None else bias)
    return module


def _padding(layer: Any, size: tuple[int, int]) -> tuple[int, int]:
    if layer.padding == "valid":
        return 0, 0
    if max(layer.strides) > 1 or not size[0] % 2 == size[1] % 2 == 1:
        raise InputError("The model pads a layer unevenly, which is not supported.")
    return size[0] // 2, size[1] // 2


def _fold_batch_norms(steps: list[Step]) -> None:
    """A convolution's output before its batch norm could overflow FP16."""
    readers = Counter(source for _, sources in steps for source in sources)
    for position, (norm, sources) in enumerate(steps):
        if isinstance(norm, Scale) and sources[0] and readers[sources[0]] == 1:
            before: Any = steps[sources[0] - 1][0]
            if isinstance(before, nn.Sequential) and len(before) == 1:
                product: Any = before[0]
                weight = (product.weight.movedim(0, -1) * norm.scale).movedim(-1, 0)
                _holding(product, weight.detach(), (product.bias * norm.scale + norm.shift).detach())
                steps[position] = nn.Identity(), sources
