"""Winograd's method gives what the convolutions give, and is built only when it will be repaid."""

import json
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from signrt.runtime import Recognizer
from signrt.runtime.backends.winograd import rewrite, switch
from signrt.runtime.backends.winograd.transforms import Tiling
from tests.helpers.support import KEEP, assert_close

CHANNELS = 6
on_each_backend = pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])


@pytest.fixture
def small_layers_gain(monkeypatch):
    monkeypatch.setattr(rewrite, "LEAST_CHANNELS", CHANNELS)


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """The weights of each Winograd graph that is built. The tiny model gets one at its second full chunk."""
    built = []

    def recording(path):
        graph, weights = original(path)
        built.append(weights)
        return graph, weights

    original = rewrite.rewrite_backbone
    monkeypatch.setattr(rewrite, "rewrite_backbone", recording)
    monkeypatch.setattr(rewrite, "SIDES", [4])
    monkeypatch.setattr(rewrite, "LEAST_CHANNELS", 128)
    monkeypatch.setattr(switch, "FRAMES_BEFORE_BUILDING", 16)
    monkeypatch.setenv("SIGNRT_CACHE", str(tmp_path / "cache"))
    return built


def residual_block(path, side, **attributes):
    """Saves two convolutions with a shortcut. The tensor between them is an output too."""
    random = np.random.default_rng(side)
    shapes = {"first": (CHANNELS, CHANNELS, 3, 3), "bias": (CHANNELS,), "second": (CHANNELS, CHANNELS, 3, 3)}
    attributes = {"pads": [1, 1, 1, 1]} | attributes
    nodes = [
        helper.make_node("Conv", ["x", "first", "bias"], ["raw"], **attributes),
        helper.make_node("Relu", ["raw"], ["between"]),
        helper.make_node("Conv", ["between", "second"], ["residual"], **attributes),
        helper.make_node("Add", ["residual", "x"], ["y"]),
    ]
    x, between, y, *inner = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["frames", CHANNELS, side, side])
        for name in ("x", "between", "y", "raw", "residual")
    )
    constants = [
        numpy_helper.from_array(random.standard_normal(shape, np.float32), name)
        for name, shape in shapes.items()
    ]
    graph = helper.make_graph(nodes, "block", [x], [between, y], constants, value_info=inner)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)
    return path


def run(graph, inputs):
    return onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"]).run(None, inputs)


def test_the_tile_suits_the_map():
    assert Tiling.cheapest(14).tile == 5
    assert Tiling.cheapest(16).tile == 4


@pytest.mark.parametrize("side", rewrite.SIDES)
def test_a_rewritten_block_gives_the_same(side, tmp_path, small_layers_gain):
    path = residual_block(tmp_path / "block.onnx", side)
    graph, weights = rewrite.rewrite_backbone(path)
    inputs = {"x": np.random.default_rng(0).standard_normal((3, CHANNELS, side, side), np.float32)}
    for found, expected in zip(run(graph, inputs | weights), run(path, inputs), strict=True):
        assert_close(found, expected, 2e-5 * np.abs(expected).max())
    nodes = onnx.load_from_string(graph).graph.node
    assert "Conv" not in [node.op_type for node in nodes]
    # The layout changes once for the input and once for each output, and never between the layers.
    assert sum(tuple(axes.ints) == rewrite.TO_MAPS_FIRST for node in nodes for axes in node.attribute) == 3


@pytest.mark.parametrize(
    "attributes", [{"strides": [2, 2]}, {"dilations": [2, 2]}, {"group": 2}, {"pads": [0, 0, 2, 2]}]
)
def test_other_convolutions_are_left_alone(attributes, tmp_path, small_layers_gain):
    assert rewrite.rewrite_backbone(residual_block(tmp_path / "block.onnx", 14, **attributes)) is None


def test_narrow_layers_are_left_alone(tmp_path):
    assert rewrite.rewrite_backbone(residual_block(tmp_path / "block.onnx", 14)) is None


@on_each_backend
def test_a_file_changes_graph_midway(backend, bundle, clip, oracle, builds, caplog):
    expected = oracle.probabilities(clip)
    with Recognizer(bundle, backend=backend, device="cpu") as recognizer:
        assert_close(recognizer.transcribe(clip, KEEP).probabilities, expected, 1e-3)
        (weights,) = builds
        assert not caplog.records
        # Spoiling the weights shows which graph runs.
        for array in weights.values():
            array *= 3
        assert np.abs(recognizer.transcribe(clip, KEEP).probabilities - expected).max() > 1e-2
    assert len(builds) == 1


def test_live_frames_and_short_clips_build_nothing(bundle, clip, builds):
    with Recognizer(bundle, device="cpu") as recognizer:
        recognizer.transcribe(clip[:20])
        stream = recognizer.stream()
        for frame in clip[:20]:
            stream.push(frame)
        stream.preview()
    assert not builds


def test_it_can_be_turned_off(bundle, clip, builds, monkeypatch):
    monkeypatch.setenv("SIGNRT_WINOGRAD", "0")
    with Recognizer(bundle, device="cpu") as recognizer:
        recognizer.transcribe(clip)
    assert not builds


@on_each_backend
def test_a_graph_that_misses_the_known_answers_is_not_used(
    backend, bundle, clip, oracle, builds, monkeypatch, caplog
):
    right_weights = Tiling.weights
    monkeypatch.setattr(Tiling, "weights", lambda tiling, kernels: -right_weights(tiling, kernels))
    with Recognizer(bundle, backend=backend, device="cpu") as recognizer:
        assert_close(recognizer.transcribe(clip, KEEP).probabilities, oracle.probabilities(clip), 1e-3)
    assert len(builds) == 1
    assert "failed the model's known answers" in caplog.text


@pytest.mark.parametrize("sign", [1, -1])
def test_without_known_answers_the_direct_graph_is_the_judge(
    sign, bundle, clip, oracle, builds, monkeypatch, caplog
):
    path = bundle / "manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["answers"]
    path.unlink()  # It is a link to the file that other tests read.
    path.write_text(json.dumps(manifest))
    right_weights = Tiling.weights
    monkeypatch.setattr(Tiling, "weights", lambda tiling, kernels: sign * right_weights(tiling, kernels))
    with Recognizer(bundle, device="cpu") as recognizer:
        assert_close(recognizer.transcribe(clip, KEEP).probabilities, oracle.probabilities(clip), 1e-3)
    assert len(builds) == 1
    assert ("Not using Winograd's method" in caplog.text) == (sign < 0)


def test_an_install_without_onnx_goes_on(bundle, clip, builds, monkeypatch, caplog):
    monkeypatch.delitem(sys.modules, rewrite.__name__)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with Recognizer(bundle, device="cpu") as recognizer:
        assert len(recognizer.transcribe(clip, KEEP).probabilities) == len(clip)
    assert caplog.text.count("Not using Winograd's method") == 1
