"""`signrt transcribe`."""

import json
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from signrt.cli.options import ModelOptions, RayOptions, ReadingOptions, RunOptions, expand_option_groups
from signrt.cli.terminal import frame_progress, log, printable, report_error
from signrt.runtime import Recognizer, Transcript
from signrt.runtime.apps.annotation.video import Annotation, check_annotation_path
from signrt.runtime.apps.archive.inputs import expand_inputs
from signrt.runtime.apps.archive.results import ResultsFile, describe_run
from signrt.runtime.apps.probabilities import check_probabilities_path, save_probabilities
from signrt.runtime.apps.subtitle_file import check_subtitles_path, save_subtitles
from signrt.runtime.apps.transcription import recorded_window, result_record, total_frames
from signrt.runtime.errors import OptionError
from signrt.runtime.files.storage import check_exists
from signrt.runtime.results import UnreadableSource
from signrt.runtime.text.subtitles import to_srt, to_vtt

Format = Literal["text", "json", "srt", "vtt"]
SUBTITLE_FORMATS: dict[str, Format] = {".srt": "srt", ".vtt": "vtt"}


@expand_option_groups
def transcribe(
    inputs: Annotated[
        list[Path],
        Argument(help="Videos, frame folders, recordings, folders of these, or .txt lists of them."),
    ],
    source: ModelOptions,
    reading: ReadingOptions,
    run: RunOptions,
    spread: RayOptions,
    output_format: Annotated[
        Format | None, Option("--format", help="json prints one line for each input.", show_default="text")
    ] = None,
    probs: Annotated[Path | None, Option(help="Save the probabilities, frames by classes, as .npy.")] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="Subtitles, if .srt or .vtt. Otherwise JSON lines; a rerun skips what is done.",
        ),
    ] = None,
    annotate: Annotated[
        Path | None, Option(help="Save the video as .mp4, with the model's square, attention and letters.")
    ] = None,
) -> None:
    """Read the fingerspelling in videos and frame folders."""
    settings = reading.settings(keep_probabilities=probs is not None)
    output_format = _chosen_format(output_format, output)
    subtitles = output if output_format in SUBTITLE_FORMATS.values() else None
    results_path = None if subtitles else output
    model = source.prepare()
    clips = expand_inputs(inputs)
    status = 0
    _check_outputs(clips, output_format, probs, results_path)
    if subtitles:
        check_subtitles_path(subtitles)
    if annotate:
        _check_annotate(annotate, clips, can_resume=results_path is not None, ray=spread.ray)
    named = clips != inputs[:1]
    with ExitStack() as stack:
        results = stack.enter_context(ResultsFile(results_path)) if results_path else None
        if run.window is None:
            run = replace(run, window=recorded_window(clips))
        runner = run.open_runner(model, settings, spread)
        stack.callback(runner.close)
        if results is not None:
            given = len(clips)
            describe = partial(describe_run, runner.info, runner.precision, runner.window)
            clips = results.resume(clips, settings, describe)
            log.info("%d of %d inputs are left to do", len(clips), given)
        annotation = None
        if annotate and isinstance(runner, Recognizer):
            annotation = stack.enter_context(closing(Annotation(runner, clips[0], annotate, settings)))
        advance = stack.enter_context(frame_progress(len(clips), lambda: total_frames(clips, settings)))
        for index, result in runner.transcribe_each(
            [annotation.source] if annotation else clips, settings, advance
        ):
            advance(inputs=1)
            transcript = result.partial if isinstance(result, UnreadableSource) else result
            if results is not None:
                results.append(clips[index], result_record(result))
            elif output_format == "json":
                print(json.dumps(result_record(result)))
            elif transcript.frames and subtitles:
                save_subtitles(subtitles, _formatted(transcript, output_format, named))
            elif transcript.frames:
                print(_formatted(transcript, output_format, named), end="")
            if probs and transcript.frames and transcript.probabilities is not None:
                save_probabilities(probs, transcript.probabilities)
            if isinstance(result, UnreadableSource):
                read = f" Only its first {transcript.frames} frames were read." if transcript.frames else ""
                status = report_error(f"{result}{read}")
            if annotation:
                annotation.save(result)
    raise Exit(status)


def _chosen_format(asked: Format | None, output: Path | None) -> Format:
    """The format that `--format` and the name of the `--output` file agree on."""
    if output is None:
        return asked or "text"
    named = SUBTITLE_FORMATS.get(output.suffix.lower())
    if named and asked not in (None, named):
        raise OptionError(f"--format {asked} does not suit the name {output}. Change either.")
    if not named and asked in SUBTITLE_FORMATS.values():
        raise OptionError(f"For --format {asked}, the name after --output must end in .{asked}.")
    return named or "json"


def _check_outputs(
    clips: list[Path], output_format: Format, probs: Path | None, results: Path | None
) -> None:
    if len(clips) > 1 and probs:
        raise OptionError("--probs takes one input at a time.")
    if len(clips) > 1 and output_format in SUBTITLE_FORMATS.values():
        raise OptionError(f"The {output_format} format takes one input at a time.")
    if results and probs:
        raise OptionError("--probs cannot go with a results file, as a rerun would skip the input.")
    if not results and len(clips) == 1:
        check_exists(clips[0])  # Say so before any export.
    if probs:
        check_probabilities_path(probs)


def _check_annotate(path: Path, clips: list[Path], can_resume: bool, ray: str | None) -> None:
    if len(clips) > 1:
        raise OptionError("--annotate takes one input at a time.")
    if can_resume:
        raise OptionError("--annotate cannot go with a results file, as a rerun would skip the input.")
    if ray:
        raise OptionError("--annotate runs in this process, so it cannot go with --ray.")
    check_annotation_path(path, clips[0])


def _formatted(transcript: Transcript, output_format: Format, named: bool) -> str:
    if output_format == "text":
        name = printable(transcript.source).replace("\n", "\\n")
        # A recording's Enter must not look like the start of another input's line.
        one_line = transcript.text.replace("\n", " ")
        return f"{name}\t{one_line}\n" if named else f"{transcript.text}\n"
    return to_srt(transcript.letters) if output_format == "srt" else to_vtt(transcript.letters)
