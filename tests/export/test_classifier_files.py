"""The four classifiers' files: agreement with their source frameworks, engines, and what is refused."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch

from signrt.export import prepare
from signrt.export.models.keras.loading import import_keras
from signrt.export.verification.seeded_keras import glove_lstm, keypoint_lstm, seeded
from signrt.runtime import Classifier, SignrtError
from signrt.runtime.bundle.bundle import Bundle
from tests.helpers.plain_gestures import seeded_gesture_net
from tests.helpers.support import SMALL_KERAS, as_tensor_cores_convolve, assert_close, run_process

PARAMETERS = {"keypoints": 596_906, "alphabet": 23_930_685, "gloves": 38_900_586}


def probabilities(model, window, **options):
    with Classifier(model, **{"device": "cpu"} | options) as classifier:
        frames = list(window.reshape(-1, *classifier.info.frame_shape))
        return classifier.stream().advance(frames, "test", len(frames)).probabilities


def check_file(path, **options):
    saved = np.load(path.with_suffix(".npz"))
    expected = saved["probabilities"]
    assert np.abs(expected[0] - expected[1]).max() > 1e-3  # The output follows the input.
    assert_close(probabilities(prepare(path), saved["inputs"][1], **options), expected[1], 1e-4)


def check_engines(signrt, folder, precision, target, span, *model):
    out = signrt("build", "-m", *model, "-o", folder, "--target", target).succeeded().out
    shapes = ["step-{}-x1", *(f"backbone-{{}}-x{frames}" for frames in sorted({1, span}))]
    assert [Path(line).name for line in out.split()] == [
        f"{s.format(precision)}-{target}.engine" for s in shapes
    ]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("suffix", ["h5", "keras"])
@pytest.mark.parametrize("name", [*PARAMETERS, *SMALL_KERAS])
@pytest.mark.slow
def test_keras_s_own_probabilities(name, suffix, version, keras_files):
    """The small ones add a frozen, nested base and each version's hard_sigmoid."""
    folder = keras_files(version, *(PARAMETERS if name in PARAMETERS else SMALL_KERAS))
    assert name in SMALL_KERAS or np.load(folder / f"{name}.npz")["parameters"] == PARAMETERS[name]
    check_file(folder / f"{name}.{suffix}", backend="torch")


@pytest.mark.parametrize(
    ("name", "precision", "target", "span"),
    [("keypoints", "fp32", "sm89", 30), ("alphabet", "fp16", "sm75", 1), ("gloves", "fp32", "sm89", 10)],
)
@pytest.mark.slow
def test_keras_graphs_and_engines(name, precision, target, span, keras_files, tensorrt_rtx, signrt, tmp_path):
    folder = keras_files(3, *PARAMETERS)
    check_engines(signrt, tmp_path, precision, target, span, folder / f"{name}.h5")
    saved = np.load(folder / f"{name}.npz")
    assert_close(probabilities(tmp_path, saved["inputs"][0]), saved["probabilities"][0], 1e-4)


@pytest.fixture(scope="module")
def gestures(scratch):
    """As its training script saves it."""
    model = seeded_gesture_net(512, 27)
    path = scratch / "model_best.pth.tar"
    assert sum(parameter.numel() for parameter in model.parameters()) == 14_511_836
    extras = {"epoch": 3, "optimizer": torch.optim.Adam(model.parameters()).state_dict()}
    torch.save(extras | {"state_dict": model.state_dict(), "best_prec1": np.float64(64.12)}, path)
    window = np.random.default_rng(0).normal(np.linspace(-2, 2, 30), 1, (112, 112, 3, 30)).astype(np.float32)
    window = np.ascontiguousarray(np.moveaxis(window, 3, 0))
    frames = torch.from_numpy(window).permute(0, 3, 1, 2)
    return path, window, {pooling: model(frames, pooling).numpy() for pooling in ("attention", "last")}


@pytest.mark.slow
def test_the_gesture_model_and_its_baseline(gestures):
    path, window, expected = gestures
    assert np.abs(expected["attention"] - expected["last"]).max() > 1e-2
    for pooling, wanted in expected.items():
        checkpoint = prepare(path, size=112, pooling=pooling)
        assert_close(checkpoint.plain_probabilities(window), wanted, 1e-4)
        assert_close(probabilities(checkpoint, window, backend="torch"), wanted, 1e-4)


