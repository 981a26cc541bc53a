"""Small files and checks that many tests use."""

import subprocess
import sys
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest
import torch

from signrt.runtime import Settings

KEEP = Settings(keep_probabilities=True)
SIZE = 32  # Of the tiny models.
SMALL_KERAS = ("small-keypoints", "small-alphabet", "small-gloves")
CLASSIFIERS = ["keypoints", "gestures", "alphabet", "gloves"]
# The second generation's tiny model costs an export of its own.
GENERATIONS = [1, pytest.param(2, marks=pytest.mark.slow)]
SIGNRT = [sys.executable, "-m", "signrt.cli"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def refused(self, *causes):
        """One message that names the cause, a non-zero exit and no traceback."""
        assert self.status != 0
        assert self.err.count("error: ") == 1, self.err
        assert "Traceback" not in self.err
        for cause in causes:
            assert str(cause) in self.err, self.err
        return self

    def succeeded(self):
        assert self.status == 0, self.err
        return self


def run_process(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def assert_close(found, expected, tolerance):
    assert found.shape == expected.shape
    assert np.abs(found - expected).max() <= tolerance


def as_tensor_cores_convolve(frames, weight, bias=None, *options, **named):
    """Operands and result keep their type, and the sums are FP32."""
    bias = None if bias is None else bias.float()
    return torch.conv2d(frames.float(), weight.float(), bias, *options, **named).to(frames.dtype)


def write_video(
    path, frames, codec="ffv1", pixel_format="bgr0", rate=30, times=None, prepare=None, **options
):
    """Lossless by default. `prepare(container)` runs before the video track is added."""
    import av
    from av.video.reformatter import ColorRange

    full_range = options.pop("full_range", None)
    matrix = options.pop("colorspace", None)
    aspect = options.pop("aspect", None)
    display = options.pop("display", None)
    with av.open(str(path), "w", options=options.pop("container", {})) as container:
        finish = prepare(container) if prepare else None
        stream = container.add_stream(codec, rate, options)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = pixel_format
        colour = {}
        if full_range is not None:
            colour["dst_color_range"] = ColorRange.JPEG if full_range else ColorRange.MPEG
            stream.codec_context.color_range = colour["dst_color_range"]
        if matrix:
            colour["dst_colorspace"], stream.codec_context.colorspace = matrix
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        if display:
            stream.set_display_rotation(*display)
        if times:
            stream.codec_context.time_base = Fraction(1, 1000)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame = frame.reformat(format=pixel_format, **colour)
            frame.pts = round(1000 * times[index]) if times else index
            frame.time_base = Fraction(1, 1000) if times else 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if finish:
            finish()
    return path


def read_frames(path):
    from signrt.runtime.media.video import read_video

    return np.stack([frame.load() for frame in read_video(path)])
