"""The compiled flow against OpenCV's, and where each of them is used."""

import os
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signrt.export.models.mict_ranet.plain_priors import clip_priors
from signrt.export.synthetic import synthetic_clip
from signrt.runtime import Settings
from signrt.runtime.media.opening import load_squares
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.preprocess import motion
from signrt.runtime.preprocess.flow import OpenCvFlow, fastest_flow
from tests.helpers.support import run_process

WHICH_FLOW = "from signrt.runtime.preprocess.flow import fastest_flow; print(fastest_flow().name)"


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    if not os.environ.get("CI"):
        pytest.importorskip("numba")
    assert fastest_flow().name.startswith("Numba")


def worst_difference(frames):
    size = len(frames[0])
    info = ModelInfo("any", ("", "a"), (size, size, 3), (3,), "")
    changes = motion.measure_changes([motion.flow_input(frame) for frame in frames])
    prior = motion.MotionPrior(info.map_size, 3)
    prior.add([None, *(change.motion for change in changes)])
    return np.abs(prior.take(len(frames)).astype(int) - clip_priors(frames, info)).max()


def moving(kind, size, seed):
    random = np.random.default_rng(seed)
    if kind == "shape":
        return synthetic_clip(5, size, seed)
    if kind == "very fast":
        return synthetic_clip(30, size, seed)[::6]
    if kind == "unrelated":
        return random.integers(0, 256, (4, size, size, 3), np.uint8)
    if kind == "nearly flat":
        return random.integers(120, 130, (4, size, size, 3), np.uint8)
    if kind == "square on flat":
        frames = np.full((4, size, size, 3), random.integers(100), np.uint8)
        for index, frame in enumerate(frames):
            frame[size // 3 : size // 2, size // 4 + 3 * index :][:, : size // 4] = 230
        return frames
    ground = cv2.resize(random.integers(0, 256, (20, 20, 3), np.uint8), (2 * size, 2 * size))
    return np.stack([ground[2 * step : 2 * step + size, 7 * step : 7 * step + size] for step in range(4)])


@pytest.mark.parametrize("kind", ["shape", "very fast", "unrelated", "nearly flat", "square on flat", "pan"])
@settings(max_examples=6)
@given(size=st.sampled_from([224, 256, 224, 256, 32, 144]), seed=st.integers(0, 999))
def test_priors_are_within_a_level_of_opencv_s(kind, size, seed):
    assert worst_difference(moving(kind, size, seed)) <= 1


@pytest.mark.parametrize("size", [224, 256, 512])
@pytest.mark.parametrize("levels", [(0, 40, 80, 255), (17, 20, 130, 131)])
def test_flat_pictures_that_change_in_brightness(size, levels):
    assert worst_difference([np.full((size, size, 3), level, np.uint8) for level in levels]) <= 1


@pytest.mark.parametrize("size", [224, 256])
@pytest.mark.parametrize("name", ["hand.mkv", "hello.mp4"])
def test_real_clips(reference, name, size):
    _, squares = load_squares(reference / name, Settings(), size, 60)
    assert worst_difference(squares) <= 1


def test_the_flow_of_an_install_without_numba(monkeypatch):
    monkeypatch.setattr(motion, "fastest_flow", OpenCvFlow)
    assert worst_difference(synthetic_clip(5, 224)) <= 1
    outcome = run_process(sys.executable, "-c", f"import sys; sys.modules['numba'] = None; {WHICH_FLOW}")
    assert (outcome.out.split()[0], outcome.err) == ("OpenCV", "")


def test_a_second_start_compiles_nothing():
    script = "from signrt.runtime.preprocess.flow import fastest_flow as f; print(len(f()._measure.stats.cache_misses))"
    assert run_process(sys.executable, "-c", script).succeeded().out == "0\n"


@pytest.mark.parametrize("has_cache", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_read_only_home_and_install(tmp_path, has_cache):
    """Even root cannot make a folder inside a file. Numba is told to try only the folder that it is given."""
    (tmp_path / "file").touch()
    cache = tmp_path / ("cache" if has_cache else "file/cache")
    environment = {"SIGNRT_CACHE": str(cache), "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    outcome = run_process(sys.executable, "-c", WHICH_FLOW, env=os.environ | environment).succeeded()
    assert outcome.out.startswith("Numba" if has_cache else "OpenCV")
    assert ("SIGNRT_CACHE" in outcome.err) != has_cache
    assert any(tmp_path.rglob("*.nbc")) == has_cache
