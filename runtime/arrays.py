"""Names for the kinds of array that every layer passes around."""

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # A picture is RGB, [height, width, 3], unless its name says otherwise.
Values = NDArray[np.float32]
Shape = tuple[int, ...]
