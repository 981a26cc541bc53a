"""`signrt transcribe`."""

import io
import json
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from typer import Argument, Exit, Option

from signrt.cli.options import ModelOptions, ReadingOptions, RunOptions, expand_option_groups
from signrt.cli.terminal import frame_progress, printable, report_error
from signrt.runtime import Settings, Transcript
from signrt.runtime.errors import InputError
from signrt.runtime.sources.opening import estimate_frames
from signrt.runtime.storage import check_output, write_atomically
from signrt.runtime.subtitles import to_srt, to_vtt
from signrt.runtime.transcript import UnreadableSource

Format = Literal["text", "json", "srt", "vtt"]
MAX_ESTIMATED_INPUTS = 200  # Opening more headers than this would delay the start.


@expand_option_groups
def transcribe(
    inputs: Annotated[list[Path], Argument(help="Videos, or folders of frames.", show_default=False)],
    source: ModelOptions,
    reading: ReadingOptions,
    run: RunOptions,
    output_format: Annotated[
        Format, Option("--format", help="json prints one line for each input.")
    ] = "text",
    probs: Annotated[Path | None, Option(help="Save the probabilities, frames by classes, as .npy.")] = None,
) -> None:
    """Read the fingerspelling in videos and frame folders."""
    model, settings = source.prepare(), reading.settings(keep_probabilities=probs is not None)
    if len(inputs) > 1 and (probs or output_format in ("srt", "vtt")):
        raise InputError(f"{'--probs' if probs else f'--format {output_format}'} takes one input at a time.")
    if not any(path.exists() for path in inputs):
        raise InputError(f"{inputs[0]} does not exist.")
    if probs:
        check_output(probs, _holds_probabilities)
    status = 0
    with (
        run.open(model, settings) as recognizer,
        frame_progress(len(inputs), lambda: _total_frames(inputs, settings)) as advance,
    ):
        for result in recognizer.transcribe_many(inputs, settings, progress=advance, yield_errors=True):
            advance(inputs=1)
            error, transcript = (
                (result, result.partial) if isinstance(result, UnreadableSource) else (None, result)
            )
            if output_format == "json":
                print(json.dumps(transcript.to_dict() | ({"error": str(error)} if error else {})))
            elif transcript.frames:
                print(_formatted(transcript, output_format, named=len(inputs) > 1), end="")
            if probs and transcript.frames and transcript.probabilities is not None:
                content = io.BytesIO()
                np.save(content, transcript.probabilities)
                write_atomically(probs, content.getbuffer())
            if error:
                read = f" Only its first {transcript.frames} frames were read." if transcript.frames else ""
                status = report_error(f"{error}{read}")
    raise Exit(status)


def _total_frames(inputs: list[Path], settings: Settings) -> int | None:
    if len(inputs) > MAX_ESTIMATED_INPUTS:
        return None
    return sum(estimate_frames(path, settings) or 0 for path in inputs) or None


def _formatted(transcript: Transcript, output_format: Format, named: bool) -> str:
    if output_format == "text":
        name = printable(transcript.source).replace("\n", "\\n")
        return f"{name}\t{transcript.text}\n" if named else f"{transcript.text}\n"
    return to_srt(transcript.letters) if output_format == "srt" else to_vtt(transcript.letters)


def _holds_probabilities(path: Path) -> bool:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except ValueError:
        return False
    return bool(array.dtype == np.float32 and array.ndim == 2 and np.allclose(array.sum(1), 1, atol=1e-3))
