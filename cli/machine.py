"""`signrt doctor` and `signrt cache`."""

import json
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from signrt.cli.terminal import log, print_table, printable
from signrt.runtime.apps.doctor.bundle_checks import diagnose_bundle
from signrt.runtime.apps.doctor.machine_checks import diagnose
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.bundle.cache import clear_cache, list_cache
from signrt.runtime.files.storage import cache_folder


def doctor(
    model: Annotated[
        Path | None,
        Option("--model", "-m", help="Also check this bundle."),
    ] = None,
    output_format: Annotated[Literal["text", "json"], Option("--format")] = "text",
) -> None:
    """Say what this machine can run, and how to fix what it cannot."""
    healthy = True
    bundle = Bundle(model) if model else None
    for finding in chain(diagnose(bundle), diagnose_bundle(bundle) if bundle else ()):
        healthy &= finding.status != "problem"
        if output_format == "json":
            print(json.dumps(asdict(finding)))
            continue
        print(printable(f"{finding.status:8} {finding.subject}: {finding.detail}"))
        if finding.fix:
            print(printable(f"{'':8} fix: {finding.fix}"))
    raise Exit(0 if healthy else 1)


def cache(action: Annotated[Literal["list", "clear"], Argument()] = "list") -> None:
    """List or clear the cached exports, INT8 calibrations, engines and kernels."""
    entries = list_cache()
    if action == "clear":
        clear_cache()
        log.info(
            "Removed %s MB from %s", f"{sum(entry.size for entry in entries) / 1e6:,.0f}", cache_folder()
        )
    elif entries:
        rows = [[entry.name, f"{entry.size / 1e6:,.0f}", entry.contents] for entry in entries]
        print_table(str(cache_folder()), ["Entry", "MB", "Contents"], rows)
    else:
        log.info("%s is empty", cache_folder())
