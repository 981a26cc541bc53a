"""A bundle: a folder of ONNX graphs with a manifest, which runs without PyTorch."""

import logging
import os
from pathlib import Path

from signrt.runtime.bundle.known_answers import KnownAnswers
from signrt.runtime.bundle.manifest import AnswersEntry, FileEntry, GraphEntry, Manifest
from signrt.runtime.errors import InputError
from signrt.runtime.files.lfs import refuse_lfs_pointer
from signrt.runtime.files.storage import file_sha256
from signrt.runtime.model.families import find_family
from signrt.runtime.model.family import Family

log = logging.getLogger(__name__)
MANIFEST_NAME = "manifest.json"
ROLES = ("backbone", "step")


def stored_precision(precision: str) -> str:
    """The precision of the graphs that this one runs. BF16 has none of its own: its back end rounds FP32's."""
    return "fp32" if precision == "bf16" else precision


class Bundle:
    """An opened bundle. Only its manifest is read at first; other files are checked when they are used.

    Attributes:
        folder: Where it is.
        manifest: What it holds.
        info: The model's facts.

    Raises:
        InputError: The folder is not a bundle, or its manifest is damaged.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        path = self.folder / MANIFEST_NAME
        if self.folder.is_file():
            raise InputError(
                f"{self.folder} is a file, but a bundle is a folder. "
                "Pass a checkpoint through signrt.export.prepare first."
            )
        if not path.is_file():
            raise InputError(
                f"{self.folder} is not a bundle: there is no {path}. `signrt export` writes one."
            )
        refuse_lfs_pointer(path)
        self.manifest = Manifest.from_json(path.read_bytes(), str(path))
        self.info = self.manifest.model
        self._intact: set[str] = set()

    @property
    def family(self) -> Family:
        """The model's family."""
        return find_family(self.info.family)

    def __fspath__(self) -> str:
        return str(self.folder)

    def find(self, role: str, precision: str) -> GraphEntry | None:
        """The "backbone" or "step" graph that this precision runs, if the bundle has it. BF16 runs FP32's."""
        wanted = (role, stored_precision(precision))
        return next((g for g in self.manifest.graphs if (g.role, g.precision) == wanted), None)

    def graph(self, role: str, precision: str) -> GraphEntry:
        """As `find`, but a missing graph is an InputError that says how to add it."""
        precision = stored_precision(precision)
        entry = self.find(role, precision)
        if entry is None and precision == "int8":
            raise InputError(
                "INT8 has not been calibrated for this model. Give clips of signing with --calibrate."
            )
        if entry is None:
            raise InputError(
                f"{self.folder} has no {precision} {role} graph. "
                f"Add it with `signrt export -m CHECKPOINT -o {self.folder} --precision {precision}`."
            )
        return entry

    def find_answers(self, precision: str) -> AnswersEntry | None:
        """The known answers that a precision must reproduce: FP32's, except that INT8 has its own."""
        computed_in = "int8" if precision == "int8" else "fp32"
        return next((entry for entry in self.manifest.answers if entry.precision == computed_in), None)

    @property
    def no_answers_message(self) -> str:
        """What to tell the user of a bundle that was exported without known answers."""
        return (
            f"{self.folder} has no known answers, so its back end cannot be checked. "
            f"Add them with `signrt export -m CHECKPOINT -o {self.folder}`, which keeps INT8 and labels."
        )

    def known_answers(self, precision: str) -> KnownAnswers | None:
        """The answers that this precision must reproduce; None, with a warning, if there are none."""
        entry = self.find_answers(precision)
        if entry is None:
            log.warning("%s", self.no_answers_message)
            return None
        return KnownAnswers.from_bytes(self.checked_path(entry).read_bytes())

    def files_for(self, precision: str) -> list[FileEntry]:
        """The graphs, and the known answers if there are any, that running in this precision reads."""
        answers = self.find_answers(precision)
        return [*(self.graph(role, precision) for role in ROLES), *([answers] if answers else [])]

    def fingerprint(self, precision: str) -> dict[str, str]:
        """Changes whenever the model or its answers do. Getting it reads no graph."""
        return {"model": repr(self.info)} | {entry.file: entry.sha256 for entry in self.files_for(precision)}

    def is_intact(self, entry: FileEntry) -> bool:
        """Whether the entry's file exists and has the hash in the manifest."""
        path = self.folder / entry.file
        if entry.file not in self._intact and path.is_file() and file_sha256(path) == entry.sha256:
            self._intact.add(entry.file)
        return entry.file in self._intact

    def checked_path(self, entry: FileEntry) -> Path:
        """The entry's path, or an InputError if its file is missing or damaged."""
        path = self.folder / entry.file
        if not self.is_intact(entry):
            refuse_lfs_pointer(path)
            raise InputError(f"{path} is missing or damaged. Copy the bundle again, or export it again.")
        return path

    def bundle(self, *precisions: str) -> "Bundle":
        """Itself, so that it can stand wherever a checkpoint can."""
        return self
