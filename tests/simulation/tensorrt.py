"""Stands in for `tensorrt_rtx` or `tensorrt`. An engine is its ONNX graph, run on the CPU.

Classes have the real ones' names and offer only what signrt uses; a test checks them against the real module.

Each rule names its source. ERRORS are TensorRT-RTX's own texts, which a test finds in the real library. "Docstring"
means that of the real method. A rule marked "ours" is signrt's own policy.
"""

import enum
import json
import math
import weakref
from collections import Counter
from functools import lru_cache
from pathlib import Path
from types import ModuleType

import numpy as np

from signrt.runtime.backends.contract import BackendConfig
from signrt.runtime.backends.onnxruntime import import_onnxruntime, open_session
from tests.simulation.driver import CaptureInvalidated, poison

DTYPES = {"float": np.float32, "float16": np.float16, "uint8": np.uint8, "int32": np.int32}
RTX_ONLY = ("ComputeCapability", "CudaGraphStrategy", "DynamicShapesKernelSpecializationStrategy")
ERRORS = {
    "strategy": "Engine was built with BuilderFlag::kREQUIRE_USER_ALLOCATION. Execution context creation "
    "requires ExecutionContextAllocationStrategy::kUSER_MANAGED allocation strategy.",
    "not user-managed": "Context not created with user managed device memory, cannot set buffer",
    "null memory": "setDeviceMemoryV2: Cannot set memory to nullptr.",
    "small memory": "setDeviceMemoryV2: The provided memory size is too small.",
    "unaligned memory": "setDeviceMemory: memory must be aligned on",
    "no memory": "IExecutionContext::setDeviceMemoryV2 should be called before enqueue/execute.",
    "unaligned tensor": "The provided address must be aligned to",
    "no address": "Address is not set for input tensor",
    "not capturable": "The CUDA stream is in capturing mode, but this TRT engine is not stream capturable.",
    "own capture": "Consider turning off RTX Cudagraphs capture if capturing the stream externally.",
    "wrong GPU": "The engine cannot run on this GPU",
    "old driver": "CUDA initialization failure with error:",
    "target index": "Index of compute capability is not in a valid range.",
    "no context": "This can happen if there is no active CUDA context.",
}

ExecutionContextAllocationStrategy = enum.Enum("ExecutionContextAllocationStrategy", "STATIC USER_MANAGED")
BuilderFlag = enum.Enum("BuilderFlag", "TF32 REQUIRE_USER_ALLOCATION")
ComputeCapability = enum.Enum("ComputeCapability", "CURRENT SM75 SM80 SM86 SM89 SM120 SM121")
CudaGraphStrategy = enum.Enum("CudaGraphStrategy", "DISABLED")
DynamicShapesKernelSpecializationStrategy = enum.Enum("DynamicShapesKernelSpecializationStrategy", "EAGER")
NetworkDefinitionCreationFlag = enum.IntEnum("NetworkDefinitionCreationFlag", {"STRONGLY_TYPED": 0})


@lru_cache(maxsize=4)
def session(graph):
    request = BackendConfig(None, "fp32")
    return open_session(import_onnxruntime(request), Path(graph), request)


class Simulation:
    """The state that one simulated library shares. `faults` names the calls that fail."""

    def __init__(self, driver, rtx=True, version=None):
        self.driver = driver
        self.rtx = rtx
        self.version = version or ("1.7.0" if rtx else "10.13.0")
        self.faults = set()
        self.calls = Counter()
        self.live = weakref.WeakSet()
        self.logger = None

    def refuse(self, rule):
        self.logger.log(ILogger.Severity.ERROR, ERRORS[rule])

    def start(self, created, logger):
        """The "start" fault stands for a library that needs a newer driver."""
        self.logger = logger
        if not self.rtx:  # TensorRT-RTX's Builder and Runtime can be seen to start without a GPU.
            self.driver.require_context()
        if "start" in self.faults:
            self.refuse("old driver")
            raise TypeError("pybind11::init(): factory function returned nullptr")
        self.live.add(created)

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
        names = (
            "ILogger",
            "OnnxParser",
            "BuilderFlag",
            "NetworkDefinitionCreationFlag",
            "ExecutionContextAllocationStrategy",
        )
        for name in names + (RTX_ONLY if self.rtx else ()):
            setattr(module, name, globals()[name])
        return module


