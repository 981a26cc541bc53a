"""A bundle: a folder of ONNX graphs with a manifest, which runs without PyTorch."""

import os
from pathlib import Path
from typing import NoReturn

from signrt.runtime.backends.contract import Request
from signrt.runtime.errors import BackendError, InputError
from signrt.runtime.manifest import GraphEntry, Manifest
from signrt.runtime.storage import file_sha256

MANIFEST_NAME = "manifest.json"
ROLES = ("backbone", "step")


class Bundle:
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
        self.manifest = Manifest.from_json(path.read_bytes(), str(path))
        self.info, self.family = self.manifest.model, self.manifest.model.family
        self._intact: set[str] = set()

    def __fspath__(self) -> str:
        return str(self.folder)

    def find(self, role: str, precision: str) -> GraphEntry | None:
        return next((g for g in self.manifest.graphs if (g.role, g.precision) == (role, precision)), None)

    def graph(self, role: str, precision: str) -> GraphEntry:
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

    def is_intact(self, entry: GraphEntry) -> bool:
        path = self.folder / entry.file
        if entry.file not in self._intact and path.is_file() and file_sha256(path) == entry.sha256:
            self._intact.add(entry.file)
        return entry.file in self._intact

    def checked_path(self, entry: GraphEntry) -> Path:
        path = self.folder / entry.file
        if not self.is_intact(entry):
            raise InputError(f"{path} is missing or damaged. Copy the bundle again, or export it again.")
        return path

    def bundle(self, *precisions: str) -> "Bundle":
        return self

    def open_torch(self, request: Request) -> NoReturn:
        raise BackendError(f"The torch back end needs the checkpoint, and {self.folder} is a bundle.")
