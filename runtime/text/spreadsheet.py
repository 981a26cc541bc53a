"""CSV that a spreadsheet opens as it is meant: text stays text, and numbers are numbers."""

import csv
import io
from collections.abc import Iterable

from signrt.runtime.results import Transcript

COLUMNS = ("source", "start", "end", "text", "confidence")


def to_csv(transcripts: Transcript | Iterable[Transcript], header: bool = True) -> str:
    """One or more transcripts as a table, with a row for each segment.

    Args:
        transcripts: One that has no segments has no rows.
        header: Whether the first line names the columns: source, start, end, text and confidence.
    """
    rows: list[Iterable[object]] = [COLUMNS] if header else []
    for transcript in [transcripts] if isinstance(transcripts, Transcript) else transcripts:
        for segment in transcript.segments:
            fields = {"source": transcript.source} | segment.to_dict()
            rows.append([fields[name] for name in COLUMNS])
    return csv_lines(rows)


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    """A line for each row. Text is quoted and numbers are not, and no cell is a formula."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_spreadsheet_cell, row) for row in rows)
    return text.getvalue()


def plain_line(text: str) -> str:
    """The text with a space for each line break or control character, which files and terminals would obey."""
    return "".join(char if char.isprintable() else " " for char in text).strip()


def _spreadsheet_cell(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    text = plain_line(cell)
    # These would start a formula.
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
