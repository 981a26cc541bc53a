"""Several tensors in one stretch of memory, so that one copy moves them all."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.model.signature import FixedTensor

ALIGNMENT = 256  # TensorRT requires it of every tensor's address.


class PackedTensors:
    def __init__(self, tensors: Iterable[FixedTensor]) -> None:
        self.tensors = {tensor.name: tensor for tensor in tensors}
        self.offsets: dict[str, int] = {}
        self.size = 0
        for name, tensor in self.tensors.items():
            self.offsets[name] = self.size
            self.size += -(-tensor.nbytes // ALIGNMENT) * ALIGNMENT

    def addresses(self, base: int, prefix: str = "") -> dict[str, int]:
        return {prefix + name: base + offset for name, offset in self.offsets.items()}

    def views(self, memory: NDArray[np.uint8]) -> dict[str, NDArray[Any]]:
        return {
            name: np.ndarray(tensor.shape, tensor.dtype, memory, self.offsets[name])
            for name, tensor in self.tensors.items()
        }
