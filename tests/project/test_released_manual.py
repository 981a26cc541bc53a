"""Every command and Python example in the first release's manual still works.

The tables below quote that manual's commands, and the first test fails if they miss one.
"""

import json
import re
import shlex
import shutil
from importlib import metadata
from urllib.parse import urlsplit

import cv2
import pytest
import typer

from signrt.bench.runner import SUITES
from signrt.cli.app import build_app
from signrt.runtime import Settings
from signrt.runtime.apps.interpreter.interpreter import Interpreter
from tests.helpers.live_server import command
from tests.helpers.manual import commands, python_examples, read_pages
from tests.helpers.support import SIZE, run_process, write_video

pytestmark = pytest.mark.usefixtures("no_gpu")

# Each command that is run, and a pattern for what it must print on either stream.
QUICK = {
    "signrt transcribe clip.mp4 -m MiCT-RANet34.pth": r"\A\S.*\nUsing onnxruntime",
    "signrt transcribe clip.mp4 -m MiCT-RANet34.pth --format srt > clip.srt": r"\A1\n00:00:\S+ --> 00:00:",
    "signrt transcribe FOLDER -m MODEL": r"\A\S.*\nUsing onnxruntime",
    "signrt transcribe videos/ more.txt -m MODEL --output results.jsonl": "Using onnxruntime",
    "signrt evaluate data/test.csv -m MiCT-RANet34.pth --frames data/frames --author-clock": "accuracy",
    "signrt verify -m MODEL [CLIP...] [--backend ...] [--precision ...]": "onnxruntime on cpu",
    "signrt webcam -m MiCT-RANet34.pth": '"final": true',
    "signrt webcam -m MODEL": '"final": true',
    "signrt doctor": "ran a test",
    "signrt doctor [-m BUNDLE] [--format json]": '"status": "ok"',
    "signrt cache [list|clear]": "is empty",
}
SLOW = {
    "signrt export -m MiCT-RANet34.pth": "engines",
    "signrt verify": "onnxruntime on cpu",
    "signrt verify --backend torch --precision fp16": "torch on cpu, fp16",
    "signrt classify clip.mp4 -m lsa64.h5 --labels signs.txt": "sign 3",
    "signrt webcam -m model_best.pth --size 224 --pooling attention --labels jester.txt": '"final": true',
}
# These run on the simulated GPU.
BUILDS = [
    "signrt build -m MiCT-RANet34.pth",
    "signrt build -m MiCT-RANet34.pth --target sm75 sm89",
    "signrt build -m BUNDLE",
    "signrt build -m alphabet.h5 --labels letters.txt",
]
CALIBRATE = "signrt export -m MODEL -o my-bundle --precision int8 --calibrate a.mp4 --calibrate b.mp4"
WEBCAM_IN_INT8 = "signrt webcam -m my-bundle --precision int8"
SERVE = "signrt serve -m MODEL"
UPLOAD = "curl --data-binary @clip.mp4 http://127.0.0.1:8470/transcribe"

# The command line parses these and goes no further. They need a cluster, an open port or minutes of timing.
PARSED = [
    "signrt transcribe videos/ -m MODEL --output results.jsonl --ray local",
    "signrt evaluate data/test.csv -m MODEL --ray local",
    "signrt transcribe /data/videos -m MODEL --output results.jsonl --ray HEAD:6379",
    "signrt serve -m MODEL --host 0.0.0.0 --cert cert.pem --key key.pem",
    "signrt bench",
    "signrt bench [SUITE...] [--full] [-o result.json] [-o chart.svg]",
    "signrt bench compare A.json B.json",
    "signrt bench files --backend onnxruntime",
    "signrt bench models --full --backend onnxruntime",
    "signrt bench pipeline",
    "signrt bench pipeline --full",
    "signrt bench ray --full --precision int8",
    "signrt bench server --full --precision int8",
    "signrt bench streams",
    "signrt bench throughput windows latency streams --full --backend onnxruntime",
    "signrt bench throughput windows latency streams pipeline -o gpu.json",
]
# The extras that these name must exist.
INSTALLS = [
    'pip install ".[all]"',
    'pip install -e ".[all,test]"',
    'pip install ".[cpu]"',
    'pip install ".[cu12]"',
    'pip install ".[cu13]"',
    'pip install ".[cu13,tensorrt]"',
]
# These run other programs, with nothing of signrt's interface in their arguments.
OTHER_PROGRAMS = [
    'pip install . "cuda-bindings==12.*"',
    'pip install "onnxruntime-gpu[cuda,cudnn]"',
    "python3 -m venv holistic",
    "holistic/bin/pip install mediapipe==0.10.21",
    "export SIGNRT_MEDIAPIPE=$PWD/holistic/bin/python",
    'export SIGNRT_TOKEN=$(python -c "import secrets; print(secrets.token_urlsafe())")',
    "ray start --head --include-dashboard=false --disable-usage-stats",
    "ray start --address HEAD:6379 --disable-usage-stats",
    "pytest",
    "pytest -m gpu",
]
# This names a file of the test suite, which is now in tests/runtime/backends. `pytest -m gpu` runs it.
REPLACED = ["pytest -m gpu tests/test_gpu.py"]

