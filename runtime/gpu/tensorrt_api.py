"""TensorRT and TensorRT-RTX behind one object, with their logged errors turned into exceptions."""

import importlib
import logging
from collections import deque
from functools import cache
from typing import Any

from signrt.runtime.errors import BackendError
from signrt.runtime.gpu.driver import OUT_OF_MEMORY_ADVICE

log = logging.getLogger(__name__)
RTX = "tensorrt_rtx"


class TensorRt:
    def __init__(self, module: Any) -> None:
        self.api = module
        self.is_rtx = hasattr(module, "ComputeCapability")
        self.name = "TensorRT-RTX" if self.is_rtx else "TensorRT"
        self.version: str = module.__version__
        if not self.is_rtx and int(self.version.partition(".")[0]) < 10:
            raise BackendError(f"TensorRT {self.version} is too old; signrt needs version 10 or later.")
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

    def run(self, context: Any, stream: int, name: str) -> None:
        self.errors.clear()
        # Some failures are only logged.
        self.check(context.execute_async_v3(stream) and not self.errors, f"run {name}")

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


def import_tensorrt(modules: tuple[str, ...] = ("tensorrt", RTX)) -> TensorRt:
    """The first of these modules that imports."""
    failures = []
    for name in modules:
        try:
            return _wrapped(importlib.import_module(name))
        except (ImportError, OSError) as error:
            failures.append(str(error))
    raise BackendError(
        f"TensorRT cannot be imported ({'; '.join(failures)}). "
        "Install signrt's `cu13` or `cu12` extra, and `tensorrt` too for a data-centre GPU."
    )
