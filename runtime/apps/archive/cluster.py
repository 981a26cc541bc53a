"""Spreads transcription over Ray: long-lived workers that share the GPUs, or one for each group of cores."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from signrt.runtime import Settings, SignrtError, Transcript
from signrt.runtime.apps.archive.ray_connection import connected_ray
from signrt.runtime.backends.contract import Model
from signrt.runtime.backends.registry import BACKENDS, BackendSpec
from signrt.runtime.bundle.bundle import MANIFEST_NAME, Bundle
from signrt.runtime.errors import BackendError, OptionError
from signrt.runtime.media.frames import describe_loss
from signrt.runtime.media.opening import Input, open_source
from signrt.runtime.preprocess.crop import Framing
from signrt.runtime.results import Result, UnreadableSource

log = logging.getLogger(__name__)
RETRIES = 3
# A batch keeps a GPU's pipeline full; small ones share the tail evenly.
MAX_BATCH = 16
BATCHES_PER_WORKER = 8
# Python's lock caps what one process can feed to a GPU, so a GPU with cores to spare gets a second worker.
# More are not the default, as each keeps its own copy of the model in the GPU's memory.
DEFAULT_WORKERS_PER_GPU = 2
MIN_CORES_TO_SHARE_GPU = 4  # For each worker.
GPU_PARTS = 10_000  # Ray counts a GPU in this many parts.


class WorkerPlan(NamedTuple):
    """How many workers to start, the cores of each, and how many share one GPU (0 on the CPU)."""

    workers: int
    cores: int
    per_gpu: int


class Cluster(ExitStack):
    """Stands in for a Recognizer in `transcribe_each`. Use it in a `with` block, or call `close`.

    Workers must be able to read the inputs at the same paths.

    Args:
        address: "local" for this machine, or the address of a running Ray cluster.
        model: The model, whose bundle is sent to each node.
        threads: The cores of each worker. None chooses them from the sizes of the nodes.
        workers_per_gpu: How many workers share each GPU. None gives two if each can have four cores, or
            `threads`, and otherwise one.

    The other arguments, and the attributes `info`, `precision`, `window` and `description`, are as for Recognizer.

    Raises:
        InputError: The arguments cannot be used on a cluster.
        BackendError: Ray, or the model on a worker, does not start.
    """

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
        workers_per_gpu: int | None = None,
        allow_untrained: bool = False,
    ) -> None:
        super().__init__()
        backends = _worker_backends(backend)
        model.family.check_options(window, precision)
        if device not in ("auto", "cpu", "cuda"):
            raise OptionError(
                f"Ray assigns each worker its GPU, so the device must be auto, cpu or cuda, not {device}."
            )
        if workers_per_gpu is not None and workers_per_gpu < 1:
            raise OptionError(f"--workers-per-gpu must be at least 1, not {workers_per_gpu}.")
        gpu_precision = model.family.gpu_precision if precision == "auto" else precision
        cpu_precision = "fp32" if precision == "auto" else precision
        gpu_backends = [spec.name for spec in backends if spec.runs("gpu", gpu_precision)]
        needs_gpu = device == "cuda" or not any("cpu" in spec.devices for spec in backends)
        with ExitStack() as cleanup:
            self._ray = cleanup.enter_context(connected_ray(address))
            from signrt.runtime.apps.archive.worker import ENGINE_BACKEND, Job  # It imports Ray.

            nodes = [node for node in self._ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
            gpu_nodes = [node for node in nodes if node["Resources"].get("GPU")]
            if needs_gpu and not gpu_nodes:
                raise BackendError("The Ray cluster has no GPU.")
            # If a GPU was asked for and no back end fits, a worker says why.
            on_gpu = device == "cuda" or (device == "auto" and bool(gpu_nodes) and bool(gpu_backends))
            if workers_per_gpu and not on_gpu:
                raise OptionError("--workers-per-gpu needs a GPU, but these workers would run on the CPU.")
            plan = _plan_workers(gpu_nodes if on_gpu else nodes, on_gpu, threads, workers_per_gpu)
            self.precision = gpu_precision if on_gpu else cpu_precision
            bundle = model.bundle(self.precision)
            self.info = bundle.info
            self.window = window
            graphs = self._ray.put(_graph_files(bundle, self.precision))
            job = Job(
                graphs=graphs,
                engines={},
                backend=backend,
                device="cuda" if on_gpu else "cpu",
                precision=self.precision,
                window=window,
                threads=plan.cores,
                allow_untrained=allow_untrained,
            )
            with self._ray_errors_as_ours():
                if on_gpu and ENGINE_BACKEND in gpu_backends:
                    job = replace(job, engines=self._build_engines(job, gpu_nodes))
                self._start_workers(job, plan, cleanup)
            self.push(cleanup.pop_all())

    @contextmanager
    def _ray_errors_as_ours(self) -> Iterator[None]:
        try:
            yield
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            raise (
                cause if isinstance(cause, SignrtError) else BackendError(f"Ray failed: {error}")
            ) from None

    def _build_engines(self, job: Any, nodes: list[Any]) -> dict[str, Any]:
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

    def _start_workers(self, job: Any, plan: WorkerPlan, cleanup: ExitStack) -> None:
        from signrt.runtime.apps.archive.worker import Worker

        needs = {
            "num_cpus": job.threads,
            # Rounded down, or the last worker's share would not fit.
            "num_gpus": GPU_PARTS // plan.per_gpu / GPU_PARTS if plan.per_gpu else 0,
            "max_restarts": -1,
            "max_task_retries": RETRIES,
        }
        self._workers = [self._ray.remote(**needs)(Worker).remote() for _ in range(plan.workers)]
        self._job = job
        for worker in self._workers:
            cleanup.callback(self._ray.kill, worker)
        log.info("Waiting for Ray to start %d worker(s) with %d core(s) each", plan.workers, plan.cores)
        try:
            kinds = Counter(self._ray.get([worker.describe.remote(job) for worker in self._workers]))
        except BackendError:  # Ray raises a worker's error as an instance of that error's class.
            if plan.per_gpu > 1:
                log.warning("If a GPU has no room for %d workers, lower --workers-per-gpu.", plan.per_gpu)
            raise
        self.description = "Ray: " + "; ".join(f"{number} x {kind}" for kind, number in kinds.items())
        if plan.per_gpu > 1:
            self.description += f" ({plan.per_gpu} workers on each GPU)"

    def transcribe_each(
        self,
        sources: Sequence[Input],
        settings: Settings,
        progress: Callable[[int], None] = lambda frames: None,
    ) -> Iterator[tuple[int, Result]]:
        """Read many clips on the workers.

        Args:
            sources: Each is what `Recognizer.transcribe` takes.
            settings: How to prepare the frames and decode the scores.
            progress: Called with the number of frames of each clip that finishes.

        Yields:
            Each source's position and its one result, in the order that they finish.
        """
        pool = import_module("ray.util").ActorPool(self._workers)
        waiting = set(range(len(sources)))
        size = max(1, min(MAX_BATCH, len(sources) // (BATCHES_PER_WORKER * len(self._workers))))
        while waiting:
            ordered = sorted(waiting)
            for start in range(0, len(ordered), size):
                batch = [
                    (index, _with_absolute_path(sources[index])) for index in ordered[start : start + size]
                ]
                pool.submit(lambda worker, batch: worker.transcribe.remote(self._job, batch, settings), batch)
            while pool.has_next():
                # Ray has retried a batch whose worker died. Its inputs stay waiting.
                with self._ray_errors_as_ours(), suppress(self._ray.exceptions.RayActorError):
                    for index, result in pool.get_next_unordered():
                        waiting.remove(index)
                        name = open_source(sources[index], settings, self.window, self.precision).name
                        transcript = result.partial if isinstance(result, UnreadableSource) else result
                        progress(transcript.frames)
                        if transcript.lost_frames:  # A worker's own warnings are not shown.
                            log.warning("%s", describe_loss(name, transcript.lost_frames))
                        framing = Framing(transcript.crop, transcript.other_signers, transcript.crop_moved)
                        if notice := framing.notice(name):
                            log.info("%s", notice)
                        yield index, _with_name(result, name)
            if size == 1:
                break
            size = 1  # One input that crashes its worker must not cost its batch their results.
        for index in sorted(waiting):
            name = open_source(sources[index], settings, self.window).name
            yield (
                index,
                UnreadableSource(
                    f"{name}: its worker died {RETRIES + 1} times.", Transcript(name, "", 0, ())
                ),
            )


def _worker_backends(name: str) -> list[BackendSpec]:
    """The back ends that `name` allows. Workers are sent a bundle, so those that need a checkpoint are out."""
    usable = [spec for spec in BACKENDS.values() if spec.runs_bundles]
    allowed = [spec for spec in usable if name in ("auto", spec.name)]
    if not allowed:
        names = ", ".join(spec.name for spec in usable)
        raise OptionError(
            f"Ray's workers run a bundle, so the back end must be auto or one of {names}, not {name}."
        )
    return allowed


def _with_absolute_path(source: Input) -> Input:
    """The source as a worker can open it, from another working folder."""
    return Path(source).absolute() if isinstance(source, str | os.PathLike) else source


def _with_name(result: Result, name: str) -> Result:
    if isinstance(result, UnreadableSource):
        return UnreadableSource(str(result), replace(result.partial, source=name))
    return replace(result, source=name)


def _plan_workers(nodes: list[Any], on_gpu: bool, threads: int | None, per_gpu: int | None) -> WorkerPlan:
    """Share out the nodes' cores. `threads` and `per_gpu` are what the user asked for, if anything."""
    if not nodes:
        raise BackendError("The Ray cluster has no node with cores.")
    sizes = [(int(node["Resources"]["CPU"]), int(node["Resources"].get("GPU", 0))) for node in nodes]
    # On a CPU, small groups use cores best; each holds a copy of the model, so large nodes get larger ones.
    share = min(cores // gpus if on_gpu else min(cores // 8, 4) for cores, gpus in sizes)
    if per_gpu is None:
        has_spare_cores = share >= DEFAULT_WORKERS_PER_GPU * (threads or MIN_CORES_TO_SHARE_GPU)
        per_gpu = DEFAULT_WORKERS_PER_GPU if on_gpu and has_spare_cores else 1
    cores_each = threads or max(share // per_gpu, 1)
    # Ray fills one GPU before it starts on the next, so a node that ran out of cores would leave GPUs idle.
    if per_gpu > 1 and per_gpu * cores_each > share:
        raise OptionError(
            f"--workers-per-gpu {per_gpu} needs {per_gpu * cores_each} cores for each GPU, but a node has {share}."
        )
    workers = sum(min(cores // cores_each, gpus * per_gpu if on_gpu else cores) for cores, gpus in sizes)
    if not workers:
        raise OptionError(f"No node has the {cores_each} cores that --threads asks for.")
    return WorkerPlan(workers, cores_each, per_gpu if on_gpu else 0)


def _graph_files(bundle: Bundle, precision: str) -> dict[str, bytes]:
    """The files, by name, of a bundle that has only this precision."""
    entries = bundle.files_for(precision)
    graphs = tuple(entry for entry in bundle.manifest.graphs if entry in entries)
    answers = tuple(entry for entry in bundle.manifest.answers if entry in entries)
    manifest = replace(bundle.manifest, graphs=graphs, answers=answers).to_json().encode()
    return {entry.file: bundle.checked_path(entry).read_bytes() for entry in entries} | {
        MANIFEST_NAME: manifest
    }
