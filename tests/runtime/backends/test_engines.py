"""Real TensorRT-RTX compilation, and the engine cache."""

import copy
import json
import os
import sys
from pathlib import Path

import onnx
import pytest

from signrt.runtime import Recognizer
from signrt.runtime.bundle.bundle import Bundle
from tests.helpers.support import run_process

SHAPES = ("step-fp16-x1", *(f"backbone-fp16-x{size}" for size in (1, 12, 16, 24, 32, 40, 48)))


def engine_names(target):
    return [f"{shape}-{target}.engine" for shape in SHAPES]


def test_a_published_model_compiles(tensorrt_rtx, signrt, published, tmp_path):
    out = (
        signrt("build", "-m", published("v1-34"), "-o", tmp_path, "--target", "sm75", "sm89").succeeded().out
    )
    engines = [Path(line) for line in out.splitlines()]
    assert [engine.name for engine in engines] == engine_names("sm75") + engine_names("sm89")
    bundle = Bundle(tmp_path)
    for engine in engines:  # It holds the weights, in half the room of FP32's.
        fp32 = bundle.checked_path(bundle.graph(engine.name.partition("-")[0], "fp32")).stat().st_size
        most = 0.8 if "-x48-" in engine.name else 0.75  # An engine also grows a little with its frames.
        assert 0.45 * fp32 < engine.stat().st_size < most * fp32


def test_every_target_and_a_window_compile_without_torch(tensorrt_rtx, bundle):
    script = "import sys; sys.modules['torch'] = None; from signrt.cli.app import run; run(sys.argv[1:])"
    targets = ["sm75", "sm80", "sm86", "sm89", "sm120", "sm80plus"]
    arguments = ["build", "-m", bundle, "--window", "13", "--target", ",".join(targets)]
    run_process(sys.executable, "-c", script, *arguments).succeeded()
    expected = {name for t in targets for name in [*engine_names(t), f"backbone-fp16-window13-{t}.engine"]}
    assert {path.name for path in bundle.glob("*.engine")} == expected


def test_without_a_gpu_or_a_target_engines_are_for_ampere_and_later(tensorrt_rtx, no_gpu, signrt, bundle):
    assert signrt("build", "-m", bundle).succeeded().out.split() == [
        str(bundle / n) for n in engine_names("sm80plus")
    ]
    assert "Building" not in signrt("build", "-m", bundle).succeeded().err


def test_the_compiler_s_refusals_are_named(tensorrt_rtx, signrt, bundle):
    signrt("build", "-m", bundle, "--target", "sm90").refused(
        "sm90", "sm89", "`tensorrt` or `tensorrt-cu12` extra"
    )
    signrt("build", "-m", bundle, "--target", "sm75", "--precision", "fp32").refused(
        "could not build", "sm75"
    )
    assert not list(bundle.glob("step-fp32*.engine"))


def test_the_plain_rival_compiles(tensorrt_rtx, oracle):
    from signrt.bench.baselines.plain_export import _exported
    from signrt.runtime.backends.tensorrt.api import RTX, import_tensorrt
    from signrt.runtime.backends.tensorrt.compiler import ShapeRange, compile_engine, named_target

    trt = import_tensorrt((RTX,))
    shapes = ShapeRange(*((frames, 3, 32, 32) for frames in (5, 28, 84)))
    with _exported(copy.deepcopy(oracle.model.cnn).half(), oracle, "float16") as path:
        assert compile_engine(trt, path, {"frames": shapes}, named_target(trt, "sm89")).nbytes > 1e7


def test_fp16_is_typed_in_the_graphs(bundle):
    opened = Bundle(bundle)
    for role in ("backbone", "step"):
        model = onnx.shape_inference.infer_shapes(onnx.load(opened.checked_path(opened.graph(role, "fp16"))))
        types = {
            value.name: value.type.tensor_type.elem_type
            for value in [*model.graph.value_info, *model.graph.output]
        }
        produced = {(node.op_type, types[node.output[0]]) for node in model.graph.node}
        assert {kind for op, kind in produced if op in ("Conv", "MatMul", "Gemm")} == {
            onnx.TensorProto.FLOAT16
        }
        assert {kind for op, kind in produced if op in ("Softmax", "Div", "Sigmoid")} <= {
            onnx.TensorProto.FLOAT
        }
        assert str(Path(__file__).parents[3]).encode() not in model.SerializeToString()


