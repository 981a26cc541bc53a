"""The default run: its rounds, its ratios, its table and its chart. Nothing here asserts a speed."""

import json
import sys

import pytest
import torch
from matplotlib.colors import to_hex

from signrt.bench import load, peers, session
from signrt.bench.baselines.original import uses_tf32
from signrt.bench.options import BenchOptions
from signrt.bench.reporting.charts import draw_report
from signrt.bench.reporting.colours import BASELINE_COLOUR, PRECISION_COLOURS
from signrt.bench.reporting.report import BASELINE, BUSY, FROM_FP32, PEER, TO_BEST_PEER, Report, Row
from signrt.bench.reporting.summary import FILES, LAG, LIVE, SUITE
from signrt.bench.reporting.tables import report_notes, report_tables
from signrt.bench.session import BenchSession, with_ratios
from signrt.bench.suites.summary import lag_milliseconds
from signrt.export.models.mict_ranet.checkpoint import SeededCheckpoint
from tests.helpers.support import SIZE, run_process

SMALL_INSTALL = """
import sys
sys.modules.update(dict.fromkeys(["torch", "onnx", "matplotlib", "psutil", "av", "tensorrt", "tensorrt_rtx"]))
from signrt.bench import session
from signrt.bench.suites import streams
session.MAX_ROUNDS = streams.MAX_STREAMS = 1
from signrt.cli.app import main
main()
"""
SPEEDS = {BASELINE: 10, f"{PEER}a fp32": 20, f"{PEER}b bf16 by default": 40, "a fp32": 25, "b int8": 60}


@pytest.fixture
def report():
    rows = [
        Row.of(SUITE, case, subject, unit, [0.9 * value, value, 1.1 * value])
        for subject, speed in SPEEDS.items()
        for case, unit, value in [(FILES, "FPS", speed), (LIVE, "FPS", speed / 2), (LAG, "ms", 6000 / speed)]
    ]
    protocol = {"model": "$a model$", "baseline": "PyTorch TF32"}
    return Report("today", {"device": "a GPU"}, {}, protocol, with_ratios(rows), ["A note.", f"{BUSY}."])


def test_ratios_are_to_the_baseline_and_to_the_best_peer(report):
    ours = [(row.ratio, row.details[TO_BEST_PEER]) for row in report.rows if row.subject == "b int8"]
    assert ours == [(6, 1.5)] * 3
    assert not any(row.details for row in report.rows if row.is_peer)


def test_the_summary_comes_first_and_in_words(report):
    summary, set_up = report_tables(report)
    assert set_up.title == "Set-up"
    assert summary.rows[0] == ["baseline, PyTorch TF32", "10 ±10%", "", "", "5 ±10%", "600"]
    assert summary.rows[-1] == ["signrt, b int8", "60 ±10%", "6.00x", "1.50x", "30 ±10%", "100"]
    assert report_notes(report)[:3] == [
        f"{BUSY}.",
        "On files: 60.0 FPS with b int8, 6.00x the baseline, 1.50x the best peer (b bf16 by default).",
        "On files, in FP32: 25.0 FPS with a fp32, 2.50x the baseline, 1.25x the best FP32 peer (a fp32).",
    ]


def test_the_chart_has_a_colour_for_each_precision_and_shows_the_spread(report):
    figure = draw_report(report)
    files, _, _ = figure.axes
    colours = [PRECISION_COLOURS[name] for name in ("fp32", "bf16", "fp32", "int8")]
    assert [to_hex(bar.get_facecolor()) for bar in files.patches] == [BASELINE_COLOUR, *colours]
    assert [bool(bar.get_hatch()) for bar in files.patches] == [False, True, True, False, False]
    assert files.collections[-1].get_segments()[0][:, 0].tolist() == pytest.approx([54, 66])
    assert "busy" in figure.get_suptitle()


def test_lag_counts_the_look_ahead_at_the_slower_of_the_camera_and_the_reader():
    assert lag_milliseconds(6, 100) == pytest.approx(200 + 10)
    assert lag_milliseconds(6, 2) == pytest.approx(3000 + 500)


def test_three_rounds_are_taken_in_turns_however_little_time_there_is(tiny):
    order = []

    def task(name):
        return lambda: order.append(name) or {name: len(order)}

    with BenchSession(tiny, BenchOptions(device="cpu")) as bench:
        assert bench.take_turns([task("a"), task("b")], budget=0) == {"a": [1, 3, 5], "b": [2, 4, 6]}


