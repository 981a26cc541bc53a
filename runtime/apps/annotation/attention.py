"""Keeps a clip's attention maps on disk until its letters are final and they can be drawn."""

from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from signrt.runtime.arrays import Pixels, Values


class AttentionLog:
    """Each frame's time and attention map, in a file, so that a long video takes no more memory than a short one.

    Args:
        file: An empty binary file that can be written and read.
        side: How many cells a map has on each side.
    """

    def __init__(self, file: IO[bytes], side: int) -> None:
        self._file = file
        self._record = np.dtype([("time", np.float64), ("levels", np.uint8, (side, side))])

    def add(self, times: Sequence[float], attention: Values) -> None:
        """Append the next frames' times in seconds, and their attention, [frames, cells]."""
        records = np.empty(len(times), self._record)
        records["time"] = times
        strongest = attention.max(axis=1, keepdims=True).clip(min=np.finfo(np.float32).tiny)
        records["levels"] = np.rint(attention / strongest * 255).reshape(records["levels"].shape)
        self._file.write(records.tobytes())

    def __iter__(self) -> Iterator[tuple[float, Pixels]]:
        """Each frame's time, and its map as uint8 [side, side], in which the strongest cell is 255."""
        self._file.seek(0)
        while content := self._file.read(self._record.itemsize):
            (record,) = np.frombuffer(content, self._record)
            yield float(record["time"]), record["levels"]
