"""Stands in for `tensorrt_rtx` or `tensorrt`. An engine is its ONNX graph, run on the CPU.

Classes have the real ones' names and offer only what signrt uses; a test checks them against the real module.
"""

import enum
import json
import weakref
from collections import Counter
from functools import lru_cache
from pathlib import Path
from types import ModuleType

import numpy as np

from signrt.runtime.backends.contract import Request
from signrt.runtime.backends.onnx_runtime import import_onnxruntime, open_session

DTYPES = {"float": np.float32, "float16": np.float16, "uint8": np.uint8, "int32": np.int32}
RTX_ONLY = ("ComputeCapability", "CudaGraphStrategy", "DynamicShapesKernelSpecializationStrategy")

BuilderFlag = enum.Enum("BuilderFlag", "TF32 REQUIRE_USER_ALLOCATION")
ComputeCapability = enum.Enum("ComputeCapability", "CURRENT SM75 SM80 SM86 SM89 SM120 SM121")
CudaGraphStrategy = enum.Enum("CudaGraphStrategy", "DISABLED")
DynamicShapesKernelSpecializationStrategy = enum.Enum("DynamicShapesKernelSpecializationStrategy", "EAGER")
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 0})


@lru_cache(maxsize=4)
def session(graph):
    request = Request(None, "fp32")
    return open_session(import_onnxruntime(request), Path(graph), request)


class Simulation:
    """The state that one simulated library shares. `faults` names the calls that fail."""

    def __init__(self, driver, rtx=True, version=None):
        self.driver, self.rtx, self.version = driver, rtx, version or ("1.7.0" if rtx else "10.13.0")
        self.faults, self.calls, self.live = set(), Counter(), weakref.WeakSet()
        self.logger = None

    def fails(self, call):
        self.calls[call] += 1
        if call in self.faults:
            self.logger.log(ILogger.Severity.ERROR, f"simulated fault in {call}")
        return call in self.faults

    def module(self):
        module = ModuleType("simulated_tensorrt")
        module.__version__ = self.version
        module.Builder = lambda logger: Builder(self, logger)
        module.Runtime = lambda logger: Runtime(self, logger)
        module.nptype = DTYPES.__getitem__
        names = ("ILogger", "OnnxParser", "BuilderFlag", "NetworkDefinitionCreationFlag")
        for name in names + (RTX_ONLY if self.rtx else ()):
            setattr(module, name, globals()[name])
        return module


class ILogger:
    Severity = enum.IntEnum("Severity", {"INTERNAL_ERROR": 0, "ERROR": 1, "WARNING": 2})


class ITensor:
    __slots__ = ("name", "shape")

    def __init__(self, name, shape):
        self.name, self.shape = name, shape


class INetworkDefinition:
    __slots__ = ("_graph", "_inputs", "num_inputs")

    def get_input(self, index):
        return self._inputs[index]


class OnnxParser:
    num_errors = 0

    def __init__(self, network, logger):
        self._network = network

    def parse_from_file(self, model):
        network = self._network
        network._graph = model
        network._inputs = [ITensor(tensor.name, tensor.shape) for tensor in session(model).get_inputs()]
        network.num_inputs = len(network._inputs)
        return True


class IBuilderConfig:
    __slots__ = ("_capability", "_flags", "max_aux_streams", "num_compute_capabilities")

    def __init__(self):
        self._flags, self._capability = {BuilderFlag.TF32}, None

    def set_flag(self, flag):
        self._flags.add(flag)

    def clear_flag(self, flag):
        self._flags.discard(flag)

    def set_compute_capability(self, compute_capability, index):
        self._capability = compute_capability
        return index < self.num_compute_capabilities


class Builder:
    def __init__(self, simulation, logger):
        self._simulation, simulation.logger = simulation, logger
        if not simulation.rtx:
            simulation.driver.require_context()

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        simulation = self._simulation
        assert BuilderFlag.TF32 not in config._flags
        assert (BuilderFlag.REQUIRE_USER_ALLOCATION in config._flags) == simulation.rtx
        assert simulation.rtx or config._capability is None
        if simulation.fails("build_serialized_network"):
            return None
        target = config._capability.name if config._capability else "AMPERE" if simulation.rtx else "CURRENT"
        if target == "CURRENT":
            target = f"SM{simulation.driver.capability}"
        shapes = {tensor.name: [int(size) for size in tensor.shape] for tensor in network._inputs}
        fields = {"graph": network._graph, "shapes": shapes, "version": simulation.version, "target": target}
        return json.dumps(fields).encode()


