"""`python -m tests.gpu_report`, with small programs in place of the slow commands that it runs."""

import os
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from signrt.bench import runner
from signrt.bench.reporting.report import BASELINE, Row
from signrt.bench.suites import latency, throughput
from tests.gpu_report import command, privacy, text
from tests.gpu_report.steps import CLONE, Step
from tests.helpers.support import run_process

# It answers for doctor and bench. TensorRT crashes the latency suite, unless it is left out.
STAND_IN = """
import json, os, sys
print("ran", *sys.argv[1:3])
if sys.argv[1] == "doctor":
    print(os.environ["MY_TOKEN"], os.path.expanduser("~/models"), os.getcwd())
    sys.exit(1)
suite = sys.argv[2]
backend = sys.argv[sys.argv.index("--backend") + 1]
if suite == "latency" and backend != "torch":
    os._exit(139)
row = {"suite": suite, "subject": "torch fp16", "unit": "", "samples": 300}
if suite == "latency":
    row |= {"case": "all processing", "details": {"p99": 5.5}}
else:
    row |= {"case": "with JPEG decoding", "ratio": 16}
facts = {"created": "", "machine": {}, "versions": {}, "protocol": {}, "notes": []}
with open(sys.argv[-1], "w") as file:
    json.dump({"format": "signrt bench", "version": 1, "rows": [row], **facts}, file)
"""


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report.md"


def test_it_goes_on_after_failures_and_shows_the_aims(simulate, monkeypatch, tmp_path, report):
    simulate()
    monkeypatch.setenv("MY_TOKEN", "abc123def456")
    (tmp_path / "stand_in.py").write_text(STAND_IN)
    monkeypatch.setattr(command, "SIGNRT", [str(tmp_path / "stand_in.py")])
    monkeypatch.setattr(command, "gpu_tests", lambda: Step("GPU tests", ["-c", "print('3 passed')"]))
    monkeypatch.setitem(sys.modules, "av", None)
    assert command.main(["-o", str(report), "--suites", "latency", "throughput", "files"]) == 1
    written = report.read_text()
    for expected in (
        "Steps that failed: 4 of 8.",
        "| doctor | failed with status 1 |",
        "    3 passed",
        "| bench latency | failed with status 139 |",
        "| bench latency, torch alone | passed |",
        "| bench files | skipped: needs av |",
        "| 15 times the baseline on files | with JPEG decoding | 16.00 times, torch fp16 | met |",
        "| all processing | 5.50 ms over 300 frames, torch fp16 | missed |",
        "<secret> <home>/models <clone>",
    ):
        assert expected in written


def test_without_a_gpu_it_says_so(no_gpu, monkeypatch, capsys, report):
    monkeypatch.setattr(command, "SIGNRT", ["-c", "print('healthy')"])
    assert command.main(["-o", str(report)]) == 1
    written = report.read_text()
    assert "There is no usable NVIDIA GPU here" in capsys.readouterr().out
    assert "There is no usable NVIDIA GPU here" in written
    assert written.count("| not measured |") == 2
    with pytest.raises(SystemExit):
        command.main(["-o", str(report)])
    assert report.read_text() == written


def test_an_interrupt_keeps_what_has_finished_and_ends_the_rest(simulate, monkeypatch, tmp_path, report):
    simulate()
    marker = tmp_path / "pid"
    hang = f"import os, time; print('half way'); print(os.getpid(), file=open({str(marker)!r}, 'w')); time.sleep(60)"
    monkeypatch.setattr(command, "SIGNRT", ["-c", "print('healthy')"])
    monkeypatch.setattr(command, "gpu_tests", lambda: Step("GPU tests", ["-c", hang]))

    def interrupt():
        deadline = time.monotonic() + 50
        while not (marker.exists() and marker.read_text()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        saved = report.read_text()
        signal.raise_signal(signal.SIGTERM)
        return saved

    with ThreadPoolExecutor(1) as pool:
        meanwhile = pool.submit(interrupt)
        assert command.main(["-o", str(report)]) == 130
    assert "| doctor | passed |" in meanwhile.result()
    for expected in (
        "    healthy",
        "| GPU tests | interrupted |",
        "    half way",
        "| bench latency | not run |",
    ):
        assert expected in report.read_text()
    assert not psutil.pid_exists(int(marker.read_text()))


def test_a_step_that_hangs_is_ended():
    step = Step("hang", ["-c", "import time; time.sleep(60)"])
    step.run(0.1)
    assert (step.result, step.failed) == ("timed out", True)


def test_private_words_are_taken_out(monkeypatch):
    monkeypatch.setenv("LOGNAME", "ada")
    monkeypatch.setattr(privacy.socket, "gethostname", lambda: "desk7.example.org")
    words = privacy.private_words(CLONE)
    output = f"{CLONE}{os.sep}a.py pytest-of-ada adapter desk7 https://ada:pw@example.org 11.4.0.106"
    cleaned = f"<clone>{os.sep}a.py pytest-of-<user> adapter <host> https://<login>@example.org 11.4.0.106"
    assert privacy.redact(output, words) == cleaned


def test_it_knows_every_suite_and_the_cases_of_the_aims():
    assert command.SUITES.keys() == runner.SUITES.keys()
    assert (text.JPEG_CASE, text.LIVE_CASE) == (throughput.JPEG, latency.TOTAL)
    baseline = Row("latency", latency.TOTAL, BASELINE, "ms", details={"p99": 1})
    assert "| met |" not in text.report_text("", [Step("bench", [], figures=[baseline])], True, str)


@pytest.mark.slow
def test_the_gpu_tests_are_collected_without_the_optional_libraries():
    script = (
        "import sys, pytest; sys.modules.update(av=None, tensorrt=None, tensorrt_rtx=None)\n"
        "import tests.gpu_report.command; sys.exit(pytest.main(sys.argv[1:]))"
    )
    arguments = [*command.gpu_tests().arguments[2:], "--collect-only"]
    outcome = run_process(sys.executable, "-c", script, *arguments, cwd=CLONE)
    assert outcome.status == 0, outcome.out
    assert "test_window_mode[tensorrt]" in outcome.out


@pytest.mark.slow
def test_slow_gpu_tests_run_from_any_folder(monkeypatch, tmp_path):
    shutil.copy(CLONE / "pyproject.toml", tmp_path)
    folder = tmp_path / "tests" / "deep" / "down"
    folder.mkdir(parents=True)
    marks = "".join(f"@pytest.mark.{name}\n" for name in ("gpu", "slow"))
    (folder / "test_it.py").write_text(f"import pytest\n{marks}def test_a(): pass\ndef test_b(): pass\n")
    monkeypatch.setattr(command, "CLONE", tmp_path)
    output = run_process(sys.executable, *command.gpu_tests().arguments, cwd=tmp_path).succeeded().out
    assert "tests/deep/down/test_it.py::test_a" in output
    assert "1 passed" in output
