"""The file that `--probs` writes."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from signrt.runtime.files.storage import check_output, write_output


def check_probabilities_path(path: Path) -> None:
    """Raise an InputError if the file cannot be written, or exists and holds anything but probabilities."""
    check_output(path, _holds_probabilities)


def save_probabilities(path: Path, probabilities: NDArray[np.float32]) -> None:
    """Write probabilities, [frames or inputs, classes], as a .npy file. An interruption leaves no part of one."""
    content = io.BytesIO()
    np.save(content, probabilities)
    write_output(path, content.getbuffer())


def _holds_probabilities(path: Path) -> bool:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError:
        return False
    return bool(array.dtype == np.float32 and array.ndim == 2 and np.allclose(array.sum(1), 1, atol=1e-3))