class ILogger:
    Severity = enum.IntEnum("Severity", {"INTERNAL_ERROR": 0, "ERROR": 1, "WARNING": 2})


class ITensor:
    __slots__ = ("name", "shape")

    def __init__(self, name, shape):
        self.name = name
        self.shape = shape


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


class IOptimizationProfile:
    def set_shape(self, input, min, opt, max):
        self._ranges = {input: (min, max)}


class IBuilderConfig:
    __slots__ = ("_capability", "_flags", "_ranges", "max_aux_streams", "num_compute_capabilities")

    def __init__(self):
        self._flags = {BuilderFlag.TF32}
        self._capability = None  # BuilderFlag's docstring: on by default.
        self._ranges = {}

    def add_optimization_profile(self, profile):
        self._ranges = profile._ranges
        return 0

    def set_flag(self, flag):
        self._flags.add(flag)

    def clear_flag(self, flag):
        self._flags.discard(flag)

    def set_compute_capability(self, compute_capability, index):
        self._capability = compute_capability
        return index < self.num_compute_capabilities  # ERRORS["target index"]


class Builder:
    def __init__(self, simulation, logger):
        self._simulation = simulation
        simulation.start(self, logger)

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def create_network(self, flags):
        # Ours: the graph's types decide the precision.
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        simulation = self._simulation
        assert BuilderFlag.TF32 not in config._flags  # Ours: TF32 would pass for FP32.
        user_allocation = BuilderFlag.REQUIRE_USER_ALLOCATION in config._flags
        assert user_allocation == simulation.rtx  # Ours, and only TensorRT-RTX has the flag.
        assert simulation.rtx or config._capability is None  # Only TensorRT-RTX has named targets.
        if simulation.fails("build_serialized_network"):
            return None
        target = config._capability.name if config._capability else "AMPERE" if simulation.rtx else "CURRENT"
        if target == "CURRENT":
            target = f"SM{simulation.driver.capability}"
        ranges = {tensor.name: (tensor.shape, tensor.shape) for tensor in network._inputs} | config._ranges
        shapes = {name: [int(size) for size in most] for name, (_, most) in ranges.items()}
        fields = {"graph": network._graph, "shapes": shapes, "version": simulation.version, "target": target}
        fields["least"] = {name: least for name, (least, _) in config._ranges.items()}
        fields["user_allocation"] = user_allocation
        return json.dumps(fields).encode()


class Runtime:
    def __init__(self, simulation, logger):
        self._simulation = simulation
        simulation.start(self, logger)

    def deserialize_cuda_engine(self, serialized_engine):
        simulation = self._simulation
        fields = json.loads(serialized_engine)
        simulation.driver.require_context()
        capability = simulation.driver.capability
        runs_here = fields["target"] == f"SM{capability}" or (
            fields["target"] == "AMPERE" and capability >= 80
        )
        # Developer Guide, "Version Compatibility": by default, only the version that built an engine loads it.
        if simulation.fails("deserialize_cuda_engine") or fields["version"] != simulation.version:
            return None
        if not runs_here:
            return simulation.refuse("wrong GPU")
        return ICudaEngine(simulation, fields)


class IRuntimeCache:
    def __init__(self, simulation):
        self._simulation = simulation

    def serialize(self):
        self._simulation.driver.require_context()  # ERRORS["no context"]
        return None if self._simulation.fails("serialize") else b"kernels"

    def deserialize(self, blob):
        self._simulation.driver.require_context()  # Docstring: "A current CUDA context must be present".
        return not self._simulation.fails("deserialize") and blob == b"kernels"


