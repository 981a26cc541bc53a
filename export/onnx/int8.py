"""INT8 for the CPU: calibrated on the user's clips, and kept only if it reads others as FP32 does."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from signrt.export.onnx.writer import AnswersFile, GraphFile, model_changes, write_files
from signrt.runtime import Recognizer, Settings
from signrt.runtime.apps.interpreter.calibration import CalibrationRefused, check_signing
from signrt.runtime.apps.interpreter.live_model import Progress
from signrt.runtime.arrays import Pixels
from signrt.runtime.backends.choice import OpenedBackend
from signrt.runtime.backends.contract import BackendConfig
from signrt.runtime.backends.onnxruntime import OnnxRuntimeBackend, import_onnxruntime
from signrt.runtime.backends.trials import run_schedule
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import InputError
from signrt.runtime.files.storage import locked
from signrt.runtime.host import require_packages
from signrt.runtime.media.opening import Input, load_squares
from signrt.runtime.model.family import Family
from signrt.runtime.temporal.schedules import in_short_chunks
from signrt.runtime.temporal.tables import StreamPlanner
from signrt.runtime.text.alignment import align

log = logging.getLogger(__name__)
MAX_DRIFT = 2.0  # Percent of the held-out letters.
MIN_LETTERS = 3
MAX_FRAMES = 300  # Of each clip.
# Calibration holds every activation of one piece in memory.
PIECE_FRAMES = 8
MAX_PIECES = 32
# Roughly how much of a calibration is over after FP32's reading, the quantising and INT8's reading.
AFTER_FP32 = 0.2
AFTER_QUANTISING = 0.7
AFTER_INT8 = 0.8
QUANTISED = ["Conv", "Add", "Relu", "MaxPool", "Gather", "Reshape"]


@dataclass(frozen=True)
class Drift:
    """How many letters FP32 reads in the held-out clips, and how many of them INT8 changed."""

    letters: int
    changed: int

    def __str__(self) -> str:
        return f"{self.changed} of {self.letters} held-out letters differ from FP32's"


def supports_int8(family: Family) -> bool:
    """Whether this family's models can be calibrated."""
    try:
        family.check_options(None, "int8")
    except InputError:
        return False
    return True


def calibrate(
    bundle: Bundle,
    clips: Sequence[Input],
    settings: Settings,
    max_drift: float = MAX_DRIFT,
    progress: Progress = lambda share: None,
) -> Bundle:
    """Add INT8 graphs to a bundle.

    Args:
        bundle: A bundle with FP32 graphs.
        clips: Clips of signing. Every second one is held out to judge the result; of one clip, its second half.
        settings: How the clips are cropped and read.
        max_drift: The percentage of held-out letters that INT8 may change.
        progress: Told, between the steps, what share of the work is done. It may raise to end the work.

    Returns:
        The bundle, opened again.

    Raises:
        CalibrationRefused: The clips are too short, are still or have too few letters, or INT8 changes too
            many. The bundle is then unchanged.
    """
    bundle.family.check_options(None, "int8")
    if not clips:
        raise InputError("INT8 needs clips of signing to calibrate on.")
    settings = replace(settings, start=0.0, end=None)  # They are times in the input, not in these clips.
    squares = [load_squares(clip, settings, bundle.info.input_size, MAX_FRAMES)[1] for clip in clips]
    if len(squares) == 1:
        squares = np.array_split(squares[0], 2)
    held_out = squares[1::2]
    on_squares = replace(settings, crop="none", mirror=False)
    expected = _read(bundle, "fp32", held_out, on_squares) if all(map(len, held_out)) else []
    letters = sum(map(len, expected))
    if letters < MIN_LETTERS:
        raise CalibrationRefused(
            f"FP32 reads {letters} letters in the held-out clips, and judging INT8 takes at least {MIN_LETTERS}. "
            "Give more clips, or longer ones.",
            "Too few letters were read to check INT8 against. Try again, and fingerspell inside the square "
            "for the whole countdown.",
        )
    check_signing(squares)
    log.info("Calibrating INT8 on %d frames", sum(map(len, squares[::2])))
    files = quantise(
        bundle, squares[::2], lambda share: progress(AFTER_FP32 + share * (AFTER_QUANTISING - AFTER_FP32))
    )
    progress(AFTER_QUANTISING)
    with TemporaryDirectory(prefix="signrt-") as folder:
        write_files(Path(folder), replace(bundle.manifest, graphs=(), answers=()), files)
        found = _read(Bundle(folder), "int8", held_out, on_squares)
    pairs = (pair for texts in zip(expected, found, strict=True) for pair in align(*texts))
    drift = Drift(letters, sum(pair.label != pair.predicted for pair in pairs))
    if 100 * drift.changed > max_drift * letters:
        raise CalibrationRefused(
            f"INT8 was refused: {drift}, and the margin is {max_drift:g}%. Use fp32, or more clips.",
            f"INT8 was refused, because it changed {drift.changed} of your {letters} letters. Try again, "
            "spelling steadily in good light, or lower Target FPS in Settings instead.",
        )
    progress(AFTER_INT8)
    log.info("INT8 accepted: %s", drift)
    return add_graphs(bundle, files)


