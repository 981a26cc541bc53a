"""Puts the torch back end's use of `torch.cuda` on the simulated driver, with CPU tensors in its memory."""

from contextlib import contextmanager, nullcontext

import torch

from signrt.export import torch_backend


def install(monkeypatch, driver):
    """Returns the pools that the allocator is recording into, which must be none between captures."""
    current = [None]
    recording = set()

    @contextmanager
    def on_stream(stream):
        current.append(stream)
        try:
            yield
        finally:
            current.pop()

    class CUDAGraph:
        """Follows ATen's CUDAGraph.cpp as in PyTorch 2.11, whose failed `capture_end` leaves its pool recording."""

        handle = None
        generator_is_capturing = False  # As in CUDAGeneratorImpl.cpp: only a successful capture clears it.

        def capture_begin(self, pool, capture_error_mode):
            assert pool not in recording
            recording.add(pool)
            CUDAGraph.generator_is_capturing = True
            self.capture_pool = pool
            driver.cuStreamBeginCapture(current[-1], capture_error_mode)

        def capture_end(self):
            self.handle = driver.cuStreamEndCapture(current[-1])
            recording.remove(self.capture_pool)
            CUDAGraph.generator_is_capturing = False

        def replay(self):
            assert not self.generator_is_capturing, "Offset increment outside graph capture"
            driver.cuGraphLaunch(self.handle, current[-1])

        def reset(self):
            if self.handle is not None:
                driver.cuGraphDestroy(self.handle)

    def device_view(address, tensor, device):
        return torch.from_numpy(driver.view(address, tensor.nbytes).view(tensor.dtype).reshape(tensor.shape))

    def require_a_stream(module, inputs):
        # PyTorch's "CUDA semantics": kernels go to the current stream, which no event of ours would order.
        assert current[-1] is not None, "a module ran on the default stream"

    class SimulatedRunner(torch_backend.TorchRunner):
        def __init__(self, graphs, gpu):
            super().__init__(graphs, gpu)
            self._device = torch.device("cpu")
            for graph in graphs.values():
                graph.module.register_forward_pre_hook(require_a_stream)

        def load(self, program, addresses, stream):
            driver.drain()  # CPU kernels run at once, so the warm-up needs what was queued before it.
            kernels = super().load(program, addresses, stream)

            def enqueue():
                with self._on(stream):  # For its translation of errors. The kernels run later, outside it.
                    driver.enqueue(stream.handle, kernels)

            return enqueue

    replaced = {
        "is_available": lambda: True,
        # A CUDA build asks these two when it first reports cuDNN's version.
        "device_count": lambda: 1,
        "get_device_capability": lambda device=None: divmod(driver.capability, 10),
        "device": nullcontext,
        "stream": on_stream,
        "current_stream": lambda: current[-1],
        "ExternalStream": int,
        "graph_pool_handle": object,
        "CUDAGraph": CUDAGraph,
    }
    for name, value in replaced.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch_backend, "device_view", device_view)
    monkeypatch.setattr(torch_backend, "TorchRunner", SimulatedRunner)
    monkeypatch.setattr(torch_backend, "WARM_UP_RUNS", 1)
    monkeypatch.setattr(
        torch._C, "_cuda_endAllocateToPool", lambda device, pool: recording.remove(pool), False
    )
    return recording
