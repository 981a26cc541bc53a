"""Turns a back end, device and precision, each of which may be "auto", into a running back end."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

from signrt.runtime.backends.contract import Backend, Request
from signrt.runtime.backends.known_runs import Trial
from signrt.runtime.backends.onnx_runtime import OnnxRuntimeBackend, import_onnxruntime
from signrt.runtime.backends.self_check import AnswerSource, WrongAnswersError, check_backend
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
class Model(AnswerSource, Protocol):
    """A bundle, or a checkpoint from `signrt.export.prepare`."""

    family: str

    def bundle(self, *precisions: str) -> Bundle: ...

    def open_torch(self, request: Request) -> Backend: ...


@dataclass(frozen=True)
class Choice:
    name: str
    precision: str
    backend: Backend
    trials: tuple[Trial, ...] = ()  # Of the known answers, if they ran at this start.

    def __str__(self) -> str:
        return f"{self.name} on {self.backend.device_name}, {self.precision}"


def choose_backend(
    model: Model,
    name: str,
    device: str,
    precision: str,
    window: int | None,
    threads: int | None,
    recheck: bool = False,
) -> Choice:
    """The first back end that starts and reproduces the model's known answers.

    With `recheck`, the answers run even if they have passed before, and a wrong one ends the search.
    """
    _check_choice("back end", name, GPU_BACKENDS)
    _check_choice("precision", precision, (*PRECISIONS, "int8"))
    if window is not None:
        check_window(window)
    if model.family != SPELLER and (window is not None or precision == "int8"):
        raise InputError("Window mode and INT8 are for MiCT-RANet alone.")
    failures: list[str] = []
    asked = Request(None, precision, window, threads, recheck)
    for candidate, request in _candidates(name, device, asked, gpu_precision(model.family), failures):
        try:
            choice = _open_checked(model, candidate, request)
        except BackendError as error:
            failures.append(f"{candidate} on the {'CPU' if request.gpu is None else 'GPU'}: {error}")
            if recheck and isinstance(error, WrongAnswersError):
                break
            continue
        for failure in failures:
            log.warning("Not using %s", failure)
        return choice
    raise BackendError("Cannot use " + "\nCannot use ".join(failures))


def recheck_backend(
    bundle: Bundle,
    *,
    backend: str = "auto",
    device: str = "auto",
    precision: str = "auto",
    window: int | None = None,
    threads: int | None = None,
) -> Choice:
    """Run a bundle's known answers now. The back end in the result is closed again."""
    if precision == "int8":
        bundle.graph("backbone", precision)  # Its absence has the more useful message.
    if bundle.find_answers(precision) is None:
        raise InputError(bundle.no_answers_message)
    choice = choose_backend(bundle, backend, device, precision, window, threads, recheck=True)
    choice.backend.close()
    return choice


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


def _open_checked(model: Model, name: str, request: Request) -> Choice:
    backend, source = _open(model, name, request)
    with ExitStack() as on_failure:
        on_failure.callback(backend.close)
        trials = check_backend(backend, request, source)
        on_failure.pop_all()
    return Choice(name, request.precision, backend, tuple(trials))


def _open(model: Model, name: str, request: Request) -> tuple[Backend, AnswerSource]:
    """Each library is imported first, so that a missing one costs no export."""
    if name == "torch":
        return model.open_torch(request), model
    if name == "tensorrt":
        trt = import_tensorrt(gpu=request.gpu or 0)
        bundle = model.bundle(request.precision)
        return open_tensorrt(trt, bundle, request), bundle
    ort = import_onnxruntime(request)
    bundle = model.bundle(request.precision)
    return OnnxRuntimeBackend(ort, bundle, request), bundle
