"""What the suites share: the model, the clips, the baseline, the contenders, and taking turns."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from itertools import cycle, islice
from time import perf_counter
from typing import NamedTuple, TypeVar

import torch

from signrt.bench.contenders import Contender, find_contenders, prepare_int8
from signrt.bench.options import BenchOptions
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
from signrt.runtime.backends.registry import DeviceKind, backends_for
from signrt.runtime.errors import BackendError, OptionError
from signrt.runtime.media.opening import load_squares
from signrt.runtime.model.info import ModelInfo

log = logging.getLogger(__name__)
Key = TypeVar("Key", bound=Hashable)
# Evenly spaced quantiles of the lengths of the author's 2,583 test clips. A sample takes the shortest and the median.
CLIP_LENGTHS = (5, 8, 10, 11, 13, 15, 16, 18, 20, 22, 23, 26, 28, 30, 34, 38, 42, 49, 60, 84)
SAMPLED_CLIPS = (0, 9)
MAX_ROUNDS = 5
FULL_ROUNDS = 3
KEEP_PROBABILITIES = Settings(keep_probabilities=True)


class LoadedContender(NamedTuple):
    """A contender that is ready to be timed.

    Attributes:
        contender: Its back end's name and its precision.
        backend: The loaded model alone.
        recognizer: The whole pipeline around that same model.
    """

    contender: Contender
    backend: Backend
    recognizer: Recognizer


class BenchSession(ExitStack):
    """One run of the benchmark. Each part is loaded when a suite first asks for it, and is then shared.

    Use it in a `with` block, whose end closes the contenders.

    Args:
        model: The checkpoint to time.
        options: The device, the back ends and how thorough to be.

    Attributes:
        options: As given. `full` is short for `options.full`.
        classifier: The model if it is a classifier, and otherwise None.
        notes: What the report must mention, such as a back end that has no figures.
        gpu: The CUDA device number, or None for the CPU. `device` and `device_kind` say the same as text.
        thorough: Whether there is time for the samples that a quick run on a CPU leaves out.

    Raises:
        BackendError: The options need a GPU, and it cannot be used.
    """

    def __init__(self, model: Checkpoint | ClassifierCheckpoint, options: BenchOptions) -> None:
        super().__init__()
        self._model = model
        self.options = options
        self.full = options.full
        self.classifier = model if isinstance(model, ClassifierCheckpoint) else None
        self.notes: list[str] = []
        self.gpu = self._choose_gpu()
        self.device_kind: DeviceKind = "cpu" if self.gpu is None else "gpu"
        self.device = "cpu" if self.gpu is None else f"cuda:{self.gpu}"
        self.thorough = self.full or self.gpu is not None  # A GPU has time for more samples.

    @property
    def checkpoint(self) -> Checkpoint:
        """The model, for the suites that time MiCT-RANet. For a classifier this raises an InputError."""
        if not isinstance(self._model, Checkpoint):
            raise OptionError("Only the `models` suite can time this model. The others are for MiCT-RANet.")
        return self._model

    @property
    def info(self) -> ModelInfo:
        """The classes, input size and other facts of `checkpoint`."""
        return self.checkpoint.info

    @cached_property
    def reference(self) -> Reference:
        """The plain model on the CPU, which contenders are checked against."""
        return Reference(self.checkpoint)

    @cached_property
    def baseline(self) -> Reference:
        """The plain model on the session's device, which contenders are timed against."""
        return Reference(self.checkpoint, self.device)

    def _choose_gpu(self) -> int | None:
        gpu = parse_device(self.options.device)
        if gpu is None:
            return None
        may_use_cpu = self.options.device == "auto" and self._is_offered_on("cpu")
        if may_use_cpu and not self._is_offered_on("gpu"):
            return None
        try:
            find_gpu(gpu)
            if not torch.cuda.is_available():
                raise BackendError(
                    f"The baseline needs PyTorch with CUDA, and {torch.__version__} cannot use it."
                )
        except BackendError as error:
            if not may_use_cpu:
                raise
            if not isinstance(error, NoGpuError):
                self.note(f"Not using the GPU: {error}")
            return None
        return gpu

    def _is_offered_on(self, kind: DeviceKind) -> bool:
        """Whether the table has the back end and the precision that were asked for on this kind of device."""
        return any(
            self.options.precision == "auto" or spec.runs(kind, self.options.precision)
            for spec in backends_for(kind)
            if self.options.backend in ("auto", spec.name)
        )

    def note(self, text: str) -> None:
        """Warn the user now, and keep the text for the report."""
        log.warning("%s", text)
        self.notes.append(text)

    @cached_property
    def clips(self) -> list[Pixels]:
        """The clips to time, shortest first. Each is RGB uint8, [frames, size, size, 3]."""
        chosen = range(len(CLIP_LENGTHS)) if self.full else SAMPLED_CLIPS
        size = self.info.input_size
        if self.options.dataset is None:
            return [synthetic_clip(CLIP_LENGTHS[index], size, seed=index) for index in chosen]
        by_length = sorted(self.options.dataset.clips, key=lambda clip: clip.frames)
        clips = [by_length[int((index + 0.5) * len(by_length) / len(CLIP_LENGTHS))] for index in chosen]
        return [load_squares(clip.source(), Settings(), size, clip.frames)[1] for clip in clips]

    def frames(self, count: int | None = None) -> Iterable[Pixels]:
        """The clips' frames, [size, size, 3], over and over: `count` of them, or without end for None."""
        return islice(cycle([frame for clip in self.clips for frame in clip]), count)

    def open(self, contender: Contender, window: int | None = None) -> LoadedContender:
        """Load a contender afresh, in window mode if `window` is given. The caller closes its recognizer."""
        opened = contender.open(self.checkpoint, self.device, window)
        return LoadedContender(
            contender, opened.backend, Recognizer(opened, window=window, allow_untrained=True)
        )

    @cached_property
    def contenders(self) -> list[LoadedContender]:
        """Those that start, and that agree with the reference both on a whole clip and frame by frame.

        The first is what a user gets by default. Each one that is left out gets a note.

        Raises:
            BackendError: None is left.
        """
        clip = self.clips[0]
        contenders = []
        expected = self.reference.probabilities(clip)
        family = self.checkpoint.family
        for contender in find_contenders(
            family, self.device_kind, self.options.backend, self.options.precision
        ):
            try:
                if contender.precision == "int8":
                    prepare_int8(self.checkpoint, self.reference, clip)
                loaded = self.open(contender)
                recognizer = self.enter_context(loaded.recognizer)
                stream = recognizer.stream(KEEP_PROBABILITIES)
                for frame in clip:
                    stream.push(frame)
                for transcript in (recognizer.transcribe(clip, KEEP_PROBABILITIES), stream.finish()):
                    if disagreement := contender.disagreement(transcript.probabilities, expected):
                        raise BackendError(disagreement)
            except BackendError as error:
                self.note(f"No figures for {contender}: {error}")
            else:
                log.info("Timing %s", recognizer.description)
                contenders.append(loaded)
        if not contenders:
            raise BackendError("No back end both started and agreed with the reference.")
        return contenders

    def take_turns(
        self, tasks: Iterable[Callable[[], Mapping[Key, float]]], budget: float
    ) -> dict[Key, list[float]]:
        """Run each task once a round, so that a slow spell of the machine falls on all of them.

        Args:
            tasks: Each takes one sample of one or more figures, and returns them by key.
            budget: The seconds to spend. One round always runs, and a full run has at least `FULL_ROUNDS`.

        Returns:
            Each key's samples, one for each round.
        """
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
    """Call `work`, which handles `count` things, and return how many that is a second."""
    began = perf_counter()
    work()
    return count / (perf_counter() - began)


def with_ratios(rows: Iterable[Row], baseline_case: Mapping[str, str] = {}) -> list[Row]:
    """Give each measured row its ratio: how many times better than the baseline it is.

    Args:
        rows: One suite's rows, with the baseline's among them.
        baseline_case: For a case that has no baseline of its own, the case whose baseline it is set against.

    Returns:
        The rows, grouped by case.
    """
    rows = list(rows)
    baselines = {row.case: row.value for row in rows if row.subject == BASELINE}

    def ratio(row: Row) -> float | None:
        baseline = baselines.get(baseline_case.get(row.case, row.case))
        if not (baseline and row.value and row.samples) or row.subject == BASELINE:
            return None
        return baseline / row.value if row.unit in ("ms", "s") else row.value / baseline

    cases = list(dict.fromkeys(row.case for row in rows))
    return sorted((replace(row, ratio=ratio(row)) for row in rows), key=lambda row: cases.index(row.case))
