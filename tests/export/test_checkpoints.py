"""Checkpoints and configurations as people have them."""

import inspect
import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from signrt.export import Checkpoint, prepare
from signrt.export.models.classifier_checkpoints import GestureCheckpoint, KerasCheckpoint
from signrt.export.models.mict_ranet.network import Architecture
from signrt.export.models.mict_ranet.recipe import ALPHABET
from signrt.export.models.mict_ranet.weights import load_model, seeded_model
from signrt.runtime import Recognizer, SignrtError
from signrt.runtime.bundle.bundle import Bundle
from tests.helpers.support import KEEP, SIZE, assert_close


@pytest.fixture(scope="module")
def tensors(tiny):
    return torch.load(tiny.path)


def save_as_if_on_a_gpu(tensors, path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        torch.save(tensors, path)
    with zipfile.ZipFile(path) as archive:
        assert b"cuda:0" in archive.read(
            next(name for name in archive.namelist() if name.endswith("data.pkl"))
        )


FORMS = {
    "old": lambda tensors, path: torch.save(tensors, path, _use_new_zipfile_serialization=False),
    "cuda": save_as_if_on_a_gpu,
    "wrapped": lambda tensors, path: torch.save({"epoch": 3, "state_dict": tensors}, path),
    "parallel": lambda tensors, path: torch.save({f"module.{k}": v for k, v in tensors.items()}, path),
    "no counters": lambda tensors, path: torch.save(
        {k: v for k, v in tensors.items() if "tracked" not in k}, path
    ),
    "double": lambda tensors, path: torch.save({k: v.double() for k, v in tensors.items()}, path),
    "safetensors": safetensors.torch.save_file,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_saved_form_gives_the_same_model(form, tensors, tmp_path):
    FORMS[form](tensors, tmp_path / "model.pth")
    loaded = load_model(tmp_path / "model.pth").state_dict()
    assert all(
        torch.equal(loaded[name], value) for name, value in tensors.items() if value.is_floating_point()
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda t: {k: v for k, v in t.items() if k != "cnn.layer3.bn.bias"},
            "lacks the tensor cnn.layer3.bn.bias",
        ),
        (lambda t: t | {"attn_cell.v": torch.zeros(5)}, "attn_cell.v of shape (5,); expected (512, 1)"),
        (lambda t: t | {"cnn.conv2.weight": torch.zeros(5)}, "cnn.conv2.weight of shape (5,)"),
        (lambda t: t | {"fc.bias": torch.full((32,), np.nan)}, "not finite in fc.bias"),
        (lambda t: t | {"extra.weight": torch.zeros(1)}, "extra.weight"),
        (lambda t: t | {"fc.weight": torch.zeros(27, 512), "fc.bias": torch.zeros(27)}, "27 classes"),
        (lambda t: {"conv1.weight": torch.zeros(1)}, "not a MiCT-RANet"),
        (lambda t: [1, 2], "holds a list"),
    ],
)
def test_wrong_tensors_are_named(change, cause, tensors, signrt, video, tmp_path):
    torch.save(change(tensors), tmp_path / "model.pth")
    signrt("transcribe", video, "-m", tmp_path / "model.pth").refused(cause)


def test_files_that_are_not_checkpoints(signrt, tiny, tensors, video, tmp_path):
    path = tmp_path / "model.pth"
    contents = [
        (b"<!DOCTYPE html><html>Virus scan warning", "saved web page"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"", "empty"),
        (video.read_bytes(), "not a PyTorch or safetensors checkpoint"),
        (tiny.path.read_bytes()[:1_000_000], "cut short"),
    ]
    for form in ("old", "safetensors"):
        FORMS[form](tensors, path)
        contents += [(path.read_bytes()[:size], "cut short") for size in (300, 1_000_000)]
    for content, cause in contents:
        path.write_bytes(content)
        signrt("transcribe", video, "-m", path).refused(cause)
    signrt("transcribe", video, "-m", tmp_path / "absent.pth").refused("does not exist")
    signrt("transcribe", video, "-m", tmp_path).refused("not a bundle")


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_cannot_run_code(zipped, signrt, video, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"cnn.conv1.weight": Trap()}, tmp_path / "model.pth", _use_new_zipfile_serialization=zipped)
    signrt("transcribe", video, "-m", tmp_path / "model.pth").refused("wants to run code", "mkdir")
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("no_known_answers")
def test_the_256_pixel_checkpoint_does_not_run_at_224_unnoticed(tmp_path, caplog):
    named = tmp_path / "MiCT-RANet18_FSBoard_Large_69m_256p (1).pth"
    conf = tmp_path / "conf.ini"
    torch.save(seeded_model(Architecture(2, (2, 2, 2, 2), 5)).state_dict(), named)
    conf.write_text("[MODEL]\nimg_size: 224\n")
    assert prepare(named).recipe.size == prepare(named, size=256, conf=conf).recipe.size == 256
    with pytest.raises(SignrtError, match=r"named for 256 px, but .* says 224"):
        prepare(named, conf=conf)
    Recognizer(prepare(named.rename(tmp_path / "large.pth")), backend="torch", device="cpu").close()
    assert "running at 224 px" in caplog.text


