"""The file of names and terms that `--vocabulary` takes."""

import re
from pathlib import Path

from signrt.runtime.errors import InputError
from signrt.runtime.files.text import read_column

MAX_BYTES = 1_000_000


def read_vocabulary(path: Path) -> list[str]:
    """The entries of a text file, which line ends, commas, semicolons or tabs part, or of a CSV file's only column.

    Raises:
        InputError: The file is empty, too large or not UTF-8, or is a spreadsheet with several columns.
    """
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise InputError(f"{path} has {size:,} bytes; the limit for a vocabulary is {MAX_BYTES:,}.")
    lines = read_column(path)
    if any("\0" in line for line in lines):
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    entries = [
        " ".join(entry.split()) for line in lines for entry in re.split("[,;\t]", line) if entry.strip()
    ]
    if not entries:
        raise InputError(f"{path} holds no words. A vocabulary has one name or term on each line.")
    return entries
