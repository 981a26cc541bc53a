"""Turns a back end, device and precision, each of which may be "auto", into a running back end."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

from signrt.runtime.backends.contract import Backend, Request
from signrt.runtime.backends.onnx_runtime import OnnxRuntimeBackend, import_onnxruntime
from signrt.runtime.backends.tensor_rt import open_tensorrt
from signrt.runtime.bundle import Bundle
from signrt.runtime.classify.families import gpu_precision
from signrt.runtime.errors import BackendError, InputError
from signrt.runtime.gpu.driver import NoGpuError, find_gpu
from signrt.runtime.gpu.tensorrt_api import import_tensorrt
from signrt.runtime.signature import PRECISIONS, SPELLER
from signrt.runtime.window import check_window

log = logging.getLogger(__name__)
GPU_BACKENDS = ("tensorrt", "torch", "onnxruntime")  # The first that works is used.
CPU_BACKENDS = ("onnxruntime", "torch")


@runtime_checkable
class Model(Protocol):
    """A bundle, or a checkpoint from `signrt.export.prepare`."""

    family: str

    def bundle(self, *precisions: str) -> Bundle: ...

    def open_torch(self, request: Request) -> Backend: ...


@dataclass(frozen=True)
class Choice:
    name: str
    precision: str
    backend: Backend

    def __str__(self) -> str:
        return f"{self.name} on {self.backend.device_name}, {self.precision}"


def choose_backend(
    model: Model, name: str, device: str, precision: str, window: int | None, threads: int | None
) -> Choice:
    _check_choice("back end", name, GPU_BACKENDS)
    _check_choice("precision", precision, (*PRECISIONS, "int8"))
    if window is not None:
        check_window(window)
    if model.family != SPELLER and (window is not None or precision == "int8"):
        raise InputError("Window mode and INT8 are for MiCT-RANet alone.")
    failures: list[str] = []
    asked = Request(None, precision, window, threads)
    for candidate, request in _candidates(name, device, asked, gpu_precision(model.family), failures):
        try:
            backend = _open(model, candidate, request)
        except BackendError as error:
            failures.append(f"{candidate} on the {'CPU' if request.gpu is None else 'GPU'}: {error}")
            continue
        for failure in failures:
            log.warning("Not using %s", failure)
        return Choice(candidate, request.precision, backend)
    raise BackendError("Cannot use " + "\nCannot use ".join(failures))


def _check_choice(what: str, value: str, allowed: tuple[str, ...]) -> None:
    if value not in ("auto", *allowed):
        raise InputError(f"The {what} must be auto or one of {', '.join(allowed)}, not {value!r}.")


def parse_device(device: str) -> int | None:
    """The CUDA device number that `device` means, or None for the CPU. "auto" means the first GPU."""
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d{1,4}))?", device)
    if match is None:
        raise InputError(f"The device must be auto, cpu, cuda or cuda:N, not {device!r}.")
    return None if device == "cpu" else int(match[1] or 0)


def _candidates(
    name: str, device: str, asked: Request, usual_on_gpu: str, failures: list[str]
) -> Iterator[tuple[str, Request]]:
    gpu = parse_device(device)
    if asked.precision == "int8":
        if name not in ("auto", "onnxruntime") or device not in ("auto", "cpu"):
            raise BackendError("INT8 runs only with ONNX Runtime on the CPU.")
        gpu, name = None, "onnxruntime"
    cpu_allowed = device in ("auto", "cpu") and name != "tensorrt"
    if gpu is None and not cpu_allowed:
        raise BackendError("TensorRT runs only on an NVIDIA GPU, and the device asked for is cpu.")
    if gpu is not None:
        try:
            find_gpu(gpu)
        except BackendError as error:
            if not (cpu_allowed and isinstance(error, NoGpuError)):
                failures.append(f"the GPU: {error}")
        else:
            precision = usual_on_gpu if asked.precision == "auto" else asked.precision
            request = replace(asked, gpu=gpu, precision=precision)
            yield from ((backend, request) for backend in GPU_BACKENDS if name in ("auto", backend))
    if cpu_allowed:
        request = replace(asked, precision="fp32" if asked.precision == "auto" else asked.precision)
        yield from ((backend, request) for backend in CPU_BACKENDS if name in ("auto", backend))


def _open(model: Model, name: str, request: Request) -> Backend:
    """Each library is imported first, so that a missing one costs no export."""
    if name == "torch":
        return model.open_torch(request)
    if name == "tensorrt":
        return open_tensorrt(import_tensorrt(), model.bundle(request.precision), request)
    return OnnxRuntimeBackend(import_onnxruntime(request), model.bundle(request.precision), request)