def add_graphs(bundle: Bundle, files: Sequence[GraphFile]) -> Bundle:
    """Write `quantise`'s graphs and their known answers into the bundle, and return it opened again."""
    with locked(bundle.folder):
        current = Bundle(bundle.folder).manifest
        if model_changes(current.exported_from, bundle.manifest.exported_from):
            raise InputError(f"{bundle.folder} was exported again during calibration. Calibrate again.")
        write_files(bundle.folder, current, files)
    return record_answers(Bundle(bundle.folder))


def record_answers(bundle: Bundle) -> Bundle:
    """Store what the INT8 graphs give for the known input, if the bundle has such graphs and lacks that.

    FP32's answers cannot judge INT8, which is only meant to be right on clips like those of its calibration.
    """
    graph = bundle.find("backbone", "int8")
    if (
        not (graph and bundle.find_answers("fp32"))
        or bundle.find_answers("int8")
        or not bundle.is_intact(graph)
    ):
        return bundle
    with locked(bundle.folder):
        bundle = Bundle(bundle.folder)
        answers = bundle.known_answers("fp32")
        assert answers is not None
        expected = {}
        with closing(_open_unchecked(bundle, "int8")) as backend:
            for length in answers.expected:
                schedule = in_short_chunks(bundle.info.temporal_depths, length)
                expected[length] = run_schedule(backend, schedule, answers)
        content = replace(answers, expected=expected).to_bytes()
        write_files(bundle.folder, bundle.manifest, [AnswersFile("int8", content)])
    return Bundle(bundle.folder)


def _open_unchecked(bundle: Bundle, precision: str) -> OnnxRuntimeBackend:
    config = BackendConfig(None, precision)
    return OnnxRuntimeBackend(import_onnxruntime(config), bundle, config)


def _read(bundle: Bundle, precision: str, clips: Sequence[Pixels], settings: Settings) -> list[str]:
    with Recognizer(
        OpenedBackend("onnxruntime", precision, _open_unchecked(bundle, precision))
    ) as recognizer:
        return [transcript.spelling for transcript in recognizer.transcribe_many(clips, settings)]


def whole_clip_inputs(bundle: Bundle, frames: Pixels) -> dict[str, NDArray[Any]]:
    """Backbone inputs, by name, that take a short clip, uint8 [frames, size, size, 3], through as one chunk."""
    planner = StreamPlanner(bundle.info.temporal_depths, len(frames))
    planner.end_clip(len(frames))
    dimensions = BackendConfig(None, "fp32").layouts(bundle.info)[0].dimensions
    state = (spec.fixed(dimensions) for spec in bundle.graph("backbone", "fp32").signature.state)
    zeros = {tensor.name: np.zeros(tensor.shape, tensor.dtype) for tensor in state}
    return {"frames": frames, **planner.advance(len(frames)).tables, **zeros}


def quantise(
    bundle: Bundle, clips: Sequence[Pixels], progress: Progress = lambda share: None
) -> list[GraphFile]:
    """INT8 graphs calibrated on these clips, each uint8 [frames, size, size, 3]. Nothing checks them here.

    The step is a small share of the work, and stays FP32. `progress` is told what share of the clips is read.
    """
    require_packages("onnx")
    import_onnxruntime(BackendConfig(None, "int8"))
    from onnxruntime.quantization import QuantType, quantize_static

    pieces = [clip[at : at + PIECE_FRAMES] for clip in clips for at in range(0, len(clip), PIECE_FRAMES)]
    pieces = pieces[:: -(-len(pieces) // MAX_PIECES)]

    def each_input() -> Iterator[dict[str, NDArray[Any]]]:
        for index, piece in enumerate(pieces):
            progress(index / len(pieces))
            yield whole_clip_inputs(bundle, piece)

    inputs = each_input()
    backbone = bundle.graph("backbone", "fp32")
    step = bundle.graph("step", "fp32")
    with TemporaryDirectory(prefix="signrt-") as folder, _without_root_warnings():
        # The quantiser writes scratch files beside its input, and the bundle may be shared.
        source = shutil.copy(bundle.checked_path(backbone), folder)
        quantised = Path(folder) / "int8.onnx"
        quantize_static(
            source,
            quantised,
            SimpleNamespace(get_next=lambda: next(inputs, None)),
            op_types_to_quantize=QUANTISED,
            per_channel=True,
            reduce_range=True,  # Full-range weights saturate on x86 CPUs that lack VNNI.
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            calibration_providers=["CPUExecutionProvider"],
        )
        return [
            GraphFile("backbone", "int8", backbone.signature, quantised.read_bytes()),
            GraphFile("step", "int8", step.signature, bundle.checked_path(step).read_bytes()),
        ]


@contextmanager
def _without_root_warnings() -> Iterator[None]:
    """The quantiser logs advice for other models to the root logger, and would configure it too."""
    root = logging.getLogger()
    handler = logging.NullHandler()
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
