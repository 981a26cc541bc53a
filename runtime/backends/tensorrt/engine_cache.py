"""The engine cache: each engine file has a sidecar that lists all that it depends on."""

import hashlib
import json
import logging
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from signrt.runtime.backends.contract import BackendConfig
from signrt.runtime.backends.cuda.captured_graphs import STEP, Program
from signrt.runtime.backends.cuda.driver import Context, NoGpuError, find_gpu
from signrt.runtime.backends.tensorrt.api import RTX, TensorRt, import_tensorrt
from signrt.runtime.backends.tensorrt.compiler import (
    AMPERE_OR_LATER,
    RECIPE,
    Target,
    compile_engine,
    named_target,
    targets_for_gpu,
)
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import BackendError
from signrt.runtime.files.storage import cache_folder, changes, file_sha256, locked, write_atomically
from signrt.runtime.model.info import ModelInfo

log = logging.getLogger(__name__)


class EngineFile:
    """The file for one program of a bundle, in one precision and for one target. It may not exist yet."""

    def __init__(
        self, trt: TensorRt, bundle: Bundle, precision: str, program: Program, target: Target
    ) -> None:
        self._trt = trt
        self._bundle = bundle
        self._target = target
        self._graph = bundle.graph(program.role, precision)
        self.tensors = self._graph.signature.fixed(program.dimensions)
        self.name = f"{program.role}-{precision}-{program.shape_name}-{target.name}.engine"
        self._key = {
            "the graph": self._graph.sha256,
            "TensorRT": f"{trt.name} {trt.version}",
            "the target": target.name,
            "the platform": "any" if trt.is_rtx else f"{platform.system()} {platform.machine()}",
            "the precision": precision,
            "the shapes": hashlib.sha256(json.dumps(dict(program.dimensions)).encode()).hexdigest(),
            "the build recipe": RECIPE,
        }
        # A read-only bundle keeps its engines in the user's cache.
        self._folders = [bundle.folder]
        if not os.access(bundle.folder, os.W_OK):
            self._folders.append(cache_folder() / "engines" / self._graph.sha256[:16])

    def why_unusable(self, path: Path) -> str:
        """Why the file at `path` cannot stand for this engine; empty if it can."""
        if not path.is_file():
            return "there is none yet"
        try:
            sidecar = dict(json.loads(_sidecar(path).read_bytes()))
        except (OSError, TypeError, ValueError):
            return "its sidecar is missing or damaged"
        return changes(sidecar, self._key) or (
            "" if sidecar.get("sha256") == file_sha256(path) else "it is damaged"
        )

    def find(self) -> Path | None:
        """The path of a usable copy, if there is one."""
        paths = (folder / self.name for folder in self._folders)
        return next((path for path in paths if not self.why_unusable(path)), None)

    def build(self, forced_by: str = "") -> Path:
        """Compile the engine, unless another process just has, and return its path.

        Args:
            forced_by: A reason to compile it even though its file looks usable.
        """
        path = self._folders[-1] / self.name
        with locked(path.parent):
            if reason := forced_by or self.why_unusable(path):
                log.info("Building %s: %s", self.name, reason)
                graph = self._bundle.checked_path(self._graph)
                shapes = {name: tensor.shape for name, tensor in self.tensors.items()}
                engine = memoryview(compile_engine(self._trt, graph, shapes, self._target))
                write_atomically(path, engine)
                sidecar = self._key | {"sha256": hashlib.sha256(engine).hexdigest()}
                write_atomically(_sidecar(path), json.dumps(sidecar, indent=1).encode())
        return path


def _sidecar(engine: Path) -> Path:
    return engine.with_name(engine.name + ".json")


def engine_sha256(engine: Path) -> str:
    """The hash of an engine that has been found or built, without reading the engine again."""
    return str(json.loads(_sidecar(engine).read_bytes())["sha256"])


def stream_programs(info: ModelInfo, windows: Sequence[int] = ()) -> list[Program]:
    """What streaming needs, and what these windows need besides."""
    configs = [BackendConfig(0, "fp16", window) for window in (None, *windows)]
    return [STEP, *(Program.backbone(layout) for config in configs for layout in config.layouts(info))]


class EngineBuilder:
    """Builds for named TensorRT-RTX targets; given none, for the GPU, or without one for Ampere and later."""

    def __init__(self, target_names: Sequence[str] = (), gpu: int = 0) -> None:
        self._gpu: int | None = None
        if not target_names:
            try:
                found = find_gpu(gpu)
            except NoGpuError:
                target_names = [AMPERE_OR_LATER.name]
            else:
                self._trt = import_tensorrt(gpu=gpu)
                self._gpu = gpu
                self._targets = targets_for_gpu(self._trt, found)[:1]
                return
        try:
            self._trt = import_tensorrt((RTX,))
        except BackendError as error:
            raise BackendError(f"Building for a GPU that is not here needs TensorRT-RTX. {error}") from error
        self._targets = [named_target(self._trt, name.lower()) for name in target_names]

    def build(self, bundle: Bundle, precision: str = "auto", windows: Sequence[int] = ()) -> Iterator[Path]:
        """Yield the path of each engine that streaming and `windows` need, building those that are missing."""
        programs = stream_programs(bundle.info, windows)
        precision = bundle.family.gpu_precision if precision == "auto" else precision
        with ExitStack() as stack:
            if self._gpu is not None:
                stack.enter_context(stack.enter_context(closing(Context(self._gpu))).current())
            for target in self._targets:
                for program in programs:
                    engine = EngineFile(self._trt, bundle, precision, program, target)
                    yield engine.find() or engine.build()
