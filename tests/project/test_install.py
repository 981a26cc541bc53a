"""The package as users get it."""

import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from tests.helpers.deployment import Dockerfile, running, wait_until
from tests.helpers.live_server import TOKEN, Site
from tests.helpers.support import run_process

ROOT = Path(__file__).parents[2]
LAYERS = ("runtime", "export", "bench", "cli")


@pytest.fixture(scope="module")
def repository(scratch):
    """The working tree, committed to a repository of its own."""
    copy = scratch / "repository"
    for name in LAYERS:
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run_process(*git, *arguments, cwd=copy).succeeded()
    return copy


@pytest.fixture(scope="module")
def dockerfile(repository, scratch):
    return Dockerfile(ROOT / "deploy/Dockerfile", repository, scratch / "stages")


@pytest.fixture(scope="module")
def wheel(dockerfile):
    (built,) = dockerfile.stage("wheel").path("/wheels").glob("*.whl")
    return built


@pytest.fixture(scope="module")
def image(dockerfile):
    """The default stage: a new environment with the wheel and its dependencies, and nothing else."""
    return dockerfile.stage("cpu")


@pytest.mark.slow
def test_the_wheel_has_every_file_under_signrt(wheel):
    files = (path for name in LAYERS for path in (ROOT / name).rglob("*") if "__pycache__" not in path.parts)
    expected = {f"signrt/{path.relative_to(ROOT).as_posix()}" for path in files if path.is_file()}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_outside_the_checkout_reads_hello(
    origin, wheel, repository, published, reference, tmp_path
):
    """Dependencies come from this environment, and signrt itself from the install."""
    requirement = wheel if origin == "wheel" else f"git+{repository.as_uri()}"
    run_process(
        sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, requirement
    ).succeeded()
    libraries = [
        str(tmp_path),
        *(path for path in sys.path if not ROOT.is_relative_to(path) and "__editable__" not in path),
    ]
    script = (
        "import json, runpy, sys; sys.path[:] = json.loads(sys.argv.pop(1)); import signrt.cli\n"
        "assert signrt.cli.__file__.startswith(sys.path[0]); runpy.run_path('bin/signrt', run_name='__main__')"
    )
    arguments = ["transcribe", reference / "hello.mp4", "-m", published("reader")]
    outcome = run_process(sys.executable, "-S", "-c", script, json.dumps(libraries), *arguments, cwd=tmp_path)
    assert outcome.succeeded().out == "hello\n"


def test_docker_is_sent_the_package_and_nothing_else():
    patterns = [
        line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")
    ]
    assert patterns[0] == "*"
    assert {line[1:] for line in patterns if line.startswith("!")} == {*LAYERS, "pyproject.toml", "README.md"}


@pytest.mark.slow
def test_the_dockerfile_s_command_serves_a_bundle_and_stops_cleanly(image, tiny, video, recognizer, tmp_path):
    shutil.copytree(tiny.bundle().folder, image.path("/srv/signrt/model"))
    before = image.files()

    def is_healthy():
        return image.run(*image.healthcheck).status == 0

    assert not is_healthy()
    with running(image.command, image.environment | {"SIGNRT_TOKEN": TOKEN}, tmp_path) as server:
        wait_until(is_healthy, server)
        site = Site(f"http://127.0.0.1:{image.port}")
        status, body, _ = site.request(
            "POST", "/transcribe", video.read_bytes(), Authorization=f"Bearer {TOKEN}"
        )
        assert status == 200
        assert json.loads(body)["text"] == recognizer.transcribe(video).text
        server.terminate()
        assert server.wait(60) == 0
    written = [path for path, _ in image.files() ^ before]
    assert written
    assert [path for path in written if not path.is_relative_to(image.path("/var/cache/signrt"))] == []


@pytest.mark.slow
def test_advice_fits_a_wheel_install(image, wheel, tiny, video):
    bundle = tiny.bundle().folder
    report = image.run("signrt", "doctor", "-m", bundle, "--format", "json").out
    findings = {finding["subject"]: finding for finding in map(json.loads, report.splitlines())}
    assert findings["Known answers"]["status"] == "ok"
    copy = image.path("/wheels") / wheel.name
    assert findings["Extra: export"]["fix"] == f'pip install "signrt[export] @ {copy.as_uri()}"'
    assert '".[' not in report.replace("\\", "")
    assert "ok: known answers" in image.run("signrt", "verify", "-m", bundle).succeeded().out
    refusal = image.run("signrt", "verify", "-m", bundle, video).refused("`export` extra", "signrt doctor")
    assert "bundle runs without" not in refusal.err


def test_imports_run_one_way():
    for position, layer in enumerate(LAYERS):
        for path in (ROOT / layer).rglob("*.py"):
            imported = set(re.findall(r"^\s*(?:from|import) signrt\.(\w+)", path.read_text(), re.MULTILINE))
            assert imported <= set(LAYERS[: position + 1]), path
