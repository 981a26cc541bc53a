"""Whether a bundle is whole, and gives its known answers on this machine."""

import shlex
from collections.abc import Iterator

from signrt.runtime.apps.doctor.findings import Finding
from signrt.runtime.backends.choice import recheck_backend
from signrt.runtime.backends.self_check import ERROR_LIMITS
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import SignrtError


def diagnose_bundle(bundle: Bundle) -> Iterator[Finding]:
    """Check each file's hash, then run the known answers as `auto` would, and in INT8 if it is calibrated.

    Args:
        bundle: The bundle to check.

    Yields:
        A finding for the files and, if they are whole, one for each run of the answers.
    """
    folder = shlex.quote(str(bundle.folder))
    export_again = f"signrt export -m CHECKPOINT -o {folder}"
    files = bundle.manifest.files
    faults = [f"{entry.file} is missing or damaged." for entry in files if not bundle.is_intact(entry)]
    if faults:
        yield Finding("Bundle", "problem", " ".join(faults), f"Copy the bundle again, or: {export_again}")
        return
    yield Finding("Bundle", "ok", f"{bundle.info}, with {len(files)} whole files")
    checks = {"Known answers": "auto"}
    if bundle.find("backbone", "int8"):
        checks["Known answers, INT8"] = "int8"
    for subject, precision in checks.items():
        if bundle.find_answers(precision) is None:
            yield Finding(
                subject, "absent", "The bundle has none, so its results are unchecked.", export_again
            )
            continue
        try:
            choice = recheck_backend(bundle, precision=precision)
        except SignrtError as error:
            yield Finding(
                subject, "problem", str(error), f"Try another: signrt verify -m {folder} --backend NAME"
            )
        else:
            worst = max(trial.error for trial in choice.trials)
            yield Finding(
                subject, "ok", f"{choice}: error {worst:.1e} (limit {ERROR_LIMITS[choice.precision]:g})"
            )
