"""What the suites share: the model, the clips, the baseline, the contenders, and taking turns."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from time import perf_counter
from typing import NamedTuple, TypeVar

import torch

from signrt.bench.accuracy.datasets import Dataset
from signrt.bench.contenders import Contender, candidates, prepare_int8
from signrt.bench.reporting.report import BASELINE, Row
from signrt.export import Checkpoint
from signrt.export.models.classifier_checkpoints import ClassifierCheckpoint
from signrt.export.models.mict_ranet.reference import Reference
from signrt.export.synthetic import synthetic_clip
from signrt.runtime import Recognizer, Settings
from signrt.runtime.arrays import Pixels
from signrt.runtime.backends.choice import parse_device
from signrt.runtime.backends.contract import Backend
from signrt.runtime.backends.cuda.driver import NoGpuError, find_gpu
from signrt.runtime.errors import BackendError, InputError
from signrt.runtime.media.opening import load_squares
from signrt.runtime.model.info import ModelInfo

log = logging.getLogger(__name__)
Key = TypeVar("Key", bound=Hashable)
# Evenly spaced quantiles of the lengths of the author's 2,583 test clips. A sample takes the shortest and the median.
CLIP_LENGTHS = (5, 8, 10, 11, 13, 15, 16, 18, 20, 22, 23, 26, 28, 30, 34, 38, 42, 49, 60, 84)
SAMPLED = (0, 9)
MAX_ROUNDS = 5
FULL_ROUNDS = 3
KEEP = Settings(keep_probabilities=True)


@dataclass(frozen=True)
class Options:
    backend: str = "auto"
    device: str = "auto"
    precision: str = "auto"
    full: bool = False
    dataset: Dataset | None = None


class Entrant(NamedTuple):
    contender: Contender
    backend: Backend
    recognizer: Recognizer


class BenchSession(ExitStack):
    def __init__(self, model: Checkpoint | ClassifierCheckpoint, options: Options) -> None:
        super().__init__()
        self._model = model
        self.options = options
        self.full = options.full
        self.classifier = model if isinstance(model, ClassifierCheckpoint) else None
        self.notes: list[str] = []
        self.gpu = self._choose_gpu()
        self.device = "cpu" if self.gpu is None else f"cuda:{self.gpu}"
        self.thorough = self.full or self.gpu is not None  # A GPU has time for more samples.

    @property
    def checkpoint(self) -> Checkpoint:
        if not isinstance(self._model, Checkpoint):
            raise InputError("Only the `models` suite can time this model. The others are for MiCT-RANet.")
        return self._model

    @property
    def info(self) -> ModelInfo:
        return self.checkpoint.info

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.checkpoint)

    @cached_property
    def baseline(self) -> Reference:
        return Reference(self.checkpoint, self.device)

    def _choose_gpu(self) -> int | None:
        gpu = parse_device(self.options.device)
        if gpu is None or (self.options.precision == "int8" and self.options.device == "auto"):
            return None
        try:
            find_gpu(gpu)
            if not torch.cuda.is_available():
                raise BackendError(
                    f"The baseline needs PyTorch with CUDA, and {torch.__version__} cannot use it."
                )
        except BackendError as error:
            if self.options.device != "auto" or self.options.backend == "tensorrt":
                raise
            if not isinstance(error, NoGpuError):
                self.note(f"Not using the GPU: {error}")
            return None
        return gpu

    def note(self, text: str) -> None:
        log.warning("%s", text)
        self.notes.append(text)

    @cached_property
    def clips(self) -> list[Pixels]:
        chosen = range(len(CLIP_LENGTHS)) if self.full else SAMPLED
        size = self.info.input_size
        if self.options.dataset is None:
            return [synthetic_clip(CLIP_LENGTHS[index], size, seed=index) for index in chosen]
        by_length = sorted(self.options.dataset.clips, key=lambda clip: clip.frames)
        clips = [by_length[int((index + 0.5) * len(by_length) / len(CLIP_LENGTHS))] for index in chosen]
        return [load_squares(clip.source(), Settings(), size, clip.frames)[1] for clip in clips]

    def frames(self, count: int | None = None) -> Iterable[Pixels]:
        """The clips' frames, over and over."""
        return islice(cycle([frame for clip in self.clips for frame in clip]), count)

    def open(self, contender: Contender, window: int | None = None) -> Entrant:
        choice = contender.open(self.checkpoint, self.device, window)
        return Entrant(contender, choice.backend, Recognizer(choice, window=window, allow_untrained=True))

    @cached_property
    def entrants(self) -> list[Entrant]:
        """Those that start, and that agree with the reference both on a whole clip and frame by frame."""
        clip = self.clips[0]
        entrants = []
        expected = self.reference.probabilities(clip)
        for contender in candidates(self.gpu is not None, self.options.backend, self.options.precision):
            try:
                if contender.precision == "int8":
                    prepare_int8(self.checkpoint, self.reference, clip)
                entrant = self.open(contender)
                recognizer = self.enter_context(entrant.recognizer)
                stream = recognizer.stream(KEEP)
                for frame in clip:
                    stream.push(frame)
                for transcript in (recognizer.transcribe(clip, KEEP), stream.finish()):
                    if disagreement := contender.disagreement(transcript.probabilities, expected):
                        raise BackendError(disagreement)
            except BackendError as error:
                self.note(f"No figures for {contender}: {error}")
            else:
                log.info("Timing %s", recognizer.description)
                entrants.append(entrant)
        if not entrants:
            raise BackendError("No back end both started and agreed with the reference.")
        return entrants

    def take_turns(
        self, tasks: Iterable[Callable[[], Mapping[Key, float]]], budget: float
    ) -> dict[Key, list[float]]:
        """Run each task once a round, so that a slow spell of the machine falls on all of them."""
        samples: dict[Key, list[float]] = defaultdict(list)
        turns = list(tasks)
        began = perf_counter()
        for rounds in range(1, MAX_ROUNDS + 1):
            for task in turns:
                for key, value in task().items():
                    samples[key].append(value)
            another_fits = (perf_counter() - began) * (rounds + 1) / rounds <= budget
            if not another_fits and (rounds >= FULL_ROUNDS or not self.full):
                break
        return samples


def rate(count: int, work: Callable[[], object]) -> float:
    began = perf_counter()
    work()
    return count / (perf_counter() - began)


def with_ratios(rows: Iterable[Row], baseline_case: Mapping[str, str] = {}) -> list[Row]:
    """Rows grouped by case, each against the baseline of its own case or of the one that is named for it."""
    rows = list(rows)
    baselines = {row.case: row.value for row in rows if row.subject == BASELINE}

    def ratio(row: Row) -> float | None:
        baseline = baselines.get(baseline_case.get(row.case, row.case))
        if not (baseline and row.value and row.samples) or row.subject == BASELINE:
            return None
        return baseline / row.value if row.unit in ("ms", "s") else row.value / baseline

    cases = list(dict.fromkeys(row.case for row in rows))
    return sorted((replace(row, ratio=ratio(row)) for row in rows), key=lambda row: cases.index(row.case))
