"""Runs a recognizer over a data set."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from time import perf_counter
from typing import Any

from signrt.bench.accuracy import Scoreboard
from signrt.bench.datasets import Dataset
from signrt.runtime import Recognizer, Settings, Transcript
from signrt.runtime.sources.opening import load_squares

Progress = Callable[..., None]


def evaluate(
    recognizer: Recognizer,
    dataset: Dataset,
    settings: Settings,
    author_clock: bool = False,
    progress: Progress = lambda frames=0, inputs=0: None,
) -> dict[str, Any]:
    """Accuracy and speed. The author's clock takes a clip at a time, and leaves out reading and cropping."""
    labels = dataset.labels(recognizer.info.classes)
    timed: list[tuple[int, float]] = []
    if author_clock:
        transcripts = _one_at_a_time(recognizer, dataset, settings, timed, progress)
    else:
        transcripts = recognizer.transcribe_many(
            (clip.source() for clip in dataset.clips), settings, progress=progress
        )
    began = perf_counter()
    report = score(dataset, labels, (transcript.text for transcript in transcripts), progress)
    if not author_clock:
        timed = [(report["frames"], perf_counter() - began)]
    frames, seconds = map(sum, zip(*timed[1:] or timed, strict=True))  # He does not time the first clip.
    clock = "a clip at a time, without JPEG decoding" if author_clock else "pipeline full, with JPEG decoding"
    return report | {"fps": round(frames / seconds, 2), "clock": clock, "backend": recognizer.description}


def score(dataset: Dataset, labels: list[str], texts: Iterable[str], progress: Progress) -> dict[str, Any]:
    board, by_clip = Scoreboard(), {}
    for clip, label, text in zip(dataset.clips, labels, texts, strict=True):
        board.add(label, text, clip.frames)
        by_clip[clip.name] = text
        progress(inputs=1)
    sizes = {
        "clips": len(labels),
        "left_out": dataset.left_out,
        "frames": sum(c.frames for c in dataset.clips),
    }
    return board.to_dict() | sizes | {"text": by_clip}


def _one_at_a_time(
    recognizer: Recognizer,
    dataset: Dataset,
    settings: Settings,
    timed: list[tuple[int, float]],
    progress: Progress,
) -> Iterator[Transcript]:
    on_squares = replace(settings, crop="none", mirror=False)
    for clip in dataset.clips:
        _, squares = load_squares(clip.source(), settings, recognizer.info.input_size, clip.frames)
        began = perf_counter()
        transcript = recognizer.transcribe(squares, on_squares)
        timed.append((clip.frames, perf_counter() - began))
        progress(frames=clip.frames)
        yield transcript
