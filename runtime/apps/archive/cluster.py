"""Spreads transcription over Ray: one long-lived worker for each GPU, or for each group of cores."""

import logging
import os
import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from signrt.runtime import Settings, SignrtError, Transcript
from signrt.runtime.backends.contract import Model
from signrt.runtime.bundle.bundle import MANIFEST_NAME, Bundle
from signrt.runtime.errors import BackendError, InputError
from signrt.runtime.host import usable_cores
from signrt.runtime.media.opening import Input, open_source
from signrt.runtime.results import Result, UnreadableSource

log = logging.getLogger(__name__)
RETRIES = 3
# A batch keeps a GPU's pipeline full; small ones share the tail evenly.
MAX_BATCH = 16
BATCHES_PER_WORKER = 8
LOCAL_TOKEN = secrets.token_hex(32)  # Ray keeps the first token that a process gives it.


def _connect(address: str, cleanup: ExitStack) -> Any:
    environment = {"RAY_USAGE_STATS_ENABLED": "0"}
    if address == "local":
        # Despite its name, the first keeps a cluster on loopback under any system.
        environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
        environment["RAY_AUTH_TOKEN"] = LOCAL_TOKEN
    cleanup.enter_context(patch.dict(os.environ, environment))
    try:
        ray = import_module("ray")
    except ImportError as error:
        raise BackendError("--ray needs Ray. Install signrt's `ray` extra.") from error
    if ray.is_initialized():  # The host program's.
        return ray
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    cleanup.callback(ray.shutdown)
    try:
        if address == "local":
            # Even with the dashboard and reporting off, its API server asks cloud metadata addresses where it is.
            with patch("ray._private.node.Node.start_api_server"):
                ray.init("local", include_dashboard=False, num_cpus=usable_cores(), **quiet)
        else:
            ray.init(address, **quiet)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise BackendError(f"Ray could not be reached at {address}: {error}") from error
    return ray


