"""What runs on a Ray node. The bundle and its engines arrive through Ray's object store."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from signrt.runtime import Recognizer, Settings, SignrtError
from signrt.runtime.backends.cuda.driver import find_gpu
from signrt.runtime.backends.tensorrt.api import import_tensorrt
from signrt.runtime.backends.tensorrt.compiler import targets_for_gpu
from signrt.runtime.backends.tensorrt.engine_cache import EngineBuilder
from signrt.runtime.bundle.bundle import MANIFEST_NAME, Bundle
from signrt.runtime.files.storage import cache_folder, file_sha256, locked, write_atomically
from signrt.runtime.media.opening import Input
from signrt.runtime.results import Result

Files = Mapping[str, bytes]  # The content of each file, by name.
ENGINE_BACKEND = "tensorrt"  # The back end whose compiled engines are built once and sent to the other nodes.


@dataclass(frozen=True)
class Job:
    """All that a worker needs to open the model.

    Attributes:
        graphs: Ray's reference to the bundle's Files.
        engines: For each `engine_kind`, Ray's reference to the Files of its engines.

    The other attributes are the arguments of Recognizer.
    """

    graphs: Any
    engines: Mapping[str, Any]
    backend: str
    device: str
    precision: str
    window: int | None
    threads: int
    allow_untrained: bool


def unpack(graphs: Files, engines: Files) -> Path:
    """Write a bundle's files and its engines into this node's cache, the manifest last, and return the folder."""
    folder = cache_folder() / "bundles" / f"ray-{hashlib.sha256(graphs[MANIFEST_NAME]).hexdigest()[:16]}"
    with locked(folder):
        for name, content in sorted({**graphs, **engines}.items(), key=lambda item: item[0] == MANIFEST_NAME):
            path = folder / name
            if not path.is_file() or file_sha256(path) != hashlib.sha256(content).hexdigest():
                write_atomically(path, content)
    return folder


def engine_kind() -> str | None:
    """A name that is the same on all nodes that can share engines, or None if TensorRT cannot be used here."""
    try:
        trt = import_tensorrt()
        return f"{trt.name} {trt.version} {targets_for_gpu(trt, find_gpu(0))[0].name}"
    except SignrtError:
        return None


def build_engines(job: Job) -> Files:
    """Compile the job's engines for this node's GPU.

    Returns:
        Their files, or none if the build fails. The workers then report why, or use another back end.
    """
    bundle = Bundle(unpack(ray.get(job.graphs), {}))
    windows = [job.window] if job.window else []
    try:
        engines = list(EngineBuilder().build(bundle, job.precision, windows))
    except SignrtError:
        return {}
    return {path.name: path.read_bytes() for engine in engines for path in (engine, Path(f"{engine}.json"))}


class Worker:
    """A Ray actor. It opens the model on first use, so that a failure is a message and a restart needs no arguments."""

    def __init__(self) -> None:
        self._recognizer: Recognizer | None = None

    def _opened(self, job: Job) -> Recognizer:
        if self._recognizer is None:
            engines = job.engines.get(engine_kind() or "") if job.engines else None
            self._recognizer = Recognizer(
                unpack(ray.get(job.graphs), {} if engines is None else ray.get(engines)),
                backend=job.backend,
                device=job.device,
                precision=job.precision,
                window=job.window,
                threads=job.threads,
                allow_untrained=job.allow_untrained,
            )
        return self._recognizer

    def describe(self, job: Job) -> str:
        """Open the job's model, and return its back end, device and precision in one line."""
        return self._opened(job).description

    def transcribe(
        self, job: Job, batch: Sequence[tuple[int, Input]], settings: Settings
    ) -> list[tuple[int, Result]]:
        """Read a batch of clips.

        Args:
            job: The model to use.
            batch: Each clip's position among all the inputs, and its source.
            settings: How to prepare the frames and decode the scores.

        Returns:
            Each position with its transcript or its error.
        """
        results = self._opened(job).transcribe_many(
            [source for _, source in batch], settings, yield_errors=True
        )
        return [(index, result) for (index, _), result in zip(batch, results, strict=True)]
