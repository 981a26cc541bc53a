"""What every family's checkpoint does: it is exported on first use, and can run under PyTorch."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from signrt.export.onnx.metadata import described
from signrt.export.onnx.writer import EXPORTER, GraphFile, update_bundle
from signrt.runtime.arrays import Values
from signrt.runtime.backends.contract import Backend, BackendConfig
from signrt.runtime.bundle.bundle import Bundle, stored_precision
from signrt.runtime.bundle.known_answers import KnownAnswers
from signrt.runtime.errors import InputError
from signrt.runtime.files.storage import cache_folder, file_sha256
from signrt.runtime.host import require_packages
from signrt.runtime.loaded_model import LoadedModel
from signrt.runtime.media.opening import Input
from signrt.runtime.model.family import Family
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.settings import Settings

if TYPE_CHECKING:
    from signrt.export.onnx.graphs import Graph

PathLike = str | os.PathLike[str]
# The code that every family's graphs and known answers depend on.
COMMON_SOURCES = ("synthetic.py", "onnx/graphs.py", "onnx/fp16.py", "onnx/metadata.py", "models/answers.py")


class Readings(NamedTuple):
    """One clip, as a back end and the source framework each read it.

    Attributes:
        name: What to call the clip.
        frames: How many frames it has.
        found: The back end's probabilities: [frames, classes], or [classes] for a classifier.
        expected: The source framework's, in the same shape.
        text: The back end's letters or label; None if that would mean nothing.
        reference_text: The source framework's.
        fp16_headroom: How many times larger the largest activation could be and still fit FP16, if measured.
    """

    name: str
    frames: int
    found: Values
    expected: Values
    text: str | None = None
    reference_text: str | None = None
    fp16_headroom: float | None = None


def _sources_sha256(*names: str) -> str:
    code = b"".join((Path(__file__).parents[1] / name).read_bytes() for name in names)
    return hashlib.sha256(code).hexdigest()


class Exportable(ABC):
    """A checkpoint: a file of weights that can be exported, or run under PyTorch. Its weights load on first use.

    Args:
        path: The file.
        family: The model's family.
        choices: All that the graphs depend on besides the file and the code, such as the input size.
        sha256: The file's hash. By default it is computed.

    Attributes:
        SOURCES: The code that makes the graphs and known answers, as paths that are absolute or relative to
            `signrt.export`. A change in one of these files makes the cached exports stale.
        STRICTER_TOLERANCES: By precision, the limits that this family has in place of `verify`'s usual ones.
        untrained: Whether the weights are random.
    """

    SOURCES: ClassVar[tuple[str, ...]]
    STRICTER_TOLERANCES: ClassVar[Mapping[str, float]] = {}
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
    def info(self) -> ModelInfo:
        """The model's facts. Getting them loads the weights."""

    @cached_property
    @abstractmethod
    def answers(self) -> KnownAnswers:
        """What the source framework gives in FP32 for a small input."""

    def known_answers(self, precision: str) -> KnownAnswers:
        """The answers that a back end must reproduce. They are the same in every precision."""
        return self.answers

    def fingerprint(self, precision: str) -> dict[str, str]:
        """What the torch back end's results depend on. Getting it does not load the weights."""
        code = _sources_sha256(*self.SOURCES, "torch_backend.py")
        return {"the checkpoint": self.sha256, **self._choices, EXPORTER: code}

    @abstractmethod
    def graphs(self, precision: str) -> "dict[str, Graph]":
        """New "backbone" and "step" modules with their signatures, in "fp32" or "fp16"."""

    @abstractmethod
    def read_both_ways(self, opened: LoadedModel, clip: Input | None, settings: Settings) -> Readings:
        """Read one clip on a back end, and in the source framework in FP32.

        Args:
            opened: This checkpoint, or a bundle of it, on the back end to check.
            clip: The input, or None for a synthetic one.
            settings: How the input is prepared and decoded.
        """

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
        """Write a bundle, or bring one up to date, and return it.

        Args:
            folder: The bundle's folder, which need not exist.
            precisions: The precisions that it must have graphs in; by default, those that "auto" uses.
        """
        # INT8 is derived from the FP32 graphs, by calibration.
        asked = precisions or ("fp32", self.family.gpu_precision)
        needed = ["fp32" if precision == "int8" else stored_precision(precision) for precision in asked]
        return update_bundle(
            Path(folder), self._dependencies(), needed, self._graph_files, lambda: self.answers.to_bytes()
        )

    def open_torch(self, config: BackendConfig) -> Backend:
        """Load the weights on the torch back end, which needs no export."""
        require_packages("torch")
        from signrt.export.torch_backend import open_torch

        return open_torch(lambda: (self.info, self.graphs(config.precision)), config)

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

        return info, [
            GraphFile(role, precision, graph.signature, described(to_onnx(graph), info))
            for role, graph in self.graphs(precision).items()
        ]