def rewrite_sidecar(engine, **changes):
    sidecar = engine.with_name(engine.name + ".json")
    sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | changes))


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda engine: engine.write_bytes(engine.read_bytes()[:-1]), "it is damaged"),
        (lambda engine: engine.with_name(engine.name + ".json").unlink(), "sidecar is missing"),
        (
            lambda engine: engine.with_name(engine.name + ".json").write_text("[1"),
            "sidecar is missing or damaged",
        ),
        (
            lambda engine: rewrite_sidecar(engine, **{"the graph": "0" * 64}),
            "the graph changed from 000000000000",
        ),
        (lambda engine: rewrite_sidecar(engine, **{"the shapes": "1"}), "the shapes changed"),
    ],
)
@pytest.mark.usefixtures("no_known_answers")
def test_a_stale_engine_is_rebuilt_with_the_reason(spoil, reason, simulate, bundle, caplog):
    simulation = simulate()
    Recognizer(bundle).close()
    spoil(bundle / "backbone-fp16-x12-sm75.engine")
    Recognizer(bundle).close()
    assert reason in caplog.text
    assert simulation.calls["build_serialized_network"] == len(SHAPES) + 1


@pytest.mark.slow
@pytest.mark.usefixtures("no_known_answers")
def test_engines_follow_the_version_and_the_gpu(simulate, bundle, caplog):
    machines = [
        ({}, len(SHAPES)),
        ({"name": "Another Turing card"}, 0),
        ({"version": "1.8.0"}, len(SHAPES)),
        ({"capability": 89}, len(SHAPES)),
        ({"rtx": False}, len(SHAPES)),
        ({"rtx": False}, 0),
        ({"rtx": False, "name": "Another Turing card"}, len(SHAPES)),
        ({"rtx": False, "version": "11.4.0"}, len(SHAPES)),
    ]
    for machine, builds in machines:
        simulation = simulate(**machine)
        Recognizer(bundle, backend="tensorrt").close()
        assert simulation.calls["build_serialized_network"] == builds, machine
    assert "TensorRT changed from TensorRT-RTX 1.7.0 to TensorRT-RTX 1.8.0" in caplog.text


@pytest.mark.usefixtures("no_known_answers")
def test_a_portable_engine_is_used_where_it_runs(simulate, signrt, bundle):
    simulation = simulate(capability=86)
    signrt("build", "-m", bundle, "--target", "sm80plus").succeeded()
    Recognizer(bundle, backend="tensorrt").close()
    assert simulation.calls["build_serialized_network"] == len(SHAPES)


@pytest.mark.slow
@pytest.mark.usefixtures("no_known_answers")
def test_an_engine_that_tensorrt_refuses_is_rebuilt(simulate, bundle, caplog):
    simulate(rtx=False)
    Recognizer(bundle).close()
    simulate(rtx=False, version="10.14.0")
    for engine in bundle.glob("*.engine"):
        rewrite_sidecar(engine, TensorRT="TensorRT 10.14.0")
    Recognizer(bundle, backend="tensorrt").close()
    assert caplog.text.count("TensorRT refused") == len(SHAPES)


@pytest.mark.usefixtures("no_known_answers")
def test_a_read_only_bundle_keeps_its_engines_in_the_cache(simulate, bundle, monkeypatch, tmp_path):
    simulate()
    monkeypatch.setenv("SIGNRT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(os, "access", lambda path, mode, **options: path != bundle)
    before = sorted(bundle.iterdir())
    Recognizer(bundle, backend="tensorrt").close()
    assert sorted(bundle.iterdir()) == before
    assert len(list(tmp_path.glob("cache/engines/*/*.engine"))) == len(SHAPES)
