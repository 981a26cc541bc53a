"""The two halves of the product apart: a back end with no pipeline, and a pipeline with no model."""

from collections import deque
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from itertools import cycle

import numpy as np

from signrt.runtime import Recognizer
from signrt.runtime.arrays import Pixels
from signrt.runtime.backends.choice import OpenedBackend
from signrt.runtime.backends.contract import Backend, BackendConfig, Chunk
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.results import Scores
from signrt.runtime.temporal.tables import StreamPlanner
from signrt.runtime.text.ctc_search import BLANK

PAUSE_FRAMES = 70
PINNED_FRAMES = 328  # As many as two workers come to use with a real scheduler.


def run_model_alone(backend: Backend, clips: Sequence[Pixels]) -> None:
    """Run clips end to end through a back end: upload, backbone, steps and download, with no flow or decoding.

    Args:
        backend: A loaded MiCT-RANet. Its scores are dropped, so every frame gets the same flat prior.
        clips: Each is RGB uint8, [frames, size, size, 3].
    """
    info = backend.info
    layout = backend.layouts[-1]
    stream_state = backend.new_stream_state()
    planner = StreamPlanner(info.temporal_depths, layout.rows[0])
    frames = [frame for clip in clips for frame in clip]
    starts = deque(index == 0 for clip in clips for index in range(len(clip)))
    for end in np.cumsum([len(clip) for clip in clips]).tolist():
        planner.end_clip(end)
    pending = []
    sent = 0
    while starts:
        chunk = frames[sent : sent + layout.frames]
        sent += layout.frames
        plan = planner.advance(len(chunk))
        priors = partial(np.full, (plan.outputs, info.map_size**2), 128, np.uint8)
        pending.append(
            stream_state.submit(Chunk(chunk, plan, [starts.popleft() for _ in range(plan.outputs)], priors))
        )
    for wait in pending:
        wait()


class NullBackend:
    """A back end that does no work, so that the pipeline around it can be timed.

    It waits for the priors as a real one does. Its scores spell words with pauses between them, so that beam
    search has as much to do as with a trained model.

    Args:
        info: The model that it stands in for. It takes the chunk sizes that a GPU would.
    """

    device_name = "no device"
    overlap = 2

    def __init__(self, info: ModelInfo) -> None:
        self.info = info
        self.layouts = BackendConfig(0, "fp16").layouts(info)
        self.environment: dict[str, str] = {}
        random = np.random.default_rng(0)
        classes = len(info.classes)
        word = [label for letter in random.integers(1, classes, 8) for label in [letter] * 5 + [BLANK] * 2]
        labels = word + [BLANK] * PAUSE_FRAMES
        probabilities = 0.7 * np.eye(classes)[labels] + 0.3 * random.dirichlet([0.3] * classes, len(labels))
        self._probabilities = probabilities.astype(np.float32)
        self._frames = 0
        self._places = cycle(np.empty((PINNED_FRAMES, *info.frame_shape), np.uint8))

    def new_stream_state(self) -> "NullBackend":
        """The back end itself, since it remembers nothing about any one sequence."""
        return self

    def branch(self) -> "NullBackend":
        """A copy that goes on spelling from the same place."""
        return copy(self)

    def pin(self, frames: list[Pixels]) -> list[Pixels]:
        """Copy the frames to memory that is reused, as the workers do for a GPU. Nothing reads the copies."""
        for frame, place in zip(frames, self._places, strict=False):
            place[...] = frame
        return frames

    def submit(self, chunk: Chunk) -> Callable[[], Scores]:
        """Take a chunk. The function returned gives made-up scores: [outputs, classes] and [outputs, cells]."""
        priors = chunk.priors()
        first = self._frames
        self._frames += len(priors)
        rows = self._probabilities.take(range(first, self._frames), 0, mode="wrap")
        return lambda: Scores(rows, priors.astype(np.float32))

    def close(self) -> None:
        """Do nothing, as there is no memory to release."""


def null_recognizer(info: ModelInfo, threads: int | None = None) -> Recognizer:
    """A recognizer with the whole pipeline for this model, and a `NullBackend` in place of the model."""
    return Recognizer(OpenedBackend("idle", "none", NullBackend(info)), threads=threads, allow_untrained=True)
