"""`signrt transcribe`."""

import json
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from signrt.cli.options import ModelOptions, Ray, ReadingOptions, RunOptions, expand_option_groups
from signrt.cli.terminal import frame_progress, log, printable, report_error
from signrt.runtime import Transcript
from signrt.runtime.apps.archive.inputs import expand_inputs
from signrt.runtime.apps.archive.results import ResultsFile, describe_run
from signrt.runtime.apps.probabilities import check_probabilities_path, save_probabilities
from signrt.runtime.apps.transcription import recorded_window, result_record, total_frames
from signrt.runtime.errors import InputError
from signrt.runtime.results import UnreadableSource
from signrt.runtime.text.subtitles import to_srt, to_vtt

Format = Literal["text", "json", "srt", "vtt"]


@expand_option_groups
def transcribe(
    inputs: Annotated[
        list[Path],
        Argument(help="Videos, frame folders, recordings, folders of these, or .txt lists of them."),
    ],
    source: ModelOptions,
    reading: ReadingOptions,
    run: RunOptions,
    output_format: Annotated[
        Format, Option("--format", help="json prints one line for each input.")
    ] = "text",
    probs: Annotated[Path | None, Option(help="Save the probabilities, frames by classes, as .npy.")] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Append JSON lines here instead; a rerun skips what is done."),
    ] = None,
    ray: Ray = None,
) -> None:
    """Read the fingerspelling in videos and frame folders."""
    model = source.prepare()
    settings = reading.settings(keep_probabilities=probs is not None)
    clips = expand_inputs(inputs)
    status = 0
    _check_outputs(clips, output_format, probs, output)
    named = clips != inputs[:1]
    with ExitStack() as stack:
        results = stack.enter_context(ResultsFile(output)) if output else None
        if run.window is None:
            run = replace(run, window=recorded_window(clips))
        runner = run.open_runner(model, settings, ray)
        stack.callback(runner.close)
        if results is not None:
            given = len(clips)
            clips = results.resume(
                clips, describe_run(runner.info, runner.precision, runner.window, settings)
            )
            log.info("%d of %d inputs are left to do", len(clips), given)
        advance = stack.enter_context(frame_progress(len(clips), lambda: total_frames(clips, settings)))
        for index, result in runner.transcribe_each(clips, settings, advance):
            advance(inputs=1)
            transcript = result.partial if isinstance(result, UnreadableSource) else result
            if results is not None:
                results.append(clips[index], result_record(result))
            elif output_format == "json":
                print(json.dumps(result_record(result)))
            elif transcript.frames:
                print(_formatted(transcript, output_format, named), end="")
            if probs and transcript.frames and transcript.probabilities is not None:
                save_probabilities(probs, transcript.probabilities)
            if isinstance(result, UnreadableSource):
                read = f" Only its first {transcript.frames} frames were read." if transcript.frames else ""
                status = report_error(f"{result}{read}")
    raise Exit(status)


def _check_outputs(clips: list[Path], output_format: Format, probs: Path | None, output: Path | None) -> None:
    subtitles = output_format in ("srt", "vtt")
    if len(clips) > 1 and (probs or subtitles):
        raise InputError(f"{'--probs' if probs else f'--format {output_format}'} takes one input at a time.")
    if output and (probs or subtitles):
        raise InputError("--output writes JSON lines alone. To save subtitles, redirect standard output.")
    if not output and len(clips) == 1 and not clips[0].exists():  # Say so before any export.
        raise InputError(f"{clips[0]} does not exist.")
    if probs:
        check_probabilities_path(probs)


def _formatted(transcript: Transcript, output_format: Format, named: bool) -> str:
    if output_format == "text":
        name = printable(transcript.source).replace("\n", "\\n")
        return f"{name}\t{transcript.text}\n" if named else f"{transcript.text}\n"
    return to_srt(transcript.letters) if output_format == "srt" else to_vtt(transcript.letters)
