"""Gives a whole process, such as a Ray worker, the simulated GPU."""

import importlib
import sys

from tests.simulation.driver import SimulatedDriver
from tests.simulation.tensorrt import Simulation


def install():
    # PyTorch imports this, and it can be imported only beside the real driver module.
    importlib.import_module("cuda.bindings.runtime")
    simulation = Simulation(SimulatedDriver())
    sys.modules["cuda.bindings.driver"] = simulation.driver.module()
    sys.modules.update(tensorrt=None, tensorrt_rtx=simulation.module())