class IRuntimeConfig:
    __slots__ = (
        "_simulation",
        "_strategy",
        "cuda_graph_strategy",
        "dynamic_shapes_kernel_specialization_strategy",
    )

    def __init__(self, simulation):
        self._simulation = simulation
        self._strategy = ExecutionContextAllocationStrategy.STATIC

    def set_execution_context_allocation_strategy(self, strategy):
        self._strategy = strategy

    def create_runtime_cache(self):
        return None if self._simulation.fails("create_runtime_cache") else IRuntimeCache(self._simulation)

    def set_runtime_cache(self, cache):
        return not self._simulation.fails("set_runtime_cache")


class ICudaEngine:
    def __init__(self, simulation, fields):
        self._simulation = simulation
        self._session = session(fields["graph"])
        self._fields = fields
        simulation.live.add(self)
        self._inputs = {tensor.name: tensor for tensor in self._session.get_inputs()}
        self._outputs = {tensor.name: tensor for tensor in self._session.get_outputs()}
        self._sizes = self._named_sizes(fields["shapes"])

    def _named_sizes(self, shapes):
        """ONNX's IR specification: dimensions with one name have one size."""
        sizes = {}
        for name, tensor in self._inputs.items():
            for size, given in zip(tensor.shape, shapes[name], strict=True):
                assert sizes.setdefault(size, given) == given
        return sizes

    def _shape(self, name, sizes):
        return tuple(sizes.get(size, size) for size in (self._inputs | self._outputs)[name].shape)

    @property
    def device_memory_size_v2(self):
        """Any size would do that grows with the chunk."""
        return sum(math.prod(shape) for shape in self._fields["shapes"].values()) // 16

    def get_tensor_shape(self, name):
        return self._shape(name, self._sizes)

    def get_tensor_dtype(self, name):
        return (self._inputs | self._outputs)[name].type.removeprefix("tensor(").removesuffix(")")

    def create_runtime_config(self):
        assert self._simulation.rtx  # Ours: early versions of TensorRT 10 have none.
        return None if self._simulation.fails("create_runtime_config") else IRuntimeConfig(self._simulation)

    def create_execution_context(self, runtime_config=ExecutionContextAllocationStrategy.STATIC):
        """Docstring: it takes a runtime configuration or a strategy, and the default is STATIC."""
        simulation = self._simulation
        simulation.driver.require_context()
        strategy = runtime_config
        if isinstance(runtime_config, IRuntimeConfig):
            strategy = runtime_config._strategy
        user_managed = strategy == ExecutionContextAllocationStrategy.USER_MANAGED
        if self._fields["user_allocation"] and not user_managed:
            return simulation.refuse("strategy")
        if isinstance(runtime_config, IRuntimeConfig):
            assert runtime_config.cuda_graph_strategy == CudaGraphStrategy.DISABLED, ERRORS["own capture"]
        return None if simulation.fails("create_execution_context") else IExecutionContext(self, user_managed)


