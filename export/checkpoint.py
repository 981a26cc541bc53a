"""A checkpoint, which is exported on first use."""

import hashlib
import importlib.util
import logging
import os
from dataclasses import asdict
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from signrt.export.recipe import Recipe, choose_recipe
from signrt.export.writer import GraphFile, update_bundle
from signrt.runtime.backends.contract import Backend, Request
from signrt.runtime.bundle import Bundle
from signrt.runtime.errors import BackendError, InputError
from signrt.runtime.signature import PRECISIONS, ModelInfo
from signrt.runtime.storage import cache_folder, file_sha256

if TYPE_CHECKING:
    from signrt.export.model import MiCTRANet

log = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]
GRAPH_SOURCES = ("model.py", "streaming.py", "graphs.py", "weights.py")


def prepare(
    model: PathLike, *, size: int | None = None, conf: PathLike | None = None
) -> "Checkpoint | Bundle":
    """A checkpoint or a bundle, ready for `Recognizer`. As a path, the result is its bundle's folder."""
    path = Path(model)
    if not path.is_dir():
        return Checkpoint(path, size=size, conf=conf)
    bundle = Bundle(path)
    if conf is not None:
        raise InputError(f"{path} is a bundle, whose configuration was fixed when it was exported.")
    if size not in (None, bundle.info.input_size):
        raise InputError(
            f"{path} was exported for {bundle.info.input_size} px. Export the checkpoint again with --size {size}."
        )
    return bundle


def require_packages(*names: str, extra: str = "export") -> None:
    if missing := [name for name in names if importlib.util.find_spec(name) is None]:
        raise BackendError(
            f"This needs {', '.join(missing)}, from signrt's `{extra}` extra. A bundle runs without it."
        )


class Checkpoint:
    untrained = False

    def __init__(self, path: PathLike, *, size: int | None = None, conf: PathLike | None = None) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise InputError(f"{self.path} does not exist; expected a checkpoint file or a bundle folder.")
        self.recipe, self._size_is_stated = choose_recipe(
            self.path, size, None if conf is None else Path(conf)
        )
        self.sha256 = file_sha256(self.path)

    def __fspath__(self) -> str:
        return os.fspath(self.bundle())

    def _load(self) -> "MiCTRANet":
        from signrt.export.weights import load_model

        return load_model(self.path)

    @cached_property
    def model(self) -> "MiCTRANet":
        """The plain PyTorch model, in FP32 on the CPU."""
        require_packages("torch", "safetensors")
        model = self._load()
        classes, letters = model.architecture.classes, len(self.recipe.alphabet)
        if classes != letters + 1:
            raise InputError(
                f"{self.path} has {classes} classes, but the alphabet has {letters} characters and the blank. "
                "Give the model's own alphabet with --conf."
            )
        return model

    @cached_property
    def info(self) -> ModelInfo:
        model = self.model
        from signrt.export.streaming import temporal_depths

        return ModelInfo(
            architecture=model.architecture.name,
            classes=("", *self.recipe.alphabet),
            input_size=self.recipe.size,
            temporal_depths=temporal_depths(model),
            source_sha256=self.sha256,
            untrained=self.untrained,
            mean=self.recipe.mean,
            std=self.recipe.std,
        )

    def bundle(self, *precisions: str) -> Bundle:
        """The cached bundle, with graphs in at least these precisions; by default, in all."""
        recipe = hashlib.sha256(repr(self.recipe).encode()).hexdigest()
        try:
            return self.export(cache_folder() / "bundles" / f"{self.sha256[:16]}-{recipe[:8]}", *precisions)
        except OSError as error:
            raise InputError(
                f"The cache, {cache_folder()}, cannot be written: {error.strerror}. "
                "Set SIGNRT_CACHE to another folder, or use a bundle from `signrt export`."
            ) from error

    def export(self, folder: PathLike, *precisions: str) -> Bundle:
        # INT8 is derived from the FP32 graphs, by calibration.
        needed = ["fp32" if precision == "int8" else precision for precision in precisions or PRECISIONS]
        bundle = update_bundle(Path(folder), self._dependencies(), needed, self._graph_files)
        self._mention_assumed_size(bundle.info)
        return bundle

    def open_torch(self, request: Request) -> Backend:
        require_packages("torch")
        from signrt.export.torch_backend import open_torch

        backend = open_torch(self, request)
        self._mention_assumed_size(backend.info)
        return backend

    def _mention_assumed_size(self, info: ModelInfo) -> None:
        if not self._size_is_stated and info.architecture == "v2-18-depth5":
            log.warning(
                "%s is running at %d px. The large v2 model is published for both 224 and 256 px, and the file "
                "does not say which it is: give --size.",
                self.path.name,
                info.input_size,
            )
            self._size_is_stated = True

    def _dependencies(self) -> dict[str, str]:
        require_packages("torch", "onnx", "onnxscript")
        code = b"".join(Path(__file__).with_name(name).read_bytes() for name in GRAPH_SOURCES)
        return {
            "the checkpoint": self.sha256,
            **{f"the {name}": str(value) for name, value in asdict(self.recipe).items()},
            "signrt's exporter": hashlib.sha256(code).hexdigest(),
            **{package: metadata.version(package) for package in ("torch", "onnx", "onnxscript")},
        }

    def _graph_files(self, precision: str) -> tuple[ModelInfo, list[GraphFile]]:
        info = self.info
        from signrt.export.graphs import deployable_graphs, to_onnx

        graphs = deployable_graphs(self.model, self.recipe, precision)
        return info, [
            GraphFile(role, precision, graph.signature, to_onnx(graph)) for role, graph in graphs.items()
        ]


class SeededCheckpoint(Checkpoint):
    """Untrained weights: enough to check arithmetic and to measure speed, not to read."""

    untrained = True
    ARCHITECTURES = {  # noqa: RUF012
        "v1-34": (1, (3, 4, 6, 3), 5),
        "v1-18": (1, (2, 2, 2, 2), 5),
        "v2-medium": (2, (2, 2, 2, 2), 3),
        "v2-large": (2, (2, 2, 2, 2), 5),
    }

    def __init__(self, name: str = "v1-34", size: int | None = None) -> None:
        if name not in self.ARCHITECTURES:
            raise InputError(
                f"The architecture must be one of {', '.join(self.ARCHITECTURES)}, not {name!r}."
            )
        self.path, self._size_is_stated = Path(f"seeded {name}"), True
        self.recipe = Recipe() if size is None else Recipe(size)
        self.sha256 = hashlib.sha256(self.path.name.encode()).hexdigest()
        self._name = name

    def _load(self) -> "MiCTRANet":
        from signrt.export.model import Architecture
        from signrt.export.weights import seeded_model

        return seeded_model(Architecture(*self.ARCHITECTURES[self._name]))
