"""The two halves of the product apart: a back end with no pipeline, and a pipeline with no model."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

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


def run_model_alone(backend: Backend, clips: Sequence[Pixels]) -> None:
    """Upload, backbone, steps and download, for clips packed end to end. No flow and no decoding."""
    info = backend.info
    layout = backend.layouts[-1]
    stream_state = backend.new_stream_state()
    planner = StreamPlanner(info.temporal_depths, layout.rows[0])
    frames = [frame for clip in clips for frame in clip]
    starts = deque(index == 0 for clip in clips for index in range(len(clip)))
    for end in np.cumsum([len(clip) for clip in clips]).tolist():
        planner.end_clip(end)
    waits = []
    sent = 0
    while starts:
        chunk = frames[sent : sent + layout.frames]
        sent = sent + layout.frames
        plan = planner.advance(len(chunk))
        priors = partial(np.full, (plan.outputs, info.map_size**2), 128, np.uint8)
        waits.append(
            stream_state.submit(Chunk(chunk, plan, [starts.popleft() for _ in range(plan.outputs)], priors))
        )
    for wait in waits:
        wait()


class NullBackend:
    """Does no work, but takes the priors and spells words with pauses between them, as a trained model would."""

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

    def new_stream_state(self) -> "NullBackend":
        return self

    def submit(self, chunk: Chunk) -> Callable[[], Scores]:
        priors = chunk.priors()
        first = self._frames
        self._frames += len(priors)
        rows = self._probabilities.take(range(first, self._frames), 0, mode="wrap")
        return lambda: Scores(rows, priors.astype(np.float32))

    def close(self) -> None:
        pass


def null_recognizer(info: ModelInfo) -> Recognizer:
    return Recognizer(OpenedBackend("idle", "none", NullBackend(info)), allow_untrained=True)
