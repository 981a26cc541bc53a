"""`signrt bench compare`."""

import csv
import io
import json
from xml.etree import ElementTree

import cv2
import pytest

from signrt.bench.reporting.report import BASELINE, BUSY, PEER, Report, Row

MODEL = "v1-34-depth5 at 224 px, seeded, untrained weights"


def speed(subject, value, **more):
    return Row("files", "long", subject, "FPS", value, value * 0.9, value * 1.1, 3, **more)


def delay(subject, value):
    return Row("latency", "live", subject, "ms", value, value, value, 3)


@pytest.fixture
def save(tmp_path):
    def saved(name, device, *rows, model=MODEL, clips="4 synthetic clips, 90 frames", notes=()):
        report = Report("today", {"device": device}, {}, {"model": model, "clips": clips}, [*rows], [*notes])
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(report.to_json(indent=1))
        return path

    return saved


@pytest.fixture
def compared(signrt):
    return lambda *paths: json.loads(signrt("bench", "compare", *paths, "--format", "json").succeeded().out)


def columns(document, *names):
    return [tuple(row[name] for name in names) for row in document["rows"]]


def test_each_subject_is_set_against_the_same_in_the_first_report(save, compared, signrt):
    first = save("a.json", "laptop", speed("ours", 10, ratio=1.5), speed("only in A", 7), delay("ours", 80))
    second = save("b.json", "server", delay("ours", 20), speed("ours", 25, ratio=3), speed("only in B", 9))
    document = compared(first, second)
    assert columns(document, "subject", "machine", "value", "against_first", "against_baseline") == [
        ("ours", "laptop", 10, 1, 1.5),
        ("ours", "server", 25, 2.5, 3),
        ("only in A", "laptop", 7, 1, None),
        ("only in B", "server", 9, 1, None),
        ("ours", "laptop", 80, 1, None),
        ("ours", "server", 20, 4, None),
    ]
    assert document["warnings"] == []
    table = signrt("bench", "compare", second, first).succeeded().out
    assert "0.40x" in table
    assert "only in A" not in table
    assert "only in A" in signrt("bench", "compare", second, first, "--all").succeeded().out


def test_the_best_is_signrt_s_own_measurement_on_any_back_end(save, compared):
    others = [
        speed(BASELINE, 900),
        speed(f"{PEER}openvino bf16", 900),
        Row("files", "long", "quoted", "FPS", 900),
    ]
    paths = [
        save("a.json", "laptop", *others, speed("onnxruntime fp32", 10), speed("onnxruntime int8", 20)),
        save(
            "b.json",
            "T4, sm75, driver for CUDA 12",
            speed("tensorrt fp16", 500),
            delay("a", 9),
            delay("b", 4),
        ),
        save("c.json", "mini", speed("openvino bf16", 40), delay("a", 16)),
    ]
    rows = columns(compared(*paths), "is_best", "machine", "subject", "best_against_first")
    assert {row[1:] for row in rows if row[0]} == {
        ("laptop", "onnxruntime int8", 1),
        ("T4", "tensorrt fp16", 25),
        ("mini", "openvino bf16", 2),
        ("T4", "b", 1),
        ("mini", "a", 0.25),
    }


def test_machines_of_one_kind_get_different_names(save, compared):
    paths = [save(name, "EPYC", speed("ours", 1)) for name in ("before.json", "x/run.json", "y/run.json")]
    names = [name for (name,) in columns(compared(*paths), "machine")]
    assert names == ["EPYC (before)", "EPYC (run) (file 2)", "EPYC (run) (file 3)"]


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"model": "v1-34-depth5 at 224 px, mine.pth", "clips": "20 synthetic clips, 552 frames"}, None),
        ({"model": "v1-18-depth5 at 224 px, mine.pth"}, "The models differ"),
        ({"model": "v1-34-depth5 at 256 px, mine.pth"}, "224 px on laptop; 256 px on server"),
        ({"clips": "4 clips from test.csv, 90 frames"}, "The clips differ"),
        ({"notes": [f"{BUSY}."]}, "server was busy"),
    ],
)
def test_unlike_runs_get_a_warning_wherever_they_are_shown(change, warning, save, signrt, tmp_path):
    paths = [save("a.json", "laptop", speed("ours", 1)), save("b.json", "server", speed("ours", 2), **change)]
    outcome = signrt("bench", "compare", *paths, "-o", tmp_path / "c.md").succeeded()
    if warning is None:
        assert outcome.err == ""
    else:
        assert warning in outcome.err
        assert warning in (tmp_path / "c.md").read_text()


def test_files_with_nothing_in_common_say_so(save, compared, signrt, tmp_path):
    paths = [save("a.json", "laptop", speed("ours", 1)), save("b.json", "server", delay("ours", 0))]
    assert "No case was measured in more than one" in compared(*paths)["warnings"][0]
    signrt("bench", "compare", save("c.json", "idle"), "-o", tmp_path / "c.svg").refused("no measurement")


@pytest.mark.parametrize("name", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1+1", "\r\n=1+1"])
def test_csv_has_numbers_as_numbers_and_no_formulas(name, save, signrt):
    path = save("a.json", name, speed(name, 1234.5, note=name))
    text = signrt("bench", "compare", path, "--format", "csv").succeeded().out
    (row,) = csv.DictReader(io.StringIO(text), quoting=csv.QUOTE_NONNUMERIC)
    assert (row["value"], row["size"], row["unit"]) == (1234.5, 224, "FPS")
    assert row["machine"] == row["subject"] == row["note"] == "'" + name.strip()


def test_text_stays_text_in_pages_and_charts(save, signrt, tmp_path):
    name = "<b>a|_b_ $\\oops$\x1b™"
    paths = [save("a.json", name, speed(name, 1)), save("b.json", "server", speed("ours", 2), model=name)]
    outputs = [word for suffix in ("md", "svg", "png", "csv") for word in ("-o", tmp_path / f"c.{suffix}")]
    assert "\x1b" not in signrt("bench", "compare", *paths, *outputs).succeeded().out
    assert r"| \<b\>a\|\_b\_ \$\\oops\$ ™ |" in (tmp_path / "c.md").read_text("utf-8")
    assert ElementTree.parse(tmp_path / "c.svg").getroot().tag.endswith("svg")
    assert "Warning: The models differ" in (tmp_path / "c.svg").read_text("utf-8")
    assert cv2.imread(str(tmp_path / "c.png")).std() > 0
    assert (tmp_path / "c.csv").read_bytes().startswith(b"\xef\xbb\xbf")


@pytest.mark.parametrize("suffix", ["md", "csv", "json", "svg", "png"])
def test_only_an_earlier_comparison_is_replaced(suffix, save, signrt, tmp_path):
    path = save("a.json", "laptop", speed("ours", 1))
    output = tmp_path / f"out.{suffix}"
    for _ in range(2):
        signrt("bench", "compare", path, "-o", output).succeeded()
    output.write_bytes(path.read_bytes())
    signrt("bench", "compare", path, "-o", output).refused("not an earlier result")
    assert output.read_bytes() == path.read_bytes()


def test_it_has_its_own_help_and_options(signrt):
    shown = signrt("bench", "compare", "--help").succeeded().out
    assert "--all" in shown
    assert "--architecture" not in shown
    assert signrt("bench", "compare").status == 2
    assert signrt("bench", "compare", "a.json", "-o", "a.doc").refused("must end in").status == 2