class IExecutionContext:
    def __init__(self, engine, user_managed):
        self._engine = engine
        self._simulation = engine._simulation
        self._addresses = {}
        self._enqueued = False
        self._captured = False
        self._user_managed = user_managed
        self._scratch = None
        self._stream = None
        self._sizes = None if engine._fields["least"] else engine._sizes
        self._simulation.live.add(self)

    def _check_not_captured(self):
        # Developer Guide, "CUDA Graphs": a graph holds its context's addresses and activation memory.
        assert not self._captured, "a captured graph is undefined once its context changes"

    def set_device_memory(self, memory, size):
        """Docstring: it returns None whatever happens."""
        simulation = self._simulation
        self._check_not_captured()
        if not self._user_managed:
            simulation.refuse("not user-managed")
        elif size < self._engine.device_memory_size_v2:
            simulation.refuse("small memory")
        elif size and not memory:
            simulation.refuse("null memory")
        elif memory % 256:  # Docstring: "256-byte aligned device memory".
            simulation.refuse("unaligned memory")
        elif not simulation.fails("set_device_memory"):
            self._scratch = (memory, size)

    def set_input_shape(self, name, shape):
        """Docstring: a shape outside the optimisation profile is refused."""
        fields = self._engine._fields
        if not all(
            np.less_equal(fields["least"][name], shape) & np.less_equal(shape, fields["shapes"][name])
        ):
            return False
        self._sizes = self._engine._named_sizes({name: shape})
        return True

    def set_tensor_address(self, name, memory):
        self._check_not_captured()
        if memory % 256:  # NvInferRuntime.h, setTensorAddress: "at least 256-byte alignment".
            self._simulation.refuse("unaligned tensor")
            return False
        self._addresses[name] = memory
        return not self._simulation.fails("set_tensor_address")

    def is_stream_capturable(self, stream):
        assert self._simulation.rtx  # Only TensorRT-RTX has it.
        return "is_stream_capturable" not in self._simulation.faults

    def _tensors(self):
        tensors = {}
        for name, address in self._addresses.items():
            shape = self._engine._shape(name, self._sizes)
            dtype = np.dtype(DTYPES[self._engine.get_tensor_dtype(name)])
            view = self._simulation.driver.view(address, math.prod(shape) * dtype.itemsize)
            # Ours: nothing promises that an engine reads an input before it writes an output.
            assert not any(np.may_share_memory(view, other) for other in tensors.values()), f"{name} overlaps"
            tensors[name] = view.view(dtype).reshape(shape)
        return tensors

    def _streams_sharing_scratch(self):
        contexts = [other for other in self._simulation.live if isinstance(other, IExecutionContext)]
        in_use = [other for other in contexts if other._scratch and other._stream]
        return {other._stream for other in in_use if self._scratch and other._scratch[0] == self._scratch[0]}

    def _broken_rule(self, stream):
        engine = self._engine
        if self._addresses.keys() != (engine._inputs | engine._outputs).keys():
            return "no address"
        if self._user_managed and self._scratch is None and engine.device_memory_size_v2:
            return "no memory"
        if self._simulation.driver.is_capturing(stream) and "is_stream_capturable" in self._simulation.faults:
            return "not capturable"
        return None

    def execute_async_v3(self, stream_handle):
        simulation = self._simulation
        engine = self._engine
        scratch = self._scratch
        driver = simulation.driver
        driver.require_context()
        if rule := self._broken_rule(stream_handle):
            simulation.refuse(rule)
            return False
        assert self._sizes is not None, "an input's shape is not set"  # NVIDIA's apiUsage sample checks it.
        self._stream = stream_handle
        # set_device_memory's docstring forbids "using the same memory for a parallel execution context".
        assert self._streams_sharing_scratch() <= {stream_handle}, "two streams share activation memory"
        if driver.is_capturing(stream_handle):
            assert self._enqueued, "capture needs one enqueue beforehand"  # Developer Guide, "CUDA Graphs".
            self._captured = True
        self._enqueued = True
        simulation.fails("only_logged")
        if simulation.fails("execute_async_v3"):
            return False
        graph = engine._session
        tensors = self._tensors()
        alive = weakref.ref(self)
        inputs = list(engine._inputs)
        outputs = list(engine._outputs)

        def run():
            # Docstring: releasing what a run uses, before the stream is synchronised, is undefined.
            assert alive() is not None, "a context was destroyed under queued work"
            if scratch:
                poison(driver.view(*scratch))
            for name, value in zip(outputs, graph.run(outputs, {n: tensors[n] for n in inputs}), strict=True):
                tensors[name][...] = value

        try:
            driver.enqueue(stream_handle, run)
        except CaptureInvalidated as error:  # NVIDIA's TensorRT issue 4376 shows it returning False.
            simulation.logger.log(ILogger.Severity.ERROR, f"Cuda Runtime ({error})")
            return False
        return True
