"""Turns a back end, device and precision, each of which may be "auto", into a running back end."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace

from signrt.runtime.backends.contract import Backend, BackendConfig, Model
from signrt.runtime.backends.cuda.driver import NoGpuError, find_gpu
from signrt.runtime.backends.registry import BACKENDS, BackendSpec, DeviceKind, all_precisions, backends_for
from signrt.runtime.backends.self_check import WrongAnswersError, check_backend
from signrt.runtime.backends.trials import Trial
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import BackendError, InputError, OptionError

log = logging.getLogger(__name__)
PLACES: dict[DeviceKind, str] = {"gpu": "an NVIDIA GPU", "cpu": "the CPU"}


class ImpossibleChoiceError(BackendError, OptionError):
    """A back end, device and precision that go together on no machine."""


@dataclass(frozen=True)
class OpenedBackend:
    """A running back end, and what "auto" came to mean.

    Attributes:
        name: The back end's name in the table.
        precision: The precision that it runs in.
        backend: The loaded model.
        trials: How it did on the known answers, if they ran at this start.
    """

    name: str
    precision: str
    backend: Backend
    trials: tuple[Trial, ...] = ()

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
) -> OpenedBackend:
    """The first back end that starts and reproduces the model's known answers.

    With `recheck`, the answers run even if they have passed before, and a wrong one ends the search. The other
    arguments are those of `Recognizer`.

    Raises:
        BackendError: None could be used. The message says why, for each.
    """
    _check_choice("back end", name, BACKENDS)
    _check_choice("precision", precision, all_precisions())
    model.family.check_options(window, precision)
    failures: list[str] = []
    asked = BackendConfig(parse_device(device), precision, window, threads, recheck)
    for spec, config in _candidates(name, device, asked, model.family.gpu_precision, failures):
        try:
            opened = _open_checked(spec, model, config)
        except BackendError as error:
            failures.append(f"{spec.name} on the {'CPU' if config.gpu is None else 'GPU'}: {error}")
            if recheck and isinstance(error, WrongAnswersError):
                break
            continue
        for failure in failures:
            log.warning("Not using %s", failure)
        return opened
    raise BackendError("Cannot use " + "\nCannot use ".join(failures))


def recheck_backend(
    bundle: Bundle,
    *,
    backend: str = "auto",
    device: str = "auto",
    precision: str = "auto",
    window: int | None = None,
    threads: int | None = None,
) -> OpenedBackend:
    """Run a bundle's known answers now. The back end in the result is closed again."""
    if precision == "int8":
        bundle.graph("backbone", precision)  # Its absence has the more useful message.
    if bundle.find_answers(precision) is None:
        raise InputError(bundle.no_answers_message)
    opened = choose_backend(bundle, backend, device, precision, window, threads, recheck=True)
    opened.backend.close()
    return opened


def parse_device(device: str) -> int | None:
    """The CUDA device number that `device` means, or None for the CPU. "auto" means the first GPU."""
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d{1,4}))?", device)
    if match is None:
        raise OptionError(f"The device must be auto, cpu, cuda or cuda:N, not {device!r}.")
    return None if device == "cpu" else int(match[1] or 0)


def _check_choice(what: str, value: str, allowed: Iterable[str]) -> None:
    if value not in ("auto", *allowed):
        raise OptionError(f"The {what} must be auto or one of {', '.join(allowed)}, not {value!r}.")


def _candidates(
    name: str, device: str, asked: BackendConfig, usual_on_gpu: str, failures: list[str]
) -> Iterator[tuple[BackendSpec, BackendConfig]]:
    """The rows of the table that fit what was asked, GPU first. A GPU that is no use is added to `failures`."""

    def fitting(kind: DeviceKind, precision: str) -> list[BackendSpec]:
        return [
            spec for spec in backends_for(kind) if name in ("auto", spec.name) and spec.runs(kind, precision)
        ]

    gpu_precision = usual_on_gpu if asked.precision == "auto" else asked.precision
    cpu_precision = "fp32" if asked.precision == "auto" else asked.precision
    on_gpu = fitting("gpu", gpu_precision) if device != "cpu" else []
    on_cpu = fitting("cpu", cpu_precision) if device in ("auto", "cpu") else []
    if not on_gpu and not on_cpu:
        raise ImpossibleChoiceError(_why_nothing_fits(name, device, asked.precision))
    if on_gpu and asked.gpu is not None:
        try:
            find_gpu(asked.gpu)
        except BackendError as error:
            # That a machine has no GPU is worth saying only if nothing else can be tried.
            if not (on_cpu and isinstance(error, NoGpuError)):
                failures.append(f"the GPU: {error}")
        else:
            yield from ((spec, replace(asked, precision=gpu_precision)) for spec in on_gpu)
    if not on_cpu and device == "auto" and (refusal := _cpu_refusal(name, cpu_precision)):
        failures.append(f"{name} on the CPU: {refusal}")
    yield from ((spec, replace(asked, gpu=None, precision=cpu_precision)) for spec in on_cpu)


def _cpu_refusal(name: str, precision: str) -> str:
    support = BACKENDS[name].devices.get("cpu") if name in BACKENDS else None
    return support.refusals.get(precision, "") if support else ""


def _why_nothing_fits(name: str, device: str, precision: str) -> str:
    kind: DeviceKind = "cpu" if device == "cpu" else "gpu"
    if name in BACKENDS and device != "auto" and kind not in BACKENDS[name].devices:
        places = " and ".join(PLACES[other] for other in BACKENDS[name].devices)
        return f"{BACKENDS[name].title} runs only on {places}, and the device asked for is {device}."
    ways = [
        f"{spec.title} on {place}"
        for other, place in PLACES.items()
        for spec in backends_for(other)
        if spec.runs(other, precision)
    ]
    return _cpu_refusal(name, precision) or f"{precision.upper()} runs only with {' or '.join(ways)}."


def _open_checked(spec: BackendSpec, model: Model, config: BackendConfig) -> OpenedBackend:
    backend, source = spec.open(model, config)
    with ExitStack() as on_failure:
        on_failure.callback(backend.close)
        trials = check_backend(backend, config, source)
        on_failure.pop_all()
    return OpenedBackend(spec.name, config.precision, backend, tuple(trials))
