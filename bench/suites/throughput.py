"""The author's 229 FPS test."""

from collections.abc import Callable
from functools import partial
from time import perf_counter

import cv2
import numpy as np

from signrt.bench.null_backend import run_model_alone
from signrt.bench.reporting.report import BASELINE, FROM_FP32, Row
from signrt.bench.session import BenchSession, LoadedContender, rate, with_ratios
from signrt.runtime.arrays import Pixels
from signrt.runtime.media.frames import Frame, Source
from signrt.runtime.media.pictures import decode_picture

SUITE = "throughput"
SINGLE = "a clip at a time"
FULL = "pipeline full"
JPEG = "with JPEG decoding"
MODEL = "model alone"
BUDGET_SECONDS = 40
GPU_REPEATS = 10  # A GPU needs more frames than one pass has for its pipeline to fill.
AUTHOR = Row(
    SUITE, SINGLE, "the author's figure", "FPS", 229.2, note="his own, on a TITAN RTX and a Core i7-6700K"
)
Rates = dict[tuple[str, str], float]


def run(session: BenchSession) -> list[Row]:
    """Frames a second on the session's clips in four cases, with the peers and the author's figure beside."""
    jpegs = [
        [cv2.imencode(".jpg", frame[..., ::-1])[1].tobytes() for frame in clip] for clip in session.clips
    ]
    tasks: list[Callable[[], Rates]] = [
        partial(_time_contender, session, loaded, jpegs) for loaded in session.contenders_for_files
    ]
    if session.has_baseline:
        tasks = [partial(_time_baseline, session, jpegs), *_peers_tasks(session), *tasks]
    rows = []
    for (case, subject), values in session.take_turns(tasks, BUDGET_SECONDS).items():
        is_known = case == SINGLE and subject in session.differences
        details = {FROM_FP32: session.differences[subject]} if is_known else {}
        rows.append(Row.of(SUITE, case, subject, "FPS", values, **details))
    return with_ratios([*rows, AUTHOR] if session.is_the_authors_model else rows)


def _time_baseline(session: BenchSession, jpegs: list[list[bytes]]) -> Rates:
    from signrt.bench.baselines.original import run_clip

    # Untimed: memory that has lain idle is slow at first.
    run_clip(session.baseline, max(session.clips, key=len))
    results = [run_clip(session.baseline, clip) for clip in session.clips]
    began = perf_counter()
    for jpeg in (jpeg for clip in jpegs for jpeg in clip):
        cv2.cvtColor(
            np.asarray(cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)), cv2.COLOR_BGR2RGB
        )
    reading = perf_counter() - began + sum(result.normalising for result in results)
    frames = sum(map(len, session.clips))
    clocked = sum(result.clocked for result in results)
    in_model = sum(result.model for result in results)
    seconds = {SINGLE: clocked, FULL: clocked, JPEG: clocked + reading, MODEL: in_model}
    return {(case, BASELINE): frames / spent for case, spent in seconds.items()}


def _time_contender(session: BenchSession, loaded: LoadedContender, jpegs: list[list[bytes]]) -> Rates:
    recognizer = loaded.recognizer
    repeats = 1 if session.gpu is None else GPU_REPEATS
    clips: list[Pixels] = session.clips * repeats
    sources = (
        Source(
            "JPEGs",
            [Frame(partial(decode_picture, jpeg, "A JPEG"), index) for index, jpeg in enumerate(clip)],
        )
        for clip in jpegs * repeats
    )
    recognizer.transcribe(session.frames(loaded.backend.layouts[-1].frames))
    work: dict[str, Callable[[], object]] = {
        SINGLE: lambda: [recognizer.transcribe(clip) for clip in clips],
        FULL: lambda: list(recognizer.transcribe_many(clips)),
        JPEG: lambda: list(recognizer.transcribe_many(sources)),
        MODEL: lambda: run_model_alone(loaded.backend, clips),
    }
    return {(case, str(loaded.contender)): rate(sum(map(len, clips)), task) for case, task in work.items()}


def _peers_tasks(session: BenchSession) -> list[Callable[[], Rates]]:
    from signrt.bench.baselines.plain_export import Backbone
    from signrt.bench.peers import clocked_rate, load_peers

    def time(subject: str, backbone: Backbone) -> Rates:
        # Like the baseline, a peer has no pipeline to fill.
        return dict.fromkeys(
            [(SINGLE, subject), (FULL, subject)], clocked_rate(session, backbone, session.clips)
        )

    return [partial(time, subject, backbone) for subject, backbone in load_peers(session).items()]
