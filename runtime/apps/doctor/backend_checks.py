"""Tries each back end in the table, on each of its devices that this machine has."""

import importlib.util
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace

from signrt.runtime.apps.doctor.findings import (
    DATA_CENTRE_EXTRAS,
    Finding,
    choose_cuda_extra,
    keeping_cuda_version,
    wants_gpu_extras,
)
from signrt.runtime.apps.doctor.install_commands import install_advice, reinstall_advice
from signrt.runtime.backends.cuda.driver import Gpu
from signrt.runtime.backends.registry import BACKENDS, BackendSpec
from signrt.runtime.backends.tensorrt.api import TensorRt, import_tensorrt
from signrt.runtime.backends.tensorrt.compiler import rtx_targets, targets_for_gpu
from signrt.runtime.backends.tensorrt.engine_cache import EngineFile, stream_programs
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import BackendError
from signrt.runtime.host import installed_versions

BackendCheck = Callable[[BackendSpec, Gpu | None, Bundle | None], Iterator[Finding]]


def diagnose_backends(gpu: Gpu | None, bundle: Bundle | None) -> Iterator[Finding]:
    """Run every back end's probe.

    Args:
        gpu: The machine's first GPU, if it has one.
        bundle: A bundle whose compiled engines are to be checked too.

    Yields:
        The findings, in the order of the table.
    """
    for spec in BACKENDS.values():
        check = CHECKS_WITH_ADVICE.get(spec.name, _check_any)
        yield from check(spec, gpu, bundle)


def _probe(spec: BackendSpec, gpu: Gpu | None, fix: str) -> Finding:
    """Run the probe on that GPU, or on the CPU for None. `fix` is the advice if it fails."""
    subject = spec.title
    if len(spec.devices) > 1:
        subject += ", CUDA" if gpu else ", CPU"
    try:
        return Finding(subject, "ok", spec.probe(gpu.number if gpu else None))
    except Exception as error:  # A broken install can raise anything, and the other checks must still run.
        return Finding(subject, "problem", str(error), fix)


def _check_any(spec: BackendSpec, gpu: Gpu | None, bundle: Bundle | None) -> Iterator[Finding]:
    fix = f"Install {spec.title} again, or choose another back end with --backend."
    if "cpu" in spec.devices:
        yield _probe(spec, None, fix)
    elif gpu is None:
        yield Finding(spec.title, "absent", "It needs a GPU.")
    if gpu and "gpu" in spec.devices:
        yield _probe(spec, gpu, fix)


def _check_tensorrt(spec: BackendSpec, gpu: Gpu | None, bundle: Bundle | None) -> Iterator[Finding]:
    cuda_extra = choose_cuda_extra(gpu)
    try:
        trt = import_tensorrt()
    except BackendError as error:
        if wants_gpu_extras(gpu):
            yield Finding(spec.title, "absent", str(error), install_advice(cuda_extra))
        else:
            yield Finding(spec.title, "absent", "It needs a GPU.")
        return
    name = f"{trt.name} {trt.version}"
    if gpu is None:
        yield Finding(spec.title, "absent", f"{name} is installed, but running an engine needs a GPU.")
        return
    if trt.is_rtx and f"sm{gpu.capability}" not in rtx_targets(trt):
        detail = f"{name} does not support this GPU (sm{gpu.capability}), only {', '.join(rtx_targets(trt))}."
        extras = f"{cuda_extra},{DATA_CENTRE_EXTRAS[cuda_extra]}"
        yield Finding(spec.title, "problem", detail, install_advice(extras))
    else:
        yield _probe(spec, gpu, install_advice(cuda_extra))
    if bundle is not None and bundle.find("backbone", bundle.family.gpu_precision):
        yield from _check_engines(trt, gpu, bundle)


def _check_engines(trt: TensorRt, gpu: Gpu, bundle: Bundle) -> Iterator[Finding]:
    precision = bundle.family.gpu_precision
    for program in stream_programs(bundle.info):
        files = [EngineFile(trt, bundle, precision, program, target) for target in targets_for_gpu(trt, gpu)]
        if found := next(filter(None, (file.find() for file in files)), None):
            yield Finding("Engine", "ok", found.name)
            continue
        wanted = files[0]
        pattern = f"{program.role}-{precision}-{program.shape_name}-*.engine"
        present = sorted(path.name for path in bundle.folder.glob(pattern))
        reason = wanted.why_unusable(bundle.folder / wanted.name)
        if present and wanted.name not in present:
            reason = f"there is only {', '.join(present)}, for another GPU"
        fix = f"signrt build -m {shlex.quote(str(bundle.folder))}"
        yield Finding("Engine", "problem" if present else "absent", f"{wanted.name}: {reason}", fix)


def _check_onnxruntime(spec: BackendSpec, gpu: Gpu | None, bundle: Bundle | None) -> Iterator[Finding]:
    extra = choose_cuda_extra(gpu) if gpu else "cpu"
    if importlib.util.find_spec("onnxruntime") is None:
        # On a machine without a GPU, OpenVINO alone is enough to run a bundle.
        is_needed = gpu is not None or importlib.util.find_spec("openvino") is None
        yield Finding(
            spec.title, "problem" if is_needed else "absent", "Not installed.", install_advice(extra)
        )
        return
    reinstall = reinstall_advice(["onnxruntime", "onnxruntime-gpu"], extra)
    yield _probe(spec, None, reinstall)
    if gpu is None:
        return
    finding = _probe(spec, gpu, reinstall)
    if finding.status == "ok":
        yield finding
    elif installed_versions("onnxruntime-gpu") and not installed_versions("nvidia-cudnn.*"):
        detail = f"cuDNN is not installed. {finding.detail}"
        yield Finding(finding.subject, "problem", detail, install_advice(extra))
    else:
        yield finding


def _check_openvino(spec: BackendSpec, gpu: Gpu | None, bundle: Bundle | None) -> Iterator[Finding]:
    if importlib.util.find_spec("openvino") is None:
        yield Finding(
            spec.title, "absent", "Not installed. --precision bf16 needs it.", install_advice("openvino")
        )
    else:
        yield _probe(spec, None, reinstall_advice(["openvino"], "openvino"))


def _check_torch(spec: BackendSpec, gpu: Gpu | None, bundle: Bundle | None) -> Iterator[Finding]:
    if importlib.util.find_spec("torch") is None:  # The finding for the `export` extra says so.
        return
    cuda_extra = choose_cuda_extra(gpu)
    yield _probe(spec, None, reinstall_advice(["torch"], keeping_cuda_version("export", gpu)))
    if gpu:
        fix = (
            "pip uninstall -y torch, then run the command that https://pytorch.org/get-started gives "
            f"for CUDA {cuda_extra.removeprefix('cu')}."
        )
        finding = _probe(spec, gpu, fix)
        # A build for the CPU alone is enough for exporting, so it is no fault.
        yield finding if finding.status == "ok" else replace(finding, status="absent")


# A back end needs an entry here only if more can be said about mending its install than `_check_any` says.
CHECKS_WITH_ADVICE: dict[str, BackendCheck] = {
    "tensorrt": _check_tensorrt,
    "onnxruntime": _check_onnxruntime,
    "openvino": _check_openvino,
    "torch": _check_torch,
}
