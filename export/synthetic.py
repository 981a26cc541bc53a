"""Clips that need no data: a textured shape moving over a textured ground, so that flow always runs."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from signrt.runtime.arrays import Pixels
from signrt.runtime.model.info import ModelInfo


def synthetic_frames(count: int, width: int, height: int, seed: int = 0) -> Iterator[Pixels]:
    """Yield `count` RGB uint8 pictures, [height, width, 3]. The same seed gives the same pictures."""
    random = np.random.default_rng(seed)

    def texture(detail: int) -> Pixels:
        coarse = random.integers(0, 256, (detail, detail, 3), np.uint8)
        return np.asarray(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC))

    ground = texture(9)
    skin = texture(40)
    phase = random.uniform(0, 6)
    radius = min(width, height) // 4
    rows, columns = np.ogrid[-radius:radius, -radius:radius]
    disc = (rows**2 + columns**2 < radius**2).astype(np.uint8)
    for index in range(count):
        angle = phase + index / 5
        left = round(width / 2 + radius * (0.9 * np.cos(angle) - 1))
        top = round(height / 2 + radius * (0.9 * np.sin(angle) - 1))
        frame = ground.copy()
        cv2.copyTo(
            skin[: 2 * radius, : 2 * radius], disc, frame[top : top + 2 * radius, left : left + 2 * radius]
        )
        yield frame


def synthetic_clip(count: int, size: int, seed: int = 0) -> Pixels:
    """A square clip, RGB uint8 [count, size, size, 3]."""
    return np.stack(list(synthetic_frames(count, size, size, seed)))


def synthetic_signing(info: ModelInfo, count: int) -> Any:
    """A classifier's input: keypoints [count, values] if it takes those, else RGB uint8 [count, 480, 640, 3]."""
    if len(info.frame_shape) == 1:
        return np.random.default_rng(0).random((count, *info.frame_shape), np.float32)
    return np.stack(list(synthetic_frames(count, 640, 480)))
