import gc
import importlib.util
import logging
import math
import os
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

from signrt.export import prepare
from signrt.export.synthetic import synthetic_clip, synthetic_frames
from signrt.runtime import Recognizer, SignrtError
from signrt.runtime.backends.cuda.driver import find_gpu
from tests.helpers.plain_gestures import seeded_gesture_net
from tests.helpers.release import Release
from tests.helpers.support import SIZE, SMALL_KERAS, Outcome, read_frames, run_process, write_video

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# PyTorch's exporter keeps millions of objects, which the collector would otherwise walk over and over.
gc.set_threshold(100_000)


# A test is slow if it needs a full-size model, Keras, the real compiler, a browser, an RTSP server or MediaPipe.
SLOW_FIXTURES = {"published", "keras_files", "tensorrt_rtx", "chromium", "mediamtx", "mediapipe"}


@pytest.hookimpl(tryfirst=True)  # The marks must be there before `-m` selects by them.
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            find_gpu(0)
        except SignrtError as error:
            pytest.skip(f"needs an NVIDIA GPU: {error}")


@pytest.fixture(scope="session", autouse=True)
def scratch(tmp_path_factory):
    """Holds the cache and the checkpoints, which run to gigabytes."""
    folder = tmp_path_factory.mktemp("scratch")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SIGNRT_CACHE", str(folder / "cache"))
        yield folder
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def _tidy(tmp_path, caplog):
    logger = logging.getLogger("signrt")
    logger.handlers = []
    logger.propagate = True  # The command line changes both.
    caplog.set_level(logging.INFO, "signrt")
    yield
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture
def no_gpu(monkeypatch):
    """Makes any machine look as if it had no NVIDIA GPU."""
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    monkeypatch.setattr("signrt.runtime.backends.cuda.driver.nvidia_hardware_present", lambda: False)


@pytest.fixture
def no_dropped_frames(monkeypatch):
    """Lets a live source's frames wait for the reader, so that a busy machine reads what a fast one does."""
    monkeypatch.setattr("signrt.runtime.media.capture.WAITING_FRAMES", math.inf)


@pytest.fixture
def signrt(capsys):
    """Runs a command in this process. An exception that would be a traceback fails the test."""
    from signrt.cli.app import run

    def command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            run([*map(str, arguments)])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return command


@pytest.fixture(scope="session")
def shared():
    if not os.environ.get("SIGNRT_SHARED"):
        pytest.skip("needs the reference files: set SIGNRT_SHARED")
    folder = Path(os.environ["SIGNRT_SHARED"]).absolute()
    assert (folder / "reference").is_dir(), f"SIGNRT_SHARED has no reference folder: {folder}"
    return folder


@pytest.fixture(scope="session")
def reference(shared):
    return shared / "reference"


@pytest.fixture(scope="session")
def published(reference, scratch):
    """The path of a test checkpoint with a published model's tensors."""

    @cache
    def make(name):
        path = scratch / f"{name}.pth"
        run_process(sys.executable, "-B", reference / "make_checkpoint.py", name, path).succeeded()
        return path

    return make


@pytest.fixture(scope="session")
def hand(reference):
    return read_frames(reference / "hand.mkv")


@pytest.fixture(scope="session")
def tiny_checkpoint(scratch):
    """The path of a shallow seeded model. Its name gives its input size."""
    from signrt.export.models.mict_ranet.network import Architecture
    from signrt.export.models.mict_ranet.weights import seeded_model

    @cache
    def make(generation=1):
        model = seeded_model(Architecture(generation, (1, 1, 1, 1), 5 if generation == 1 else 3))
        model.fc.weight *= 4  # So that the text changes from frame to frame.
        path = scratch / f"tiny-v{generation}_{SIZE:03}p.pth"
        torch.save(model.state_dict(), path)
        return path

    return make


@pytest.fixture(scope="session")
def tiny(tiny_checkpoint):
    return prepare(tiny_checkpoint())


@pytest.fixture(scope="session")
def oracle(tiny):
    from signrt.export.models.mict_ranet.reference import Reference

    return Reference(tiny)


@pytest.fixture(scope="session")
def recognizer(tiny):
    with Recognizer(tiny, device="cpu") as opened:
        yield opened


