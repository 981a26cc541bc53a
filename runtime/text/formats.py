"""The formats that a transcript can be written in."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from signrt.runtime.results import Result, Transcript, UnreadableSource
from signrt.runtime.text.elan import to_eaf
from signrt.runtime.text.spreadsheet import to_csv
from signrt.runtime.text.subtitles import to_srt, to_vtt

FormatName = Literal["text", "json", "srt", "vtt", "csv", "eaf"]
BYTE_ORDER_MARK = "\ufeff"


class OutputFormat(NamedTuple):
    """One way to write what was read.

    Attributes:
        suffix: How a file's name ends.
        media_type: Its name in HTTP.
        write: Gives a whole file's text from a result, and from the folder that it is for, if there is one.
        holds_many: Whether one file can hold several inputs.
    """

    suffix: str
    media_type: str
    write: Callable[[Result, Path | None], str]
    holds_many: bool = False


def transcript_of(result: Result) -> Transcript:
    """What was read of an input, whether or not it could be read to its end."""
    return result.partial if isinstance(result, UnreadableSource) else result


def result_record(result: Result) -> dict[str, Any]:
    """One input's line of JSON. An input that failed has what was read of it, and an "error"."""
    if isinstance(result, UnreadableSource):
        return result.partial.to_dict() | {"error": str(result)}
    return result.to_dict()


FORMATS: dict[FormatName, OutputFormat] = {
    "text": OutputFormat(".txt", "text/plain", lambda result, _: transcript_of(result).text + "\n", True),
    "json": OutputFormat(
        ".json", "application/json", lambda result, _: json.dumps(result_record(result)) + "\n", True
    ),
    "srt": OutputFormat(
        ".srt", "application/x-subrip", lambda result, _: to_srt(transcript_of(result).segments)
    ),
    "vtt": OutputFormat(".vtt", "text/vtt", lambda result, _: to_vtt(transcript_of(result).segments)),
    # Without the mark, Excel does not read a file as UTF-8.
    "csv": OutputFormat(
        ".csv", "text/csv", lambda result, _: BYTE_ORDER_MARK + to_csv(transcript_of(result)), True
    ),
    "eaf": OutputFormat(
        ".eaf", "text/x-eaf+xml", lambda result, folder: to_eaf(transcript_of(result), folder)
    ),
}
