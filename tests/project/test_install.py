"""The package as users get it."""

import json
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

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
def wheel(repository, scratch):
    run_process(
        sys.executable, "-m", "build", "--outdir", scratch / "dist", repository, cwd=scratch
    ).succeeded()
    return next((scratch / "dist").glob("*.whl"))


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


def test_imports_run_one_way():
    for position, layer in enumerate(LAYERS):
        for path in (ROOT / layer).rglob("*.py"):
            imported = set(re.findall(r"^\s*(?:from|import) signrt\.(\w+)", path.read_text(), re.MULTILINE))
            assert imported <= set(LAYERS[: position + 1]), path
