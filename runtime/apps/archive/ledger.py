"""The hidden file in which an output folder notes what signrt wrote there, from which input, and how."""

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec

from signrt.runtime.errors import InputError
from signrt.runtime.files.storage import errors_naming

LEDGER_NAME = ".signrt-outputs.jsonl"


class Entry(msgspec.Struct, frozen=True):
    """One writing of one file.

    Attributes:
        file: Its path in the folder, with forward slashes.
        sha256: The hash of what was written.
        complete: Whether the input was read to its end.
        path: The input's absolute path.
        relative_path: The input's path from the folder, which still holds after the two are moved together.
        stamp: The input's size and time of change, if it is a file.
        run: As in a results file.
        recorded: The settings that the input stores, if it is a recording.
    """

    file: str
    sha256: str
    complete: bool
    path: str
    relative_path: str
    stamp: str
    run: dict[str, str]
    recorded: dict[str, Any] | None = None


class Ledger:
    """A folder's entries, one line of JSON each. Only the holder of the folder's lock may use it.

    Args:
        folder: The output folder.

    Attributes:
        entries: Those of each file, oldest first.

    Raises:
        InputError: The ledger is damaged.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / LEDGER_NAME
        self.entries: dict[str, list[Entry]] = defaultdict(list)
        content = self._path.read_bytes() if self._path.exists() else b""
        *lines, torn = content.split(b"\n")
        for number, line in enumerate(lines, 1):
            try:
                entry = msgspec.convert(json.loads(line), Entry)
            except (ValueError, msgspec.ValidationError) as error:
                raise InputError(
                    f"{self._path}, line {number}, is damaged. Delete that line, or choose another folder."
                ) from error
            self.entries[entry.file].append(entry)
        if torn:  # A kill cut this line short, so its file was never written.
            os.truncate(self._path, len(content) - len(torn))

    def add(self, entry: Entry) -> None:
        """Note a file. Call this before writing it, so that an interruption leaves no file unaccounted for."""
        with errors_naming(self._path), self._path.open("ab") as file:
            file.write(json.dumps(msgspec.structs.asdict(entry)).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self.entries[entry.file].append(entry)