@pytest.mark.parametrize(("idle", "share"), [(0, 0.5), (5, 0)])
def test_only_other_programs_make_a_machine_busy(idle, share, monkeypatch):
    """Of ten core-seconds, five are the benchmark's own."""
    monkeypatch.setattr(load, "SHORTEST_SECONDS", 0)
    monkeypatch.setattr(load, "core_seconds", iter([(100, 200), (100 + idle, 210)]).__next__)
    monkeypatch.setattr(load.time, "process_time", iter([1, 6]).__next__)
    others = load.OtherLoad()
    with others.watch():
        pass
    assert (others.worst, others.is_busy) == (share, share > 0)


@pytest.mark.parametrize(
    ("capability", "override", "expected"), [((7, 5), "1", False), ((8, 0), "1", True), ((8, 9), "0", False)]
)
def test_tf32_is_noticed_from_ampere_on(capability, override, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda gpu: capability)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", override)
    assert (uses_tf32(0), uses_tf32(None)) == (expected, False)


@pytest.mark.parametrize(
    ("name", "size", "is_his"), [("v1-34", 224, True), ("v1-34", 256, False), ("v1-18", 224, False)]
)
@pytest.mark.slow
def test_the_authors_figures_are_for_one_model_and_size(name, size, is_his):
    with BenchSession(SeededCheckpoint(name, size), BenchOptions(device="cpu")) as bench:
        assert bench.is_the_authors_model == is_his


@pytest.mark.slow
def test_the_default_run(signrt, no_gpu, monkeypatch, tmp_path):
    threads = []
    plain_backbone = peers.plain_backbone
    open_contender = BenchSession.open

    def watched_peer(reference, backend, config, lengths):
        threads.extend([config.threads, torch.get_num_threads()])
        return plain_backbone(reference, backend, config, lengths)

    def watched_contender(*arguments):
        loaded = open_contender(*arguments)
        threads.append(loaded.recognizer.threads)
        return loaded

    monkeypatch.setattr(peers, "plain_backbone", watched_peer)
    monkeypatch.setattr(BenchSession, "open", watched_contender)
    monkeypatch.setattr(session, "MAX_ROUNDS", 3)
    monkeypatch.setattr(load, "BUSY_SHARE", -1)
    before = torch.get_num_threads()
    saving = ["-o", tmp_path / "a.json", "-o", tmp_path / "a.md"]
    out = signrt("bench", "--architecture", "v1-18", "--size", SIZE, "--threads", 1, *saving).succeeded().out
    assert out.index("Files,") < out.index("Set-up") < out.index(BUSY)
    assert (set(threads), torch.get_num_threads()) == ({1}, before)
    rows = Report.read(tmp_path / "a.json").rows
    assert {(row.suite, row.samples) for row in rows} == {(SUITE, 3)}
    files = {row.subject: row for row in rows if row.case == FILES}
    assert {f"{PEER}onnxruntime fp32", f"{PEER}openvino fp32"} <= files.keys()
    best_peer = max(row.value for row in files.values() if row.is_peer)
    int8 = files["onnxruntime int8"]
    assert int8.details[TO_BEST_PEER] == pytest.approx(int8.value / best_peer)
    assert files["onnxruntime fp32"].details[FROM_FP32] < 1e-3 < int8.details[FROM_FP32]
    signrt("bench", "speed", *saving).refused("no suite")  # Not for the files, which it may replace.


@pytest.mark.slow
def test_a_bundle_is_timed_on_a_small_install(bundle):
    suites = ["summary", "throughput", "windows", "latency", "streams"]
    options = ["-m", bundle, "--device", "cpu", "--threads", "1", "--format", "json"]
    outcome = run_process(sys.executable, "-c", SMALL_INSTALL, "bench", *suites, *options).succeeded()
    report = json.loads(outcome.out)
    assert {row["suite"] for row in report["rows"] if row["subject"] == "onnxruntime fp32"} == set(suites)
    assert not any(row["ratio"] or row["subject"] == BASELINE for row in report["rows"])
    assert any("no baseline" in note for note in report["notes"])
    assert report["protocol"]["threads"] == "1"
