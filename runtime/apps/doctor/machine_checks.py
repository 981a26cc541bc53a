"""What this machine can run, and how to fix what it cannot."""

import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path

from signrt.runtime.apps.doctor.backend_checks import diagnose_backends
from signrt.runtime.apps.doctor.findings import (
    CUDA_13_DRIVER,
    CUDA_13_PACKAGES,
    DATA_CENTRE_EXTRAS,
    Finding,
    choose_cuda_extra,
    keeping_cuda_version,
    wants_gpu_extras,
)
from signrt.runtime.apps.doctor.install_commands import install_advice, reinstall_advice
from signrt.runtime.backends.cuda.driver import Gpu, NoGpuError, find_gpu
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import BackendError
from signrt.runtime.files.storage import cache_folder, folder_size
from signrt.runtime.host import installed_versions

FEATURES = {
    "export": ("torch", "onnx", "onnxscript", "safetensors"),
    "keras": ("keras", "h5py", "torch"),
    "bench": ("h5py", "matplotlib", "psutil", "torch"),
    "live": ("starlette", "uvicorn", "websockets", "prometheus_client", "python_multipart"),
    "ray": ("ray",),
}
# The packages that match one of these patterns install the same files.
RIVAL_PACKAGES = (
    r"onnxruntime(-gpu|-directml|-openvino)?",
    r"opencv(-contrib)?-python(-headless)?",
    r"nvidia-cudnn-cu\d+",
    r"tensorrt-cu\d+",
    r"tensorrt-rtx-cu\d+",
)


def diagnose(bundle: Bundle | None = None) -> Iterator[Finding]:
    """Check the GPU, the packages, each back end, the cameras and the cache.

    Args:
        bundle: A bundle whose compiled engines are to be checked too.

    Yields:
        Each finding, as soon as it is known.
    """
    gpu = None
    try:
        gpu = find_gpu(0)
        yield Finding(
            "GPU", "ok", f"{gpu.name}, compute capability {gpu.capability / 10}, driver for CUDA {gpu.cuda}"
        )
    except NoGpuError as error:
        yield Finding("GPU", "absent", str(error))
    except BackendError as error:
        yield Finding(
            "GPU", "problem", str(error), "Install NVIDIA's driver and reboot, then check with: nvidia-smi"
        )
    cuda_extra = choose_cuda_extra(gpu)
    yield from _clashes(gpu, cuda_extra)
    yield from diagnose_backends(gpu, bundle)
    for extra, modules in FEATURES.items():
        missing = [module for module in modules if importlib.util.find_spec(module) is None]
        detail = f"Missing {', '.join(missing)}" if missing else "Installed"
        fix = install_advice(keeping_cuda_version(extra, gpu))
        yield Finding(f"Extra: {extra}", "absent" if missing else "ok", detail, fix if missing else "")
    yield _cameras()
    yield _cache()


def _clashes(gpu: Gpu | None, cuda_extra: str) -> Iterator[Finding]:
    matches = (list(installed_versions(pattern)) for pattern in RIVAL_PACKAGES)
    if clashes := [names for names in matches if len(names) > 1]:
        detail = " ".join(f"{' and '.join(names)} overwrite each other's files." for names in clashes)
        # TensorRT's files are in companions of its package, which are named after it.
        pattern = "|".join(f"{name}(-libs|-bindings)?" for names in clashes for name in names)
        extras = [cuda_extra if wants_gpu_extras(gpu) else "cpu"]
        if installed_versions("torch"):  # It needs its cuDNN back.
            extras.append("export")
        if installed_versions(r"tensorrt-cu\d+"):
            extras.append(DATA_CENTRE_EXTRAS[cuda_extra])
        yield Finding(
            "Packages", "problem", detail, reinstall_advice(installed_versions(pattern), ",".join(extras))
        )
    for_cuda_13 = installed_versions(CUDA_13_PACKAGES)
    if gpu and gpu.cuda_version < CUDA_13_DRIVER and for_cuda_13:
        detail = f"The driver supports CUDA {gpu.cuda}, too old for {', '.join(for_cuda_13)}."
        fix = f"Update the driver to 580 or later, or start a new environment. {install_advice('cu12')}"
        yield Finding("Driver", "problem", detail, fix)


def _cameras() -> Finding:
    """Cameras are listed, never opened."""
    cameras = sorted(Path("/dev").glob("video*"))
    if denied := [str(camera) for camera in cameras if not os.access(camera, os.R_OK | os.W_OK)]:
        return Finding(
            "Cameras", "problem", f"No permission for {', '.join(denied)}", "sudo usermod -aG video $USER"
        )
    return Finding(
        "Cameras", "ok" if cameras else "absent", ", ".join(map(str, cameras)) or "None under /dev/video*"
    )


def _cache() -> Finding:
    folder = cache_folder().absolute()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        return Finding(
            "Cache", "problem", f"{folder} cannot be written.", "export SIGNRT_CACHE=/a/writable/folder"
        )
    return Finding("Cache", "ok", f"{folder}, {folder_size(folder) / 1e6:,.0f} MB")