# What a reader would type for each optional or open part of a command.
FILLED_IN = {
    "[CLIP...] [--backend ...] [--precision ...]": "clip.mp4 --backend onnxruntime --precision fp32",
    "[-m BUNDLE] [--format json]": "-m BUNDLE --format json",
    "[SUITE...] [--full] [-o result.json] [-o chart.svg]": "latency --full -o result.json -o chart.svg",
    "[list|clear]": "list",
    " > clip.srt": "",
    "--size 224": f"--size {SIZE}",
}
# A file stands in for the camera, and printed lines for the page.
WITHOUT_A_CAMERA = ["--source", "clip.mp4", "--headless"]


def arguments_of(line):
    """What the shell would pass to `signrt`."""
    for shown, typed in FILLED_IN.items():
        line = line.replace(shown, typed)
    return shlex.split(line)[1:]


@pytest.fixture(scope="module")
def pages(released):
    return read_pages(released.folder / "signrt")


@pytest.fixture
def user_folder(tmp_path, monkeypatch, clip):
    """Makes the working folder hold the inputs that the manual names."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "videos").mkdir()
    for name in ("clip.mp4", "a.mp4", "b.mp4", "videos/c.mp4"):
        write_video(tmp_path / name, clip, "libx264", "yuv420p")
    (tmp_path / "more.txt").write_text("a.mp4\n")
    for name, count in {"signs.txt": 4, "letters.txt": 5, "jester.txt": 6}.items():
        (tmp_path / name).write_text("".join(f"sign {number}\n" for number in range(count)))

    for name in ("first", "second"):
        frames = tmp_path / "data/frames" / name
        frames.mkdir(parents=True)
        for number, frame in enumerate(clip[:8], 1):
            cv2.imwrite(str(frames / f"{number:04}.jpg"), frame)
    (tmp_path / "data/test.csv").write_text("first,ab,8\nsecond,c,8\n")
    square = {"2": {"cx": SIZE // 2, "cy": SIZE // 2, "r": SIZE // 2}}
    (tmp_path / "data/lambda_x_test.json").write_text(json.dumps({"first": square, "second": square}))
    return tmp_path


@pytest.fixture
def stand_in(request, user_folder, tiny, recognizer, clip):
    """Gives a small model or recording for a name in the manual, and leaves other words as they are."""
    families = {"lsa64.h5": "gloves", "alphabet.h5": "alphabet", "model_best.pth": "gestures"}

    def record():
        interpreter = Interpreter(recognizer, Settings(fps=15))
        interpreter.start_recording(user_folder / "recordings")
        for index, frame in enumerate(clip):
            interpreter.push(frame, index / 15)
        interpreter.stop_recording()
        return next((user_folder / "recordings").iterdir())

    def find(word):
        if word in ("MODEL", "MiCT-RANet34.pth"):
            return tiny.path
        if word in families:
            return request.getfixturevalue("small")[families[word]].path
        if word == "BUNDLE":
            return request.getfixturevalue("bundle")
        return record() if word == "FOLDER" else word

    return find


@pytest.fixture
def run_line(signrt, stand_in):
    """Runs a line of the manual, which must succeed, and gives all that it printed."""

    def run(line, *more):
        arguments = [*map(stand_in, arguments_of(line)), *more]
        if arguments[0] == "webcam":
            arguments += WITHOUT_A_CAMERA
        outcome = signrt(*arguments).succeeded()
        return outcome.out + outcome.err

    return run


@pytest.fixture
def run_example(pages, stand_in, capsys):
    """Runs a page's Python example with these variables set, and gives the lines that it printed."""

    def run(page, address="", **variables):
        (script,) = python_examples(pages[page])
        script = re.sub(r'(?<=prepare\()"(.*?)"', lambda name: repr(str(stand_in(name[1]))), script)
        capsys.readouterr()
        exec(script.replace("127.0.0.1:8470", address), variables)
        return capsys.readouterr().out.splitlines()

    return run


