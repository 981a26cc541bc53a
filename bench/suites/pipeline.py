"""The most that the CPU can feed a GPU: the pipeline around a back end that does no work."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from time import process_time, thread_time

from signrt.bench.null_backend import null_recognizer
from signrt.bench.reporting.report import BASELINE, Row
from signrt.bench.session import BenchSession, rate, with_ratios
from signrt.runtime import Recognizer, Settings
from signrt.runtime.arrays import Pixels
from signrt.runtime.media.frames import model_square
from signrt.runtime.media.opening import open_source
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.preprocess.flow import fastest_flow, opencv_farneback
from signrt.runtime.preprocess.motion import MotionPrior, flow_input, measure_changes

SUITE = "pipeline"
SUBJECT = "signrt without a model"
IN_MEMORY = "frames in memory"
DRIVING = "the driving thread"
WARM_UP_FRAMES = 10
BUDGET_SECONDS = 10
FRAMES_PER_CORE = 500
VIDEO_FRAMES = 120
VIDEO_SIZES = ((224, 224), (1920, 1080))


def run(session: BenchSession) -> list[Row]:
    """Frames a second with no model: from memory, against optical flow alone, and from video files."""
    with null_recognizer(session.info, session.options.threads) as recognizer:
        rows = _in_memory(session, recognizer)
        if importlib.util.find_spec("av") is None:
            session.note("No figures for video files: PyAV is not installed.")
            return rows
        return rows + [_video(session, recognizer, *size) for size in VIDEO_SIZES]


def _in_memory(session: BenchSession, recognizer: Recognizer) -> list[Row]:
    frames = list(session.frames(FRAMES_PER_CORE * recognizer.threads))
    pairs = list(pairwise(map(flow_input, frames)))

    def flow_alone() -> None:
        def share(worker: int) -> None:
            for pair in pairs[worker :: recognizer.threads]:
                opencv_farneback(*pair)

        with ThreadPoolExecutor(recognizer.threads) as pool:
            list(pool.map(share, range(recognizer.threads)))

    def whole_pipeline() -> dict[str, float]:
        began = thread_time()
        frames_a_second = rate(len(frames), lambda: recognizer.transcribe(frames))
        return {SUBJECT: frames_a_second, DRIVING: 1000 * (thread_time() - began) / len(frames)}

    recognizer.transcribe(frames[:WARM_UP_FRAMES])
    tasks = [lambda: {BASELINE: rate(len(pairs), flow_alone)}, whole_pipeline]
    samples = session.take_turns(tasks, BUDGET_SECONDS)
    baseline = Row.of(SUITE, IN_MEMORY, BASELINE, "FPS", samples[BASELINE])
    ours = Row.of(SUITE, IN_MEMORY, SUBJECT, "FPS", samples[SUBJECT])
    driving = Row.of(SUITE, DRIVING, SUBJECT, "ms", samples[DRIVING])
    return with_ratios(
        [
            baseline.noting("OpenCV's Farneback alone, on every core"),
            ours.noting(f"flow by {fastest_flow().name}"),
            driving.noting("CPU time a frame, without CUDA's calls"),
        ]
    )


def _video(session: BenchSession, recognizer: Recognizer, width: int, height: int) -> Row:
    from signrt.bench.videos import synthetic_video

    with synthetic_video(VIDEO_FRAMES, width, height) as path:
        tasks = [lambda: {SUBJECT: rate(VIDEO_FRAMES, lambda: recognizer.transcribe(path))}]
        samples = session.take_turns(tasks, BUDGET_SECONDS)[SUBJECT]
        return Row.of(
            SUITE, f"H.264, {width}x{height}", SUBJECT, "FPS", samples, **_shares(session, recognizer, path)
        )


def _shares(session: BenchSession, recognizer: Recognizer, path: Path) -> dict[str, float]:
    """Each stage's percentage of the CPU time, with the stages run one after another."""
    size = session.info.input_size
    marks = [process_time()]
    frames = list(open_source(path, Settings()).frames)
    marks.append(process_time())
    squares = [model_square(frame, Settings(), size, path.name) for frame in frames]
    marks.append(process_time())
    _make_priors(squares, session.info)
    marks.append(process_time())
    recognizer.transcribe([squares[0]] * len(squares))  # A still picture skips the flow.
    marks.append(process_time())
    names = ("decoding_%", "converting_and_resizing_%", "flow_%", "the_rest_%")
    return {
        name: round(100 * (ended - began) / (marks[-1] - marks[0]))
        for name, (began, ended) in zip(names, pairwise(marks), strict=True)
    }


def _make_priors(squares: list[Pixels], info: ModelInfo) -> Pixels:
    """The motion priors, [frames, map, map], by the runtime's own code but on this thread alone."""
    prior = MotionPrior(info.map_size, Settings().flow_span)
    prior.add([None])  # The first frame has no motion.
    prior.add(change.motion for change in measure_changes(list(map(flow_input, squares))))
    return prior.take(len(squares))
