"""Puts the torch back end's use of `torch.cuda` on the simulated driver, with CPU tensors in its memory."""

from contextlib import contextmanager, nullcontext
from functools import partial

import torch

from signrt.export import torch_backend


def install(monkeypatch, driver):
    current = [None]

    @contextmanager
    def on_stream(stream):
        current.append(stream)
        try:
            yield
        finally:
            current.pop()

    class CUDAGraph:
        def capture_begin(self, pool, capture_error_mode):
            driver.cuStreamBeginCapture(current[-1], capture_error_mode)

        def capture_end(self):
            self.handle = driver.cuStreamEndCapture(current[-1])

        def replay(self):
            driver.cuGraphLaunch(self.handle, current[-1])

        def reset(self):
            driver.cuGraphDestroy(self.handle)

    def device_view(address, tensor, device):
        return torch.from_numpy(driver.view(address, tensor.nbytes).view(tensor.dtype).reshape(tensor.shape))

    class Executor(torch_backend.TorchExecutor):
        def __init__(self, graphs, gpu):
            super().__init__(graphs, gpu)
            self._device = torch.device("cpu")

        def load(self, program, addresses, stream):
            driver.drain()  # CPU kernels run at once, so the warm-up needs what was queued before it.
            return partial(driver.enqueue, stream.handle, super().load(program, addresses, stream))

    replaced = {
        "is_available": lambda: True,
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
    monkeypatch.setattr(torch_backend, "TorchExecutor", Executor)
    monkeypatch.setattr(torch_backend, "WARM_UP_RUNS", 1)
