"""The graphs as programs without signrt use them: their metadata, the whole-clip backbone and the example."""

import json
import re
import runpy
import sys
import venv
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from signrt.export import prepare
from signrt.export.onnx.int8 import quantise, whole_clip_inputs
from signrt.export.onnx.writer import GraphFile, add_whole_clip, copy_bundle, update_bundle
from signrt.runtime import Settings
from signrt.runtime.backends.tensorrt.api import RTX, import_tensorrt
from signrt.runtime.backends.tensorrt.compiler import ShapeRange, compile_engine, named_target
from signrt.runtime.bundle.bundle import Bundle
from tests.helpers.support import SIZE, assert_close, run_process

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/read_video.py"
PAGE = (ROOT / "docs/graphs.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def whole(tiny, scratch):
    return add_whole_clip(copy_bundle(tiny.bundle(), scratch / "whole-clip"))


def path_of(bundle, role, precision="fp32"):
    return bundle.checked_path(bundle.graph(role, precision))


def session(bundle, role, precision="fp32"):
    return onnxruntime.InferenceSession(path_of(bundle, role, precision), providers=["CPUExecutionProvider"])


def metadata(content):
    return {entry.key: entry.value for entry in onnx.load_model_from_string(content).metadata_props}


def table_rows(heading):
    """The cells of each row of the tables under one heading of the page."""
    section = PAGE.split(f"## {heading}\n")[1].split("\n#")[0]
    rows = [line for line in section.splitlines() if line.startswith("| ")]
    return [[cell.strip(" `") for cell in row.split("|")[1:-1]] for row in rows]


def documented(heading, direction):
    return {row[0]: row[2].replace("float32", "float") for row in table_rows(heading) if row[1] == direction}


def types_by_name(tensors):
    """With each level's number written as N."""
    return {re.sub(r"\d+$", "N", tensor.name): tensor.type[len("tensor(") : -1] for tensor in tensors}


@pytest.mark.parametrize("generation", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_page_names_every_input_and_output(generation, tiny_checkpoint, tmp_path, clip):
    bundle = add_whole_clip(copy_bundle(prepare(tiny_checkpoint(generation)).bundle("fp32"), tmp_path))
    headings = {
        "backbone": "The streaming backbone",
        "whole-clip": "The whole-clip backbone",
        "step": "The step",
    }
    graphs = {role: session(bundle, role) for role in headings}
    for role, heading in headings.items():
        assert types_by_name(graphs[role].get_inputs()) == documented(heading, "in")
        assert types_by_name(graphs[role].get_outputs()) == documented(heading, "out")
    (row,) = (row for row in table_rows("The streaming backbone") if row[0] == f"v{generation}")
    names = {f"{kind}_{level}" for kind in ("taps", "keep", "history") for level in row[1].split(", ")}
    names |= {"frames", *(f"bypass_{level}" for level in row[2].split(", "))}
    assert {tensor.name for tensor in graphs["backbone"].get_inputs()} == names
    for length in (1, 2, 16):
        (expected,) = graphs["backbone"].run(["features"], whole_clip_inputs(bundle, clip[:length]))
        (found,) = graphs["whole-clip"].run(None, {"frames": clip[:length]})
        assert_close(found, expected, 1e-4 * np.abs(expected).max())


def test_every_graph_is_valid_and_has_the_documented_metadata(whole):
    keys = {key for row in table_rows("Metadata")[1:] for key in row[0].split("`, `")}
    assert len(whole.manifest.graphs) == 6
    for entry in whole.manifest.graphs:
        onnx.checker.check_model(whole.checked_path(entry))
        facts = metadata(whole.checked_path(entry).read_bytes())
        assert facts.keys() == keys
        assert json.loads(facts["classes"]) == ["", *facts["alphabet"]] == list(whole.info.classes)
        assert facts["input_size"] == str(SIZE)
        assert json.loads(facts["mean"]) == [0.485, 0.456, 0.406]
        assert json.loads(facts["std"]) == [0.229, 0.224, 0.225]
        assert "normalises by itself" in facts["normalisation"]


@pytest.mark.slow
def test_int8_graphs_keep_the_metadata(whole, clip):
    expected = metadata(path_of(whole, "backbone").read_bytes())
    backbone, step = quantise(whole, [clip[:2]])
    assert expected.items() <= metadata(backbone.content).items()
    assert expected == metadata(step.content)


@pytest.mark.parametrize("length", [1, 5])
def test_the_fp16_whole_clip_backbone_feeds_its_step(whole, clip, length):
    (expected,) = session(whole, "whole-clip").run(None, {"frames": clip[:length]})
    (features,) = session(whole, "whole-clip", "fp16").run(None, {"frames": clip[:length]})
    assert features.dtype == np.float16
    assert_close(features, expected, 0.02 * np.abs(expected).max())
    step = session(whole, "step", "fp16")
    memory = np.zeros((length, *step.get_inputs()[2].shape[1:]), np.float32)
    prior = np.ones(features.shape[:2], np.float32)
    (probabilities,) = step.run(["probabilities"], {"features": features, "prior": prior, "memory": memory})
    assert_close(probabilities.sum(1), np.ones(length), 1e-4)


def test_the_command_names_the_files_and_mends_a_damaged_one(signrt, bundle):
    said = signrt("export", "-m", bundle, "--whole-clip").succeeded().err
    for precision in ("fp32", "fp16"):
        (backbone,) = bundle.glob(f"whole-clip-{precision}-*.onnx")
        (step,) = bundle.glob(f"step-{precision}-*.onnx")
        assert f"{backbone.name} feeds {step.name}" in said
    backbone.write_bytes(b"cut short")
    signrt("export", "-m", bundle, "--whole-clip").succeeded()
    assert path_of(Bundle(bundle), "whole-clip", "fp16") == backbone


def test_a_later_export_keeps_or_renews_it(signrt, tiny, whole, tmp_path):
    copy_bundle(whole, tmp_path)
    signrt("export", "-m", tiny.path, "-o", tmp_path).succeeded()
    assert Bundle(tmp_path).manifest == whole.manifest

    def export_another_model(precision):
        files = [
            GraphFile(entry.role, precision, entry.signature, whole.checked_path(entry).read_bytes())
            for entry in (whole.graph("backbone", precision), whole.graph("step", precision))
        ]
        return replace(whole.info, mean=(0.5, 0.5, 0.5)), files

    upgraded = whole.manifest.exported_from | {"torch": "99"}
    renewed = update_bundle(tmp_path, upgraded, ["fp32"], export_another_model)
    assert path_of(renewed, "whole-clip", "fp16").is_file()
    assert path_of(renewed, "whole-clip").is_file()
    replaced = update_bundle(tmp_path, upgraded | {"the checkpoint": "other"}, ["fp32"], export_another_model)
    assert list(tmp_path.glob("whole-clip-*")) == [path_of(replaced, "whole-clip")]
    assert metadata(path_of(replaced, "whole-clip").read_bytes())["mean"] == "[0.5, 0.5, 0.5]"


def test_a_classifier_has_its_labels_in_its_graphs_and_no_whole_clip_backbone(signrt, small, tmp_path):
    folder = tmp_path / "bundle"
    signrt("export", "-m", small["keypoints"].path, "-o", folder, "--whole-clip").refused(
        "--whole-clip", "classifier", "keypoints"
    )
    assert not folder.exists()
    labels = tmp_path / "labels.txt"
    labels.write_text("hello\nthanks\ncafé\n", encoding="utf-8")
    signrt("export", "-m", small["keypoints"].bundle().folder, "-o", folder, "--labels", labels).succeeded()
    for role in ("backbone", "step"):
        facts = metadata(path_of(Bundle(folder), role).read_bytes())
        assert json.loads(facts["classes"]) == ["hello", "thanks", "café"]
        assert "caller" in facts["normalisation"]


def test_tensorrt_compiles_it_for_a_range_of_frame_counts(tensorrt_rtx, whole):
    trt = import_tensorrt((RTX,))
    graph = path_of(whole, "whole-clip", "fp16")
    counts = ShapeRange(*((count, SIZE, SIZE, 3) for count in (1, 48, 128)))
    engine = compile_engine(trt, graph, {"frames": counts}, named_target(trt, "sm89"))
    assert engine.nbytes > 0.9 * graph.stat().st_size  # It holds the weights.


def test_the_example_reads_as_signrt_does(whole, recognizer, video, monkeypatch):
    assert len(EXAMPLE.read_text(encoding="utf-8").splitlines()) < 100
    read = runpy.run_path(str(EXAMPLE))["read"]
    monkeypatch.setitem(read.__globals__, "PIECE", 16)  # So that the clip takes several pieces.
    expected = recognizer.transcribe(video, Settings(decoder="greedy")).spelling
    assert len(expected) > 2
    assert read(whole.folder, str(video)) == expected


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_the_example_reads_hello_without_signrt(published, reference, tmp_path):
    bundle = add_whole_clip(copy_bundle(prepare(published("reader")).bundle("fp32"), tmp_path / "bundle"))
    venv.create(tmp_path / "venv", symlinks=True)
    (packages,) = (tmp_path / "venv").glob("lib/python*/site-packages")
    for name, libraries in [
        ("onnxruntime", "onnxruntime*.libs"),
        ("cv2", "opencv*.libs"),
        ("numpy", "numpy.libs"),
    ]:
        package = Path(import_module(name).__file__).parent
        for path in (package, *package.parent.glob(libraries)):
            (packages / path.name).symlink_to(path)
    python = (tmp_path / "venv/bin/python", "-I")
    for absent in ("signrt", "torch"):
        assert f"No module named '{absent}'" in run_process(*python, "-c", f"import {absent}").err
    assert run_process(*python, EXAMPLE, bundle.folder, reference / "hello.mp4").succeeded().out == "hello\n"
