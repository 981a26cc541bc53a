"""The compiled flow against OpenCV's, and where each of them is used."""

import os
import shutil
import sys
from itertools import product
from pathlib import Path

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
from tests.helpers.support import assert_close, run_process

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


def greys_of(kind, size):
    return np.array([motion.flow_input(frame) for frame in moving(kind, size, seed=size)])


@pytest.mark.parametrize("size", [32, 48, 144, 224, 272, 528])
def test_distances_are_opencv_s_at_sides_that_lanes_do_not_divide(size):
    greys = greys_of("unrelated", size)
    wanted = np.ones(3, bool)
    assert_close(fastest_flow().distances(greys, wanted), OpenCvFlow().distances(greys, wanted), 1e-2)


@pytest.mark.parametrize("flow", [fastest_flow, OpenCvFlow])
@pytest.mark.parametrize("wanted", list(product([False, True], repeat=3)))
def test_a_pair_does_not_depend_on_its_batch(flow, wanted):
    greys = greys_of("pan", 144)
    alone = [flow().distances(greys[first : first + 2], np.array([True])) for first in range(3)]
    found = flow().distances(greys, np.array(wanted))
    assert np.array_equal(found, np.concatenate(alone)[list(wanted)])


@pytest.mark.parametrize("size", [32, 48, 144, 224, 528])
def test_the_kernels_stay_in_their_memory_and_need_none_of_it_cleared(size, monkeypatch):
    """Loads and stores are unchecked, so each array is laid in the middle of values that would spoil the flow."""
    from signrt.runtime.preprocess.farneback import compiled_flow

    greys = greys_of("very fast", size)
    wanted = np.ones(4, bool)
    expected = fastest_flow().distances(greys, wanted)
    zeros = np.zeros
    guards = []

    def guarded(length, dtype):
        memory = zeros(3 * length, dtype)
        memory.view(np.uint8)[:] = 255  # As floats, these are NaN.
        guards.extend([memory[:length], memory[-length:]])
        return memory[length:-length]

    with monkeypatch.context() as patch:
        patch.setattr(np, "zeros", guarded)
        workspace = compiled_flow.new_workspace(size // 2)
    monkeypatch.setattr(fastest_flow()._of_this_thread, "workspace", workspace)
    assert np.array_equal(fastest_flow().distances(greys, wanted), expected)
    assert [(guard.view(np.uint8) == 255).all() for guard in guards] == [True] * 2 * len(workspace)


def test_an_infinite_distance_counts_as_the_least(monkeypatch):
    distances = np.full((1, 16, 16), 2, np.float32)
    distances[0, 3, 3:5] = (np.inf, 6)
    distances[0, 4, 3] = 3
    monkeypatch.setattr(fastest_flow(), "distances", lambda greys, wanted: distances)
    (change,) = motion.measure_changes(greys_of("unrelated", 32)[:2])
    assert change.motion[0, :, 0].tolist() == [[0, 1], [0.25, 0]]


def test_the_flow_of_an_install_without_numba(monkeypatch):
    monkeypatch.setattr(motion, "fastest_flow", OpenCvFlow)
    assert worst_difference(synthetic_clip(5, 224)) <= 1
    outcome = run_process(sys.executable, "-c", f"import sys; sys.modules['numba'] = None; {WHICH_FLOW}")
    assert (outcome.out.split()[0], outcome.err) == ("OpenCV", "")


def test_a_second_start_compiles_nothing():
    script = "from signrt.runtime.preprocess.flow import fastest_flow as f; print(len(f()._measure.stats.cache_misses))"
    assert run_process(sys.executable, "-c", script).succeeded().out == "0\n"


@pytest.mark.slow
def test_a_changed_kernel_is_compiled_again(tmp_path):
    """Numba itself watches only the file of the function that it caches."""
    runtime = shutil.copytree(Path(motion.__file__).parents[1], tmp_path / "signrt/runtime")
    script = """
import numpy as np
import signrt.runtime.preprocess.flow as flow
greys = np.random.default_rng(0).integers(0, 256, (2, 16, 16), np.uint8)
print(flow.__file__, flow.fastest_flow().distances(greys, np.array([True])).sum())
"""
    (tmp_path / "signrt/__init__.py").touch()
    before = run_process(sys.executable, "-B", "-c", script, cwd=tmp_path).succeeded().out
    kernel = runtime / "preprocess/farneback/refinement.py"
    kernel.write_text(kernel.read_text().replace("ROUNDS = 3", "ROUNDS = 12"))
    after = run_process(sys.executable, "-B", "-c", script, cwd=tmp_path).succeeded().out
    assert before.startswith(str(tmp_path))
    assert after != before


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
