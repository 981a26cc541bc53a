"""Output files that are replaced only while they are as signrt wrote them.

Nothing in a caption file says who made it, and people correct theirs by hand. A video's tags survive editing. So a
hidden file beside each keeps the hash of what was written, and only a file that still has that hash is replaced.
"""

from pathlib import Path
from typing import IO

from signrt.runtime.files.storage import check_output, file_sha256, real_path, write_atomically, write_output


def check_replaceable(path: Path) -> None:
    """Raise an OptionError if the file cannot be written, or holds anything but our own unedited output."""
    check_output(path, _is_as_written)


def save_with_receipt(path: Path, content: bytes | IO[bytes]) -> None:
    """Write a file, whole or not at all, and note its hash."""
    check_replaceable(path)  # It may have been edited while the videos were being read.
    write_output(path, content)
    write_atomically(_receipt(path), file_sha256(path).encode())


def _receipt(path: Path) -> Path:
    real = real_path(path)
    return real.with_name(f".{real.name}.signrt")


def _is_as_written(path: Path) -> bool:
    receipt = _receipt(path)
    return receipt.is_file() and receipt.read_bytes() == file_sha256(path).encode()
