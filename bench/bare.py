"""The two halves of the product apart: a back end with no pipeline, and a pipeline with no model."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from signrt.runtime import Recognizer
from signrt.runtime.backends.choice import Choice
from signrt.runtime.backends.contract import Backend, Pixels, Request, Run, Scores
from signrt.runtime.plan import StreamPlanner
from signrt.runtime.signature import ModelInfo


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
    """Does no work, but takes the priors and gives beam search peaked scores, as a trained model would."""

    device_name, overlap = "no device", 2

    def __init__(self, info: ModelInfo) -> None:
        self.info, self.layouts = info, Request(0, "fp16").layouts(info)
        rows = self.layouts[-1].rows[-1]
        probabilities = np.random.default_rng(0).dirichlet([0.05] * len(info.classes), rows)
        self._scores = Scores(
            probabilities.astype(np.float32), np.zeros((rows, info.map_size**2), np.float32)
        )

    def open_lane(self) -> "IdleBackend":
        return self

    def submit(self, run: Run) -> Callable[[], Scores]:
        rows = len(run.priors())
        return lambda: Scores(self._scores.probabilities[:rows], self._scores.attention[:rows])

    def close(self) -> None:
        pass


def idle_recognizer(info: ModelInfo) -> Recognizer:
    return Recognizer(Choice("idle", "none", IdleBackend(info)), allow_untrained=True)
