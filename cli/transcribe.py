"""`signrt transcribe`."""

import json
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from signrt.cli.options import ModelOptions, RayOptions, RunOptions, TranscriptOptions, expand_option_groups
from signrt.cli.terminal import frame_progress, log, printable, report_error
from signrt.runtime import Recognizer, Transcript
from signrt.runtime.apps.annotation.video import Annotation, check_annotation_path
from signrt.runtime.apps.archive.folder import OutputFolder
from signrt.runtime.apps.archive.inputs import expand_inputs
from signrt.runtime.apps.archive.results import ResultsFile, describe_run
from signrt.runtime.apps.output_file import OutputFile, chosen_format
from signrt.runtime.apps.printing import ResultPrinter
from signrt.runtime.apps.probabilities import check_probabilities_path, save_probabilities
from signrt.runtime.apps.transcription import recorded_window, total_frames
from signrt.runtime.errors import InputError, OptionError
from signrt.runtime.files.storage import check_exists
from signrt.runtime.results import UnreadableSource
from signrt.runtime.text.formats import FORMATS, FormatName, result_record, transcript_of
from signrt.runtime.text.spreadsheet import to_csv


@expand_option_groups
def transcribe(
    inputs: Annotated[
        list[Path],
        Argument(help="Videos, frame folders, recordings, folders of these, or .txt lists of them."),
    ],
    source: ModelOptions,
    reading: TranscriptOptions,
    run: RunOptions,
    spread: RayOptions,
    output_format: Annotated[
        FormatName | None,
        Option(
            "--format",
            help="json has a line for each input, and csv a row for each segment. eaf is for ELAN.",
            show_default="text",
        ),
    ] = None,
    probs: Annotated[Path | None, Option(help="Save the probabilities, frames by classes, as .npy.")] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            help="One .srt, .vtt, .eaf, .csv or .txt file. Otherwise JSON lines; a rerun skips what is done.",
        ),
    ] = None,
    output_dir: Annotated[
        Path | None,
        Option(help="Write a file for each input here, in the inputs' tree. A rerun skips what is done."),
    ] = None,
    annotate: Annotated[
        Path | None, Option(help="Save the video as .mp4, with the model's square, attention and letters.")
    ] = None,
) -> None:
    """Read the fingerspelling in videos and frame folders."""
    settings = reading.settings(keep_probabilities=probs is not None)
    if output and output_dir:
        raise OptionError("Give either --output or --output-dir.")
    output_format = chosen_format(output_format, output)
    results_path = output if output_format == "json" else None
    model = source.prepare()
    status = 0
    with ExitStack() as stack:
        folder = (
            stack.enter_context(OutputFolder(output_dir, FORMATS[output_format], inputs))
            if output_dir
            else None
        )
        clips = expand_inputs(inputs, folder.holds) if folder else expand_inputs(inputs)
        _check_outputs(clips, output_format, probs, results_path or output_dir)
        file = OutputFile(output, output_format) if output and not results_path else None
        if annotate:
            _check_annotate(annotate, clips, can_resume=bool(results_path or output_dir), ray=spread.ray)
        named = clips != inputs[:1]
        results = stack.enter_context(ResultsFile(results_path)) if results_path else None
        if run.window is None:
            run = replace(run, window=recorded_window(clips))
        runner = run.open_runner(model, settings, spread)
        stack.callback(runner.close)
        if resumable := results or folder:
            given = len(clips)
            describe = partial(describe_run, runner.info, runner.precision, runner.window)
            clips = resumable.resume(clips, settings, describe)
            log.info("%d of %d inputs are left to do", len(clips), given)
        for refusal in folder.refusals if folder else []:
            status = report_error(refusal)
        if output_format == "csv" and not (file or folder):
            print(to_csv([]), end="")
        annotation = None
        if annotate and isinstance(runner, Recognizer):
            annotation = stack.enter_context(closing(Annotation(runner, clips[0], annotate, settings)))
        printer = None
        if not (output or output_dir) and output_format in ("text", "srt", "vtt"):
            printer = ResultPrinter(output_format, clips, partial(_line_prefix, named))
        read_each = runner.transcribe_each
        if printer and isinstance(runner, Recognizer):
            read_each = partial(runner.transcribe_each, on_segment=printer.add)
        advance = stack.enter_context(frame_progress(len(clips), lambda: total_frames(clips, settings)))
        for index, result in read_each([annotation.source] if annotation else clips, settings, advance):
            advance(inputs=1)
            transcript = transcript_of(result)
            if results is not None:
                results.append(clips[index], result_record(result))
            elif folder:
                try:
                    folder.save(clips[index], result)
                except InputError as error:
                    status = report_error(str(error))
            elif printer:
                printer.finish(transcript)
            elif output_format == "json":
                print(json.dumps(result_record(result)))
            elif transcript.frames and file:
                file.add(index, _formatted(transcript, output_format, named, file.folder))
            elif transcript.frames:
                print(_formatted(transcript, output_format, named), end="")
            if probs and transcript.frames and transcript.probabilities is not None:
                save_probabilities(probs, transcript.probabilities)
            if isinstance(result, UnreadableSource):
                read = f" Only its first {transcript.frames} frames were read." if transcript.frames else ""
                status = report_error(f"{result}{read}")
        if file:
            file.save()
        if annotation:  # This comes last, so that a failure to draw costs no other result.
            annotation.save(result)
    raise Exit(status)


def _check_outputs(
    clips: list[Path], output_format: FormatName, probs: Path | None, results: Path | None
) -> None:
    if len(clips) > 1 and probs:
        raise OptionError("--probs takes one input at a time.")
    if len(clips) > 1 and not results and not FORMATS[output_format].holds_many:
        raise OptionError(
            f"The {output_format} format takes one input at a time. For several, add --output-dir."
        )
    if results and probs:
        raise OptionError(
            "--probs cannot go with a results file or --output-dir, as a rerun would skip the input."
        )
    if not results and len(clips) == 1:
        check_exists(clips[0])  # Say so before any export.
    if probs:
        check_probabilities_path(probs)


def _check_annotate(path: Path, clips: list[Path], can_resume: bool, ray: str | None) -> None:
    if len(clips) > 1:
        raise OptionError("--annotate takes one input at a time.")
    if can_resume:
        raise OptionError(
            "--annotate cannot go with a results file or --output-dir, as a rerun would skip the input."
        )
    if ray:
        raise OptionError("--annotate runs in this process, so it cannot go with --ray.")
    check_annotation_path(path, clips[0])


def _line_prefix(named: bool, source: str) -> str:
    name = printable(source).replace("\n", "\\n")
    return f"{name}\t" if named else ""


def _formatted(
    transcript: Transcript, output_format: FormatName, named: bool, folder: Path | None = None
) -> str:
    """One input's part of an output that may hold several."""
    if output_format == "text" and named:
        # A recording's Enter must not look like the start of another input's line.
        one_line = transcript.text.replace("\n", " ")
        return f"{_line_prefix(named, transcript.source)}{one_line}\n"
    if output_format == "csv":
        return to_csv(transcript, header=False)
    return FORMATS[output_format].write(transcript, folder)