class Cluster(ExitStack):
    """Like a Recognizer, for `transcribe_each`. Workers must be able to read the inputs at the same paths."""

    def __init__(
        self,
        address: str,
        model: Model,
        *,
        backend: str = "auto",
        device: str = "auto",
        precision: str = "auto",
        window: int | None = None,
        threads: int | None = None,
        allow_untrained: bool = False,
    ) -> None:
        super().__init__()
        if backend == "torch" or device not in ("auto", "cpu", "cuda"):
            raise InputError(
                "Ray's workers run a bundle, on the GPU that Ray assigns: not torch, and not cuda:N."
            )
        with ExitStack() as cleanup:
            self._ray = _connect(address, cleanup)
            from signrt.runtime.apps.archive.worker import Job

            nodes = [node for node in self._ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
            gpu_nodes = [node for node in nodes if node["Resources"].get("GPU")]
            on_gpu = bool(gpu_nodes) and device != "cpu" and precision != "int8"
            if not on_gpu and (device == "cuda" or backend == "tensorrt"):
                raise BackendError("The Ray cluster has no GPU.")
            self.precision = precision if precision != "auto" else "fp16" if on_gpu else "fp32"
            bundle = model.bundle(self.precision)
            self.info = bundle.info
            self.window = window
            workers, cores = _share_cores(gpu_nodes if on_gpu else nodes, on_gpu, threads)
            graphs = self._ray.put(_graph_files(bundle, self.precision))
            job = Job(
                graphs,
                {},
                backend,
                "cuda" if on_gpu else "cpu",
                self.precision,
                window,
                cores,
                allow_untrained,
            )
            with self._reported():
                if on_gpu and backend != "onnxruntime":
                    job = replace(job, engines=self._engines(job, gpu_nodes))
                self._start(job, workers, on_gpu, cleanup)
            self.push(cleanup.pop_all())

    @contextmanager
    def _reported(self) -> Iterator[None]:
        try:
            yield
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            raise (
                cause if isinstance(cause, SignrtError) else BackendError(f"Ray failed: {error}")
            ) from None

    def _engines(self, job: Any, nodes: list[Any]) -> dict[str, Any]:
        """Each kind of GPU builds once, on the first node that has it."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        from signrt.runtime.apps.archive.worker import build_engines, engine_kind

        def on(node: Any, function: Callable[..., object]) -> Any:
            there = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            return self._ray.remote(num_gpus=1, scheduling_strategy=there)(function)

        kinds = self._ray.get([on(node, engine_kind).remote() for node in nodes])
        builders = {kind: node for kind, node in zip(kinds[::-1], nodes[::-1], strict=True) if kind}
        for kind in builders:
            log.info("Preparing engines for %s", kind)
        engines = {kind: on(node, build_engines).remote(job) for kind, node in builders.items()}
        if engines:  # Workers would take the GPUs that these tasks are waiting for.
            self._ray.wait(list(engines.values()), num_returns=len(engines), fetch_local=False)
        return engines

    def _start(self, job: Any, count: int, on_gpu: bool, cleanup: ExitStack) -> None:
        from signrt.runtime.apps.archive.worker import Worker

        needs = {
            "num_cpus": job.threads,
            "num_gpus": int(on_gpu),
            "max_restarts": -1,
            "max_task_retries": RETRIES,
        }
        self._workers = [self._ray.remote(**needs)(Worker).remote() for _ in range(count)]
        self._job = job
        for worker in self._workers:
            cleanup.callback(self._ray.kill, worker)
        log.info("Waiting for Ray to start %d worker(s) with %d core(s) each", count, job.threads)
        kinds = Counter(self._ray.get([worker.describe.remote(job) for worker in self._workers]))
        self.description = "Ray: " + "; ".join(f"{number} x {kind}" for kind, number in kinds.items())

    def transcribe_each(
        self,
        sources: Sequence[Input],
        settings: Settings,
        progress: Callable[[int], None] = lambda frames: None,
    ) -> Iterator[tuple[int, Result]]:
        """Each source's position and its one result, as they finish."""
        pool = import_module("ray.util").ActorPool(self._workers)
        waiting = set(range(len(sources)))
        size = max(1, min(MAX_BATCH, len(sources) // (BATCHES_PER_WORKER * len(self._workers))))
        while waiting:
            ordered = sorted(waiting)
            for start in range(0, len(ordered), size):
                batch = [(index, _anywhere(sources[index])) for index in ordered[start : start + size]]
                pool.submit(lambda worker, batch: worker.transcribe.remote(self._job, batch, settings), batch)
            while pool.has_next():
                # Ray has retried a batch whose worker died. Its inputs stay waiting.
                with self._reported(), suppress(self._ray.exceptions.RayActorError):
                    for index, result in pool.get_next_unordered():
                        waiting.remove(index)
                        progress((result.partial if isinstance(result, UnreadableSource) else result).frames)
                        yield index, _named(result, open_source(sources[index], settings).name)
            if size == 1:
                break
            size = 1  # One input that crashes its worker must not cost its batch their results.
        for index in sorted(waiting):
            name = open_source(sources[index], settings).name
            yield (
                index,
                UnreadableSource(
                    f"{name}: its worker died {RETRIES + 1} times.", Transcript(name, "", 0, ())
                ),
            )


def _anywhere(source: Input) -> Input:
    """A worker has another working folder."""
    return Path(source).absolute() if isinstance(source, str | os.PathLike) else source


def _named(result: Result, name: str) -> Result:
    if isinstance(result, UnreadableSource):
        return UnreadableSource(str(result), replace(result.partial, source=name))
    return replace(result, source=name)


def _share_cores(nodes: list[Any], on_gpu: bool, threads: int | None) -> tuple[int, int]:
    """How many workers, and the cores of each."""
    if not nodes:
        raise BackendError("The Ray cluster has no node with cores.")
    sizes = [(int(node["Resources"]["CPU"]), int(node["Resources"].get("GPU", 0))) for node in nodes]
    # On a CPU, small groups use cores best; each holds a copy of the model, so large nodes get larger ones.
    share = min(cores // gpus if on_gpu else min(cores // 8, 4) for cores, gpus in sizes)
    cores_each = threads or max(share, 1)
    workers = sum(min(cores // cores_each, gpus if on_gpu else cores) for cores, gpus in sizes)
    if not workers:
        raise InputError(f"No node has the {cores_each} cores that --threads asks for.")
    return workers, cores_each


def _graph_files(bundle: Bundle, precision: str) -> dict[str, bytes]:
    entries = bundle.files_for(precision)
    graphs = tuple(entry for entry in bundle.manifest.graphs if entry in entries)
    answers = tuple(entry for entry in bundle.manifest.answers if entry in entries)
    manifest = replace(bundle.manifest, graphs=graphs, answers=answers).to_json().encode()
    return {entry.file: bundle.checked_path(entry).read_bytes() for entry in entries} | {
        MANIFEST_NAME: manifest
    }
