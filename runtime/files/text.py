"""Text that users give in files: UTF-8, with or without a byte-order mark."""

import csv
import io
import json
from pathlib import Path
from typing import Any

from signrt.runtime.errors import InputError


def read_text(path: Path) -> str:
    """A file's text, or an InputError if it is not UTF-8."""
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text ({error.reason} at byte {error.start}). Save it as UTF-8."
        ) from error


def read_lines(path: Path) -> list[str]:
    """One item a line, without blank lines, surrounding space, or the quotes that some programs add."""
    lines = (line.strip() for line in read_text(path).splitlines())
    return [line[1:-1] if len(line) > 2 and line[0] == line[-1] == '"' else line for line in lines if line]


def read_rows(path: Path) -> list[tuple[int, list[str]]]:
    """Rows that are not blank, with their line numbers."""
    text = read_text(path)
    delimiter = max(",;\t", key=text.count)  # Spreadsheets use the locale's.
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True)
    try:
        return [(reader.line_num, row) for row in reader if any(cell.strip() for cell in row)]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from error


def read_column(path: Path) -> list[str]:
    """The lines of a text file, or the only column of a spreadsheet's."""
    if path.suffix.lower() not in (".csv", ".tsv"):
        return read_lines(path)
    items = []
    for line, row in read_rows(path):
        cells = [cell.strip() for cell in row if cell.strip()]
        if len(cells) > 1:
            raise InputError(f"{path}, line {line}, has {len(cells)} columns. Keep only the column of names.")
        items += cells
    return items


def read_json_object(path: Path) -> dict[str, Any]:
    """The object that a JSON file holds, or an InputError that names the file."""
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return document
