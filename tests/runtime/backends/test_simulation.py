"""The simulation offers nothing that NVIDIA's real modules lack."""

import enum
import inspect
import mmap
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch

from signrt.runtime import Recognizer

real_driver = pytest.importorskip("cuda.bindings.driver")
from tests.simulation import tensorrt  # noqa: E402
from tests.simulation.driver import SimulatedDriver  # noqa: E402


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


@pytest.mark.parametrize("name", SimulatedDriver.functions())
def test_driver_signatures(name):
    assert parameters(getattr(SimulatedDriver, name)) == parameters(getattr(real_driver, name))


def test_the_real_bindings_accept_our_arguments(simulate, bundle, clip):
    """They convert arguments, raising TypeError for wrong ones, before they look for the driver."""
    try:
        real_driver.cuDriverGetVersion()
    except RuntimeError:
        pass
    else:
        pytest.skip("simulated addresses must not reach a real driver")
    driver = simulate().driver
    with Recognizer(bundle) as recognizer:
        recognizer.transcribe(clip)
    assert sorted(driver.examples) == sorted(SimulatedDriver.functions())
    for name, arguments in driver.examples.items():
        with pytest.raises(RuntimeError, match=r"(?i)cuda"):
            getattr(real_driver, name)(*arguments)


def test_tensorrt_names_and_signatures(tensorrt_rtx):
    classes = {
        name: value
        for name, value in vars(tensorrt).items()
        if inspect.isclass(value) and value.__module__ == tensorrt.__name__ and name != "Simulation"
    }
    assert len(classes) == 18
    for name, simulated in classes.items():
        real = getattr(tensorrt_rtx, name)
        members = simulated.__members__ if issubclass(simulated, enum.Enum) else vars(simulated)
        for member, value in members.items():
            if member.startswith("_"):
                continue
            assert hasattr(real, member), f"{name}.{member}"
            if inspect.isfunction(value):
                overloads = re.findall(rf"{member}\(self: (.*)\) ->", getattr(real, member).__doc__)
                assert parameters(value) in [re.findall(r", (\w+): ", overload) for overload in overloads], (
                    member
                )
    for name, value in tensorrt.ILogger.Severity.__members__.items():
        assert int(getattr(tensorrt_rtx.ILogger.Severity, name)) == value


def test_the_rules_quote_the_real_library(tensorrt_rtx):
    folder = Path(import_module("tensorrt_rtx_libs").__file__).parent
    library = max(folder.iterdir(), key=lambda path: path.stat().st_size)
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        assert [text for text in tensorrt.ERRORS.values() if content.find(text.encode()) < 0] == []


def test_new_memory_is_neither_a_number_nor_an_index():
    driver = SimulatedDriver()
    memory = driver.view(int(driver.cuMemAlloc(8)), 8)
    assert np.isnan(memory.view(np.float16)).all()
    assert np.isnan(memory.view(np.float32)).all()
    assert (memory.view(np.int32) > 1e9).all()


def test_torch_graph_capture_signature():
    assert {"pool", "capture_error_mode"} <= set(parameters(torch.cuda.CUDAGraph.capture_begin))
