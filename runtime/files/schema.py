"""Reads signrt's own JSON formats into typed objects, with errors that name the file and the field."""

from dataclasses import dataclass
from typing import Any

import msgspec

from signrt.runtime.errors import InputError


class NewerFormatError(InputError):
    """A file from a later release."""


@dataclass(frozen=True)
class _Header:
    format: str
    version: int


@dataclass(frozen=True)
class FileFormat:
    """A JSON format whose documents say what they are in the fields `format` and `version`.

    Attributes:
        name: The value of `format`.
        version: The version that this release writes. It reads every earlier one too.
        title: What messages call such a file, such as "a signrt manifest".
    """

    name: str
    version: int
    title: str

    @property
    def header(self) -> dict[str, Any]:
        """The two fields that a new document begins with."""
        return {"format": self.name, "version": self.version}

    def version_of(self, document: object, file: str) -> int:
        """The document's version. Another format, or a later version, is an InputError that names `file`."""
        header = self.convert(document, _Header, file)
        if header.format != self.name:
            raise self.damaged(file, f"its format is {header.format!r}")
        if header.version > self.version:
            raise NewerFormatError(
                f"{file} has format version {header.version}; this signrt reads {self.version}. Upgrade signrt."
            )
        return header.version

    def convert[T](self, document: object, schema: type[T], file: str) -> T:
        """Parsed JSON as an instance of `schema`, which is a dataclass or a msgspec Struct."""
        try:
            return msgspec.convert(document, schema)
        except msgspec.ValidationError as error:
            raise self.damaged(file, error) from error

    def damaged(self, file: str, cause: object) -> InputError:
        """The error for a file that cannot be read as this format."""
        return InputError(f"{file} is not {self.title}, or is damaged: {cause}.")
