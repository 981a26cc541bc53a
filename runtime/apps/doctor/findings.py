"""The result of a check, and the advice on installing that several checks give."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from signrt.runtime.backends.cuda.driver import Gpu
from signrt.runtime.host import installed_versions

CUDA_13_DRIVER = 13000
CUDA_12_PACKAGES = r"(tensorrt|nvidia)-.*cu12.*"
CUDA_13_PACKAGES = r"(tensorrt|nvidia)-.*cu13.*"
DATA_CENTRE_EXTRAS = {"cu12": "tensorrt-cu12", "cu13": "tensorrt"}


@dataclass(frozen=True)
class Finding:
    """One line of the report.

    Attributes:
        subject: What was checked.
        status: "absent" for something optional that is not there; "problem" for something that is wrong.
        detail: What was seen.
        fix: What to do about it. Every problem has one.
    """

    subject: str
    status: Literal["ok", "absent", "problem"]
    detail: str
    fix: str = ""


def install_advice(extra: str) -> str:
    """The command that installs `extra`, which may be several extras with commas between them."""
    return f'In signrt\'s folder: pip install ".[{extra}]"'


def choose_cuda_extra(gpu: Gpu | None) -> str:
    """The extra that suits the driver and the wheels that are already here, which it must not overwrite."""
    if gpu and gpu.cuda_version < CUDA_13_DRIVER:
        return "cu12"
    if installed_versions(CUDA_12_PACKAGES) and not installed_versions(CUDA_13_PACKAGES):
        return "cu12"
    return "cu13"


def reinstall_advice(packages: Iterable[str], extra: str) -> str:
    """The command that removes `packages` and installs `extra`. pip would otherwise take them to be whole."""
    return f'In signrt\'s folder: pip uninstall -y {" ".join(packages)} && pip install ".[{extra}]"'
