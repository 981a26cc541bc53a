"""The model's square, sampled from a video frame's planes, against the one cut from the whole RGB picture."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from signrt.runtime import Settings
from signrt.runtime.errors import InputError
from signrt.runtime.media.conversion import as_shown
from signrt.runtime.media.frames import model_square
from signrt.runtime.media.planes import LUMA_WEIGHTS, PLANAR_FORMATS, sample_square
from signrt.runtime.media.video import read_video
from signrt.runtime.preprocess.crop import to_model_square
from signrt.runtime.settings import MAX_PIXELS, Box
from tests.helpers.support import write_video

SIDE = 32


def scene(random, width, height):
    """Smooth colours under noisy brightness, which shows any shift of the samples and any anti-aliasing.

    The values stay inside RGB under any range and matrix, as the order of clipping and sampling does matter.
    """
    colours = cv2.resize(random.uniform(80, 175, (2, 2, 3)), (width, height))
    return (colours + random.uniform(-40, 40, (height, width, 1))).astype(np.uint8)


def assert_near(found, picture, settings):
    expected = to_model_square(picture, settings.crop, SIDE, settings.mirror)
    assert found.shape == expected.shape
    assert found.dtype == np.uint8
    error = np.abs(found.astype(int) - expected)
    assert error.mean() < 2.5  # FFmpeg's fast converter rounds down, and so is a level or two too dark.
    assert error.max() <= 7
    assert found[expected.max(axis=2) == 0].max(initial=0) <= 1  # What lies outside the picture is black.


def first_frame(path, picture, pixel_format="yuv420p", **options):
    write_video(path, [picture], "libx264", pixel_format, **options)
    (frame,) = read_video(path)
    return frame


@pytest.mark.parametrize("pixel_format", sorted(PLANAR_FORMATS))
@pytest.mark.parametrize("matrix", LUMA_WEIGHTS)
def test_any_range_size_and_crop_is_near_the_whole_conversion(pixel_format, matrix):
    random = np.random.default_rng([matrix, *pixel_format.encode()])
    for colour_range in (0, 1, 2) * 4:
        width, height = random.integers(150, 300, 2).tolist()
        frame = av.VideoFrame.from_ndarray(scene(random, width, height)).reformat(format=pixel_format)
        frame.colorspace = matrix
        frame.color_range = colour_range
        picture = as_shown(frame, 1, "a video", MAX_PIXELS)
        box = Box(*random.integers(-30, 140, 2).tolist(), *random.integers(SIDE, 300, 2).tolist())
        for crop in ("auto", "none", "corner", box):
            settings = Settings(crop=crop, mirror=bool(random.integers(2)))
            assert_near(sample_square(frame, settings, SIDE), picture, settings)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_turned_video_is_sampled_as_it_is_shown(degrees, mirrored, tmp_path):
    picture = scene(np.random.default_rng(0), 240, 160)
    frame = first_frame(tmp_path / "phone.mp4", picture, display=(degrees, mirrored))
    unloadable = frame._replace(load=None)
    for crop in ("auto", Box(11, 23, 101, 90), Box(101, -21, 170, 150)):
        settings = Settings(crop=crop)
        assert_near(model_square(unloadable, settings, SIDE, "phone"), frame.load(), settings)


@pytest.mark.parametrize(
    ("width", "crop", "options"),
    [
        (64, "auto", {}),
        (240, Box(9, 9, 20, 20), {}),
        (240, "auto", {"aspect": Fraction(4, 3)}),
        (240, "auto", {"pixel_format": "yuv420p10le"}),
        (240, "auto", {"colorspace": ("SMPTE240M", 7)}),
        (240, "auto", {"x264-params": "interlaced=1"}),
    ],
)
def test_other_frames_are_converted_whole(width, crop, options, tmp_path):
    frame = first_frame(tmp_path / "other.mp4", scene(np.random.default_rng(0), width, 160), **options)
    found = model_square(frame, Settings(crop=crop), SIDE, "other")
    assert np.array_equal(found, to_model_square(frame.load(), crop, SIDE))


@pytest.mark.parametrize("curve", [16, 18])
def test_hdr_is_left_for_tone_mapping(curve):
    frame = av.VideoFrame(240, 160, "yuv420p")
    frame.color_trc = curve
    assert sample_square(frame, Settings(), SIDE) is None


@pytest.mark.parametrize("corner", [(240, 0), (0, 160), (-50, 0), (0, -50)])
def test_a_crop_that_misses_the_picture_is_refused(corner, tmp_path):
    frame = first_frame(tmp_path / "a.mp4", np.zeros((160, 240, 3), np.uint8))
    with pytest.raises(InputError, match="outside the 240x160 picture of clip"):
        model_square(frame, Settings(crop=Box(*corner, 50, 50)), SIDE, "clip")
