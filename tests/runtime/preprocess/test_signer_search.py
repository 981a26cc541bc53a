"""Which square the search for the signer chooses, judged by geometry."""

import cv2
import numpy as np
import pytest

from signrt.runtime import Box, Settings
from signrt.runtime.media.framing import framing_of_file
from signrt.runtime.preprocess.crop import Framing
from signrt.runtime.preprocess.signer_search import find_signer
from tests.helpers.layouts import FRAMES, drawn_signer, layout, paste, slide, write_layout
from tests.helpers.support import read_frames

CENTRE = Framing(Box(84, 0, 216, 216))


def scene(*boxes):
    rng = np.random.default_rng(0)
    frames = [slide(np.random.default_rng(1), 384, 216) for _ in range(FRAMES)]
    for box in boxes:
        for picture, signer in zip(frames, drawn_signer(rng)[0], strict=True):
            paste(picture, signer, box)
    return frames


def holds_middle_of(square, box):
    x = box.x + box.width / 2
    y = box.y + box.height / 2
    return square.x < x < square.x + square.width and square.y < y < square.y + square.height


@pytest.mark.slow
@pytest.mark.parametrize("footage", ["drawn", "real"])
def test_the_signer_is_found_in_seeded_layouts(footage, tmp_path, request):
    """Together the two kinds of footage cover seeds 0 to 199."""
    is_real = footage == "real"
    hand = read_frames(request.getfixturevalue("shared") / "reference/hand.mkv") if is_real else None
    seeds = [seed for seed in range(200) if (seed % 3 == 0) == is_real]
    missed = []
    for seed in seeds:
        made = layout(seed, hand[seed % 12 :] if is_real else None)
        box = framing_of_file(
            write_layout(tmp_path / "clip.mp4", made.frames, 20 + seed % 15), Settings()
        ).box
        height, width = made.frames[0].shape[:2]
        assert 0 <= box.x <= width - box.width
        assert 0 <= box.y <= height - box.height
        if not made.is_found_by(box):
            assert not made.is_centred, seed
            missed.append(seed)
    assert len(missed) <= 0.05 * len(seeds), missed


def test_slides_noise_and_a_circling_cursor_are_nobody():
    rng = np.random.default_rng(0)
    frames = []
    for index in range(60):
        picture = slide(np.random.default_rng(index // 7), 384, 216)
        cv2.circle(picture, (int(40 + 9 * np.cos(index)), int(40 + 9 * np.sin(index))), 2, (255,) * 3, -1)
        frames.append(np.clip(picture + rng.normal(0, 5, picture.shape), 0, 255).astype(np.uint8))
    assert find_signer([frames]) == CENTRE


def test_a_moving_camera_keeps_the_centre():
    frames = scene(Box(270, 100, 100, 100))
    assert find_signer([frames]).is_moved
    shaken = [np.roll(frame, (index % 3, 2 * index), (0, 1)) for index, frame in enumerate(frames)]
    assert find_signer([shaken]) == CENTRE


def test_the_busiest_of_two_is_chosen_and_the_other_is_named():
    large = Box(0, 30, 150, 150)
    small = Box(280, 110, 100, 100)
    found = find_signer([scene(large, small)])
    (other,) = found.others
    assert holds_middle_of(found.box, large)
    assert holds_middle_of(other, small)
    assert not holds_middle_of(found.box, small)
    assert "--crop {},{},{},{}".format(*other) in found.notice("a.mp4")


def test_two_people_before_a_plain_wall_are_not_a_moving_camera():
    frames = scene(Box(0, 30, 150, 150), Box(234, 30, 150, 150))
    for frame in frames:
        frame[:30] = frame[180:] = frame[:, 150:234] = 60
    found = find_signer([frames])
    assert found.is_moved
    assert len(found.others) == 1


def test_a_centred_signer_stays_when_someone_else_moves():
    found = find_signer([scene(Box(84, 0, 216, 216), Box(304, 0, 80, 80))])
    assert found.box == CENTRE.box
    assert not found.is_moved


def test_a_picture_that_changes_size_keeps_the_centre():
    frames = scene(Box(270, 100, 100, 100))
    assert find_signer([frames, [frame[:100] for frame in frames]]) == CENTRE
