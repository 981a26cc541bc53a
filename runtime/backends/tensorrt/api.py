"""TensorRT and TensorRT-RTX behind one object, with their logged errors turned into exceptions."""

import importlib
import logging
import re
from collections import deque
from contextlib import closing
from functools import cache
from typing import Any

from signrt.runtime.backends.cuda.driver import OUT_OF_MEMORY_ADVICE, Context, NoGpuError
from signrt.runtime.errors import BackendError

log = logging.getLogger(__name__)
RTX = "tensorrt_rtx"
# The oldest versions that signrt's extras allow.
OLDEST_TENSORRT = (10, 3)
OLDEST_RTX = (1, 7)


class TensorRt:
    """An imported `tensorrt` or `tensorrt_rtx`.

    Attributes:
        api: The module.
        is_rtx: Whether it is TensorRT-RTX.
        errors: The errors that it has logged since the last `check`.
    """

    def __init__(self, module: Any) -> None:
        self.api = module
        self.is_rtx = hasattr(module, "ComputeCapability")
        self.name = "TensorRT-RTX" if self.is_rtx else "TensorRT"
        self.version: str = module.__version__
        major, minor = OLDEST_RTX if self.is_rtx else OLDEST_TENSORRT
        if tuple(map(int, re.findall(r"\d+", self.version))) < (major, minor):
            raise BackendError(
                f"{self.name} {self.version} is too old; signrt needs version {major}.{minor} or later."
            )
        self.errors: deque[str] = deque(maxlen=4)
        errors = self.errors

        class Logger(module.ILogger):  # type: ignore[misc]
            def __init__(self) -> None:
                module.ILogger.__init__(self)

            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(module.ILogger.Severity.ERROR):
                    errors.append(message)
                log.debug("%s", message)

        self.logger = Logger()

    def construct(self, class_name: str) -> Any:
        """A Builder or a Runtime, or None: the bindings raise TypeError when TensorRT returns nothing."""
        try:
            return getattr(self.api, class_name)(self.logger)
        except TypeError:
            return None

    def check(self, result: Any, action: str) -> Any:
        """TensorRT reports failure by returning None or False, and gives the cause only to the logger."""
        causes = " ".join(self.errors)
        self.errors.clear()
        if result is None or result is False:
            advice = OUT_OF_MEMORY_ADVICE if "outofmemory" in causes.lower().replace(" ", "") else ""
            raise BackendError(f"{self.name} {self.version} could not {action}. {causes} {advice}".strip())
        return result


# TensorRT keeps the first logger that it is given for the life of the process.
_wrapped = cache(TensorRt)


def import_tensorrt(modules: tuple[str, ...] = ("tensorrt", RTX), gpu: int = 0) -> TensorRt:
    """The first of these modules that imports, is new enough, and starts on this GPU if there is one."""
    failures = []
    passed_over = []
    for name in modules:
        try:
            trt = _wrapped(importlib.import_module(name))
            if not trt.is_rtx:  # TensorRT-RTX starts without CUDA, so starting it would prove nothing.
                _check_that_it_starts(trt, gpu)
        except Exception as error:  # A broken install can raise anything, and must not hide a working one.
            failures.append(str(error))
            if not (isinstance(error, ModuleNotFoundError) and error.name == name):
                passed_over.append(f"`{name}`: {error}")
        else:
            for reason in passed_over:
                log.warning("Using %s, not %s", trt.name, reason)
            return trt
    raise BackendError(
        f"TensorRT cannot be imported or started ({'; '.join(failures)}). "
        "Install signrt's `cu13` or `cu12` extra. A data-centre GPU needs `tensorrt` or `tensorrt-cu12` too."
    )


def _check_that_it_starts(trt: TensorRt, gpu: int) -> None:
    """A build for a newer CUDA than the driver supports imports well, and fails only here."""
    try:
        context = Context(gpu)
    except NoGpuError:
        return
    with closing(context), context.current():
        trt.check(trt.construct("Runtime") is not None, "start")
