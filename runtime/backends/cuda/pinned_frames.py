"""Pinned memory that worker threads copy frames to, so that the thread that drives the GPU does not have to."""

import math
import weakref
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from signrt.runtime.arrays import Pixels
from signrt.runtime.backends.cuda.driver import Context
from signrt.runtime.backends.cuda.shared_context import SharedContext

BLOCK_FRAMES = 8  # A block is one upload. Larger ones would leave more of each batch unpinned.
MAX_BLOCKS = 128  # Enough for 16 workers. The system cannot page this memory out, so it has a limit.
Frames = Sequence[NDArray[Any]]


class PinnedFrames:
    """Lends blocks of pinned memory, each until the last frame in it has been dropped. Any thread may use it.

    Blocks are allocated when they are first needed, so a model that only streams has none.
    """

    def __init__(self, context: Context, shared: SharedContext) -> None:
        self._context = context
        self._shared = shared
        self._allocated = 0
        self._spare: list[NDArray[np.uint8]] = []
        self._lent: weakref.WeakValueDictionary[int, Pixels] = weakref.WeakValueDictionary()

    def pin(self, frames: list[Pixels]) -> list[Pixels]:
        """The frames, with copies in place of as many as fill whole blocks. They all have the model's shape."""
        if len(frames) < BLOCK_FRAMES:
            return frames
        pinned: list[Pixels] = []
        with self._shared.turn():
            blocks = self._borrow(len(frames) // BLOCK_FRAMES, frames[0].shape)
            # A paused turn keeps the memory from being freed while it is written.
            with self._shared.paused():
                for block in blocks:
                    # NumPy would let go of the GIL for each frame, and then wait for it. OpenCV does so once.
                    cv2.vconcat(frames[len(pinned) :][:BLOCK_FRAMES], block.reshape(-1, *block.shape[2:]))
                    pinned.extend(block)
        return pinned + frames[len(pinned) :]

    def _borrow(self, count: int, frame_shape: tuple[int, ...]) -> list[Pixels]:
        shape = (BLOCK_FRAMES, *frame_shape)
        while len(self._spare) < count and self._allocated < MAX_BLOCKS:
            self._spare.append(self._context.pinned_memory(math.prod(shape)))
            self._allocated += 1
        blocks: list[Pixels] = []
        while self._spare and len(blocks) < count:
            memory = self._spare.pop()
            # NumPy's views refer to the last array before a foreign buffer, so this one lives as long as they do.
            block = np.asarray(memory.reshape(shape).data)
            weakref.finalize(block, self._spare.append, memory)
            self._lent[id(block)] = block
            blocks.append(block)
        return blocks

    def runs(self, frames: Frames) -> Iterator[tuple[Frames, Pixels | None]]:
        """Part frames into runs, each with the pinned memory that it fills, or with None if it is not pinned.

        The frames from each `pin` must still be in their order, with none left out between them.
        """
        for owner, group in groupby(frames, lambda frame: id(frame.base)):
            run = list(group)
            block = self._lent.get(owner)
            if block is not None and len(run) < BLOCK_FRAMES:
                first = (run[0].ctypes.data - block.ctypes.data) // run[0].nbytes
                block = block[first : first + len(run)]
            yield run, block
