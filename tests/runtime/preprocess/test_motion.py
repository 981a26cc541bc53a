"""Flow and priors on pictures whose true motion is known, since the test moves them itself."""

import cv2
import numpy as np
import pytest

from signrt.export.models.mict_ranet.plain_priors import clip_priors
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.preprocess.flow import fastest_flow
from signrt.runtime.preprocess.motion import Change, MotionPrior, flow_input, measure_changes

SIDE = 224
PATCH_SIDE = 64
CELL = 16  # Pixels on a side of one cell of a prior.
INFO = ModelInfo("any", ("", "a"), (SIDE, SIDE, 3), (3,), "")


def texture(side, seed):
    """Smooth RGB blotches, which flow can follow in any direction."""
    noise = np.random.default_rng(seed).integers(0, 256, (side // 8, side // 8, 3), np.uint8)
    return cv2.resize(noise, (side, side), interpolation=cv2.INTER_CUBIC)


def picture(left, top):
    """A patch at this place, in front of a background that never moves."""
    pixels = texture(SIDE, seed=1)
    pixels[top : top + PATCH_SIDE, left : left + PATCH_SIDE] = texture(PATCH_SIDE, seed=2)
    return pixels


def runtime_priors(frames, span):
    changes = measure_changes([flow_input(frame) for frame in frames])
    prior = MotionPrior(INFO.map_size, span)
    prior.add([None, *(change.motion for change in changes)])
    return np.concatenate([prior.take(2), prior.take(len(frames) - 2)])


@pytest.mark.parametrize(("right", "down"), [(4, 0), (0, 6), (-4, 2), (2, -6)])
def test_flow_is_the_distance_that_a_patch_moved(right, down):
    greys = np.stack([flow_input(picture(40, 120)), flow_input(picture(40 + right, 120 + down))])
    (flow,) = fastest_flow().distances(greys, np.array([True]))
    # Flow sees half the size, so the patch covers rows 60 to 92 and columns 20 to 52, and moves half as far.
    middle_of_patch = flow[72:80, 32:40]
    assert np.abs(middle_of_patch - np.hypot(right, down) / 2).max() < 0.25
    far_background = flow[8:32, 80:104]
    assert np.abs(far_background).max() < 0.05


@pytest.mark.parametrize(("left", "top"), [(16, 128), (128, 16)])
def test_the_prior_peaks_where_the_patch_moves(left, top):
    priors = runtime_priors([picture(left + 4 * step, top) for step in range(5)], span=3)
    prior = priors[2]
    row, column = np.unravel_index(prior.argmax(), prior.shape)
    assert top <= row * CELL < top + PATCH_SIDE
    assert left <= column * CELL < left + 8 + PATCH_SIDE
    assert prior.max() > 200
    assert prior[column, row] < 5  # This is where the peak would be if the axes were swapped.


def test_a_still_picture_has_no_motion():
    assert measure_changes([flow_input(picture(40, 40))] * 2) == [Change(None, moved=False)]
    assert not runtime_priors([picture(40, 40)] * 3, span=3).any()


@pytest.mark.parametrize("span", [1, 3, 5, 11])
def test_priors_equal_the_plain_ones(span):
    lefts = [20, 24, 30, 30, 30, 26, 34]  # The repeats are still frames, which keep the motion before them.
    frames = [picture(left, 60 + left) for left in lefts]
    expected = clip_priors(frames, INFO, span)
    assert expected.max() > 100
    # The two round their sums differently, which can move a byte by one level.
    assert np.abs(runtime_priors(frames, span).astype(int) - expected).max() <= 1
