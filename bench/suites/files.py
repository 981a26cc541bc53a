"""Video files from end to end: tiny, long and large."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from signrt.bench.reporting.report import BASELINE, Row
from signrt.bench.session import BenchSession, rate, with_ratios
from signrt.runtime import Settings
from signrt.runtime.media.opening import load_squares

SUITE = "files"
BUDGET_SECONDS = 5
VIDEOS = ((2, 224, 224), (300, 224, 224), (60, 1920, 1080))  # Frames, width and height.


def run(session: BenchSession) -> list[Row]:
    """Frames a second for each of `VIDEOS`, from the file to its text, for the baseline and each contender."""
    from signrt.bench.videos import synthetic_video

    def baseline(path: Path, count: int) -> None:
        from signrt.bench.baselines.original import run_clip

        run_clip(session.baseline, load_squares(path, Settings(), session.info.input_size, count)[1])

    def time(subject: str, count: int, work: Callable[[], object]) -> dict[str, float]:
        return {subject: rate(count, work)}

    rows = []
    for count, width, height in VIDEOS:
        with synthetic_video(count, width, height) as path:
            work: dict[str, Callable[[], object]] = {}
            if session.has_baseline:
                work[BASELINE] = partial(baseline, path, count)
            work |= {
                str(loaded.contender): partial(loaded.recognizer.transcribe, path)
                for loaded in session.contenders_for_files
            }
            samples = session.take_turns(
                (partial(time, name, count, task) for name, task in work.items()), BUDGET_SECONDS
            )
        case = f"{count} frames of {width}x{height}"
        rows += [Row.of(SUITE, case, subject, "FPS", values) for subject, values in samples.items()]
    return with_ratios(rows)
