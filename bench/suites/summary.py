"""The default run: speed on files, speed live, and lag, for signrt, the baseline and the peers."""

import logging
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from signrt.bench.reporting.report import BASELINE, FROM_FP32, Row
from signrt.bench.reporting.summary import FILES, LAG, LIVE, SUITE
from signrt.bench.session import BASELINE_WINDOW, BenchSession, LiveReader, LoadedContender, rate, with_ratios
from signrt.runtime.arrays import Pixels

log = logging.getLogger(__name__)
BUDGET_SECONDS = 45
CAMERA_FPS = 30
GPU_REPEATS = 20  # A GPU needs more frames than one pass has for its pipeline to fill.
STREAMED_PER_WINDOW = 6  # A streamed frame is much less work than a window, so a sample takes more of them.
Figures = dict[tuple[str, str], float]


def run(session: BenchSession) -> list[Row]:
    """Frames a second on files and live, and milliseconds of lag, from rounds in which every subject has a turn."""
    ours = [_signrt_turn(session, loaded) for loaded in session.contenders_for_files]
    others = list(_original_turns(session)) if session.has_baseline else []
    log.info("Taking turns")
    samples = session.take_turns([*others, *ours], BUDGET_SECONDS)
    rows = []
    for (case, subject), values in samples.items():
        details = {FROM_FP32: session.differences[subject]} if subject in session.differences else {}
        rows.append(Row.of(SUITE, case, subject, "ms" if case == LAG else "FPS", values, **details))
    return with_ratios(rows)


def lag_milliseconds(look_ahead: int, live_fps: float) -> float:
    """From a frame's arrival to its settled text: the wait for `look_ahead` more frames, and the last one's work.

    A reader that is slower than the camera skips frames, so those that it waits for come at its own pace.
    """
    return 1000 * (look_ahead / min(live_fps, CAMERA_FPS) + 1 / live_fps)


def _signrt_turn(session: BenchSession, loaded: LoadedContender) -> Callable[[], Figures]:
    recognizer = loaded.recognizer
    stream = recognizer.stream()
    stream.push(np.stack(list(session.frames(stream.lag))))
    stream.push(session.clips[0][0])

    def turn() -> Figures:
        recognizer.transcribe(session.clips[0])  # Untimed: memory that has lain idle is slow at first.
        clips = _clips(session)
        on_files = rate(sum(map(len, clips)), lambda: list(recognizer.transcribe_many(clips)))
        live = _live_rate(session, stream, STREAMED_PER_WINDOW)
        return _figures(str(loaded.contender), on_files, live, stream.lag)

    return turn


def _original_turns(session: BenchSession) -> Iterator[Callable[[], Figures]]:
    """The baseline's turn, and each peer's."""
    from signrt.bench.baselines.original import BaselineWindow
    from signrt.bench.baselines.plain_export import Backbone
    from signrt.bench.peers import clocked_rate, load_peers

    def turn(subject: str, backbone: Backbone | None, window: LiveReader) -> Figures:
        on_files = clocked_rate(session, backbone, _clips(session))
        return _figures(subject, on_files, _live_rate(session, window, 1), BASELINE_WINDOW // 2)

    backbones: dict[str, Backbone | None] = {BASELINE: None, **load_peers(session)}
    for subject, backbone in backbones.items():
        window = BaselineWindow(session.baseline, BASELINE_WINDOW, backbone)
        window.push(session.clips[0][0])  # Untimed: a new shape is slow at first.
        yield partial(turn, subject, backbone, window)


def _clips(session: BenchSession) -> list[Pixels]:
    return session.clips * (1 if session.gpu is None or session.full else GPU_REPEATS)


def _live_rate(session: BenchSession, reader: LiveReader, least: int) -> float:
    count_on_cpu = least * (4 if session.full else 1)
    frames = list(session.frames(count_on_cpu if session.gpu is None else 30 * least))
    return rate(len(frames), lambda: [reader.push(frame) for frame in frames])


def _figures(subject: str, on_files: float, live: float, look_ahead: int) -> Figures:
    return {
        (FILES, subject): on_files,
        (LIVE, subject): live,
        (LAG, subject): lag_milliseconds(look_ahead, live),
    }
