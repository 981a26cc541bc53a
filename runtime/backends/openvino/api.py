"""Imports OpenVINO without its telemetry, and compiles graphs with it."""

import importlib
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from numpy.typing import NDArray

from signrt.runtime.errors import BackendError

# `import openvino` also imports its model converter if it can. That import sends a usage event to Google
# Analytics and writes an identifier under the home folder. Nothing else in OpenVINO loads the telemetry package.
CONVERTER = "openvino.tools.ovc"
NO_BF16 = (
    "This processor has no BF16 instructions. They came with AMD's Zen 4 and Intel's Cooper Lake and "
    "Sapphire Rapids Xeons. Use --precision fp32 or int8."
)
_import_lock = threading.Lock()


def import_openvino() -> Any:
    """The module, imported so that its telemetry is never loaded. One that is imported already is left alone."""
    try:
        with _import_lock:
            if "openvino" not in sys.modules:
                _import_without_converter()
            return importlib.import_module("openvino")
    except ImportError as error:
        raise BackendError(
            f"OpenVINO cannot be imported ({error}). Install signrt's `openvino` extra."
        ) from error


def _import_without_converter() -> None:
    sys.modules[CONVERTER] = None  # type: ignore[assignment]  # This makes importing it an ImportError.
    try:
        module = importlib.import_module("openvino")
    finally:
        del sys.modules[CONVERTER]
    vars(module).setdefault("__getattr__", _converter_on_demand)


def _converter_on_demand(name: str) -> Any:
    """Keeps `openvino.convert_model` working for the program that signrt is part of. signrt never calls it."""
    if name != "convert_model":
        raise AttributeError(f"module 'openvino' has no attribute {name!r}")
    return importlib.import_module(CONVERTER).convert_model


@contextmanager
def reported() -> Iterator[None]:
    """Turn OpenVINO's errors into BackendErrors."""
    try:
        yield
    except RuntimeError as error:
        raise BackendError(f"OpenVINO failed: {str(error).strip()}") from error


@cache
def _core(ov: Any) -> Any:
    return ov.Core()


def check_precision(ov: Any, precision: str) -> None:
    """Refuse BF16 on a processor that lacks it, where OpenVINO would emulate it slowly or compute in FP32."""
    with reported():
        if precision == "bf16" and "BF16" not in _core(ov).get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
            raise BackendError(NO_BF16)


def read_graph(ov: Any, source: Any) -> Any:
    """An `openvino.Model` from the path, or the bytes, of an ONNX file."""
    with reported():
        return _core(ov).read_model(source)


class CompiledGraph:
    """A graph that is compiled for the CPU, and that any thread may run.

    Threads take turns with one request. OpenVINO would run several requests in turn too, as each inference
    has all the threads, and each request would keep buffers of its own.

    Args:
        ov: The module that `import_openvino` returned.
        graph: What `read_graph` returned.
        precision: "bf16", or any other for the graph's own types. None leaves the choice to OpenVINO, which
            takes BF16 where the processor has it.
        threads: How many threads one inference uses. None leaves that to OpenVINO too.
    """

    def __init__(self, ov: Any, graph: Any, precision: str | None, threads: int | None) -> None:
        # Pinning would put the threads of every process on the same first cores.
        properties: dict[str, Any] = {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
        if precision is not None:
            properties["INFERENCE_PRECISION_HINT"] = "bf16" if precision == "bf16" else "f32"
        if threads is not None:
            properties["INFERENCE_NUM_THREADS"] = threads
        with reported():
            self._request = _core(ov).compile_model(graph, "CPU", properties).create_infer_request()
        self._lock = threading.Lock()

    def run(self, inputs: Sequence[NDArray[Any]]) -> tuple[NDArray[Any], ...]:
        """The outputs, which are the caller's to keep. They and the `inputs` are in the graph's order."""
        with self._lock, reported():
            return tuple(self._request.infer(list(inputs), share_inputs=True).to_tuple())
