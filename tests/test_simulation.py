"""The simulation offers nothing that NVIDIA's real modules lack."""

import enum
import inspect
import re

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
    assert len(classes) == 16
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


def test_torch_graph_capture_signature():
    assert {"pool", "capture_error_mode"} <= set(parameters(torch.cuda.CUDAGraph.capture_begin))
