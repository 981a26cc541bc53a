"""What a graph looks like from outside: its inputs and outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

NEXT = "next_"  # An output named next_x is input x of the following chunk.


@dataclass(frozen=True)
class TensorSpec:
    """A graph input or output. A string in `shape` names a dimension that the caller chooses."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]

    def fixed(self, dimensions: Mapping[str, int]) -> "FixedTensor":
        """This tensor with a size, from `dimensions`, for each named dimension."""
        shape = tuple(dimensions[size] if isinstance(size, str) else size for size in self.shape)
        return FixedTensor(self.name, self.dtype, shape)


@dataclass(frozen=True)
class FixedTensor:
    """A graph input or output whose shape has been chosen."""

    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        """The bytes that it takes."""
        return prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Signature:
    """A graph's inputs and outputs, in order."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    @property
    def state(self) -> tuple[TensorSpec, ...]:
        """The inputs that each chunk hands on to the next."""
        outputs = {spec.name for spec in self.outputs}
        return tuple(spec for spec in self.inputs if NEXT + spec.name in outputs)

    def fixed(self, dimensions: Mapping[str, int]) -> dict[str, FixedTensor]:
        """Every input and output, by name, at these dimensions."""
        return {spec.name: spec.fixed(dimensions) for spec in self.inputs + self.outputs}
