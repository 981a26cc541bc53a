"""The benchmarks' protocol and reports. Nothing here asserts a speed."""

import json
from dataclasses import replace

import numpy as np
import pytest

from signrt.bench import load, session
from signrt.bench.benchmark import benchmark
from signrt.bench.contenders import find_contenders
from signrt.bench.options import BenchOptions
from signrt.bench.reporting.report import BASELINE, Report
from signrt.bench.suites import files, pipeline, server, streams
from signrt.export.models.mict_ranet.plain_priors import clip_priors
from signrt.export.synthetic import synthetic_clip
from signrt.export.torch_backend import EagerState
from signrt.runtime.backends.registry import BACKENDS
from signrt.runtime.model.families import MICT_RANET
from signrt.runtime.preprocess.motion import flow_input, measure_changes
from tests.helpers.support import SIZE

SMALL = ["--architecture", "v1-18", "--size", SIZE]


def every_contender(bench, precision):
    """What `--full` times, without its length."""
    return find_contenders(MICT_RANET, "cpu", "auto", precision)


@pytest.fixture(autouse=True)
def brief(monkeypatch, no_gpu):
    monkeypatch.setattr(session, "MAX_ROUNDS", 2)
    monkeypatch.setattr(load, "BUSY_SHARE", 2)
    monkeypatch.setattr(files, "VIDEOS", ((2, 64, 48),))
    monkeypatch.setattr(pipeline, "VIDEO_SIZES", ((64, 48),))
    monkeypatch.setattr(streams, "MAX_STREAMS", 1)


@pytest.mark.slow
def test_every_suite_and_every_output(signrt, tmp_path, monkeypatch):
    monkeypatch.setattr(session.BenchSession, "is_the_authors_model", True)
    monkeypatch.setattr(session.BenchSession, "offered", every_contender)
    monkeypatch.delitem(BACKENDS, "openvino")  # Which of its precisions start depends on the processor.
    outputs = [tmp_path / f"result.{suffix}" for suffix in ("json", "md", "svg", "png")]
    saving = [part for path in outputs for part in ("-o", path)]
    suites = ["throughput", "windows", "latency", "streams", "pipeline", "files"]
    out = signrt("bench", *suites, *SMALL, *saving).succeeded().out
    report = Report.read(outputs[0])
    assert (len(report.notes), "seeded, untrained" in out, "peak memory" in out) == (1, True, True)
    for suite in suites:
        subjects = {row.subject for row in report.rows if row.suite == suite}
        ours = {"onnxruntime fp32", "torch fp32", "onnxruntime int8"} if suite != "pipeline" else set()
        assert subjects >= {BASELINE, *ours}, suite
    rows = {(row.case, row.subject): row for row in report.rows}
    for case, against in [
        ("a clip at a time",) * 2,
        ("window 21",) * 2,
        ("streaming, against window 13", "window 13"),
    ]:
        row = rows[case, "onnxruntime fp32"]
        assert row.ratio == pytest.approx(row.value / rows[against, BASELINE].value)
    latency = rows["all processing", "onnxruntime fp32"]
    assert latency.ratio == pytest.approx(rows["all processing", BASELINE].value / latency.value)
    assert latency.value <= latency.details["p90"] <= latency.details["p99"]
    assert rows["a clip at a time", "plain Conv3d export, onnxruntime fp32"].ratio
    assert rows["cold start", "onnxruntime fp32"].details["peak_MB"] > 0
    his = rows["a clip at a time", "the author's figure"]
    assert (his.value, his.ratio, "TITAN RTX" in his.note) == (229.2, None, True)
    assert "| pipeline full | onnxruntime int8 |" in outputs[1].read_text()
    assert "1.00x" in signrt("bench", "compare", outputs[0], outputs[0]).succeeded().out
    signrt("bench", "pipeline", *SMALL, *saving).succeeded()  # It may replace what it wrote.


