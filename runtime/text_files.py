"""Text that users give in files: UTF-8, with or without a byte-order mark."""

import json
from pathlib import Path
from typing import Any

from signrt.runtime.errors import InputError


def read_text(path: Path) -> str:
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


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold a JSON object.")
    return document
