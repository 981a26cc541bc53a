"""What this machine can run, and how to fix what it cannot."""

import importlib.util
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from signrt.runtime.backends import onnxruntime, pytorch
from signrt.runtime.backends.cuda.driver import Gpu, NoGpuError, find_gpu
from signrt.runtime.backends.tensorrt import backend as tensorrt
from signrt.runtime.backends.tensorrt.api import import_tensorrt
from signrt.runtime.backends.tensorrt.compiler import rtx_targets, targets_for_gpu
from signrt.runtime.backends.tensorrt.engine_cache import EngineFile, stream_programs
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import BackendError
from signrt.runtime.files.storage import cache_folder, folder_size
from signrt.runtime.host import installed_versions

CUDA_13_DRIVER = 13000
CUDA_12_PACKAGES = r"(tensorrt|nvidia)-.*cu12.*"
CUDA_13_PACKAGES = r"(tensorrt|nvidia)-.*cu13.*"
DATA_CENTRE_EXTRAS = {"cu12": "tensorrt-cu12", "cu13": "tensorrt"}
FEATURES = {
    "export": ("torch", "onnx", "onnxscript", "safetensors"),
    "keras": ("keras",),
    "bench": ("h5py", "matplotlib", "psutil"),
    "live": ("starlette", "uvicorn", "websockets", "prometheus_client"),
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


@dataclass(frozen=True)
class Finding:
    """`absent` is something optional that is not there; `problem` is something that is there and wrong."""

    subject: str
    status: Literal["ok", "absent", "problem"]
    detail: str
    fix: str = ""


def _install(extra: str) -> str:
    return f'In signrt\'s folder: pip install ".[{extra}]"'


def _cuda_extra(gpu: Gpu | None) -> str:
    """The extra that suits the driver and the wheels that are already here, which it must not overwrite."""
    if gpu and gpu.cuda_version < CUDA_13_DRIVER:
        return "cu12"
    if installed_versions(CUDA_12_PACKAGES) and not installed_versions(CUDA_13_PACKAGES):
        return "cu12"
    return "cu13"


def _reinstall(packages: Iterable[str], extra: str) -> str:
    """Advice to replace packages. pip would otherwise take them to be whole, and leave them as they are."""
    return f'In signrt\'s folder: pip uninstall -y {" ".join(packages)} && pip install ".[{extra}]"'


def diagnose(bundle: Bundle | None = None) -> Iterator[Finding]:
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
    cuda_extra = _cuda_extra(gpu)
    yield from _clashes(gpu, cuda_extra)
    yield from _tensorrt(gpu, cuda_extra, bundle)
    yield from _onnxruntime(gpu, cuda_extra)
    if importlib.util.find_spec("torch"):
        fix = _reinstall(["torch"], "cu12,export" if cuda_extra == "cu12" else "export")
        yield _try("PyTorch, CPU", partial(pytorch.probe, None), fix)
        if gpu:
            fix = (
                "pip uninstall -y torch, then run the command that https://pytorch.org/get-started gives "
                f"for CUDA {cuda_extra.removeprefix('cu')}."
            )
            yield _try("PyTorch, CUDA", partial(pytorch.probe, 0), fix, "absent")
    for extra, modules in FEATURES.items():
        missing = [module for module in modules if importlib.util.find_spec(module) is None]
        detail = f"Missing {', '.join(missing)}" if missing else "Installed"
        # Alone, an extra that needs torch would bring the CUDA 13 build.
        fix = _install(f"cu12,{extra}" if cuda_extra == "cu12" else extra)
        yield Finding(f"Extra: {extra}", "absent" if missing else "ok", detail, fix if missing else "")
    yield _cameras()
    yield _cache()


def _try(
    subject: str, probe: Callable[[], str], fix: str, failure: Literal["absent", "problem"] = "problem"
) -> Finding:
    try:
        return Finding(subject, "ok", probe())
    except Exception as error:  # A broken install can raise anything, and the other checks must still run.
        return Finding(subject, failure, str(error), fix)


def _clashes(gpu: Gpu | None, cuda_extra: str) -> Iterator[Finding]:
    matches = (list(installed_versions(pattern)) for pattern in RIVAL_PACKAGES)
    if clashes := [names for names in matches if len(names) > 1]:
        detail = " ".join(f"{' and '.join(names)} overwrite each other's files." for names in clashes)
        # TensorRT's files are in companions of its package, which are named after it.
        pattern = "|".join(f"{name}(-libs|-bindings)?" for names in clashes for name in names)
        wants_cuda = gpu or installed_versions(f"{CUDA_12_PACKAGES}|{CUDA_13_PACKAGES}")
        extras = [cuda_extra if wants_cuda else "cpu"]
        if installed_versions("torch"):  # It needs its cuDNN back.
            extras.append("export")
        if installed_versions(r"tensorrt-cu\d+"):
            extras.append(DATA_CENTRE_EXTRAS[cuda_extra])
        yield Finding(
            "Packages", "problem", detail, _reinstall(installed_versions(pattern), ",".join(extras))
        )
    for_cuda_13 = installed_versions(CUDA_13_PACKAGES)
    if gpu and gpu.cuda_version < CUDA_13_DRIVER and for_cuda_13:
        detail = f"The driver supports CUDA {gpu.cuda}, too old for {', '.join(for_cuda_13)}."
        fix = f"Update the driver to 580 or later, or start a new environment. {_install('cu12')}"
        yield Finding("Driver", "problem", detail, fix)


def _tensorrt(gpu: Gpu | None, cuda_extra: str, bundle: Bundle | None) -> Iterator[Finding]:
    try:
        trt = import_tensorrt()
    except BackendError as error:
        yield Finding("TensorRT", "absent", str(error), _install(cuda_extra))
        return
    name = f"{trt.name} {trt.version}"
    if gpu is None:
        yield Finding("TensorRT", "absent", f"{name} is installed, but running an engine needs a GPU.")
        return
    supported = not trt.is_rtx or f"sm{gpu.capability}" in rtx_targets(trt)
    if not supported:
        detail = f"{name} does not support this GPU (sm{gpu.capability}), only {', '.join(rtx_targets(trt))}."
        extras = f"{cuda_extra},{DATA_CENTRE_EXTRAS[cuda_extra]}"
        yield Finding("TensorRT", "problem", detail, _install(extras))
    else:
        yield _try("TensorRT", partial(tensorrt.probe, gpu.number), _install(cuda_extra))
    if bundle is not None and bundle.find("backbone", precision := bundle.family.gpu_precision):
        for program in stream_programs(bundle.info):
            files = [
                EngineFile(trt, bundle, precision, program, target) for target in targets_for_gpu(trt, gpu)
            ]
            others = sorted(
                path.name
                for path in bundle.folder.glob(f"{program.role}-{precision}-{program.shape_name}-*.engine")
            )
            if found := next(filter(None, (file.find() for file in files)), None):
                yield Finding("Engine", "ok", found.name)
            else:
                reason = files[0].why_unusable(bundle.folder / files[0].name)
                if others and files[0].name not in others:
                    reason = f"there is only {', '.join(others)}, for another GPU"
                fix = f"signrt build -m {shlex.quote(str(bundle.folder))}"
                yield Finding("Engine", "problem" if others else "absent", f"{files[0].name}: {reason}", fix)


def _onnxruntime(gpu: Gpu | None, cuda_extra: str) -> Iterator[Finding]:
    if importlib.util.find_spec("onnxruntime") is None:
        yield Finding("ONNX Runtime", "problem", "Not installed.", _install(cuda_extra if gpu else "cpu"))
        return
    reinstall = _reinstall(["onnxruntime", "onnxruntime-gpu"], cuda_extra if gpu else "cpu")
    yield _try("ONNX Runtime, CPU", partial(onnxruntime.probe, None), reinstall)
    if gpu is None:
        return
    finding = _try("ONNX Runtime, CUDA", partial(onnxruntime.probe, 0), reinstall)
    if finding.status == "ok":
        yield finding
    elif cuda_extra == "cu13" and sys.version_info[:2] == (3, 10):
        detail = "Its CUDA 13 build needs Python 3.11. TensorRT and PyTorch can still use the GPU."
        yield Finding(finding.subject, "absent", detail, "Use Python 3.11 or later.")
    elif installed_versions("onnxruntime-gpu") and not installed_versions("nvidia-cudnn.*"):
        detail = f"cuDNN is not installed. {finding.detail}"
        yield Finding(finding.subject, "problem", detail, _install(cuda_extra))
    else:
        yield finding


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
