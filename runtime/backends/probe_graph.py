"""The tiny inference that shows whether a library works: a 1x1 FP16 convolution that doubles its input."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.errors import BackendError

GRAPH = Path(__file__).with_name("probe.onnx")
INPUT = np.arange(16, dtype=np.float16).reshape(1, 1, 4, 4)


def check_doubled(output: NDArray[Any]) -> None:
    """Raise a BackendError unless this is what the graph gives for `INPUT`."""
    if not np.array_equal(output, 2 * INPUT):
        raise BackendError("A test convolution gave a wrong result.")
