"""Runs the plain model on whole clips, as the original program does."""

import copy
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from signrt.export.models.mict_ranet.network import Normalise
from signrt.export.models.mict_ranet.plain_priors import clip_priors
from signrt.runtime.arrays import Pixels
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.results import Scores
from signrt.runtime.text.ctc_search import BeamSearch

if TYPE_CHECKING:
    from signrt.export.models.mict_ranet.checkpoint import Checkpoint


def decode(probabilities: NDArray[np.float32], info: ModelInfo, beam_width: int = 5) -> str:
    search = BeamSearch(info.classes, beam_width)
    search.extend(probabilities, [(0.0, 0.0)] * len(probabilities))
    return "".join(letter.char for letter in search.best())


class Reference:
    """Plain PyTorch in FP32. Frames are already the model's square."""

    def __init__(self, checkpoint: "Checkpoint", device: str = "cpu") -> None:
        self.info = checkpoint.info
        self.device = device
        self.model = checkpoint.model if device == "cpu" else copy.deepcopy(checkpoint.model).to(device)
        self.normalise = Normalise(checkpoint.recipe)

    def window_features(self, window: Tensor) -> Tensor:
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
        """For every frame, or only for the `first` few."""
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
