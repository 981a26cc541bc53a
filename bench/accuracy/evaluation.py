"""Runs a recognizer over a data set."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from time import perf_counter
from typing import Any

from signrt.bench.accuracy.datasets import Dataset, LabelledClip
from signrt.bench.accuracy.scoring import Scoreboard
from signrt.runtime import Recognizer, Settings
from signrt.runtime.apps.archive.cluster import Cluster
from signrt.runtime.errors import InputError, OptionError
from signrt.runtime.media.frames import describe_loss
from signrt.runtime.media.opening import load_squares
from signrt.runtime.results import Result, UnreadableSource

Progress = Callable[..., None]

CLOCK_NEEDS_ONE_PROCESS = "The author's clock times one process, so it cannot go with --ray."


def evaluate(
    runner: Recognizer | Cluster,
    dataset: Dataset,
    settings: Settings,
    author_clock: bool = False,
    progress: Progress = lambda frames=0, inputs=0: None,
) -> dict[str, Any]:
    """Measure letter accuracy and speed.

    Args:
        runner: The model, in this process or on a Ray cluster.
        dataset: The labelled clips.
        settings: How to prepare the frames and decode the scores.
        author_clock: Whether to time as the author does: a clip at a time, without reading and cropping.
        progress: Called with `frames=` or `inputs=`, the number of frames or clips that have just been read.

    Returns:
        What `signrt evaluate --format json` prints: the fields of `Scoreboard.to_dict`, the counts of clips and
        frames, the speed, and each clip's text.

    Raises:
        InputError: A clip is damaged, so that the score would be wrong. The message names it.
    """
    dataset = dataset.in_alphabet(runner.info.classes)
    clips = dataset.clips
    timed: list[tuple[int, float]] = []  # Frames, and the seconds that they took.
    if not author_clock:
        results = runner.transcribe_each([clip.source for clip in clips], settings, progress)
    elif isinstance(runner, Recognizer):
        results = enumerate(_one_at_a_time(runner, dataset, settings, timed, progress))
    else:
        raise OptionError(CLOCK_NEEDS_ONE_PROCESS)
    board = Scoreboard()
    texts = dict.fromkeys((clip.name for clip in clips), "")
    frames = 0
    began = perf_counter()
    for index, result in results:
        if isinstance(result, UnreadableSource):
            raise result
        if result.lost_frames:
            loss = describe_loss(clips[index].name, result.lost_frames)
            raise InputError(f"{loss} Mend it, or take it out of {dataset.path}.")
        # `result.text` also has a space at each pause, which the model did not read.
        text = "".join(letter.char for letter in result.letters)
        board.add(clips[index].label, text, result.frames)
        texts[clips[index].name] = text
        frames += result.frames
        progress(inputs=1)
    if not author_clock:
        timed = [(frames, perf_counter() - began)]
    elif len(timed) > 1:
        timed = timed[1:]  # The author does not time the first clip.
    return board.to_dict() | {
        "clips": len(clips),
        "left_out": dataset.left_out,
        "frames": frames,
        "fps": round(sum(count for count, _ in timed) / sum(seconds for _, seconds in timed), 2),
        "clock": "a clip at a time, without JPEG decoding"
        if author_clock
        else "pipeline full, with JPEG decoding",
        "backend": runner.description,
        "text": texts,
    }


def _one_at_a_time(
    recognizer: Recognizer,
    dataset: Dataset,
    settings: Settings,
    timed: list[tuple[int, float]],
    progress: Progress,
) -> Iterator[Result]:
    on_squares = replace(settings, crop="none", mirror=False)
    for clip in dataset.clips:
        if not isinstance(clip, LabelledClip):
            raise OptionError("--author-clock is for ChicagoFSWild and FSboard, not for a list of videos.")
        _, squares = load_squares(clip.source, settings, recognizer.info.input_size, clip.frames)
        began = perf_counter()
        transcript = recognizer.transcribe(squares, on_squares)
        timed.append((clip.frames, perf_counter() - began))
        progress(frames=clip.frames)
        yield transcript