@pytest.mark.slow
def test_gesture_graphs_and_engines(gestures, tensorrt_rtx, signrt, tmp_path):
    path, window, expected = gestures
    check_engines(signrt, tmp_path, "fp16", "sm75", 30, path, "--size", 112, "--pooling", "attention")
    assert_close(probabilities(tmp_path, window), expected["attention"], 1e-4)


@pytest.mark.slow
def test_the_two_fp16_families_hold_in_true_half_precision(gestures, keras_files, monkeypatch):
    monkeypatch.setattr(torch.nn.functional, "conv2d", as_tensor_cores_convolve)
    half = {"backend": "torch", "precision": "fp16"}
    path, window, expected = gestures
    found = probabilities(prepare(path, size=112, pooling="attention"), window, **half)
    assert_close(found, expected["attention"], 1e-2)
    folder = keras_files(3, *PARAMETERS)
    saved = np.load(folder / "alphabet.npz")
    found = probabilities(prepare(folder / "alphabet.h5"), saved["inputs"][0], **half)
    assert_close(found, saved["probabilities"][0], 1e-2)


@pytest.mark.parametrize("family", ["keypoints", "gloves"])
@pytest.mark.slow
def test_the_two_fp32_families_can_overflow_half_precision(family, tmp_path):
    """With weights under 0.3 that lean one way, as training can leave them."""
    model = seeded(
        keypoint_lstm(import_keras(), 126) if family == "keypoints" else glove_lstm(import_keras())
    )
    model.set_weights([np.clip(values + 0.03, -0.3, 0.3) for values in model.get_weights()])
    model.save(tmp_path / "model.keras")
    checkpoint = prepare(tmp_path / "model.keras")
    window = np.full(model.input_shape[1:], 0.5 if family == "keypoints" else 200, np.float32)
    graphs = checkpoint.graphs("fp16")
    if family == "keypoints":
        with pytest.raises(SignrtError, match="overflows FP16"):
            probabilities(checkpoint, window, backend="torch", precision="fp16")
    else:  # Saturated gates hide it from the output.
        frame = torch.from_numpy(window[:1]).movedim(-1, 1).half()
        assert graphs["backbone"].module.encoder(frame).isinf().any()
    assert_close(
        probabilities(checkpoint, window, backend="torch"), checkpoint.plain_probabilities(window), 1e-4
    )


def rewritten(source, target, name, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for entry in old.namelist():
            new.writestr(entry, change(old.read(entry)) if entry == name else old.read(entry))
    return target


@pytest.mark.slow
def test_backslashes_from_windows_and_a_wrong_suffix(keras_files, tmp_path):
    folder = keras_files(2, *SMALL_KERAS)
    shutil.copy(folder / "small-gloves.npz", tmp_path / "model.npz")

    def with_backslashes(content):
        (weights := tmp_path / "weights.h5").write_bytes(content)
        with h5py.File(weights, "r+") as file:
            for name in list(file["_layer_checkpoint_dependencies"]):
                file.move(f"_layer_checkpoint_dependencies/{name}", f"_layer_checkpoint_dependencies\\{name}")
        return weights.read_bytes()

    windows = rewritten(
        folder / "small-gloves.keras", tmp_path / "model.keras", "model.weights.h5", with_backslashes
    )
    check_file(windows, backend="torch")
    check_file(Path(shutil.copy(folder / "small-gloves.h5", tmp_path / "model.keras")), backend="torch")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"class_name": "Dense"', '"class_name": "Lambda"', "holds code"),
        ('"class_name": "Dense"', '"class_name": "TorchModuleWrapper"', "none of the known models"),
        ('"activation": "relu"', '"activation": {"module": "os", "config": "system"}', "an activation other"),
        ('"go_backwards": false', '"go_backwards": true', "go_backwards"),
        ('"activation": "softmax"', '"activation": "sigmoid"', "softmax"),
        ('"units": 32', '"units": 33', "could not load"),
        ("[null, 4, 258]", "[null, null, 258]", "not fixed"),
        ('"layers"', '"strata"', "does not describe"),
    ],
)
def test_architectures_that_are_refused(old, new, cause, small, signrt, tmp_path):
    def change(content):
        assert old in content.decode()
        return content.decode().replace(old, new)

    path = rewritten(small["keypoints"].path, tmp_path / "model.keras", "config.json", change)
    signrt("export", "-m", path, "-o", tmp_path / "bundle").refused(path, cause)


