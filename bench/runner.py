"""Runs suites and gathers their report."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib import import_module

from signrt.bench.options import BenchOptions
from signrt.bench.reporting.machine import MEGABYTE, describe_machine, describe_versions, peak_megabytes
from signrt.bench.reporting.report import BUSY, Report
from signrt.bench.session import BenchSession
from signrt.export.formats import Prepared
from signrt.export.labels import is_classifier
from signrt.export.models.mict_ranet.checkpoint import SeededCheckpoint
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import OptionError
from signrt.runtime.host import require_packages

log = logging.getLogger(__name__)
# Each suite's module in `signrt.bench.suites`. It is imported when it runs, since some need optional packages.
SUITES = {
    "summary": "summary",
    "throughput": "throughput",
    "windows": "windows",
    "latency": "latency",
    "streams": "streams",
    "pipeline": "pipeline",
    "files": "files",
    "server": "server",
    "ray": "workers",
    "models": "models",
    "vocabulary": "vocabulary",
}
DEFAULT_SUITES = ("summary",)
FULL_SUITES = ("summary", "throughput", "windows", "latency", "streams")
BASELINE_NOTE = (
    "The baseline is the original program's structure: eager PyTorch in {precision}, flow on one core, and live a "
    "13-frame window unless the case names another. A peer is that program with its backbone exported, "
    "unchanged, to another library. Ratios are within this run."
)
MODELS_NOTE = (
    "A classifier's baseline is its source framework, which reads the whole window for each prediction. "
    "Both sides prepare each picture once. MediaPipe is left out of both."
)
BUNDLE_NOTE = "A bundle holds no PyTorch model, so it has no baseline and no peers. Its checkpoint has both."
BUSY_NOTE = (
    BUSY + ": other programs took up to {share:.0%} of the CPU. "
    "Do not trust these figures or their ratios; run again when it is idle."
)


def run_suites(model: Prepared, suites: Sequence[str], options: BenchOptions) -> Report:
    """Run the named suites in one session, and gather their rows. `benchmark` describes the arguments."""
    suites = _choose_suites(model, suites, options)
    times_speller = suites != ["models"]
    rows = []
    with BenchSession(model, options) as session:
        protocol = _describe_speller(session) if times_speller else _describe_classifiers(model)
        protocol["protocol"] = "full" if options.full else "sampled; --full runs all of it"
        if options.threads:
            protocol["threads"] = str(options.threads)
        log.info("Timing %s on %s", protocol["model"], protocol["clips"])
        for suite in suites:
            log.info("Suite: %s", suite)
            session.load.glance()
            if session.load.is_busy:
                log.warning("Other programs are using the CPU, which will spoil the figures.")
            rows += import_module(f"signrt.bench.suites.{SUITES[suite]}").run(session)
        protocol |= _describe_resources(session)
    notes = [BUSY_NOTE.format(share=session.load.worst)] if session.load.is_busy else []
    if not session.has_baseline:
        notes.append(BUNDLE_NOTE)
    elif times_speller:
        notes.append(BASELINE_NOTE.format(precision=session.baseline_precision))
    if "models" in suites and session.has_baseline:
        notes.append(MODELS_NOTE)
    return Report(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        machine=describe_machine(session.gpu),
        versions=describe_versions(),
        protocol=protocol,
        rows=rows,
        notes=notes + session.notes,
    )


def _choose_suites(model: Prepared, named: Sequence[str], options: BenchOptions) -> list[str]:
    if unknown := [suite for suite in named if suite not in SUITES]:
        raise OptionError(
            f"There is no suite {unknown[0]!r}. Choose from {', '.join(SUITES)}, or `compare A B`."
        )
    if "ray" in named and options.threads:
        raise OptionError("The `ray` suite gives each worker one core. Leave out --threads.")
    if "models" in named and isinstance(model, Bundle) and not is_classifier(model):
        raise OptionError("The `models` suite is for the classifiers. Give one with -m, or leave out -m.")
    if {"server", "ray"} & set(named):
        require_packages("psutil", extra="bench")
    if named:
        return list(dict.fromkeys(named))
    if is_classifier(model):
        return ["models"]
    return list(FULL_SUITES if options.full else DEFAULT_SUITES)


def _describe_speller(session: BenchSession) -> dict[str, str]:
    model = session.speller
    dataset = session.options.dataset
    weights = "seeded, untrained weights" if isinstance(model, SeededCheckpoint) else _name(model)
    origin = "synthetic clips" if dataset is None else f"clips from {dataset.path.name}"
    frames = sum(map(len, session.clips))
    facts = {
        "model": f"{session.info}, {weights}",
        "clips": f"{len(session.clips)} {origin}, {frames} frames",
    }
    if session.has_baseline:
        facts["baseline"] = f"PyTorch {session.baseline_precision}"
    return facts


def _describe_classifiers(model: Prepared) -> dict[str, str]:
    name = _name(model) if is_classifier(model) else "four classifiers, seeded, untrained weights"
    return {"model": name, "clips": "synthetic 640x480 pictures, or keypoints"}


def _name(model: Prepared) -> str:
    return model.folder.resolve().name if isinstance(model, Bundle) else model.path.name


def _describe_resources(session: BenchSession) -> dict[str, str]:
    share = session.load.worst
    facts = {"other programs": "not known" if share is None else f"up to {share:.0%} of the CPU"}
    if peak := peak_megabytes():
        facts["peak memory"] = f"{peak:,.0f} MB, with everything that was timed loaded at once"
    if session.gpu is not None and session.has_baseline:
        import torch

        free, total = torch.cuda.mem_get_info(session.gpu)
        facts["GPU memory"] = f"{(total - free) / MEGABYTE:,.0f} MB in use at the end"
    return facts
