"""The file that `--output NAME.srt` or `--output NAME.vtt` writes.

Nothing in a subtitle file says who made it, and people correct theirs by hand. So a hidden file beside it keeps
the hash of what was written, and only a file that still has that hash is ever replaced.
"""

from pathlib import Path

from signrt.runtime.files.storage import check_output, file_sha256, real_path, write_atomically, write_output


def check_subtitles_path(path: Path) -> None:
    """Raise an OptionError if the file cannot be written, or holds anything but our own unedited subtitles."""
    check_output(path, _is_as_written)


def save_subtitles(path: Path, text: str) -> None:
    """Write the text of a subtitle file, whole or not at all."""
    check_subtitles_path(path)  # It may have been edited while the video was being read.
    write_output(path, text.encode())
    write_atomically(_receipt(path), file_sha256(path).encode())


def _receipt(path: Path) -> Path:
    real = real_path(path)
    return real.with_name(f".{real.name}.signrt")


def _is_as_written(path: Path) -> bool:
    receipt = _receipt(path)
    return receipt.is_file() and receipt.read_bytes() == file_sha256(path).encode()
