"""A stand-in for ONNX Runtime's CUDA provider. The real CPU provider does the arithmetic.

Its rules, and their sources in ONNX Runtime:

1. A convolution is planned again whenever its input's shape differs from that of the run before, even if
   the session has seen that shape earlier: `Conv::UpdateState` in core/providers/cuda/nn/conv.cc compares
   with `last_x_dims` alone. ONNX Runtime's issue 23006 reports the cost, for five shapes that take turns.
2. With `use_tf32` off, no convolution uses the tensor cores, whatever its type: `CreateCudnnFeExecutionPlan`
   in the same file deselects `TENSOR_CORE`. The option is on by default (the CUDA provider's manual).
3. An output stays on the device only if it is bound there, and an address is given together with the
   device that it belongs to ("I/O Binding" in the manual, and the docstrings of `IOBinding`).
4. `preload_dlls` prints to standard output (its source, in onnxruntime/__init__.py).
"""

import weakref

import onnxruntime

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"


class SimulatedCudaProvider:
    """Stands in for the `onnxruntime` module. What it does not define is the real module's."""

    def __init__(self):
        self.sessions = []
        self.device_values = weakref.WeakSet()
        provider = self

        class OrtValue:
            @staticmethod
            def ortvalue_from_numpy(numpy_obj, /, device_type="cpu", device_id=0):
                real = onnxruntime.OrtValue.ortvalue_from_numpy(numpy_obj.copy())
                return provider.place(real, device_type)

        self.OrtValue = OrtValue

    def __getattr__(self, name):
        return getattr(onnxruntime, name)

    def get_available_providers(self):
        return [CUDA, CPU]

    def preload_dlls(self):
        print("Skip loading CUDA and cuDNN DLLs since torch is imported.")  # Rule 4.

    def InferenceSession(self, path, options, providers, **keywords):
        real = onnxruntime.InferenceSession(path, options, [CPU], **keywords)
        if providers == [CPU]:
            return real
        ((name, cuda_options),) = providers
        assert name == CUDA
        self.sessions.append(Session(self, real, cuda_options))
        return self.sessions[-1]

    def place(self, real, device_type):
        if device_type == "cpu":
            return real
        value = DeviceValue(real)
        self.device_values.add(value)
        return value

    def is_on_device(self, address):
        return any(value.holds(address) for value in self.device_values)


class DeviceValue:
    def __init__(self, real):
        self.real = real

    def data_ptr(self):
        return self.real.data_ptr()

    def holds(self, address):
        return 0 <= address - self.data_ptr() < self.real.numpy().nbytes


class Session:
    """`plans` counts how often the session's convolutions would have been planned."""

    def __init__(self, provider, real, cuda_options):
        self.provider = provider
        self.real = real
        self.uses_tensor_cores = bool(int(cuda_options.get("use_tf32", 1)))  # Rule 2.
        self.plans = 0
        self.last_shapes = None
        self.uploaded = set()

    def get_providers(self):
        return [CUDA, CPU]

    def disable_fallback(self):
        self.real.disable_fallback()

    def io_binding(self):
        return Binding(self.provider, self.real.io_binding())

    def run(self, output_names, input_feed):
        self._count({name: array.shape for name, array in input_feed.items()})
        return self.real.run(output_names, input_feed)

    def run_with_iobinding(self, iobinding, run_options=None):
        self._count(iobinding.shapes)
        self.uploaded |= iobinding.uploaded
        self.real.run_with_iobinding(iobinding.real, run_options)

    def _count(self, shapes):
        if shapes != self.last_shapes:  # Rule 1.
            self.plans += 1
        self.last_shapes = shapes


class Binding:
    """Keeps track of which side each tensor is on, by rule 3."""

    def __init__(self, provider, real):
        self.provider = provider
        self.real = real
        self.shapes = {}
        self.uploaded = set()
        self.output_devices = []

    def bind_cpu_input(self, name, arr_on_cpu):
        self.shapes[name] = arr_on_cpu.shape
        self.uploaded.add(name)
        self.real.bind_cpu_input(name, arr_on_cpu)

    def bind_ortvalue_input(self, name, ortvalue):
        if isinstance(ortvalue, DeviceValue):
            ortvalue = ortvalue.real
        else:
            self.uploaded.add(name)
        self.shapes[name] = tuple(ortvalue.shape())
        self.real.bind_ortvalue_input(name, ortvalue)

    def bind_input(self, name, device_type, device_id, element_type, shape, buffer_ptr):
        self._check_address(name, device_type, buffer_ptr)
        self.shapes[name] = tuple(shape)
        if device_type == "cpu":
            self.uploaded.add(name)
        self.real.bind_input(name, "cpu", 0, element_type, shape, buffer_ptr)

    def bind_output(
        self, name, device_type="cpu", device_id=0, element_type=None, shape=None, buffer_ptr=None
    ):
        if buffer_ptr is not None:
            self._check_address(name, device_type, buffer_ptr)
        self.output_devices.append(device_type)
        self.real.bind_output(name, "cpu", 0, element_type, shape, buffer_ptr)

    def synchronize_inputs(self):
        self.real.synchronize_inputs()

    def get_outputs(self):
        outputs = zip(self.real.get_outputs(), self.output_devices, strict=True)
        return [self.provider.place(real, device_type) for real, device_type in outputs]

    def _check_address(self, name, device_type, address):
        is_on_device = self.provider.is_on_device(address)
        assert is_on_device == (device_type == "cuda"), f"{name} is not in live {device_type} memory"
