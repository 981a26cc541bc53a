"""What a model and its graphs look like from outside."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

PRECISIONS = ("fp32", "fp16")
SPELLER = "mict-ranet"  # Every other family classifies.
NEXT = "next_"  # An output named next_x is input x of the following run.


@dataclass(frozen=True)
class ModelInfo:
    """The facts that running a model needs. A speller's `classes` has the CTC blank, as "", at index 0."""

    architecture: str
    classes: tuple[str, ...]
    frame_shape: tuple[int, ...]
    temporal_depths: tuple[int, ...]
    source_sha256: str
    untrained: bool = False
    mean: tuple[float, ...] = ()  # The graphs normalise; these only say how.
    std: tuple[float, ...] = ()
    family: str = SPELLER

    def __str__(self) -> str:
        return f"{self.architecture} at {self.input_size} px" if self.family == SPELLER else self.architecture

    @property
    def input_size(self) -> int:
        """A square picture's side, or the number of keypoint values."""
        return self.frame_shape[0]

    @property
    def span(self) -> int:
        """How many frames a classifier reads for one prediction."""
        return self.temporal_depths[0]

    @property
    def look_ahead(self) -> int:
        """How many later frames a frame's result depends on."""
        return sum(depth // 2 for depth in self.temporal_depths) if self.family == SPELLER else 0

    @property
    def map_size(self) -> int:
        return self.input_size // 16


@dataclass(frozen=True)
class TensorSpec:
    """A graph input or output. A string in `shape` names a dimension that the caller chooses."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]

    def fixed(self, dimensions: Mapping[str, int]) -> "FixedTensor":
        shape = tuple(dimensions[size] if isinstance(size, str) else size for size in self.shape)
        return FixedTensor(self.name, self.dtype, shape)


@dataclass(frozen=True)
class FixedTensor:
    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    @property
    def state(self) -> tuple[TensorSpec, ...]:
        """The inputs that each run hands on to the next."""
        outputs = {spec.name for spec in self.outputs}
        return tuple(spec for spec in self.inputs if NEXT + spec.name in outputs)

    def fixed(self, dimensions: Mapping[str, int]) -> dict[str, FixedTensor]:
        return {spec.name: spec.fixed(dimensions) for spec in self.inputs + self.outputs}
