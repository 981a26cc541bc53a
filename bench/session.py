"""What the suites share: the model, the clips, the baseline, the contenders, and taking turns."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import cycle, islice
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from signrt.bench.contenders import Contender, find_contenders, prepare_int8
from signrt.bench.load import OtherLoad
from signrt.bench.options import BenchOptions
from signrt.bench.reporting.report import BASELINE, TO_BEST_PEER, Row
from signrt.export import Checkpoint
from signrt.export.formats import Prepared
from signrt.export.labels import is_classifier
from signrt.export.synthetic import synthetic_clip
from signrt.runtime import Recognizer, Settings
from signrt.runtime.arrays import Pixels
from signrt.runtime.backends.choice import parse_device
from signrt.runtime.backends.contract import Backend
from signrt.runtime.backends.cuda.driver import NoGpuError, find_gpu
from signrt.runtime.backends.registry import BACKENDS, DeviceKind, backends_for
from signrt.runtime.backends.winograd.switch import WinogradSwitch
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import BackendError, InputError, OptionError
from signrt.runtime.media.opening import load_squares
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.stream import Timings

if TYPE_CHECKING:
    from signrt.export.models.mict_ranet.reference import Reference

log = logging.getLogger(__name__)
# Evenly spaced quantiles of the lengths of the author's 2,583 test clips. A sample takes a short one and the median.
CLIP_LENGTHS = (5, 8, 10, 11, 13, 15, 16, 18, 20, 22, 23, 26, 28, 30, 34, 38, 42, 49, 60, 84)
SAMPLED_CLIPS = (1, 9)
MAX_ROUNDS = 5
MIN_ROUNDS = 3
WARM_UP_FRAMES = 48
BASELINE_WINDOW = 13
KEEP_PROBABILITIES = Settings(keep_probabilities=True)


class LiveReader(Protocol):
    """What takes one frame at a time: a stream, or the original program's webcam loop."""

    @property
    def timings(self) -> Timings:
        """The seconds that each stage of the latest `push` took."""

    def push(self, frame: Pixels, /) -> object:
        """Read a new RGB uint8 frame, [size, size, 3]."""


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
        model: The checkpoint or bundle to time.
        options: The device, the back ends and how thorough to be.

    Attributes:
        options: As given. `full` is short for `options.full`.
        model: As given.
        has_baseline: False for a bundle, which holds no PyTorch model. It has no peers either.
        differences: By subject, the largest difference from FP32 in any probability of the first clip.
        load: What other programs took of the CPU.
        notes: What the report must mention, such as a back end that has no figures.
        gpu: The CUDA device number, or None for the CPU. `device` and `device_kind` say the same as text.
        thorough: Whether there is time for the samples that a quick run on a CPU leaves out.

    Raises:
        BackendError: The options need a GPU, and it cannot be used.
    """

    def __init__(self, model: Prepared, options: BenchOptions) -> None:
        super().__init__()
        self.model = model
        self.has_baseline = not isinstance(model, Bundle)
        self.options = options
        self.full = options.full
        self.differences: dict[str, float] = {}
        self.load = OtherLoad()
        self.notes: list[str] = []
        self.gpu = self._choose_gpu()
        self.device_kind: DeviceKind = "cpu" if self.gpu is None else "gpu"
        self.device = "cpu" if self.gpu is None else f"cuda:{self.gpu}"
        self.thorough = self.full or self.gpu is not None  # A GPU has time for more samples.
        if self.has_baseline:
            from signrt.bench.baselines.original import torch_threads

            self.enter_context(torch_threads(options.threads))

    @property
    def speller(self) -> Checkpoint | Bundle:
        """The model, for the suites that time MiCT-RANet. For a classifier this raises an InputError."""
        if is_classifier(self.model) or not isinstance(self.model, Checkpoint | Bundle):
            raise OptionError("Only the `models` suite can time this model. The others are for MiCT-RANet.")
        return self.model

    @property
    def checkpoint(self) -> Checkpoint:
        """`speller`, for what runs only if the session `has_baseline`."""
        assert isinstance(self.speller, Checkpoint)
        return self.speller

    @property
    def info(self) -> ModelInfo:
        """The classes, input size and other facts of `speller`."""
        return self.speller.info

    @property
    def is_the_authors_model(self) -> bool:
        """Whether this is the architecture and the size that his published figures are for."""
        return (self.info.architecture, self.info.input_size) == ("v1-34-depth5", 224)

    @cached_property
    def reference(self) -> "Reference":
        """The plain model on the CPU, which contenders are checked against."""
        from signrt.export.models.mict_ranet.reference import Reference

        return Reference(self.checkpoint)

    @cached_property
    def baseline(self) -> "Reference":
        """The plain model on the session's device, which contenders are timed against."""
        from signrt.export.models.mict_ranet.reference import Reference

        return Reference(self.checkpoint, self.device)

    @property
    def baseline_precision(self) -> str:
        """What the baseline really computes in: "FP32", or "TF32" on a GPU where PyTorch rounds to that."""
        from signrt.bench.baselines.original import uses_tf32

        return "TF32" if uses_tf32(self.gpu) else "FP32"

    def baseline_window(self, window: int = BASELINE_WINDOW) -> LiveReader:
        """The original program's webcam loop, with a window of this many frames."""
        from signrt.bench.baselines.original import BaselineWindow

        return BaselineWindow(self.baseline, window)

    def _choose_gpu(self) -> int | None:
        gpu = parse_device(self.options.device)
        if gpu is None:
            return None
        may_use_cpu = self.options.device == "auto" and self._is_offered_on("cpu")
        if may_use_cpu and not self._is_offered_on("gpu"):
            return None
        try:
            find_gpu(gpu)
            if self.has_baseline:
                _require_torch_with_cuda()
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
        return [
            load_squares(clip.source, Settings(), size, clip.frames or max(CLIP_LENGTHS))[1] for clip in clips
        ]

    def frames(self, count: int | None = None) -> Iterable[Pixels]:
        """The clips' frames, [size, size, 3], over and over: `count` of them, or without end for None."""
        return islice(cycle([frame for clip in self.clips for frame in clip]), count)

    def open(self, contender: Contender, window: int | None = None) -> LoadedContender:
        """Load a contender afresh, in window mode if `window` is given. The caller closes its recognizer."""
        threads = self.options.threads
        opened = contender.open(self.speller, self.device, window, threads)
        recognizer = Recognizer(opened, window=window, threads=threads, allow_untrained=True)
        return LoadedContender(contender, opened.backend, recognizer)

    def offered(self, precision: str) -> list[Contender]:
        """The contenders that the options and the model leave, in this precision or, for "auto", in each."""
        offered = find_contenders(self.model.family, self.device_kind, self.options.backend, precision)
        if self.options.backend != "auto" or (self.has_baseline and self.thorough):
            return offered
        # The torch back end cannot run a bundle, and on a CPU it is only for installs that have no other.
        return [contender for contender in offered if BACKENDS[contender.backend].runs_bundles]

    @cached_property
    def expected(self) -> NDArray[np.float32] | None:
        """The first clip's probabilities in FP32, [frames, classes]. None for a bundle that cannot run in FP32."""
        if self.has_baseline:
            return self.reference.probabilities(self.clips[0])
        try:
            with Recognizer(
                self.speller, device=self.device, precision="fp32", allow_untrained=True
            ) as exact:
                return exact.transcribe(self.clips[0], KEEP_PROBABILITIES).probabilities
        except (BackendError, InputError) as error:
            self.note(f"No differences from FP32: {error}")
            return None

    def check(self, subject: str, contender: Contender, found: NDArray[np.float32] | None) -> None:
        """Add the first clip's probabilities, [frames, classes], to `differences` under `subject`.

        Raises:
            BackendError: They are too far from the reference's for the precision of `contender`. A bundle has
                no reference, and has been held to its known answers instead.
        """
        assert found is not None
        if self.expected is None:
            return
        if self.has_baseline and (disagreement := contender.disagreement(found, self.expected)):
            raise BackendError(disagreement)
        difference = float(np.abs(found - self.expected).max())
        self.differences[subject] = max(difference, self.differences.get(subject, 0))

    @cached_property
    def contenders(self) -> list[LoadedContender]:
        """Those that start, and that agree with the reference both on a whole clip and frame by frame.

        The first is what a user gets by default. Each one that is left out gets a note.

        Raises:
            BackendError: None is left.
        """
        offered = self.offered(self.options.precision)
        contenders = self._load_each(offered)
        if not contenders and self.has_baseline:
            every = find_contenders(
                self.model.family, self.device_kind, self.options.backend, self.options.precision
            )
            contenders = self._load_each([contender for contender in every if contender not in offered])
        if not contenders:
            raise BackendError("No back end both started and agreed with the reference.")
        return contenders

    def _load_each(self, offered: list[Contender]) -> list[LoadedContender]:
        clip = self.clips[0]
        contenders = []
        for contender in offered:
            try:
                if contender.precision == "int8" and self.has_baseline:
                    prepare_int8(self.checkpoint, self.reference, clip)
                loaded = self.open(contender)
                recognizer = self.enter_context(loaded.recognizer)
                stream = recognizer.stream(KEEP_PROBABILITIES)
                for frame in clip:
                    stream.push(frame)
                for transcript in (recognizer.transcribe(clip, KEEP_PROBABILITIES), stream.finish()):
                    self.check(str(contender), contender, transcript.probabilities)
            except (BackendError, InputError) as error:
                if len(offered) == 1 and not self.has_baseline:
                    raise
                self.note(f"No figures for {contender}: {error}")
            else:
                log.info("Timing %s", recognizer.description)
                contenders.append(loaded)
        return contenders

    @cached_property
    def contenders_for_files(self) -> list[LoadedContender]:
        """`contenders`, each of which has read enough frames of files to run at its steady speed."""
        contenders = self.contenders
        log.info("Warming up")
        for loaded in contenders:
            if isinstance(switch := getattr(loaded.backend, "winograd", None), WinogradSwitch):
                switch.expect_long_job()
            loaded.recognizer.transcribe(self.frames(WARM_UP_FRAMES))
        return contenders

    def take_turns[Key: Hashable](
        self, tasks: Iterable[Callable[[], Mapping[Key, float]]], budget: float, in_this_process: bool = True
    ) -> dict[Key, list[float]]:
        """Run each task once a round, so that a slow spell of the machine falls on all of them.

        Args:
            tasks: Each takes one sample of one or more figures, and returns them by key.
            budget: The seconds to spend. `MIN_ROUNDS` run however long they take.
            in_this_process: False if child processes do some of the work, which would pass for others' load.

        Returns:
            Each key's samples, one for each round.
        """
        samples: dict[Key, list[float]] = defaultdict(list)
        turns = list(tasks)
        began = perf_counter()
        for rounds in range(1, MAX_ROUNDS + 1):
            with self.load.watch() if in_this_process else nullcontext():
                for task in turns:
                    for key, value in task().items():
                        samples[key].append(value)
            another_fits = (perf_counter() - began) * (rounds + 1) / rounds <= budget
            if not another_fits and rounds >= MIN_ROUNDS:
                break
        return samples