@pytest.fixture
def bundle(tiny, tmp_path):
    """A folder of the test's own with the tiny model's graphs."""
    ignored = shutil.ignore_patterns("*.engine*", ".*")
    return Path(
        shutil.copytree(tiny.bundle().folder, tmp_path / "bundle", ignore=ignored, copy_function=os.link)
    )


@pytest.fixture(scope="session")
def clip():
    return synthetic_clip(45, SIZE)


@pytest.fixture(scope="session")
def pictures():
    """Frames that are not square, for the classifiers."""
    return np.stack(list(synthetic_frames(47, 96, 64)))


@pytest.fixture(scope="session")
def video(scratch, clip):
    return write_video(scratch / "clip.mkv", clip)


@pytest.fixture
def simulate(monkeypatch, tmp_path):
    """Installs a fresh simulated GPU and TensorRT, and returns the latter."""
    pytest.importorskip("cuda.bindings")
    from tests.simulation.driver import SimulatedDriver
    from tests.simulation.tensorrt import Simulation

    def install(seed=0, rtx=True, version=None, **gpu):
        simulation = Simulation(SimulatedDriver(seed, **gpu), rtx, version)
        monkeypatch.setitem(sys.modules, "cuda.bindings.driver", simulation.driver.module())
        monkeypatch.setitem(sys.modules, "tensorrt_rtx", simulation.module() if rtx else None)
        monkeypatch.setitem(sys.modules, "tensorrt", None if rtx else simulation.module())
        return simulation

    return install


@pytest.fixture
def no_known_answers(monkeypatch):
    """Skips the check that opens a back end. It tries every shape of a simulated GPU, which takes most of a test."""
    monkeypatch.setattr("signrt.runtime.backends.choice.check_backend", lambda *arguments: [])


@pytest.fixture(scope="session")
def released(scratch):
    """The first release, taken from git. CI must have the history."""
    release = Release.check_out(scratch / "released")
    if release is None:
        assert not os.environ.get("CI"), "The repository's history is missing"
        pytest.skip("needs the repository's history")
    return release


@pytest.fixture(scope="session")
def chromium():
    """CI must have it."""
    from signrt.bench.serving import find_chromium

    if find_chromium() is None:
        assert not os.environ.get("CI"), "Chromium is missing"
        pytest.skip("needs Chromium on PATH, or in SIGNRT_CHROMIUM")


@pytest.fixture(scope="session")
def tensorrt_rtx():
    """The real compiler. CI must have it."""
    if importlib.util.find_spec("tensorrt_rtx") is None and not os.environ.get("CI"):
        pytest.skip("needs TensorRT-RTX")
    return importlib.import_module("tensorrt_rtx")


def other_python(variable, what):
    """An environment whose pins clash with ours. CI must have it."""
    if not os.environ.get(variable):
        assert not os.environ.get("CI"), f"{variable} is not set"
        pytest.skip(f"needs {what}: set {variable} to its Python")
    return os.environ[variable]


@pytest.fixture(scope="session")
def mediapipe():
    return other_python("SIGNRT_MEDIAPIPE", "MediaPipe")


@pytest.fixture(scope="session")
def keras_files(scratch):
    """The folder in which this major version of Keras has saved these models of keras_files.py."""

    @cache
    def make(version, *names):
        python = sys.executable if version == 3 else other_python("SIGNRT_KERAS2", "Keras 2")
        folder = Path(tempfile.mkdtemp(dir=scratch))
        environment = os.environ | {"KERAS_BACKEND": "torch", "KERAS_HOME": str(folder)}
        run_process(
            python,
            "-B",
            Path(__file__).with_name("helpers") / "keras_files.py",
            folder,
            *names,
            env=environment,
        ).succeeded()
        assert str(np.load(folder / f"{names[0]}.npz")["version"]).startswith(f"{version}.")
        return folder

    return make


@pytest.fixture(scope="session")
def small(keras_files, scratch):
    """A small checkpoint of each family of classifiers."""
    folder = keras_files(3, *SMALL_KERAS)
    models = {name.removeprefix("small-"): prepare(folder / f"{name}.keras") for name in SMALL_KERAS}
    torch.save(seeded_gesture_net(hidden=16, classes=6).state_dict(), scratch / "small-gestures.pth")
    return models | {"gestures": prepare(scratch / "small-gestures.pth", size=SIZE, pooling="attention")}