@pytest.mark.slow
def test_the_server_and_ray_suites(chromium, signrt, monkeypatch):
    for name, value in {"PACED_FRAMES": 5, "LONG_FRAMES": 50, "SETTLING_FRAMES": 2}.items():
        monkeypatch.setattr(server, name, value)
    arguments = [
        *SMALL,
        "--backend",
        "onnxruntime",
        "--precision",
        "fp32",
        "--device",
        "cpu",
        "--format",
        "json",
    ]
    rows = json.loads(signrt("bench", "server", "ray", *arguments).succeeded().out)["rows"]
    assert [(row["subject"], row["samples"]) for row in rows[:3]] == [
        ("Python client", 5),
        ("the page, in Chromium", 5),
        ("Python client", 50),
    ]
    assert rows[4]["ratio"] == pytest.approx(rows[4]["value"] / rows[3]["value"])


@pytest.mark.slow
def test_a_back_end_that_disagrees_gets_no_figure(signrt, monkeypatch):
    right = EagerState.submit

    def wrong(stream_state, run):
        scores = right(stream_state, run)()
        return lambda: scores._replace(probabilities=np.roll(scores.probabilities, 1, 1))

    monkeypatch.setattr(EagerState, "submit", wrong)
    monkeypatch.setattr(session.BenchSession, "offered", every_contender)
    monkeypatch.delitem(BACKENDS, "openvino")
    report = json.loads(
        signrt("bench", "files", *SMALL, "--precision", "fp32", "--format", "json").succeeded().out
    )
    assert [row["subject"] for row in report["rows"]] == [BASELINE, "onnxruntime fp32"]
    assert "No figures for torch fp32: not timed" in report["notes"][1]


def test_refusals(signrt, bundle, tmp_path):
    (tmp_path / "theirs.json").write_text("{}")
    signrt("bench", "speed", *SMALL).refused("no suite 'speed'")
    signrt("bench", "-m", bundle, "--backend", "torch").refused("needs the checkpoint")
    signrt("bench", "models", "-m", bundle).refused("for the classifiers")
    signrt("bench", "ray", "--threads", 1, *SMALL).refused("Leave out --threads")
    signrt("bench", "--device", "cuda", *SMALL).refused("No NVIDIA GPU")
    signrt("bench", "--backend", "tensorrt", *SMALL).refused("No NVIDIA GPU")
    signrt("bench", "-o", tmp_path / "theirs.json").refused("not an earlier result")
    signrt("bench", "compare", tmp_path / "theirs.json", tmp_path / "theirs.json").refused("not a result")


@pytest.mark.parametrize("capacity", [0, 1, 2, 7, 100, 600])
def test_the_search_for_the_most_streams(capacity, monkeypatch):
    monkeypatch.setattr(streams, "MAX_STREAMS", 512)
    held, _ = streams._search(lambda count: 0.01 if count <= capacity else 1.0)
    assert 0.9 * min(capacity, 512) <= held <= capacity


def test_synthetic_clips_never_skip_the_flow():
    changes = measure_changes([flow_input(frame) for frame in synthetic_clip(40, 224)])
    assert [change.motion is not None for change in changes] == [True] * 39


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (
            "cpu",
            "onnxruntime fp32, openvino fp32, torch fp32, onnxruntime int8, openvino bf16, openvino int8",
        ),
        ("gpu", "tensorrt fp16, torch fp16, onnxruntime fp16, tensorrt fp32, torch fp32, onnxruntime fp32"),
    ],
)
def test_the_default_contender_comes_first(kind, names):
    assert ", ".join(map(str, find_contenders(MICT_RANET, kind, "auto", "auto"))) == names


@pytest.mark.slow
def test_a_new_row_in_the_table_of_back_ends_is_timed(tiny, monkeypatch):
    monkeypatch.setitem(BACKENDS, "newcomer", replace(BACKENDS["torch"], name="newcomer"))
    report = benchmark(tiny, ["throughput"], BenchOptions(backend="newcomer"))
    assert {row.subject for row in report.rows} == {BASELINE, "newcomer fp32"}
    assert len(report.notes) == 1


def test_the_flow_that_the_pipeline_suite_times_gives_the_right_priors(tiny, clip):
    found = np.stack(pipeline._make_priors(list(clip), tiny.info))
    np.testing.assert_allclose(found.astype(int), clip_priors(clip, tiny.info).astype(int), atol=1)