def test_known_layers_in_an_unknown_arrangement_are_refused(signrt, tmp_path):
    keras = import_keras()
    lstm = keras.layers.LSTM(4, return_sequences=True)
    dense = keras.layers.Dense(3, activation="softmax")
    keras.Sequential([keras.Input((5, 126)), lstm, keras.layers.Flatten(), dense]).save(tmp_path / "a.keras")
    signrt("export", "-m", tmp_path / "a.keras", "-o", tmp_path / "bundle").refused("cannot reproduce")


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_a_download_that_was_cut_short(suffix, small, signrt, tmp_path):
    content = small["keypoints"].path.with_suffix(suffix).read_bytes()
    (path := tmp_path / f"model{suffix}").write_bytes(content[: len(content) // 2])
    signrt("export", "-m", path).refused("cut short")


def test_weights_alone_or_from_other_files_are_refused(small, signrt, tmp_path):
    path = Path(shutil.copy(small["keypoints"].path.with_suffix(".h5"), tmp_path))
    (tmp_path / "private").write_bytes(bytes(16))
    with h5py.File(path, "r+") as file:
        file.create_dataset(
            "model_weights/outside", (4,), "f4", external=[(str(tmp_path / "private"), 0, 16)]
        )
    signrt("export", "-m", path, "-o", tmp_path / "bundle").refused("other files")
    with h5py.File(path, "r+") as file:
        del file.attrs["model_config"]
    signrt("export", "-m", path).refused("no architecture", "model.save")


def test_what_a_file_cannot_tell_is_asked_for(small, tiny, signrt, video):
    path = small["gestures"].path
    signrt("classify", video, "-m", path, "--size", 32).refused("--pooling attention", "--size")
    signrt("classify", video, "-m", path, "--pooling", "last").refused("--size")
    signrt("classify", video, "-m", small["gloves"].path, "--size", 32).refused("fixes its own")
    signrt("classify", video, "-m", tiny.path).refused("signrt transcribe")
    signrt("transcribe", video, "-m", path).refused("signrt classify")
    signrt("verify", "-m", small["gloves"].path, "--window", 5).refused("MiCT-RANet alone")
    signrt("verify", "-m", small["gloves"].path, "--precision", "int8").refused("MiCT-RANet alone")


@pytest.mark.slow
def test_a_bundle_keeps_its_labels_and_needs_neither_keras_nor_torch(small, signrt, tmp_path):
    labels = tmp_path / "labels.csv"
    folder = tmp_path / "bundle"
    labels.write_bytes('\ufeffhello;\r\n"thank you";\r\n;\r\nadiós ;\r\n'.encode())
    assert "--labels" in signrt("export", "-m", small["keypoints"].path, "-o", folder).succeeded().err
    assert "Exporting" not in signrt("export", "-m", folder, "--labels", labels).succeeded().err
    signrt("export", "-m", small["keypoints"].path, "-o", folder, "--precision", "fp16").succeeded()
    signrt("export", "-m", folder, "-o", tmp_path / "copy").succeeded()
    assert Bundle(tmp_path / "copy").info.classes == ("hello", "thank you", "adiós")
    np.save(tmp_path / "clip.npy", np.ones((9, 258)))
    script = (
        "import sys; sys.modules.update(torch=None, keras=None, h5py=None)\n"
        "from signrt.cli.app import run; run(sys.argv[1:])"
    )
    arguments = ["classify", tmp_path / "clip.npy", "-m", tmp_path / "copy", "--format", "json"]
    result = json.loads(run_process(sys.executable, "-c", script, *arguments).succeeded().out)
    assert {guess["label"] for guess in result["top"]} == {"hello", "thank you", "adiós"}
    assert (
        signrt("verify", "-m", folder, "--checkpoint", small["keypoints"].path).succeeded().out[:3] == "ok:"
    )
    labels.write_text("label\na\nb\nc\n")
    signrt("export", "-m", folder, "--labels", labels).refused("3 classes", "4 labels")
    labels.write_text("x,a\ny,b\nz,c\n")
    signrt("export", "-m", folder, "--labels", labels).refused("line 1", "2 columns")


def test_importing_keras_leaves_the_environment_as_it_was(monkeypatch):
    monkeypatch.delitem(sys.modules, "keras", raising=False)
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    monkeypatch.setenv("KERAS_TORCH_DEVICE", "cuda")
    with monkeypatch.context() as patch:
        patch.setattr("importlib.import_module", lambda name: dict(os.environ))
        seen = import_keras()
    assert (seen["KERAS_BACKEND"], seen["KERAS_TORCH_DEVICE"]) == ("torch", "cuda")
    assert (os.environ.get("KERAS_BACKEND"), os.environ["KERAS_TORCH_DEVICE"]) == (None, "cuda")
