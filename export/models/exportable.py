"""What every family's checkpoint does: it is exported on first use, and can run under PyTorch."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from signrt.export.onnx.writer import EXPORTER, GraphFile, update_bundle
from signrt.runtime.backends.contract import Backend, BackendConfig
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.bundle.known_answers import KnownAnswers
from signrt.runtime.errors import InputError
from signrt.runtime.files.storage import cache_folder, file_sha256
from signrt.runtime.host import require_packages
from signrt.runtime.model.family import Family
from signrt.runtime.model.info import ModelInfo

if TYPE_CHECKING:
    from signrt.export.onnx.graphs import Graph

PathLike = str | os.PathLike[str]


def _sources_sha256(*names: str) -> str:
    code = b"".join((Path(__file__).parents[1] / name).read_bytes() for name in names)
    return hashlib.sha256(code).hexdigest()


class Exportable(ABC):
    """`choices` is all that the graphs depend on besides the file, and `SOURCES` the code that makes them."""

    SOURCES: ClassVar[tuple[str, ...]]
    untrained = False

    def __init__(self, path: Path, family: Family, choices: Mapping[str, object], sha256: str = "") -> None:
        self.path = path
        self.family = family
        self.sha256 = sha256 or file_sha256(path)
        self._choices = {f"the {name}": str(value) for name, value in choices.items()}

    def __getstate__(self) -> dict[str, object]:
        """Another process reads the file for itself."""
        return {name: value for name, value in vars(self).items() if name not in ("model", "info", "answers")}

    @cached_property
    @abstractmethod
    def info(self) -> ModelInfo: ...

    @cached_property
    @abstractmethod
    def answers(self) -> KnownAnswers:
        """What the source framework gives in FP32 for a small input."""

    def known_answers(self, precision: str) -> KnownAnswers:
        return self.answers

    def fingerprint(self, precision: str) -> dict[str, str]:
        """What the torch back end's results depend on. Getting it does not load the weights."""
        code = _sources_sha256(*self.SOURCES, "torch_backend.py")
        return {"the checkpoint": self.sha256, **self._choices, EXPORTER: code}

    @abstractmethod
    def graphs(self, precision: str) -> "dict[str, Graph]":
        """The backbone and the step, by role."""

    def bundle(self, *precisions: str) -> Bundle:
        """The cached bundle, with graphs in at least these precisions; by default, those that `auto` uses."""
        choices = hashlib.sha256(repr((self._choices, self.untrained)).encode()).hexdigest()
        try:
            return self.export(cache_folder() / "bundles" / f"{self.sha256[:16]}-{choices[:8]}", *precisions)
        except OSError as error:
            raise InputError(
                f"The cache, {cache_folder()}, cannot be written: {error.strerror}. "
                "Set SIGNRT_CACHE to another folder, or use a bundle from `signrt export`."
            ) from error

    def export(self, folder: PathLike, *precisions: str) -> Bundle:
        # INT8 is derived from the FP32 graphs, by calibration.
        needed = ["fp32" if p == "int8" else p for p in precisions or ("fp32", self.family.gpu_precision)]
        return update_bundle(
            Path(folder), self._dependencies(), needed, self._graph_files, lambda: self.answers.to_bytes()
        )

    def open_torch(self, config: BackendConfig) -> Backend:
        require_packages("torch")
        from signrt.export.torch_backend import open_torch

        return open_torch(self, config)

    def _dependencies(self) -> dict[str, str]:
        require_packages("torch", "onnx", "onnxscript")
        return {
            "the checkpoint": self.sha256,
            **self._choices,
            EXPORTER: _sources_sha256(*self.SOURCES),
            **{package: metadata.version(package) for package in ("torch", "onnx", "onnxscript")},
        }

    def _graph_files(self, precision: str) -> tuple[ModelInfo, list[GraphFile]]:
        info = self.info
        from signrt.export.onnx.graphs import to_onnx

        graphs = self.graphs(precision).items()
        return info, [GraphFile(role, precision, graph.signature, to_onnx(graph)) for role, graph in graphs]
