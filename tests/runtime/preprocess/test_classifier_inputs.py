"""Which frames each family of classifiers takes from a clip, and how it prepares them."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from signrt.export.synthetic import synthetic_frames
from signrt.runtime import Classifier, Settings
from tests.helpers.support import assert_close, write_video


def sampled(model, source, keypoints=None, **settings):
    with Classifier(model, keypoints=keypoints, backend="torch", device="cpu") as classifier:
        return np.stack(classifier.sample(source, Settings(**settings)).frames)


@pytest.mark.parametrize("length", [1, 7, 30, 47])
def test_gesture_frames_are_squashed_normalised_and_blended(length, small, pictures):
    squares = np.stack(
        [Image.fromarray(p).resize((32, 32), Image.Resampling.BILINEAR) for p in pictures[:length]]
    )
    normalised = torch.from_numpy((squares / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225))
    blended = torch.nn.functional.interpolate(
        normalised.flatten(1).T[None], 30, mode="linear", align_corners=True
    )
    assert_close(
        sampled(small["gestures"], pictures[:length]), blended[0].T.reshape(30, 32, 32, 3).numpy(), 1e-5
    )


def test_glove_frames_are_masked_brightness(small, pictures, tmp_path):
    def masked(picture, *ranges):
        hsv = cv2.cvtColor(cv2.resize(picture, (36, 20)), cv2.COLOR_RGB2HSV)
        mask = np.bitwise_or.reduce(
            [cv2.inRange(hsv, (low, 50, 50), (high, 255, 255)) for low, high in ranges]
        )
        mask = cv2.dilate(cv2.dilate(cv2.erode(mask, None), None), None)
        return np.where(mask, hsv[..., 2], 0)[..., None]

    hsv = np.stack([cv2.cvtColor(picture, cv2.COLOR_RGB2HSV) for picture in pictures])
    hsv[..., 0] = np.linspace(
        0, 179, hsv.shape[2]
    )  # Every hue, in stripes wide enough to outlast the opening.
    pictures = np.stack([cv2.cvtColor(picture, cv2.COLOR_HSV2RGB) for picture in hsv])
    video = write_video(tmp_path / "fast.mkv", pictures, rate=60)
    for settings, ranges in [({}, [(50, 70), (150, 170)]), ({"hues": (9,)}, [(0, 19), (179, 179)])]:
        expected = np.stack([masked(picture, *ranges) for picture in pictures[3:40:4]])
        assert expected.any()
        assert_close(sampled(small["gloves"], video, **settings), expected, 0)


def test_alphabet_pictures_are_standardised_rgb(small):
    (picture,) = synthetic_frames(1, 640, 480)
    for crop, region in [("auto", picture[:, 80:560]), ("corner", picture[:400, :400])]:
        resized = cv2.resize(region, (20, 20)).astype(float)
        expected = (resized - resized.mean()) / (resized.std() + 1e-6)
        assert_close(sampled(small["alphabet"], picture, crop=crop)[0], expected, 1e-5)
        left_handed = picture[:, ::-1].copy()
        assert_close(sampled(small["alphabet"], left_handed, crop=crop, mirror=True)[0], expected, 1e-5)
    with Classifier(small["alphabet"], backend="torch", device="cpu") as classifier:
        live = classifier.stream().push(picture).probabilities
        assert_close(live, classifier.classify(picture[:400, :400]).probabilities, 0)


def test_keypoints_are_evenly_spaced_and_cut_to_the_model_s_width(small):
    whole = np.random.default_rng(0).random((11, 1662))
    expected = np.hstack([whole[:, :132], whole[:, 1536:]])[[0, 3, 6, 10]]
    assert_close(sampled(small["keypoints"], whole, "pose,left,right"), expected, 1e-7)
    assert_close(sampled(small["keypoints"], expected[None]), expected, 1e-7)
