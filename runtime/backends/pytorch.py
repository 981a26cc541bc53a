"""The runtime's side of the torch back end. The rest is in `signrt.export`, with the modules that it runs."""

import importlib

from signrt.runtime.backends import probe_graph
from signrt.runtime.backends.contract import AnswerSource, Backend, BackendConfig, Model, TorchModel
from signrt.runtime.errors import BackendError


def open_backend(model: Model, config: BackendConfig) -> tuple[Backend, AnswerSource]:
    """Load a checkpoint's weights in PyTorch."""
    if not isinstance(model, TorchModel):
        raise BackendError(
            f"The torch back end needs the checkpoint, and {model.bundle().folder} is a bundle."
        )
    return model.open_torch(config), model


def probe(gpu: int | None) -> str:
    """Run one tiny convolution. Only `doctor` calls this, so running a bundle still never imports torch."""
    torch = importlib.import_module("torch")
    device = "cpu" if gpu is None else f"cuda:{gpu}"
    frames = torch.from_numpy(probe_graph.INPUT).to(device)
    probe_graph.check_doubled(torch.conv2d(frames, frames.new_full((1, 1, 1, 1), 2)).cpu().numpy())
    return f"{torch.__version__} ran a test on {device}"
