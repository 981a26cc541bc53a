"""Runs the plain model on whole clips, as the original program does."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from signrt.export.models.mict_ranet.network import MiCTRANet, Normalise
from signrt.export.models.mict_ranet.plain_priors import clip_priors
from signrt.export.models.mict_ranet.recipe import Recipe
from signrt.runtime.arrays import Pixels
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.results import Scores
from signrt.runtime.text.ctc_search import BeamSearch

FP16_MAX = float(np.finfo(np.float16).max)


class PlainModel(Protocol):
    """What `Reference` needs from a checkpoint."""

    recipe: Recipe

    @property
    def info(self) -> ModelInfo:
        """The model's facts."""

    @property
    def model(self) -> MiCTRANet:
        """The network, in FP32 on the CPU."""


def decode(probabilities: NDArray[np.float32], info: ModelInfo, beam_width: int = 5) -> str:
    """The text that a beam search finds in probabilities, [frames, classes]."""
    search = BeamSearch(info.classes, beam_width)
    search.extend(probabilities, [(0.0, 0.0)] * len(probabilities))
    return "".join(letter.char for letter in search.best())


class Reference:
    """A checkpoint's plain PyTorch model in FP32, on a PyTorch `device` such as "cpu" or "cuda:0".

    Its methods take frames that are already the model's square: RGB uint8 [frames, size, size, 3].
    """

    def __init__(self, checkpoint: PlainModel, device: str = "cpu") -> None:
        self.info = checkpoint.info
        self.device = device
        self.model = checkpoint.model if device == "cpu" else copy.deepcopy(checkpoint.model).to(device)
        self.normalise = Normalise(checkpoint.recipe)

    def window_features(self, window: Tensor) -> Tensor:
        """The middle frame's features, [512, map, map], from normalised frames, [window, 3, size, size]."""
        features: Tensor = self.model.cnn(window)[len(window) // 2]
        return features

    @torch.inference_mode()
    def scores(self, frames: Pixels, priors: Pixels) -> Scores:
        """Probabilities and attention for a clip under the given priors, [frames, cells]."""
        features = self.model.cnn(self.normalise(torch.from_numpy(frames)).to(self.device))
        weights = torch.from_numpy(priors).to(self.device, torch.float32)
        hidden_states = self.model.hidden_states(features, weights)
        earlier_states = [torch.zeros_like(hidden_states[0]), *hidden_states[:-1]]
        cells = features.flatten(2).transpose(1, 2)
        attention = torch.cat(list(map(self.model.attn_cell.attend, cells, weights, earlier_states)))
        attention /= attention.sum(-1, keepdim=True)
        return Scores(self.model.read(features, weights).cpu().numpy(), attention.cpu().numpy())

    @torch.inference_mode()
    def probabilities(
        self, frames: Pixels, window: int | None = None, span: int = 3, first: int | None = None
    ) -> NDArray[np.float32]:
        """Read a clip, with motion priors from OpenCV's flow.

        Args:
            frames: The clip.
            window: For window mode, how many frames around each frame it is read from.
            span: How many frames of optical flow are averaged in each prior.
            first: How many frames to give results for. None gives all.

        Returns:
            Probabilities, [frames, classes].
        """
        priors = torch.from_numpy(clip_priors(frames, self.info, span)).to(self.device, torch.float32)
        margin = (window or 0) // 2
        padded = np.pad(frames, [(margin, margin), (0, 0), (0, 0), (0, 0)])
        inputs = self.normalise(torch.from_numpy(padded)).to(self.device)
        if window is None:
            features = self.model.cnn(inputs)
        else:
            features = torch.stack(
                [self.window_features(inputs[t : t + window]) for t in range(len(frames))[:first]]
            )
        return self.model.read(features[:first], priors[:first]).cpu().numpy()


@contextmanager
def watch_activations(network: nn.Module) -> Iterator[list[float]]:
    """Collects the largest magnitude of each value that a deployed graph would store."""
    peaks: list[float] = []

    def note(module: nn.Module, inputs: tuple[object, ...], output: object) -> None:
        # A convolution's own output never exists once batch norm is folded in; its input does.
        stored = inputs[0] if isinstance(module, nn.Conv2d | nn.Conv3d) else output
        if isinstance(stored, Tensor):
            peaks.append(max(float(stored.max()), -float(stored.min())))

    with ExitStack() as hooks:
        for module in network.modules():
            hooks.enter_context(module.register_forward_hook(note))
        yield peaks
