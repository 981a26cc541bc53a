"""What users made with the first release survives an upgrade."""

import shutil
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import pytest

from signrt.runtime.bundle.bundle import Bundle

pytestmark = pytest.mark.usefixtures("no_gpu")


@pytest.fixture(scope="module")
def written_by_the_release(released, tiny, video, scratch):
    """A cache and a bundle, each with an INT8 calibration, and the probabilities that it gave."""
    folder = scratch / "first-release"
    folder.mkdir()
    options = [
        "--precision",
        "int8",
        "--calibrate",
        video,
        "--max-drift",
        "80",
        "--probs",
        folder / "int8.npy",
    ]
    released.signrt("transcribe", video, "-m", tiny.path, *options, cache=folder / "cache").succeeded()
    (cached,) = folder.glob("cache/bundles/*")
    released.signrt("export", "-m", cached, "-o", folder / "bundle", cache=folder / "cache").succeeded()
    return folder


@pytest.fixture
def old(written_by_the_release, tmp_path, monkeypatch):
    folder = shutil.copytree(written_by_the_release, tmp_path / "old")
    monkeypatch.setenv("SIGNRT_CACHE", str(folder / "cache"))
    return SimpleNamespace(bundle=folder / "bundle", probabilities=np.load(folder / "int8.npy"))


@pytest.fixture
def read_in_int8(signrt, video, old, tmp_path):
    def read(model):
        options = ["--precision", "int8", "--probs", tmp_path / "now.npy"]
        messages = signrt("transcribe", video, "-m", model, *options).succeeded().err
        np.testing.assert_allclose(np.load(tmp_path / "now.npy"), old.probabilities, atol=1e-3)
        return messages

    return read


def test_a_cache_keeps_its_int8_calibration(read_in_int8, tiny):
    messages = read_in_int8(tiny.path)
    assert "signrt's exporter changed" in messages
    assert "no known answers" not in messages


def test_a_bundle_runs_and_says_how_to_add_known_answers(read_in_int8, old, signrt, tiny, video):
    advice = f"signrt export -m CHECKPOINT -o {old.bundle}"
    assert advice in read_in_int8(old.bundle)
    assert advice in signrt("transcribe", video, "-m", old.bundle).succeeded().err
    assert advice in signrt("doctor", "-m", old.bundle).succeeded().out
    signrt("verify", "-m", old.bundle).refused(advice)

    signrt("export", "-m", tiny.path, "-o", old.bundle, "--precision", "fp32").succeeded()
    assert advice not in read_in_int8(old.bundle)
    for precision in ("fp32", "int8"):
        signrt("verify", "-m", old.bundle, "--precision", precision).succeeded()


def test_a_copy_over_a_bundle_keeps_its_int8_calibration(read_in_int8, old, signrt, bundle):
    signrt("export", "-m", bundle, "-o", old.bundle).succeeded()
    read_in_int8(old.bundle)


def test_a_calibration_that_cannot_stay_is_mentioned(old, signrt, tiny_checkpoint):
    outcome = signrt("export", "-m", tiny_checkpoint(2), "-o", old.bundle, "--precision", "fp32").succeeded()
    assert "INT8 calibration" in outcome.err
    assert Bundle(old.bundle).find("backbone", "int8") is None


def test_a_new_torch_keeps_labels_and_precisions(signrt, small, tmp_path, monkeypatch):
    folder = tmp_path / "bundle"
    checkpoint = small["alphabet"]
    labels = [f"sign {number}" for number in range(len(checkpoint.info.classes))]
    (tmp_path / "labels.txt").write_text("\n".join(labels))
    signrt(
        "export", "-m", checkpoint.bundle().folder, "-o", folder, "--labels", tmp_path / "labels.txt"
    ).succeeded()
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "99" if name == "torch" else version(name))
    outcome = signrt("export", "-m", checkpoint.path, "-o", folder, "--precision", "fp32").succeeded()
    assert "torch changed" in outcome.err
    assert list(Bundle(folder).info.classes) == labels
    assert {graph.precision for graph in Bundle(folder).manifest.graphs} == {"fp32", "fp16"}
