"""Keypoints from video, which MediaPipe finds in an environment of its own."""

import json
import sys

import numpy as np
import pytest

from signrt.export import prepare
from signrt.export.models.keras.loading import import_keras
from signrt.export.verification.seeded_keras import keypoint_lstm, seeded
from signrt.runtime import Classifier
from tests.helpers.support import assert_close, run_process, write_video


@pytest.mark.parametrize(
    ("python", "cause"), [("", "SIGNRT_MEDIAPIPE="), ("absent", "cannot be run"), (None, "mediapipe")]
)
def test_without_mediapipe_the_set_up_is_given(python, cause, small, signrt, video, monkeypatch):
    monkeypatch.setenv("SIGNRT_MEDIAPIPE", sys.executable if python is None else python)
    model = ["-m", small["keypoints"].path, "--keypoints", "pose,left,right"]
    signrt("classify", video, *model).refused(cause, "pip install mediapipe==0.10.21")


HOLISTIC = """
import sys, mediapipe, numpy
with mediapipe.solutions.holistic.Holistic() as holistic:
    rows = []
    for frame in numpy.load(sys.argv[1]):
        found = holistic.process(frame)
        pose = found.pose_landmarks
        row = [v for p in pose.landmark for v in (p.x, p.y, p.z, p.visibility)] if pose else [0] * 132
        for hand in (found.left_hand_landmarks, found.right_hand_landmarks):
            row += [v for p in hand.landmark for v in (p.x, p.y, p.z)] if hand else [0] * 63
        rows.append(row)
numpy.save(sys.argv[2], rows)
"""


def test_keypoints_come_from_the_real_mediapipe(mediapipe, reference, hand, signrt, tmp_path):
    seeded(keypoint_lstm(import_keras(), width=258)).save(tmp_path / "model.keras")
    np.save(tmp_path / "frames.npy", hand[np.linspace(0, len(hand) - 1, 30, dtype=int)])
    run_process(
        mediapipe, "-I", "-c", HOLISTIC, tmp_path / "frames.npy", tmp_path / "keypoints.npy"
    ).succeeded()
    expected = np.load(tmp_path / "keypoints.npy")
    assert (expected[:, :132].any(), expected[:, 132:].any()) == (True, True)  # It found a pose and a hand.
    model = prepare(tmp_path / "model.keras")
    with Classifier(model, keypoints="pose,left,right", backend="torch", device="cpu") as classifier:
        for _ in range(2):  # One process serves both, and forgets the first clip.
            assert_close(np.stack(classifier.sample(reference / "hand.mkv").frames), expected, 1e-6)
        assert len(classifier._trackers) == 1


def test_keypoints_live_from_a_file(mediapipe, small, signrt, clip, tmp_path, no_dropped_frames):
    source = write_video(tmp_path / "a.mkv", clip[:8], rate=4)
    model = ["-m", small["keypoints"].path, "--keypoints", "pose,left,right"]
    out = signrt("webcam", *model, "--source", source, "--headless").succeeded().out
    *_, last, final = map(json.loads, out.splitlines())
    assert ("sign" in last, final["final"]) == (True, True)
    assert (last["reason"], final["text"]) == ("no hand was found", "")