class Runtime:
    def __init__(self, simulation, logger):
        self._simulation, simulation.logger = simulation, logger
        simulation.live.add(self)

    def deserialize_cuda_engine(self, serialized_engine):
        simulation, fields = self._simulation, json.loads(serialized_engine)
        simulation.driver.require_context()
        capability = simulation.driver.capability
        runs_here = fields["target"] == f"SM{capability}" or (
            fields["target"] == "AMPERE" and capability >= 80
        )
        if (
            simulation.fails("deserialize_cuda_engine")
            or fields["version"] != simulation.version
            or not runs_here
        ):
            return None
        return ICudaEngine(simulation, fields["graph"], fields["shapes"])


class IRuntimeCache:
    def __init__(self, simulation):
        self._simulation = simulation

    def serialize(self):
        return b"kernels"

    def deserialize(self, blob):
        return not self._simulation.fails("deserialize") and blob == b"kernels"


class IRuntimeConfig:
    __slots__ = ("_simulation", "cuda_graph_strategy", "dynamic_shapes_kernel_specialization_strategy")

    def __init__(self, simulation):
        self._simulation = simulation

    def create_runtime_cache(self):
        return None if self._simulation.fails("create_runtime_cache") else IRuntimeCache(self._simulation)

    def set_runtime_cache(self, cache):
        return not self._simulation.fails("set_runtime_cache")


class ICudaEngine:
    def __init__(self, simulation, graph, shapes):
        self._simulation, self._session = simulation, session(graph)
        simulation.live.add(self)
        self._inputs = {tensor.name: tensor for tensor in self._session.get_inputs()}
        self._outputs = {tensor.name: tensor for tensor in self._session.get_outputs()}
        self._sizes = {}
        for name, tensor in self._inputs.items():
            for size, given in zip(tensor.shape, shapes[name], strict=True):
                assert self._sizes.setdefault(size, given) == given

    def get_tensor_shape(self, name):
        return tuple(self._sizes.get(size, size) for size in (self._inputs | self._outputs)[name].shape)

    def get_tensor_dtype(self, name):
        return (self._inputs | self._outputs)[name].type.removeprefix("tensor(").removesuffix(")")

    def create_runtime_config(self):
        assert self._simulation.rtx
        return None if self._simulation.fails("create_runtime_config") else IRuntimeConfig(self._simulation)

    def create_execution_context(self, runtime_config=None):
        self._simulation.driver.require_context()
        return None if self._simulation.fails("create_execution_context") else IExecutionContext(self)


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._simulation = engine, engine._simulation
        self._tensors, self._enqueued, self._captured = {}, False, False
        self._simulation.live.add(self)

    def set_tensor_address(self, name, memory):
        assert not self._captured, "a captured graph is undefined once its context changes"
        assert memory % 256 == 0, f"{name} is not aligned"
        shape, dtype = (
            self._engine.get_tensor_shape(name),
            np.dtype(DTYPES[self._engine.get_tensor_dtype(name)]),
        )
        view = self._simulation.driver.view(memory, int(np.prod(shape)) * dtype.itemsize)
        assert not any(np.shares_memory(view, other) for other in self._tensors.values()), f"{name} overlaps"
        self._tensors[name] = view.view(dtype).reshape(shape)
        return not self._simulation.fails("set_tensor_address")

    def is_stream_capturable(self, stream):
        assert self._simulation.rtx
        return "is_stream_capturable" not in self._simulation.faults

    def execute_async_v3(self, stream_handle):
        simulation, tensors, engine = self._simulation, self._tensors, self._engine
        simulation.driver.require_context()
        assert tensors.keys() == (engine._inputs | engine._outputs).keys(), "a tensor has no address"
        if simulation.driver.is_capturing(stream_handle):
            assert self._enqueued, "capture needs one enqueue beforehand"
            assert "is_stream_capturable" not in simulation.faults
            self._captured = True
        self._enqueued = True
        simulation.fails("only_logged")
        if simulation.fails("execute_async_v3"):
            return False
        graph, inputs, outputs, alive = (
            engine._session,
            list(engine._inputs),
            list(engine._outputs),
            weakref.ref(self),
        )

        def run():
            assert alive() is not None, "a context was destroyed under queued work"
            for name, value in zip(outputs, graph.run(outputs, {n: tensors[n] for n in inputs}), strict=True):
                tensors[name][...] = value

        simulation.driver.enqueue(stream_handle, run)
        return True