def _require_torch_with_cuda() -> None:
    import torch

    if not torch.cuda.is_available():
        raise BackendError(f"The baseline needs PyTorch with CUDA, and {torch.__version__} cannot use it.")


def rate(count: int, work: Callable[[], object]) -> float:
    """Call `work`, which handles `count` things, and return how many that is a second."""
    began = perf_counter()
    work()
    return count / (perf_counter() - began)


def with_ratios(rows: Iterable[Row], baseline_case: Mapping[str, str] = {}) -> list[Row]:
    """Give each measured row its ratio: how many times better than the baseline it is.

    Where a case has peers, each of signrt's rows also gets its ratio to the best of them, in its details.

    Args:
        rows: One suite's rows, with the baseline's among them.
        baseline_case: For a case that has no baseline of its own, the case whose baseline it is set against.

    Returns:
        The rows, grouped by case.
    """
    rows = list(rows)
    baselines = {row.case: row for row in rows if row.subject == BASELINE}

    def compared(row: Row) -> Row:
        if not row.samples or row.subject == BASELINE:
            return row
        case = baseline_case.get(row.case, row.case)
        to_peers = [row.times_better_than(peer) for peer in rows if peer.is_peer and peer.case == case]
        to_best = min(filter(None, to_peers), default=None)
        details = row.details if row.is_peer or to_best is None else row.details | {TO_BEST_PEER: to_best}
        return replace(row, ratio=row.times_better_than(baselines.get(case)), details=details)

    cases = list(dict.fromkeys(row.case for row in rows))
    return sorted(map(compared, rows), key=lambda row: cases.index(row.case))
