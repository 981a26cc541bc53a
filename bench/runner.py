"""Runs suites and gathers their report."""

import logging
from collections.abc import Callable, Sequence
from datetime import datetime, timezone

import torch

from signrt.bench.options import BenchOptions
from signrt.bench.reporting.machine import MEGABYTE, describe_machine, describe_versions, peak_megabytes
from signrt.bench.reporting.report import Report, Row
from signrt.bench.session import BenchSession
from signrt.bench.suites import (
    files,
    latency,
    models,
    pipeline,
    server,
    streams,
    throughput,
    windows,
    workers,
)
from signrt.export import Checkpoint
from signrt.export.models.classifier_checkpoints import ClassifierCheckpoint
from signrt.runtime.errors import OptionError

log = logging.getLogger(__name__)
SUITES: dict[str, Callable[[BenchSession], list[Row]]] = {
    module.SUITE: module.run
    for module in (throughput, windows, latency, streams, pipeline, files, server, workers, models)
}
DEFAULT_SUITES = ("throughput", "windows", "latency", "streams")
BASELINE_NOTE = (
    "The baseline is the original program's structure: eager PyTorch in FP32, flow on one core, and live a "
    "13-frame window unless the case names another. Ratios are to the baseline of this run."
)
MODELS_NOTE = (
    "A classifier's baseline is its source framework, which reads the whole window for each prediction. "
    "Both sides prepare each picture once. MediaPipe is left out of both."
)


def _describe_speller(session: BenchSession) -> dict[str, str]:
    checkpoint = session.checkpoint
    dataset = session.options.dataset
    weights = "seeded, untrained weights" if checkpoint.untrained else checkpoint.path.name
    origin = "synthetic clips" if dataset is None else f"clips from {dataset.path.name}"
    frames = sum(map(len, session.clips))
    return {"model": f"{session.info}, {weights}", "clips": f"{len(session.clips)} {origin}, {frames} frames"}


def _describe_classifiers(session: BenchSession) -> dict[str, str]:
    model = (
        session.classifier.path.name if session.classifier else "four classifiers, seeded, untrained weights"
    )
    return {"model": model, "clips": "synthetic 640x480 pictures, or keypoints"}


def run_suites(
    checkpoint: Checkpoint | ClassifierCheckpoint, suites: Sequence[str], options: BenchOptions
) -> Report:
    """Run the named suites in one session, and gather their rows. `benchmark` describes the arguments."""
    if unknown := [suite for suite in suites if suite not in SUITES]:
        raise OptionError(
            f"There is no suite {unknown[0]!r}. Choose from {', '.join(SUITES)}, or `compare A B`."
        )
    rows = []
    with BenchSession(checkpoint, options) as session:
        suites = list(dict.fromkeys(suites or ([models.SUITE] if session.classifier else DEFAULT_SUITES)))
        times_speller = suites != [models.SUITE]
        protocol = _describe_speller(session) if times_speller else _describe_classifiers(session)
        protocol["protocol"] = "full" if options.full else "sampled; --full runs all of it"
        log.info("Timing %s on %s", protocol["model"], protocol["clips"])
        for suite in suites:
            log.info("Suite: %s", suite)
            rows += SUITES[suite](session)
        protocol["peak memory"] = f"{peak_megabytes():,.0f} MB, with the baseline and every back end loaded"
        if session.gpu is not None:
            free, total = torch.cuda.mem_get_info(session.gpu)
            protocol["GPU memory"] = f"{(total - free) / MEGABYTE:,.0f} MB in use at the end"
    notes = [BASELINE_NOTE] if times_speller else []
    if models.SUITE in suites:
        notes.append(MODELS_NOTE)
    return Report(
        created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        machine=describe_machine(session.gpu),
        versions=describe_versions(),
        protocol=protocol,
        rows=rows,
        notes=notes + session.notes,
    )