def test_every_command_and_example_is_accounted_for(pages):
    run = {*QUICK, *SLOW, *BUILDS, CALIBRATE, WEBCAM_IN_INT8, SERVE, UPLOAD}
    listed = run | {*PARSED, *INSTALLS, *OTHER_PROGRAMS, *REPLACED}
    assert {line for page in pages.values() for line in commands(page)} == listed
    examples = [name for name, page in pages.items() for _ in python_examples(page)]
    assert sorted(examples) == ["README.md", "models.md", "server.md", "usage.md"]


@pytest.mark.parametrize("line", [*QUICK, *(pytest.param(line, marks=pytest.mark.slow) for line in SLOW)])
def test_a_command_runs(line, run_line, user_folder, monkeypatch):
    if line.startswith("signrt cache"):
        monkeypatch.setenv("SIGNRT_CACHE", str(user_folder / "cache"))
        assert "Removed" in run_line("signrt cache clear")
    uses_seeded_weights = line.startswith("signrt verify") and " -m " not in line
    options = ["--size", SIZE] if uses_seeded_weights else []
    assert re.search((QUICK | SLOW)[line], run_line(line, *options))
    if "results.jsonl" in line:
        results = map(json.loads, (user_folder / "results.jsonl").read_text().splitlines())
        assert [result["frames"] for result in results] == [45, 45]


@pytest.mark.slow
@pytest.mark.parametrize("line", BUILDS)
def test_a_build_makes_engines(line, run_line, user_folder, simulate):
    simulate()
    run_line(line)
    engines = [path.name for path in user_folder.rglob("*.engine")]
    assert engines
    for target in re.findall(r"sm\d+", line):
        assert any(target in name for name in engines)


@pytest.mark.slow
def test_int8_is_calibrated_and_then_used(run_line):
    run_line(CALIBRATE, "--max-drift", "80")  # The tiny model's untrained letters change easily.
    printed = run_line(WEBCAM_IN_INT8)
    assert "on cpu, int8" in printed
    assert '"final": true' in printed


@pytest.mark.slow
def test_the_server_answers_curl_and_the_python_client(stand_in, run_example, recognizer, monkeypatch):
    if not shutil.which("curl"):
        pytest.skip("needs curl")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with command(*map(stand_in, arguments_of(SERVE))) as (_, url):
        address = urlsplit(url).netloc
        uploaded = run_process(*shlex.split(UPLOAD.replace("127.0.0.1:8470", address))).succeeded()
        *readings, final_text = run_example("server.md", address)
    assert json.loads(uploaded.out)["text"] == recognizer.transcribe("clip.mp4").text
    assert len(readings) == 23  # Of 45 frames at 30 FPS, the server reads every second one.
    assert final_text


@pytest.mark.parametrize("line", PARSED)
def test_a_command_parses(line):
    name, *arguments = arguments_of(line)
    parsed = typer.main.get_command(build_app()).commands[name].make_context(name, arguments).params
    if name == "bench" and "compare" not in line:
        assert set(parsed["suites"] or ()) <= set(SUITES)
    assert any(parsed.values())


@pytest.mark.parametrize("line", INSTALLS)
def test_an_install_line_names_extras_that_exist(line):
    extras = re.search(r"\[(.*)\]", line)[1].split(",")
    assert set(extras) <= set(metadata.metadata("signrt").get_all("Provides-Extra"))


def test_the_readme_s_example(run_example, recognizer):
    assert run_example("README.md") == [recognizer.transcribe("clip.mp4").text]


def test_the_recognizer_s_example(run_example, recognizer, clip):
    text, first, second, *readings, final_text = run_example("usage.md", frames=clip)
    assert text == recognizer.transcribe("clip.mp4").text
    assert first.startswith("a.mp4 (Letter(")
    assert second.startswith("b.mp4 (Letter(")
    assert len(readings) == len(clip)
    assert final_text == recognizer.transcribe(clip).text


@pytest.mark.slow
def test_the_classifier_s_example(run_example, clip):
    top, *live = run_example("models.md", names=[f"sign {number}" for number in range(4)], frames=clip[:12])
    assert top.count("sign ") == 3
    assert len(live) == 3  # The window fills at the tenth frame.
