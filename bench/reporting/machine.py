"""What a benchmark ran on."""

import importlib.util
import os
import platform
import re
import sys
from pathlib import Path

from signrt.runtime.backends.cuda.driver import find_gpu
from signrt.runtime.host import installed_versions, usable_cores

MEGABYTE = 1e6
PACKAGES = (
    r"signrt|torch|keras|numpy|av|numba|openvino|cuda-bindings|"
    r"(onnxruntime|opencv|tensorflow).*|tensorrt(-rtx)?(-cu\d+)?"
)


def describe_machine(gpu: int | None) -> dict[str, str]:
    """The device, memory and system, as text by name. `gpu` is a CUDA device number, or None for the CPU."""
    cpu_info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpu_info.read_text()) if cpu_info.exists() else None
    cpu = f"{named[1] if named else platform.processor() or platform.machine()}, {usable_cores()} cores"
    facts = {"device": cpu}
    if gpu is not None:
        found = find_gpu(gpu)
        facts = {"device": f"{found.name}, sm{found.capability}, driver for CUDA {found.cuda}", "cpu": cpu}
    return facts | {"memory": _describe_memory(), "system": f"{platform.system()} {platform.machine()}"}


def has_psutil() -> bool:
    """Whether psutil is installed. A small install lacks it, and Windows tells its memory in no other way."""
    return importlib.util.find_spec("psutil") is not None


def _describe_memory() -> str:
    if sys.platform != "win32":
        return f"{os.sysconf('SC_PAGE_SIZE') * os.sysconf('SC_PHYS_PAGES') / 1e9:.0f} GB"
    if not has_psutil():
        return "not known"
    import psutil

    return f"{psutil.virtual_memory().total / 1e9:.0f} GB"


def describe_versions() -> dict[str, str]:
    """The versions of Python and of the installed packages that affect speed, by name."""
    return {"python": platform.python_version(), **installed_versions(PACKAGES)}


def peak_megabytes() -> float:
    """This process's highest resident memory, or 0 on Windows without psutil."""
    if sys.platform == "win32":
        if not has_psutil():
            return 0
        import psutil

        return float(psutil.Process().memory_info().peak_wset / MEGABYTE)
    if sys.platform == "linux":  # getrusage would count the parent's peak too.
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / MEGABYTE
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / MEGABYTE
