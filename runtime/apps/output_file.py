"""The file that `--output` writes in any format but JSON."""

from pathlib import Path

from signrt.runtime.apps.receipts import check_replaceable, save_with_receipt
from signrt.runtime.errors import OptionError
from signrt.runtime.files.storage import real_path
from signrt.runtime.text.formats import BYTE_ORDER_MARK, FORMATS, FormatName
from signrt.runtime.text.spreadsheet import to_csv


def chosen_format(asked: FormatName | None, output: Path | None) -> FormatName:
    """The format that `--format` and the name of the `--output` file agree on."""
    if output is None:
        return asked or "text"
    by_suffix = {each.suffix: name for name, each in FORMATS.items()}
    named = by_suffix.get(output.suffix.lower(), "json")
    if asked in (None, named):
        return named
    if asked == "json" and FORMATS[named].holds_many:  # A results file may be called results.txt.
        return "json"
    if named == "json" and asked is not None:
        raise OptionError(
            f"For --format {asked}, the name after --output must end in {FORMATS[asked].suffix}."
        )
    raise OptionError(f"--format {asked} does not suit the name {output}. Change either.")


class OutputFile:
    """A file that gathers the inputs' texts, and is written once at the end.

    Args:
        path: The file.
        output_format: Its format.

    Attributes:
        folder: Where the file really lies.

    Raises:
        OptionError: The file cannot be written, or holds anything but our own unedited result.
    """

    def __init__(self, path: Path, output_format: FormatName) -> None:
        check_replaceable(path)
        self.folder = real_path(path).parent
        self._path = path
        self._header = BYTE_ORDER_MARK + to_csv([]) if output_format == "csv" else ""
        self._texts: dict[int, str] = {}

    def add(self, position: int, text: str) -> None:
        """Take the text of the input at this position. Inputs may finish in any order."""
        self._texts[position] = text

    def save(self) -> None:
        """Write the file, whole or not at all. If no input could be read, an earlier file stays."""
        if not self._texts:
            return
        text = self._header + "".join(self._texts[position] for position in sorted(self._texts))
        save_with_receipt(self._path, text.encode())
