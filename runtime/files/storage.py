"""The cache folder, and writes that are whole or absent."""

import hashlib
import logging
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import filelock
import platformdirs

from signrt.runtime.errors import InputError, OptionError

log = logging.getLogger(__name__)
PARTIAL_PREFIX = ".signrt-partial-"
LOCK_NAME = ".signrt.lock"


def cache_folder() -> Path:
    """SIGNRT_CACHE, or else the platform's cache folder for signrt. It may not exist yet."""
    return Path(os.environ.get("SIGNRT_CACHE") or platformdirs.user_cache_dir("signrt"))


def folder_size(folder: Path) -> int:
    """The bytes in all the files below a folder."""
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def file_sha256(path: Path) -> str:
    """A file's hash in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def real_path(path: Path) -> Path:
    """The absolute path, with links followed as far as they go. Unlike `Path.resolve`, a loop is no error."""
    return Path(os.path.realpath(path))


def check_exists(path: Path) -> None:
    """Raise an InputError that says why, if nothing can be found at this path."""
    try:
        path.stat()
    except (FileNotFoundError, ValueError):  # No name has a zero byte.
        raise InputError(f"{path} does not exist.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


@contextmanager
def errors_naming(file: Path | str) -> Iterator[None]:
    """Make an OSError name this file. One from writing, such as a full disk's, names none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(file)) from error


def write_atomically(path: Path, content: bytes | memoryview | IO[bytes]) -> None:
    """Replace a file so that a crash or a full disk leaves its old content.

    `content` may be an open file, which is copied. The file keeps its permissions. An OSError names `path`.
    """
    partial = path.with_name(PARTIAL_PREFIX + uuid.uuid4().hex)
    try:
        with errors_naming(path):
            with partial.open("xb") as file:
                if path.exists():
                    _copy_access(path, partial)
                if hasattr(content, "read"):
                    shutil.copyfileobj(content, file)
                else:
                    file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _copy_access(old: Path, new: Path) -> None:
    status = old.stat()
    if os.name == "posix":
        with suppress(OSError):  # Only root may give a file away, but a member may keep its group.
            os.chown(new, -1, status.st_gid)
            os.chown(new, status.st_uid, -1)
    mode = stat.S_IMODE(status.st_mode)
    if mode != stat.S_IMODE(new.stat().st_mode):  # A file system that has no permissions may refuse the call.
        new.chmod(mode)


def write_output(path: Path, content: bytes | memoryview | IO[bytes]) -> None:
    """`write_atomically`, for a file that the user named. A link stays a link, and its target is replaced."""
    with errors_naming(path):
        write_atomically(real_path(path), content)


def check_output(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """Refuse, before any work is done, a path that cannot be written or that holds someone else's file."""
    folder = real_path(path).parent if path.is_symlink() else path.parent
    if not folder.is_dir():
        raise OptionError(f"{path} cannot be written: there is no folder {folder}.")
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or is_ours(path))):
        raise OptionError(
            f"{path} exists, and is not an earlier result of this command. Choose another name."
        )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the folder's only writer, across threads and processes."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / LOCK_NAME)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        log.info("Waiting for another signrt that is writing to %s", folder)
        lock.acquire()
    try:
        for left_by_a_killed_writer in folder.glob(PARTIAL_PREFIX + "*"):
            left_by_a_killed_writer.unlink()
        yield
    finally:
        lock.release()


def changes(stored: dict[str, str], wanted: dict[str, str]) -> str:
    """Why something made from `stored` cannot stand for `wanted`; empty if it can."""

    def short(value: str | None) -> str:
        return "nothing" if value is None else value[:12] if len(value) == 64 else value

    return ", ".join(
        f"{name} changed from {short(stored.get(name))} to {short(value)}"
        for name, value in wanted.items()
        if stored.get(name) != value
    )
