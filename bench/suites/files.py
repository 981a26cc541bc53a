"""Video files from end to end: tiny, long and large."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from signrt.bench.arena import Arena, rate, with_ratios
from signrt.bench.baseline import run_clip
from signrt.bench.report import BASELINE, Row
from signrt.runtime import Settings
from signrt.runtime.sources.opening import load_squares

SUITE, BUDGET_SECONDS = "files", 5
VIDEOS = ((2, 224, 224), (300, 224, 224), (60, 1920, 1080))


def run(arena: Arena) -> list[Row]:
    from signrt.bench.videos import synthetic_video

    def baseline(path: Path, count: int) -> None:
        run_clip(arena.baseline, load_squares(path, Settings(), arena.info.input_size, count)[1])

    def time(subject: str, count: int, work: Callable[[], object]) -> dict[str, float]:
        return {subject: rate(count, work)}

    rows = []
    for count, width, height in VIDEOS:
        with synthetic_video(count, width, height) as path:
            work: dict[str, Callable[[], object]] = {BASELINE: partial(baseline, path, count)}
            work |= {str(e.contender): partial(e.recognizer.transcribe, path) for e in arena.entrants}
            samples = arena.take_turns(
                (partial(time, name, count, task) for name, task in work.items()), BUDGET_SECONDS
            )
        case = f"{count} frames of {width}x{height}"
        rows += [Row.of(SUITE, case, subject, "FPS", values) for subject, values in samples.items()]
    return with_ratios(rows)
