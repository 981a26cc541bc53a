"""Frames that a caller holds in memory: arrays, PyTorch tensors, PIL images and PyAV frames."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import cv2
import numpy as np

from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.media.frames import Frame, checked_pixels
from signrt.runtime.preprocess.crop import to_model_square
from signrt.runtime.settings import Settings

if TYPE_CHECKING:
    import av
    from PIL import Image

IN_MEMORY = "<frames>"


class Tensor(Protocol):
    """A PyTorch tensor, described here because the runtime never imports PyTorch."""

    def numpy(self) -> Any:
        """The same memory as an array."""


type Picture = Pixels | Tensor | Image.Image | av.VideoFrame


def _is_instance(given: object, module: str, name: str) -> bool:
    """This imports nothing: whoever holds a library's object has imported that library."""
    return isinstance(given, getattr(sys.modules.get(module), name, ()))


def is_tensor(given: object) -> bool:
    """Whether this is a PyTorch tensor."""
    return _is_instance(given, "torch", "Tensor")


def _is_image(given: object) -> bool:
    return _is_instance(given, "PIL.Image", "Image")


def _is_decoded(given: object) -> bool:
    return _is_instance(given, "av", "VideoFrame")


def is_array(given: object) -> bool:
    """Whether this is a NumPy array or a tensor."""
    return isinstance(given, np.ndarray) or is_tensor(given)


def is_one_picture(given: Any) -> bool:
    """Whether this is meant as one picture rather than as a clip. `held_frame` may still refuse it."""
    return bool(given.ndim != 4) if is_array(given) else _is_image(given) or _is_decoded(given)


def own_time(picture: Any) -> float | None:
    """The time in seconds that a PyAV frame carries. Other pictures have none."""
    if not _is_decoded(picture) or picture.pts is None or not picture.time_base:
        return None
    return float(picture.pts * picture.time_base)


def held_frame(picture: Any, time: float, settings: Settings, copies: bool = False) -> Frame:
    """One of the caller's pictures as a Frame, which loads as RGB.

    Args:
        picture: Any kind of `Picture`.
        time: In seconds.
        settings: They give the colour order of an array or a tensor.
        copies: Whether the caller may refill an array or a tensor before the Frame is loaded.

    Raises:
        InputError: It is no picture, or is too large.
    """
    if isinstance(picture, np.ndarray):
        pixels = checked_pixels(picture)
    elif _is_decoded(picture):
        from signrt.runtime.media.video import shown_frame

        return shown_frame(picture, time, IN_MEMORY)
    elif _is_image(picture):
        from signrt.runtime.media.pictures import image_pixels

        # It is read now, as the caller may close its file or move it to its next frame.
        return Frame(partial(np.asarray, image_pixels(picture)), time)
    else:
        pixels = checked_pixels(_tensor_pixels(picture) if is_tensor(picture) else picture)
    if copies:
        pixels = np.array(pixels)
    if settings.colour_order == "bgr":
        return Frame(partial(_from_bgr, pixels), time, partial(_square_from_bgr, pixels))
    return Frame(partial(np.asarray, pixels), time)


def _from_bgr(pixels: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))


def _square_from_bgr(pixels: Pixels, settings: Settings, size: int) -> Pixels:
    """Resizing treats each colour alike, so only the small square needs converting."""
    return _from_bgr(to_model_square(pixels, settings.crop, size, settings.mirror))


def as_keypoints(given: Any) -> Any:
    """A tensor of floats with one or two axes as an array, which is how keypoints are read. Else `given` itself."""
    if is_tensor(given) and given.ndim <= 2 and given.is_floating_point():
        _check_on_cpu(given)
        return given.detach().float().numpy()
    return given


def _check_on_cpu(tensor: Any) -> None:
    if tensor.device.type != "cpu":
        raise InputError(f"A tensor must be on the CPU, not on {tensor.device}. Pass tensor.cpu().")


def _tensor_pixels(tensor: Any) -> Pixels:
    """One frame's tensor as an array with its channels last."""
    _check_on_cpu(tensor)
    if str(tensor.dtype) != "torch.uint8":
        raise InputError(
            f"A tensor must be uint8, from 0 to 255 and not normalised, not {tensor.dtype}. "
            "For floats from 0 to 1, pass (tensor * 255).round().byte(); for values up to 255, tensor.byte()."
        )
    pixels: Pixels = tensor.numpy()
    if pixels.ndim != 3 or 3 not in (pixels.shape[0], pixels.shape[2]):
        raise InputError(
            f"A frame's tensor must have the shape (3, height, width) or (height, width, 3), not {pixels.shape}. "
            "Several frames go along a new first axis."
        )
    if pixels.shape[0] == pixels.shape[2]:
        raise InputError(
            f"A frame's tensor of shape {pixels.shape} could have its channels first or last. "
            "Put them last, and pass tensor.numpy()."
        )
    if pixels.shape[2] == 3:
        return np.ascontiguousarray(pixels)
    channels_last = np.moveaxis(pixels, 0, 2)
    # A decoder's tensor is often a view of interleaved pixels. OpenCV interleaves planes faster than NumPy does.
    if channels_last.flags.c_contiguous or not pixels.size:
        return channels_last
    return np.asarray(cv2.merge(list(pixels)))
