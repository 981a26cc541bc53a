"""Turns a decoded video frame into the RGB picture that a player shows."""

import threading
from functools import lru_cache
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.filter import Graph
from av.video.reformatter import VideoReformatter

from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.settings import check_picture_size

# Colour matrices and transfer curves go by their numbers in ITU-T H.273.
BT709 = 1
YCGCO = 8
BT2020 = 9
PQ = 16
HLG = 18
SCALER_MATRICES = {0, 1, 2, 4, 5, 6, 7, 9}
BT2020_VARIANTS = {10, 11, 14}
FROM_YCGCO = "ispace=ycgco:space=bt709:iprimaries=bt709:primaries=bt709:itrc=bt709:trc=bt709"
MAX_HDR_FORMS = 8  # Of one video. Each has a tone-mapping table, which takes seconds to compute.

_per_thread = threading.local()
_filter_lock = threading.Lock()


class Orientation(NamedTuple):
    """How a stored picture becomes the one shown: it is transposed first, and then flipped along each axis."""

    transposed: bool
    flips_x: bool
    flips_y: bool


def as_shown(frame: av.VideoFrame, pixel_aspect: float, name: str, limit: int) -> Pixels:
    """The frame in ordinary (not HDR) RGB, with square pixels, turned and mirrored as its file says.

    Args:
        frame: A decoded frame.
        pixel_aspect: A stored pixel's width over its height.
        name: What errors call the video.
        limit: The most pixels that the picture may have.

    Returns:
        RGB uint8 [height, width, 3].
    """
    width = round(frame.width * pixel_aspect)
    check_picture_size(width, frame.height, f"A frame of {name}", limit)
    if not hasattr(_per_thread, "reformatter"):  # Setting one up costs more than converting a frame.
        _per_thread.reformatter = VideoReformatter()
    try:
        plain = _in_plain_colours(frame)
        converted = _per_thread.reformatter.reformat(
            plain, width, frame.height, "rgb24", src_color_range=plain.color_range, threads=1
        )
    except av.FFmpegError as error:
        raise InputError(
            f"A {frame.format.name} frame of {name} cannot be converted to RGB: {error.strerror}."
        ) from error
    return _turned(converted.to_ndarray(), orientation_of(frame))


def _in_plain_colours(frame: av.VideoFrame) -> av.VideoFrame:
    """The frame with a matrix that FFmpeg's scaler knows, and tone-mapped if it is HDR."""
    if frame.colorspace == YCGCO:
        frame = _filtered(frame, "colorspace", FROM_YCGCO)
    elif frame.colorspace not in SCALER_MATRICES:  # The nearest matrix shifts only the colours' shades.
        is_wide = frame.colorspace in BT2020_VARIANTS or frame.color_primaries == BT2020
        frame.colorspace = BT2020 if is_wide else BT709
    if frame.color_trc not in (PQ, HLG):
        return frame
    # Highlights are compressed from the video's peak brightness. Where none is stated, FFmpeg would assume
    # 10,000 nits and darken everything, so the tones up to ordinary white are kept and the rest are clipped.
    has_peak = frame.color_trc == HLG or frame.side_data.get("MASTERING_DISPLAY_METADATA") is not None
    intent = "perceptual" if has_peak else "relative_colorimetric"
    return _filtered(frame, "scale", f"out_transfer=bt709:out_primaries=bt709:intent={intent}")


def _filtered(frame: av.VideoFrame, name: str, options: str) -> av.VideoFrame:
    with _filter_lock:
        graph = _filter_graph(_form(frame), name, options)
        graph.push(frame)
        filtered = graph.pull()
    assert isinstance(filtered, av.VideoFrame)
    return filtered


def _form(frame: av.VideoFrame) -> str:
    """The frame's size and format, as the options of a filter's source."""
    return (
        f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1000"
        f":colorspace={int(frame.colorspace)}:range={int(frame.color_range)}"
    )


def count_hdr_form(frame: av.VideoFrame, forms: set[str], name: str) -> None:
    """Add an HDR frame's size and format to the `forms` of its video, or raise an InputError if there are too many."""
    if frame.color_trc in (PQ, HLG):
        forms.add(_form(frame))
        if len(forms) > MAX_HDR_FORMS:
            raise InputError(
                f"{name} is HDR video with over {MAX_HDR_FORMS} picture sizes or formats. Convert it to one."
            )


@lru_cache(maxsize=MAX_HDR_FORMS)  # Threads and videos share the tone-mapping tables.
def _filter_graph(form: str, name: str, options: str) -> Graph:
    graph = Graph()
    source = graph.add("buffer", form)
    graph.link_nodes(source, graph.add(name, options), graph.add("format", "rgb24"), graph.add("buffersink"))
    graph.configure()
    return graph


def orientation_of(frame: av.VideoFrame) -> Orientation:
    """How the frame's file says to turn and mirror it."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return Orientation(transposed=False, flips_x=False, flips_y=False)
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return Orientation(transposed=True, flips_x=c < 0, flips_y=b < 0)
    return Orientation(transposed=False, flips_x=a < 0, flips_y=d < 0)


def _turned(picture: Pixels, orientation: Orientation) -> Pixels:
    transposed, flips_x, flips_y = orientation
    if transposed:
        picture = np.asarray(cv2.transpose(picture))
    if flips_x or flips_y:
        picture = np.asarray(cv2.flip(picture, -1 if flips_x and flips_y else int(flips_x)))
    return picture
