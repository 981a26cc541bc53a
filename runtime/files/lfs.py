"""Git LFS pointers: the few lines that a repository holds in place of a large file."""

from pathlib import Path

from signrt.runtime.errors import InputError

POINTER_START = b"version https://git-lfs"


def refuse_lfs_pointer(path: Path) -> None:
    """Raise an InputError that says how to get the real file, if this one is a pointer."""
    if not path.is_file():  # Looking into a pipe would use up its start.
        return
    with path.open("rb") as file:
        if file.read(len(POINTER_START)) == POINTER_START:
            raise InputError(
                f"{path} is a Git LFS pointer, not the file itself. "
                "Run `git lfs pull` in its repository, or download the file from its page there."
            )