@pytest.mark.slow
def test_a_conf_file_gives_another_alphabet_size_and_normalisation(signrt, clip, video, tmp_path):
    model = seeded_model(Architecture(blocks=(1, 1, 1, 1), hidden=64, classes=5))
    torch.save(model.state_dict(), tmp_path / "model.pth")
    conf = tmp_path / "conf.ini"
    lines = ["[LANG]", "chars: %é;#", "[IMAGE]", "img_mean: 0.5, 0.5, 0.5", "img_std: 1,1,1", "[MODEL]"]
    lines += [
        f"model_pth: {tmp_path / 'model.pth'}",
        f"img_size: {SIZE}",
        "hidden_size: __import__('os').abort()",
    ]
    conf.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    arguments = ["--conf", conf, "--probs", tmp_path / "p.npy", "--format", "json", "--device", "cpu"]
    assert set(json.loads(signrt("transcribe", video, *arguments).succeeded().out)["text"]) <= set("%é;#")
    from signrt.export.models.mict_ranet.plain_priors import clip_priors

    priors = torch.from_numpy(clip_priors(clip, prepare(tmp_path / "model.pth", conf=conf).info)).float()
    expected = model(torch.from_numpy(clip).permute(0, 3, 1, 2) / 255 - 0.5, priors)
    assert_close(np.load(tmp_path / "p.npy"), expected.numpy(), 1e-4)


def test_the_author_s_alphabet_survives_a_conf_file(tiny, tmp_path):
    (tmp_path / "conf.ini").write_text(f"[LANG]\nchars: {ALPHABET}\n")
    assert prepare(tiny.path, conf=tmp_path / "conf.ini").recipe == tiny.recipe


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[MODEL]\nimg_size: 2*16", "2*16"),
        ("[IMAGE]\nimg_std: 1, 0, 1", "img_std"),
        ("[LANG]\nchars: abc", "alphabet has 3"),
        ("chars: abc", "no section headers"),
        ("[other]", "no [LANG]"),
    ],
)
def test_a_bad_conf_file_is_named(text, cause, signrt, tiny, video, tmp_path):
    (tmp_path / "conf.ini").write_text(text)
    signrt("transcribe", video, "-m", tiny.path, "--conf", tmp_path / "conf.ini").refused(cause)


def test_sizes(signrt, tiny, bundle, video):
    signrt("transcribe", video, "-m", tiny.path, "--size", "100").refused("multiple of 16")
    signrt("transcribe", video, "-m", bundle, "--size", "64").refused(f"exported for {SIZE} px")


def test_a_checkpoint_is_exported_only_on_request(tiny, recognizer, clip):
    with pytest.raises(TypeError):
        os.fspath(tiny)
    folder = os.fspath(tiny.bundle("fp32"))
    assert Bundle(folder).info == tiny.info
    with Recognizer(folder, device="cpu") as by_path:
        assert by_path.transcribe(clip, KEEP) == recognizer.transcribe(clip, KEEP)


@pytest.mark.parametrize("kind", [Checkpoint, GestureCheckpoint, KerasCheckpoint])
def test_a_checkpoint_s_sources_are_files_that_include_its_own(kind):
    sources = {Path(inspect.getfile(prepare)).parent / name for name in kind.SOURCES}
    assert all(path.is_file() for path in sources)
    assert Path(inspect.getfile(kind)) in sources
