"""The original program's structure: eager PyTorch in FP32, flow on one core, one stage after another."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from signrt.export.models.mict_ranet.plain_priors import clip_priors, half_size_grey, scaled_flow, to_prior
from signrt.export.models.mict_ranet.reference import Reference, decode
from signrt.runtime.arrays import Pixels
from signrt.runtime.stream import Timings
from signrt.runtime.text.ctc_search import BeamSearch


class ClipResult(NamedTuple):
    """What the baseline gave for one clip, and the seconds that it took.

    Attributes:
        probabilities: [frames, classes].
        normalising: Seconds to normalise the frames, which the author's clock leaves out.
        clocked: Seconds that his clock counts: flow, upload, model and beam search.
        model: The part of those that upload and model took.
    """

    probabilities: NDArray[np.float32]
    normalising: float
    clocked: float
    model: float


@torch.inference_mode()
def run_clip(
    reference: Reference, frames: Pixels, backbone: Callable[[Tensor], Tensor] | None = None
) -> ClipResult:
    """Read one clip as the original program does, and time its stages.

    Args:
        reference: The plain model.
        frames: RGB uint8, [frames, size, size, 3].
        backbone: What to run in place of PyTorch's backbone, such as the result of `plain_backbone`.
    """
    began = perf_counter()
    inputs = reference.normalise(torch.from_numpy(frames))
    normalised = perf_counter()
    priors = torch.from_numpy(clip_priors(frames, reference.info))
    flowed = perf_counter()
    features = (backbone or reference.model.cnn)(inputs.to(reference.device))
    probabilities = reference.model.read(features, priors.to(reference.device, torch.float32)).cpu().numpy()
    modelled = perf_counter()
    decode(probabilities, reference.info)
    return ClipResult(probabilities, normalised - began, perf_counter() - normalised, modelled - flowed)


class BaselineWindow:
    """The author's webcam loop, timed from a full window: every frame runs the backbone on all of it.

    Args:
        reference: The plain model.
        window: How many frames the backbone reads for each prediction.
        backbone: What to run in place of PyTorch's backbone, as for `run_clip`.

    Attributes:
        timings: The seconds that each stage of the latest `push` took.
    """

    def __init__(
        self, reference: Reference, window: int, backbone: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        info = reference.info
        self._reference = reference
        self._backbone = backbone or reference.model.cnn
        black = np.zeros((1, info.input_size, info.input_size, 3), np.uint8)
        self._frames = deque([reference.normalise(torch.from_numpy(black))] * window, maxlen=window)
        self._grey = half_size_grey(black[0])
        self._decoder = BeamSearch(info.classes, 1)
        self._state = (torch.zeros(1, reference.model.architecture.hidden, device=reference.device),) * 2
        self.timings = Timings()

    @torch.inference_mode()
    def push(self, frame: Pixels) -> None:
        """Make one prediction for a new RGB uint8 frame, [size, size, 3]. Only its timings are kept."""
        reference = self._reference
        began = perf_counter()
        self._frames.append(reference.normalise(torch.from_numpy(frame[None])))
        resized = perf_counter()
        previous = self._grey
        self._grey = half_size_grey(frame)
        motion = scaled_flow(previous, self._grey)
        prior = torch.from_numpy(to_prior(motion, reference.info.map_size).ravel())
        flowed = perf_counter()
        window = torch.cat(list(self._frames)).to(reference.device)
        features = self._backbone(window)[len(window) // 2]
        cells = features.flatten(1).T
        prior = prior.to(reference.device, torch.float32)
        self._state = reference.model.attn_cell(cells, prior, self._state)
        probabilities = reference.model.fc(self._state[0]).softmax(-1).cpu().numpy()
        modelled = perf_counter()
        self._decoder.extend(probabilities, [(0.0, 0.0)])
        self.timings = Timings(
            resized - began, modelled - flowed, perf_counter() - modelled, flowed - resized
        )


@contextmanager
def torch_threads(threads: int | None) -> Iterator[None]:
    """Hold PyTorch to this many CPU threads for a while. None leaves it as it is."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def uses_tf32(gpu: int | None) -> bool:
    """Whether PyTorch rounds FP32 convolutions to TF32 on this GPU, as it does by default from Ampere on."""
    if gpu is None or os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        return False
    cudnn: Any = torch.backends.cudnn
    return torch.cuda.get_device_capability(gpu) >= (8, 0) and cudnn.conv.fp32_precision == "tf32"
