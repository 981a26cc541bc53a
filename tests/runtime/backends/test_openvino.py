"""The OpenVINO back end: its results in each precision, what it refuses, and that it reports to nobody."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from signrt.export import prepare
from signrt.export.onnx.int8 import add_graphs, quantise
from signrt.export.synthetic import synthetic_signing
from signrt.export.verification.verify import TOLERANCES
from signrt.runtime import BackendError, Classifier, Recognizer, Settings
from signrt.runtime.backends.choice import recheck_backend
from signrt.runtime.backends.openvino import api
from signrt.runtime.backends.self_check import ERROR_LIMITS
from signrt.runtime.bundle.bundle import Bundle
from tests.helpers.support import CLASSIFIERS, KEEP, assert_close, run_process

# Blocks and records every way out of the process, and any import of the telemetry, which then cannot run.
WATCHED = """
import json, sys
attempts = []
WAYS_OUT = ("socket.", "subprocess.", "os.fork", "os.exec", "os.posix_spawn", "os.spawn", "os.system", "urllib.")

def watch(event, arguments):
    if event.startswith(WAYS_OUT):
        attempts.append(event)
        raise PermissionError(event)
    if event == "import" and arguments[0].startswith("openvino_telemetry"):
        attempts.append(arguments[0])
        raise ImportError(arguments[0])

sys.addaudithook(watch)
"""


@pytest.fixture
def bf16():
    try:
        api.check_precision(api.import_openvino(), "bf16")
    except BackendError:
        pytest.skip("needs a processor with BF16")


@pytest.fixture(scope="module")
def on_openvino(tiny):
    with Recognizer(tiny, backend="openvino") as opened:
        yield opened


def watched(script, home, *arguments):
    """Run a script with an empty home folder, and return what it attempted."""
    home.mkdir()
    # The telemetry turns itself off in CI, which would hide a fault.
    environment = {name: os.environ[name] for name in ("PATH", "SIGNRT_CACHE")} | {"HOME": str(home)}
    script = f"{WATCHED}\n{script}\nprint(json.dumps(attempts))"
    outcome = run_process(sys.executable, "-c", script, *arguments, env=environment).succeeded()
    return json.loads(outcome.out)


def test_the_watch_sees_the_telemetry_in_a_plain_import(tmp_path):
    assert "openvino_telemetry" in watched("import openvino", tmp_path / "home")


def test_reading_a_video_attempts_nothing_and_needs_no_onnx_runtime(bundle, video, tmp_path):
    script = """
sys.modules["onnxruntime"] = None
from signrt.runtime import Recognizer
with Recognizer(sys.argv[1], device="cpu") as recognizer:
    assert recognizer.description == "openvino on cpu, fp32"
    assert recognizer.transcribe(sys.argv[2]).frames == 45
assert not {"openvino_telemetry", "openvino.tools.ovc", "torch"} & sys.modules.keys()
"""
    assert watched(script, tmp_path / "home", bundle, video) == []
    assert list((tmp_path / "home").iterdir()) == []


def test_the_host_program_can_still_convert_and_run_models(tmp_path):
    script = """
from signrt.runtime.backends import probe_graph
from signrt.runtime.backends.openvino.api import import_openvino
import_openvino()
assert not attempts
import openvino
from openvino import convert_model
assert not hasattr(openvino, "no_such_name")
compiled = openvino.compile_model(convert_model(probe_graph.GRAPH), "CPU")
probe_graph.check_doubled(compiled(probe_graph.INPUT)[0])
"""
    assert set(watched(script, tmp_path / "home")) == {"openvino_telemetry"}  # By the program's own choice.


def test_fp32_is_not_rounded_and_threads_may_share_the_model(on_openvino, recognizer, clip):
    clips = [clip[:length] for length in (1, 7, 20, 45)]
    with ThreadPoolExecutor(4) as pool:
        transcripts = list(pool.map(lambda frames: on_openvino.transcribe(frames, KEEP), clips))
    for frames, found in zip(clips, transcripts, strict=True):
        assert_close(found.probabilities, recognizer.transcribe(frames, KEEP).probabilities, 1e-4)


def test_a_stage_runs_once_for_each_frame(on_openvino, clip, monkeypatch):
    runs = []
    run = api.CompiledGraph.run
    monkeypatch.setattr(api.CompiledGraph, "run", lambda self, inputs: runs.append(self) or run(self, inputs))
    on_openvino.transcribe(clip[:19])
    assert {runs.count(graph) for graph in runs} == {19}


def test_bf16_alone_picks_openvino_and_needs_no_graphs_of_its_own(bf16, tiny, recognizer, clip):
    with Recognizer(tiny, precision="bf16") as rounded:
        assert rounded.description == "openvino on cpu, bf16"
        found = rounded.transcribe(clip, KEEP).probabilities
    difference = np.abs(found - recognizer.transcribe(clip, KEEP).probabilities).max()
    assert 1e-4 < difference <= TOLERANCES["bf16"]
    assert "bf16" not in {graph.precision for graph in tiny.bundle("bf16").manifest.graphs}


def test_bf16_is_refused_on_a_processor_without_it(monkeypatch, signrt, bundle, video):
    capabilities = ["FP32", "INT8", "BIN", "EXPORT_IMPORT"]
    monkeypatch.setattr(api.import_openvino().Core, "get_property", lambda *arguments: capabilities)
    signrt("transcribe", video, "-m", bundle, "--precision", "bf16").refused("no BF16", "--precision fp32")


def test_a_missing_openvino_names_its_extra(no_gpu, monkeypatch, signrt, bundle, video):
    monkeypatch.setitem(sys.modules, "openvino", None)
    signrt("transcribe", video, "-m", bundle, "--precision", "bf16").refused("`openvino` extra")
    assert 'pip install ".[openvino]"' in signrt("doctor").out


@pytest.mark.slow
def test_int8_gives_what_it_gave_when_it_was_calibrated(bundle, clip):
    calibrated = add_graphs(Bundle(bundle), quantise(Bundle(bundle), [clip[:16]]))
    (trial,) = recheck_backend(calibrated, backend="openvino", precision="int8").trials
    assert trial.error <= ERROR_LIMITS["int8"]


@pytest.mark.parametrize("family", CLASSIFIERS)
def test_a_classifier_in_bf16(family, bf16, small):
    frames = synthetic_signing(small[family].info, small[family].info.span)
    frames = frames if len(frames) > 1 else frames[0]
    settings = Settings(crop="none")
    with Classifier(small[family], precision="bf16") as classifier:
        expected = small[family].plain_probabilities(np.stack(classifier.sample(frames, settings).frames))
        assert_close(classifier.classify(frames, settings).probabilities, expected, TOLERANCES["bf16"])


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_hello_is_read(precision, request, published, reference):
    if precision == "bf16":
        request.getfixturevalue("bf16")
    with Recognizer(prepare(published("reader")), backend="openvino", precision=precision) as recognizer:
        assert recognizer.transcribe(reference / "hello.mp4").text == "hello"
