"""The motion prior, written plainly on OpenCV for a whole clip.

This is what the runtime's flow is checked against, so it must import none of that code.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from signrt.runtime.arrays import Pixels
from signrt.runtime.model.info import ModelInfo


def clip_priors(frames: Sequence[Pixels] | Pixels, info: ModelInfo, span: int = 3) -> Pixels:
    """Each frame's prior, [frames, map, map]: its motion, averaged over the `span` frames around it."""
    greys = [half_size_grey(frame) for frame in frames]
    motions = [np.zeros(greys[0].shape, np.float32)]
    for previous, current in pairwise(greys):
        # The difference and its square wrap in uint8, as they did in training.
        is_still = np.square(current - previous).mean() <= 1
        motions.append(motions[-1] if is_still else scaled_flow(previous, current))
    reach = span // 2
    windows = (motions[max(index - reach, 0) : index + reach + 1] for index in range(len(motions)))
    return np.stack([to_prior(np.sum(window, 0) / np.float32(span), info.map_size) for window in windows])


def half_size_grey(frame: Pixels) -> Pixels:
    """The picture that flow is measured on."""
    side = len(frame) // 2
    return np.asarray(cv2.resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), (side, side)))


def scaled_flow(previous: Pixels, current: Pixels) -> NDArray[np.float32]:
    """How far each pixel moved, scaled to run from 0 to 1."""
    options: dict[str, Any] = {"flow": None, "pyr_scale": 0.5, "levels": 3, "winsize": 15, "iterations": 3}
    flow = cv2.calcOpticalFlowFarneback(previous, current, **options, poly_n=5, poly_sigma=1.2, flags=0)
    magnitude: NDArray[np.float32] = np.hypot(flow[..., 0], flow[..., 1])
    magnitude[np.isinf(magnitude)] = magnitude.min()
    magnitude -= magnitude.min()
    return magnitude / magnitude.max() if magnitude.max() else magnitude


def to_prior(motion: NDArray[np.float32], map_size: int) -> Pixels:
    """Motion from 0 to 1 as a prior, which has one byte for each cell of the feature map."""
    return np.asarray(cv2.resize((motion * 255).astype(np.uint8), (map_size, map_size)))
