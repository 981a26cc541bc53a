"""Video files that a caller holds as bytes or as a file object."""

import io
import os
import shutil
import weakref
from functools import cached_property
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from signrt.runtime.errors import InputError

Encoded = bytes | bytearray | memoryview | IO[bytes]
MAX_COPY_IN_MEMORY = 64 << 20  # Bytes. A longer copy moves to a temporary file.


def is_encoded(given: object) -> bool:
    """Whether this is a file's content, as bytes or as a file object."""
    return isinstance(given, bytes | bytearray | memoryview) or hasattr(given, "read")


class HeldVideo:
    """A file's content, which can be read many times from its start. The caller's object is never closed.

    Args:
        content: Bytes, or a binary file object. One that cannot seek is copied when it is first needed, since
            the search for the signer reads a video twice and an MP4 may have its index at its end.

    Attributes:
        name: What results and messages call it.
    """

    def __init__(self, content: Encoded) -> None:
        name = getattr(content, "name", None)
        self.name = name if isinstance(name, str) and name else "<video>"
        self._content: Any = content
        self._copy_fault: InputError | None = None

    def __str__(self) -> str:
        return self.name

    def reader(self) -> "_Reader":
        """A file object at the start of the content, with a position of its own. It may raise an InputError."""
        if self._copy_fault:  # A second copy would lack what the first has consumed.
            raise self._copy_fault
        try:
            return _Reader(self._file)
        except (OSError, ValueError) as error:
            self._copy_fault = InputError(f"{self.name} cannot be read: {error}")
            raise self._copy_fault from error

    @cached_property
    def _file(self) -> IO[bytes]:
        content = self._content
        if not hasattr(content, "read"):
            return io.BytesIO(content)
        if isinstance(content.read(0), str):
            raise ValueError('it is open as text. Open it with "rb".')
        if hasattr(content, "seekable") and content.seekable():
            file: IO[bytes] = content
            return file
        copy = SpooledTemporaryFile(MAX_COPY_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, copy.close)
        shutil.copyfileobj(content, copy)
        return copy


class _Reader:
    """What PyAV needs of a file. It has no `close` for PyAV to call, and no `name` for FFmpeg to follow."""

    def __init__(self, file: IO[bytes]) -> None:
        file.seek(0, os.SEEK_END)
        self._file = file
        self._size = file.tell()
        self._position = 0

    def read(self, count: int = -1) -> bytes:
        if self._position >= self._size:
            return b""
        self._file.seek(self._position)
        content = self._file.read(count)
        self._position += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            return -1  # This is how FFmpeg expects a seek to fail.
        self._position = position
        return position

    def tell(self) -> int:
        return self._position
