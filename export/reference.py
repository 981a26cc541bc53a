"""Runs the plain model on whole clips, as the original program does."""

import copy
from collections.abc import Sequence
from concurrent.futures import Future

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from signrt.export.checkpoint import Checkpoint
from signrt.export.model import Normalise
from signrt.runtime.backends.contract import Pixels
from signrt.runtime.decoder import BeamSearch
from signrt.runtime.motion import Motion, PriorTrack, flow_input, measure_motion
from signrt.runtime.signature import ModelInfo


def clip_priors(frames: Sequence[Pixels] | Pixels, info: ModelInfo, span: int = 3) -> Pixels:
    """[frames, map, map], computed on the calling thread."""
    track, previous = PriorTrack(info.input_size, info.map_size, span), None
    for frame in frames:
        grey = flow_input(frame)
        motion: Future[Motion | None] = Future()
        motion.set_result(None if previous is None else measure_motion(previous, grey))
        track.add(motion)
        previous = grey
    return np.stack([track.next() for _ in frames])


def decode(probabilities: NDArray[np.float32], info: ModelInfo, beam_width: int = 5) -> str:
    search = BeamSearch(info.classes, beam_width)
    search.extend(probabilities, [(0.0, 0.0)] * len(probabilities))
    return "".join(letter.char for letter in search.best())


class Reference:
    """Plain PyTorch in FP32. Frames are already the model's square."""

    def __init__(self, checkpoint: Checkpoint, device: str = "cpu") -> None:
        self.info, self.device = checkpoint.info, device
        self.model = checkpoint.model if device == "cpu" else copy.deepcopy(checkpoint.model).to(device)
        self.normalise = Normalise(checkpoint.recipe)

    def window_features(self, window: Tensor) -> Tensor:
        features: Tensor = self.model.cnn(window)[len(window) // 2]
        return features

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
