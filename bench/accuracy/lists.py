"""Data set lists, as their authors wrote them or as a spreadsheet saved them again."""

import re
from pathlib import Path
from typing import NamedTuple

from signrt.runtime.errors import InputError
from signrt.runtime.files.text import read_json_object, read_rows

PUBLISHER_LABEL_COLUMN = "label_proc"
PUBLISHER_COLUMNS = ("filename", PUBLISHER_LABEL_COLUMN, "number_of_frames", "partition")


class ListedClip(NamedTuple):
    """What a list says about one clip: its name, the text spelled in it, and its number of frames."""

    name: str
    label: str
    frames: int


def _frame_count(value: object, where: str) -> int:
    match = re.fullmatch(r"\s*(\d{1,9})([.,]0{1,2})?\s*", str(value))
    if not match or int(match[1]) == 0:
        raise InputError(f"{where}: the frame count must be a whole number above 0, not {value!r}.")
    return int(match[1])


def _entry(name: str, label: str, frames: str, where: str) -> ListedClip:
    if label != label.strip() and frames != frames.strip():
        raise InputError(
            f"{where}: the cells are padded with spaces, and a label's own spaces count. Remove the padding."
        )
    return ListedClip(name.strip(), label, _frame_count(frames, where))


def read_chicago_list(path: Path, partition: str) -> tuple[list[ListedClip], bool]:
    """Read a ChicagoFSWild CSV, in the model author's form or the data set publisher's.

    Args:
        path: The file.
        partition: The part to keep, if the list is the publisher's, which has a header and partitions.

    Returns:
        The clips, and whether the list is the publisher's.
    """
    rows = read_rows(path)
    for position, (_, row) in enumerate(rows):
        header = [cell.strip().lower() for cell in row]
        if PUBLISHER_LABEL_COLUMN in header:
            return _publisher_entries(path, header, rows[position + 1 :], partition), True
    entries = []
    for line, row in rows:
        if len(row) < 3 or any(cell.strip() for cell in row[3:]):
            raise InputError(f"{path}, line {line}: expected clip, label and frame count, found {row}.")
        entries.append(_entry(row[0], row[1], row[2], f"{path}, line {line}"))
    return entries, False


def _publisher_entries(
    path: Path, header: list[str], rows: list[tuple[int, list[str]]], partition: str
) -> list[ListedClip]:
    if missing := [column for column in PUBLISHER_COLUMNS if column not in header]:
        raise InputError(f"{path} lacks the column {', '.join(missing)}.")
    entries = []
    for line, row in rows:
        cells = dict(zip(header, row, strict=False))
        name, label, frames, its_partition = (cells.get(column, "") for column in PUBLISHER_COLUMNS)
        its_partition = its_partition.strip().lower()
        if its_partition not in ("train", "dev", "test"):
            raise InputError(
                f"{path}, line {line}: the partition must be train, dev or test, not {its_partition!r}."
            )
        if its_partition == partition:
            entries.append(_entry(name, label, frames, f"{path}, line {line}"))
    return entries


def read_fsboard_list(path: Path) -> list[ListedClip]:
    """The clips in an FSboard JSON file, which maps each name to an object with "label" and "frames"."""
    entries = []
    for name, fields in read_json_object(path).items():
        if not isinstance(fields, dict) or not isinstance(fields.get("label"), str):
            raise InputError(f'{path}: the entry {name} must be an object with "label" and "frames".')
        entries.append(
            ListedClip(name, fields["label"], _frame_count(fields.get("frames"), f"{path}, clip {name}"))
        )
    return entries
