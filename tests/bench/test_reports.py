"""Benchmark reports: their file and their tables."""

import json

import pytest

from signrt.bench.reporting.files import save_report
from signrt.bench.reporting.report import BASELINE, Report, Row
from signrt.bench.reporting.tables import TextTable, to_markdown
from tests.helpers.support import SIZE

# The first release's own command, with its rounds cut short.
BRIEF_RUN = """
from signrt.bench import arena
from signrt.bench.suites import pipeline
from signrt.cli.app import main
arena.MAX_ROUNDS = 2
pipeline.VIDEO_SIZES = ((64, 48),)
main()
"""


def saved(path, device, *rows):
    save_report(Report("today", {"device": device}, {"python": "3.11"}, {}, list(rows), ["A note."]), path)
    return path


def test_a_report_is_read_as_it_was_saved(tmp_path):
    row = Row.of("latency", "flow", "torch fp32", "ms", [1.5, 2.5], p99=2.25)
    path = saved(tmp_path / "a.json", "Ryzen™", row)
    expected = Report("today", {"device": "Ryzen™"}, {"python": "3.11"}, {}, [row], ["A note."])
    assert Report.read(path) == expected


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rows": [{"suite": "s", "case": "c", "subject": "x", "unit": "", "value": "9"}]}, "rows[0].value"),
        ({"rows": [{"suite": "s", "case": "c", "subject": "x"}]}, "`unit`"),
        ({"rows": None}, "$.rows"),
        ({"machine": []}, "$.machine"),
        ({"version": "1"}, "$.version"),
        ({"version": 2}, "Upgrade signrt"),
        ({"format": "other"}, "not a result of `signrt bench`"),
    ],
)
def test_a_damaged_report_is_named_with_its_field(change, cause, signrt, tmp_path):
    whole = saved(tmp_path / "whole.json", "laptop")
    damaged = tmp_path / "edited.json"
    damaged.write_text(json.dumps(json.loads(whole.read_text()) | change))
    signrt("bench", "compare", whole, damaged).refused("edited.json", cause)


@pytest.mark.slow
def test_a_report_from_the_first_release_opens_whole(released, signrt, tmp_path):
    path = tmp_path / "old.json"
    arguments = [
        "bench",
        "pipeline",
        "--architecture",
        "v1-18",
        "--size",
        SIZE,
        "--device",
        "cpu",
        "-o",
        path,
    ]
    released.python(BRIEF_RUN, *arguments, cache=tmp_path / "cache").succeeded()
    report = Report.read(path)
    assert json.loads(report.to_json()) == json.loads(path.read_text())
    baseline, ours, video = report.rows
    assert baseline.subject == BASELINE
    assert ours.ratio == pytest.approx(ours.value / baseline.value)
    assert "flow_%" in video.details
    assert "1.00x" in signrt("bench", "compare", path, path).succeeded().out


def test_a_wide_spread_is_flagged():
    assert [Row.of("s", "c", "x", "FPS", samples).note for samples in ([10, 11], [10, 15])] == ["", "noisy"]


def test_markdown_keeps_text_as_text():
    assert r"| \<b\>a\|\[b\](c) d |" in to_markdown([TextTable("t", ["h"], [["<b>a|[b](c)\nd"]])], [])
