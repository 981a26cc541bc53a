"""Facts about the machine and the Python environment that signrt runs in."""

import importlib.util
import os
import re
from importlib import metadata

from signrt.runtime.errors import BackendError


def usable_cores() -> int:
    """How many cores this process may run on, which in a container can be fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def installed_versions(pattern: str) -> dict[str, str]:
    """The version of each installed package whose normalised name matches the regular expression."""
    versions: dict[str, str] = {}
    for package in metadata.distributions():
        name = re.sub(r"[_.]", "-", str(package.name).lower())
        # Reading a version parses the package's metadata again, so it is done only for a match.
        if re.fullmatch(pattern, name):
            versions.setdefault(name, package.version)  # The first on the path is the one that is imported.
    return dict(sorted(versions.items()))


def require_packages(*names: str, extra: str = "export") -> None:
    """Raise a BackendError that names signrt's `extra` if any of these modules is not installed."""
    if missing := [name for name in names if importlib.util.find_spec(name) is None]:
        raise BackendError(
            f"This needs {', '.join(missing)}, from signrt's `{extra}` extra. "
            "`signrt doctor` prints the command that installs it."
        )
