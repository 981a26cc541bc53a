"""Several tensors in one stretch of memory, so that one copy moves them all."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.model.signature import FixedTensor

ALIGNMENT = 256  # TensorRT requires it of every tensor's address.


class PackedTensors:
    """Where each tensor lies in the stretch.

    Attributes:
        tensors: Their types and shapes, by name.
        offsets: Where each begins, in bytes.
        size: The bytes that they take together.
    """

    def __init__(self, tensors: Iterable[FixedTensor]) -> None:
        self.tensors = {tensor.name: tensor for tensor in tensors}
        self.offsets: dict[str, int] = {}
        self.size = 0
        for name, tensor in self.tensors.items():
            self.offsets[name] = self.size
            self.size += -(-tensor.nbytes // ALIGNMENT) * ALIGNMENT

    def addresses(self, base: int, prefix: str = "") -> dict[str, int]:
        """Each tensor's address, under `prefix` and its name, if the stretch begins at `base`."""
        return {prefix + name: base + offset for name, offset in self.offsets.items()}

    def views(self, memory: NDArray[np.uint8]) -> dict[str, NDArray[Any]]:
        """Each tensor as an array that shares `memory`."""
        return {
            name: np.ndarray(tensor.shape, tensor.dtype, memory, self.offsets[name])
            for name, tensor in self.tensors.items()
        }
