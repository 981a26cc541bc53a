"""The two halves of the product apart: a back end with no pipeline, and a pipeline with no model."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from signrt.runtime import Recognizer
from signrt.runtime.backends.choice import Choice
from signrt.runtime.backends.contract import Backend, Pixels, Request, Run, Scores
from signrt.runtime.decoder import BLANK
from signrt.runtime.plan import StreamPlanner
from signrt.runtime.signature import ModelInfo

PAUSE_FRAMES = 70


def run_model_alone(backend: Backend, clips: Sequence[Pixels]) -> None:
    """Upload, backbone, steps and download, for clips packed end to end. No flow and no decoding."""
    info, layout = backend.info, backend.layouts[-1]
    lane, planner = backend.open_lane(), StreamPlanner(info.temporal_depths, layout.rows[0])
    frames = [frame for clip in clips for frame in clip]
    starts = deque(index == 0 for clip in clips for index in range(len(clip)))
    for end in np.cumsum([len(clip) for clip in clips]).tolist():
        planner.end_clip(end)
    waits, sent = [], 0
    while starts:
        chunk, sent = frames[sent : sent + layout.frames], sent + layout.frames
        plan = planner.advance(len(chunk))
        priors = partial(np.full, (plan.outputs, info.map_size**2), 128, np.uint8)
        waits.append(lane.submit(Run(chunk, plan, [starts.popleft() for _ in range(plan.outputs)], priors)))
    for wait in waits:
        wait()


class IdleBackend:
    """Does no work, but takes the priors and spells words with pauses between them, as a trained model would."""

    device_name, overlap = "no device", 2

    def __init__(self, info: ModelInfo) -> None:
        self.info, self.layouts = info, Request(0, "fp16").layouts(info)
        self.environment: dict[str, str] = {}
        random, classes = np.random.default_rng(0), len(info.classes)
        word = [label for letter in random.integers(1, classes, 8) for label in [letter] * 5 + [BLANK] * 2]
        labels = word + [BLANK] * PAUSE_FRAMES
        probabilities = 0.7 * np.eye(classes)[labels] + 0.3 * random.dirichlet([0.3] * classes, len(labels))
        self._probabilities, self._frames = probabilities.astype(np.float32), 0

    def open_lane(self) -> "IdleBackend":
        return self

    def submit(self, run: Run) -> Callable[[], Scores]:
        priors, first = run.priors(), self._frames
        self._frames += len(priors)
        rows = self._probabilities.take(range(first, self._frames), 0, mode="wrap")
        return lambda: Scores(rows, priors.astype(np.float32))

    def close(self) -> None:
        pass


def idle_recognizer(info: ModelInfo) -> Recognizer:
    return Recognizer(Choice("idle", "none", IdleBackend(info)), allow_untrained=True)
