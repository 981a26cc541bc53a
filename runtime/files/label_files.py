"""Reads the names of a classifier's classes, in the forms that training tools save. No order is guessed."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from signrt.runtime.errors import InputError
from signrt.runtime.files.lfs import refuse_lfs_pointer
from signrt.runtime.files.text import read_lines, read_rows, read_text

HOW_TO_STATE = (
    "To state the order, put the names in the order of the model's outputs: "
    'one on each line, or in a JSON list such as ["hello", "thank you"].'
)
JSON_START = re.compile(r"""\s*[\[{]\s*["'\d\[{]""")
NUMBER = re.compile(r"\d{1,9}(\.0+)?")  # Tables often save whole numbers with a point.
NUMBER_FIRST = re.compile(r"(\d+)(?:\s*[,;:=\t]\s*|[.)]\s+|\s+-\s+|\s+)(.+)")
NUMBER_LAST = re.compile(r"(.+?)\s*[,;:=\t]\s*(\d+)")
Pairs = Sequence[Sequence[str]]


def read_labels(path: Path) -> list[str]:
    """The names in a label file, in the order of the model's outputs.

    Args:
        path: A file with a name on each line, numbered lines such as `0 A`, one line of sorted names, a
            spreadsheet's column of names with or without one of numbers, or a JSON list or mapping.

    Raises:
        InputError: The file is none of those, or leaves the order in doubt.
    """
    refuse_lfs_pointer(path)
    text = read_text(path)
    if "\0" in text:
        raise InputError(f"{path} has NUL characters, so it is not plain text. Save it as UTF-8.")
    suffix = path.suffix.lower()
    if suffix == ".json" or JSON_START.match(text):
        names = _from_json(path, text)
    elif suffix in (".csv", ".tsv"):
        names = _from_rows(path)
    else:
        names = _from_lines(path, read_lines(path))
    if not names:
        raise InputError(f"{path} holds no names. {HOW_TO_STATE}")
    return names


def _in_doubt(path: Path, cause: str) -> InputError:
    return InputError(f"The order of the labels in {path} is in doubt: {cause}. {HOW_TO_STATE}")


def _from_json(path: Path, text: str) -> list[str]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(pairs)) < len(pairs):
            raise _in_doubt(path, "a key is there twice")
        return dict(pairs)

    try:
        document = json.loads(text, object_pairs_hook=without_repeats, parse_int=str, parse_float=str)
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if isinstance(document, dict) and isinstance(document.get("labels"), list):
        document = document["labels"]  # This is Teachable Machine's metadata.json.
    items = list(document.values()) if isinstance(document, dict) else document
    if not isinstance(items, list) or not all(isinstance(item, str) and item.strip() for item in items):
        raise InputError(f"{path} must hold a JSON list of names, or a mapping between names and numbers.")
    names = [item.strip() for item in items]
    if isinstance(document, list) or not names:
        return names
    return _by_number(path, [(key.strip(), name) for key, name in zip(document, names, strict=True)])


def _from_rows(path: Path) -> list[str]:
    rows = {line: [cell.strip() for cell in row if cell.strip()] for line, row in read_rows(path)}
    cells = list(rows.values())
    if all(len(row) == 1 for row in cells):
        return _from_lines(path, [row[0] for row in cells])
    if len(cells) == 1:
        return _if_sorted(path, cells[0])
    is_numbered = [len(row) == 2 and any(map(NUMBER.fullmatch, row)) for row in cells]
    if all(is_numbered[1:]):  # A first row without a number is a header.
        return _by_number(path, cells if is_numbered[0] else cells[1:])
    line, row = next((line, row) for line, row in rows.items() if len(row) > 1)
    raise InputError(
        f"{path}, line {line}, has {len(row)} columns, and the rows are not each a name and its number. "
        f"{HOW_TO_STATE}"
    )


def _from_lines(path: Path, lines: list[str]) -> list[str]:
    if len(lines) == 1:
        line = read_text(path).strip()
        names = re.split(r"[,;\t]", line) if re.search(r"[,;\t]", line) else line.split()
        return _if_sorted(path, [_unquoted(name.strip()) for name in names if name.strip()])
    for pattern in (NUMBER_FIRST, NUMBER_LAST):
        pairs = [match.groups() for line in lines if (match := pattern.fullmatch(line))]
        if lines and len(pairs) == len(lines):
            names = _by_number(path, pairs)
            if re.fullmatch(r"1 +\w.*", lines[0]) and not any(int(number) == 0 for number, _ in pairs):
                raise _in_doubt(path, f"the 1 in {lines[0]!r} may be a position or a part of the name")
            return [_unquoted(name) for name in names]
    return lines


def _unquoted(name: str) -> str:
    return name[1:-1] if len(name) > 2 and name[0] == name[-1] and name[0] in "'\"" else name


def _if_sorted(path: Path, names: list[str]) -> list[str]:
    """Programs that keep their names on one line often sort them after reading it, and others do not."""
    for name, in_order in zip(names, sorted(names), strict=True):
        if name != in_order:
            raise _in_doubt(
                path,
                "its names are on one line and not sorted, and the training program may have sorted them, "
                f"which would put {in_order!r} where {name!r} is",
            )
    return names


def _by_number(path: Path, pairs: Pairs) -> list[str]:
    """The names of pairs of a number and a name, where either may come first. Numbers start at 0 or 1."""
    cause = "its names have no whole numbers for their positions"
    readings = []
    for numbers, names in (zip(*pairs, strict=True), zip(*map(reversed, pairs), strict=True)):
        if not all(map(NUMBER.fullmatch, numbers)):
            continue
        by_position = {int(float(number)): name for number, name in zip(numbers, names, strict=True)}
        first = 0 if 0 in by_position else 1
        positions = range(first, first + len(pairs))
        if missing := [position for position in positions if position not in by_position]:
            is_repeated = len(by_position) < len(pairs)
            cause = (
                "two names have the same number" if is_repeated else f"no name has the number {missing[0]}"
            )
        else:
            readings.append([by_position[position] for position in positions])
    if not readings:
        raise _in_doubt(path, cause)
    if readings[0] != readings[-1]:
        raise _in_doubt(path, "both sides are numbers, and either could be the positions")
    return readings[0]
