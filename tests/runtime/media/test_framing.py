"""The search for the signer in files: what it samples, and who uses its square."""

import logging
import os
from dataclasses import replace

import cv2
import numpy as np
import pytest

from signrt.runtime import Box, Settings
from signrt.runtime.media import bursts
from signrt.runtime.media.framing import framing_of_file
from signrt.runtime.media.opening import load_squares
from signrt.runtime.preprocess.crop import Framing
from tests.helpers.layouts import drawn_signer, paste, write_layout
from tests.helpers.support import KEEP, SIZE, read_frames

LEFT = Box(0, 8, 64, 64)
RIGHT = Box(128, 8, 64, 64)
CENTRE = Box(56, 0, 80, 80)


def frames_with(box, count=20):
    frames = [np.full((80, 192, 3), 200, np.uint8) for _ in range(20)]
    for picture, signer in zip(frames, drawn_signer(np.random.default_rng(0))[0], strict=True):
        paste(picture, signer, box)
    return frames * (count // 20)


def is_at(square, box):
    return abs(square.x + square.width / 2 - box.x - box.width / 2) < 20


@pytest.fixture(scope="module")
def off_centre(tmp_path_factory):
    return write_layout(tmp_path_factory.mktemp("framing") / "right.mp4", frames_with(RIGHT))


def test_the_square_that_is_reported_is_the_one_that_is_read(recognizer, off_centre, caplog):
    with caplog.at_level(logging.INFO, "signrt"):
        found = recognizer.transcribe(off_centre, KEEP)
    assert is_at(found.crop, RIGHT)
    assert found.to_dict()["crop"] == list(found.crop)
    assert "--crop {},{},{},{}".format(*found.crop) in caplog.text
    given = replace(KEEP, crop=found.crop)
    assert np.array_equal(found.probabilities, recognizer.transcribe(off_centre, given).probabilities)
    calibrated_on = load_squares(off_centre, KEEP, SIZE, 5)[1]
    assert np.array_equal(calibrated_on, load_squares(off_centre, given, SIZE, 5)[1])


def test_arrays_and_named_crops_are_not_searched(recognizer, off_centre):
    centre = recognizer.transcribe(off_centre, replace(KEEP, crop="centre"))
    array = recognizer.transcribe(read_frames(off_centre), KEEP)
    assert centre.crop == CENTRE
    assert array.crop is None
    assert np.allclose(array.probabilities, centre.probabilities, atol=1e-5)


def test_a_folder_is_searched_past_a_damaged_frame(tmp_path):
    for index, frame in enumerate(frames_with(LEFT, 240)):
        cv2.imwrite(str(tmp_path / f"{index}.jpg"), frame)
    (tmp_path / "0.jpg").write_bytes(b"")
    assert is_at(framing_of_file(tmp_path, Settings()).box, LEFT)


@pytest.mark.parametrize(
    ("name", "key_frames"), [("a.mp4", 16), ("a.mp4", 9999), ("a.mkv", 250), ("a.ts", 40), ("a.h264", 40)]
)
def test_a_long_video_is_only_sampled(tmp_path, monkeypatch, name, key_frames):
    count = 2400
    options = {"g": str(key_frames), "sc_threshold": "0"}
    path = write_layout(tmp_path / name, frames_with(RIGHT, count), **options)
    decoded = []
    every_frame = bursts._Video._timed_frames
    monkeypatch.setattr(
        bursts._Video,
        "_timed_frames",
        lambda video: (decoded.append(1) or item for item in every_frame(video)),
    )
    assert is_at(framing_of_file(path, Settings()).box, RIGHT)
    assert 0 < len(decoded) < count / 10


@pytest.mark.parametrize("key_frames", [8, 9999])
def test_only_the_part_that_is_read_is_searched(tmp_path, key_frames):
    frames = frames_with(LEFT, 80) + frames_with(RIGHT, 80)
    path = write_layout(tmp_path / "a.mp4", frames, g=str(key_frames), sc_threshold="0")
    for part, box in [({"end": 9}, LEFT), ({"start": 10}, RIGHT), ({"start": 12.5, "end": 15}, RIGHT)]:
        found = framing_of_file(path, Settings(**part))
        assert is_at(found.box, box), part
        assert not found.others


def test_a_pipe_and_a_bad_file_are_left_to_the_reading(tmp_path):
    (tmp_path / "bad.mp4").write_bytes(b"no video")
    assert framing_of_file(tmp_path / "bad.mp4", Settings()) == Framing()
    assert framing_of_file(tmp_path / "missing.mp4", Settings()) == Framing()
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe")  # Opening it would wait for a writer.
        assert framing_of_file(tmp_path / "pipe", Settings()) == Framing()


@pytest.mark.parametrize(
    ("name", "right"), [("off-centre.mp4", Box(580, 100, 600, 600)), ("inset.mp4", Box(980, 460, 240, 240))]
)
def test_the_scenes_get_a_square_of_a_size_that_the_model_tolerates(shared, name, right):
    box = framing_of_file(shared / "scenes" / name, Settings()).box
    assert box.x <= right.x <= box.x + box.width - right.width
    assert box.y <= right.y <= box.y + box.height - right.height
    assert box.width <= 1.33 * right.width


def test_the_reference_clips_keep_the_centre(reference):
    clips = [reference / "hello.mp4", reference / "hand.mkv", *reference.glob("words/frames/*/*")]
    assert len(clips) == 12
    for clip in clips:
        assert framing_of_file(clip, Settings()) == framing_of_file(clip, Settings(crop="centre")), clip
