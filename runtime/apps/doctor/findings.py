"""The result of a check, and the choice of extras that several checks advise."""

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


def wants_gpu_extras(gpu: Gpu | None) -> bool:
    """Whether advice may name a GPU extra: there is a GPU, or the user chose one to build engines here.

    NVIDIA's other packages are no sign of that, since PyTorch brings them to any Linux machine.
    """
    return gpu is not None or bool(installed_versions("tensorrt.*"))


def choose_cuda_extra(gpu: Gpu | None) -> str:
    """The extra that suits the driver and the wheels that are already here, which it must not overwrite."""
    if gpu and gpu.cuda_version < CUDA_13_DRIVER:
        return "cu12"
    if installed_versions(CUDA_12_PACKAGES) and not installed_versions(CUDA_13_PACKAGES):
        return "cu12"
    return "cu13"


def keeping_cuda_version(extra: str, gpu: Gpu | None) -> str:
    """`extra`, with `cu12` where that is in use. Alone, an extra that needs torch brings its CUDA 13 build."""
    return f"cu12,{extra}" if wants_gpu_extras(gpu) and choose_cuda_extra(gpu) == "cu12" else extra
