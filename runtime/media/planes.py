"""Samples the model's square from a video frame's Y, U and V planes, so that only the square is converted to RGB.

Sampling and conversion are both linear, so their order changes the result only by rounding, at the edges of
colour, and where a colour lies outside RGB. The work is a few OpenCV calls, which release the GIL.
"""

from functools import lru_cache

import av
import cv2
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange
from numpy.typing import NDArray

from signrt.runtime.arrays import Pixels
from signrt.runtime.media.conversion import BT709, BT2020, HLG, PQ, Orientation, orientation_of
from signrt.runtime.preprocess.crop import crop_box
from signrt.runtime.settings import Box, Settings

Matrix = NDArray[np.float64]
PLANAR_FORMATS = {f"{kind}{chroma}p" for kind in ("yuv", "yuvj") for chroma in (420, 422, 444)}
BT601_WEIGHTS = (0.299, 0.114)
# The shares of red and of blue in brightness, for each colour matrix. FFmpeg reads 2, "unspecified", as BT.601.
LUMA_WEIGHTS = {
    BT709: (0.2126, 0.0722),
    2: BT601_WEIGHTS,
    5: BT601_WEIGHTS,
    6: BT601_WEIGHTS,
    BT2020: (0.2627, 0.0593),
}
MIN_AREA_RATIO = 12  # A frame of fewer squares than this costs little to convert whole.


def sample_square(frame: av.VideoFrame, settings: Settings, size: int) -> Pixels | None:
    """What `to_model_square` makes of the frame as it is shown, to within a level or two on average.

    Args:
        frame: A decoded frame with square pixels.
        settings: They give the crop, and whether to mirror it.
        size: The side of the model's square.

    Returns:
        RGB uint8 [size, size, 3], or None if this frame or crop needs the whole picture converted.
    """
    if not _has_plain_planes(frame) or frame.width * frame.height < MIN_AREA_RATIO * size**2:
        return None
    orientation = orientation_of(frame)
    width, height = (frame.height, frame.width) if orientation.transposed else (frame.width, frame.height)
    box = crop_box(settings.crop, width, height, settings.mirror)
    misses = box.x >= width or box.y >= height or box.x + box.width <= 0 or box.y + box.height <= 0
    if misses or min(box.width, box.height) < size:  # Enlarging here would blend in what lies around the box.
        return None
    to_stored = _square_to_stored(box, width, height, size, orientation)
    sampled = cv2.merge([_sampled(plane, to_stored, size) for plane in frame.planes])
    square: Pixels = np.asarray(cv2.transform(sampled, _to_rgb(frame.colorspace, _is_full_range(frame))))
    if box.x < 0 or box.y < 0 or box.x + box.width > width or box.y + box.height > height:
        square = np.asarray(cv2.multiply(square, _coverage(box, width, height, size), scale=1 / 255))
    return np.asarray(cv2.flip(square, 1)) if settings.mirror else square


def _has_plain_planes(frame: av.VideoFrame) -> bool:
    return (
        frame.format.name in PLANAR_FORMATS
        and frame.colorspace in LUMA_WEIGHTS
        and frame.color_trc not in (PQ, HLG)
        and not frame.interlaced_frame  # Its rows of colour belong to alternate fields.
        and frame.planes[0].line_size > 0  # Some decoders store the rows from the bottom up.
    )


def _is_full_range(frame: av.VideoFrame) -> bool:
    if frame.color_range == ColorRange.UNSPECIFIED:
        return frame.format.name.startswith("yuvj")
    return frame.color_range == ColorRange.JPEG


@lru_cache(maxsize=32)
def _square_to_stored(box: Box, width: int, height: int, size: int, orientation: Orientation) -> Matrix:
    """The [2, 3] map from a pixel of the square to its centre in the stored frame, whose sides run from 0 to 1."""
    step_x = box.width / size
    step_y = box.height / size
    across = np.array([step_x, 0, box.x + step_x / 2]) / width
    down = np.array([0, step_y, box.y + step_y / 2]) / height
    far_edge = np.array([0, 0, 1])
    if orientation.flips_x:
        across = far_edge - across
    if orientation.flips_y:
        down = far_edge - down
    return np.array([down, across] if orientation.transposed else [across, down])


def _sampled(plane: VideoPlane, to_stored: Matrix, size: int) -> Pixels:
    """Plain bilinear samples, without anti-aliasing, as the model was trained on."""
    stored = np.frombuffer(plane, np.uint8)
    pixels = stored.reshape(plane.height, plane.line_size)[:, : plane.width]
    to_plane = to_stored * [[plane.width], [plane.height]]
    to_plane[:, 2] -= 0.5  # OpenCV counts from the centre of the first pixel.
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(
        cv2.warpAffine(pixels, to_plane, (size, size), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    )


@lru_cache
def _to_rgb(colorspace: int, is_full_range: bool) -> Matrix:
    """The [3, 4] map from (Y, U, V, 1) to (R, G, B), as ITU-T H.273 defines it."""
    red, blue = LUMA_WEIGHTS[colorspace]
    green = 1 - red - blue
    to_yuv = np.array([[red, green, blue], [-red, -green, 1 - blue], [1 - red, -green, -blue]])
    to_yuv /= [[1], [2 * (1 - blue)], [2 * (1 - red)]]
    if not is_full_range:
        to_yuv *= [[219 / 255], [224 / 255], [224 / 255]]
    black = [0 if is_full_range else 16, 128, 128]
    to_rgb = np.linalg.inv(to_yuv)
    return np.column_stack([to_rgb, -to_rgb @ black])


@lru_cache(maxsize=8)
def _coverage(box: Box, width: int, height: int, size: int) -> Pixels:
    """How much of each of the square's pixels comes from inside the picture: 0 to 255, [size, size, 3]."""

    def along(start: int, length: int, side: int) -> Matrix:
        centres = start + (np.arange(size) + 0.5) * length / size - 0.5
        return np.interp(centres, [-1, 0, side - 1, side], [0, 1, 1, 0])

    shares = np.outer(along(box.y, box.height, height), along(box.x, box.width, width))
    return np.dstack([np.rint(255 * shares).astype(np.uint8)] * 3)
