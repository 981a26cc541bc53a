"""Which of a clip's frames each classifier reads, and how a picture becomes its input."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from signrt.runtime.arrays import Pixels, Shape, Values
from signrt.runtime.errors import InputError
from signrt.runtime.settings import HUES, Settings

Positions = NDArray[np.float64]  # Frame numbers. A fraction blends two neighbours.

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
HUE_MARGIN = 10
LEAST_SATURATION_AND_VALUE = 50


def blended(count: int, wanted: int) -> Positions:
    """`wanted` positions spread evenly from the first of `count` frames to the last."""
    return np.linspace(0, count - 1, wanted)


def evenly_spaced(count: int, wanted: int) -> Positions:
    """As `blended`, but rounded down to whole frames."""
    return np.floor(blended(count, wanted))


def whole_steps(count: int, wanted: int) -> Positions:
    """The last frame of each of `wanted` equal steps. Frames that are left over are not read."""
    if count < wanted:
        raise InputError(f"it has {count} frames, and this model needs at least {wanted}.")
    return np.arange(1.0, wanted + 1) * (count // wanted) - 1


def imagenet_normalised(picture: Pixels, shape: Shape, settings: Settings) -> Values:
    """The picture resized to `shape`, with ImageNet's mean and deviation taken out of each colour."""
    from PIL import Image  # Unlike OpenCV's, its bilinear filter widens as the picture shrinks.

    resized = np.asarray(Image.fromarray(picture).resize((shape[1], shape[0]), Image.Resampling.BILINEAR))
    table = (np.arange(256).reshape(-1, 1, 1) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    return np.asarray(cv2.LUT(resized, table.astype(np.float32)))


def standardised(picture: Pixels, shape: Shape, settings: Settings) -> Values:
    """The picture resized to `shape`, and scaled to a mean of 0 and a deviation of 1."""
    values: Any = cv2.resize(picture, shape[1::-1]).astype(np.float32)
    return np.asarray((values - values.mean()) / (values.std() + np.float32(1e-6)))


def glove_brightness(picture: Pixels, shape: Shape, settings: Settings) -> Values:
    """HSV's value, from 0 to 255, where the picture has a glove's colour."""
    hue, saturation, value = cv2.split(cv2.cvtColor(cv2.resize(picture, shape[1::-1]), cv2.COLOR_RGB2HSV))
    apart = (np.arange(256)[:, None] - settings.hues) % HUES
    is_glove = (np.minimum(apart, HUES - apart) <= HUE_MARGIN).any(1).astype(np.uint8)
    mask: Any = cv2.LUT(hue, is_glove) * (np.minimum(saturation, value) >= LEAST_SATURATION_AND_VALUE)
    square = np.ones((3, 3), np.uint8)
    mask = cv2.dilate(cv2.morphologyEx(mask, cv2.MORPH_OPEN, square), square)
    return np.asarray(value * mask, np.float32)[..., None]
