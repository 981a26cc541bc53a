"""A file that is not the model that it seems to be is refused for what it is."""

import json
import zipfile

import pytest

from signrt.runtime.bundle.bundle import Bundle

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 7233880\n"


@pytest.mark.parametrize("name", ["action.h5", "model.keras", "model_best.pth.tar"])
@pytest.mark.parametrize("options", [[], ["--labels", "labels.txt"], ["--pooling", "last"]], ids=str)
def test_a_git_lfs_pointer_is_named(name, options, signrt, tmp_path):
    (path := tmp_path / name).write_text(POINTER)
    signrt("classify", "clip.npy", "-m", path, *options).refused(path, "Git LFS pointer", "git lfs pull")


@pytest.mark.slow
def test_a_git_lfs_pointer_in_a_bundle_is_named(bundle, signrt, video):
    for name in (Bundle(bundle).graph("backbone", "fp32").file, "manifest.json"):
        (bundle / name).unlink()  # It is a hard link to the file that every test shares.
        (bundle / name).write_text(POINTER)
        signrt("transcribe", video, "-m", bundle).refused(name, "Git LFS pointer")


@pytest.mark.parametrize(
    ("content", "cause"),
    [("<!DOCTYPE html>", "saved web page"), ("", "empty"), ("TFL3", "nor a Keras model")],
)
@pytest.mark.parametrize("options", [[], ["--labels", "labels.txt"]], ids=str)
def test_what_is_no_model_is_not_called_mict_ranet(content, cause, options, signrt, tmp_path):
    (path := tmp_path / "action.h5").write_text(content)
    signrt("classify", "clip.npy", "-m", path, *options).refused(path, cause)


@pytest.mark.parametrize(
    ("activation", "name"),
    [
        ("swish", "activation='swish'"),
        ({"class_name": "LeakyReLU", "config": {"negative_slope": 0.1}}, "activation='LeakyReLU'"),
        ({"class_name": "function", "config": "my_gate"}, "activation='my_gate'"),
        ("sigmoid", "ends in sigmoid"),
    ],
)
def test_a_refused_activation_is_named(activation, name, signrt, tmp_path):
    layers = [
        {"class_name": "InputLayer", "config": {"batch_shape": [None, 30, 126]}},
        {"class_name": "Dense", "config": {"units": 3, "activation": activation}},
    ]
    with zipfile.ZipFile(path := tmp_path / "model.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "3.0.0"}))
        archive.writestr(
            "config.json", json.dumps({"class_name": "Sequential", "config": {"layers": layers}})
        )
    signrt("export", "-m", path).refused(path, name)
