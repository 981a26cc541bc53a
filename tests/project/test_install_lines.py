"""Every `pip install` line in the docs resolves to wheels that can live together. Only metadata is read."""

import re
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

from signrt.runtime.apps.doctor.machine_checks import RIVAL_PACKAGES
from tests.helpers.support import run_process

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LINUX = "x86_64-manylinux_2_35"
WINDOWS = "x86_64-pc-windows-msvc"
JETSON = "aarch64-manylinux_2_39"
PYTHON = (ROOT / ".python-version").read_text().strip()
ANY_PYTHON = "--ignore-requires-python"
FEATURES = "export,keras,live,bench"  # The docs let these be added to any line.
# NVIDIA publishes these as small source packages that only name their dependencies.
SOURCE_ONLY = ("tensorrt", "tensorrt-cu12", "tensorrt-cu13", "tensorrt-rtx-cu12", "tensorrt-rtx-cu13")
# Reading the metadata of these would download gigabytes, so the resolver leaves them out.
LEFT_OUT = ("tensorrt-cu12-libs", "tensorrt-cu13-libs")


class Package(NamedTuple):
    version: str
    needed_by: list[str]


def documented_lines():
    """What follows each `pip install`. -e, a wheel and a git URL all resolve as the checkout does."""
    text = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
    text = re.sub(r'"[^"\s]+\.whl(\[[\w,-]+\])"', r'".\1"', text)
    text = re.sub(r'"signrt(\[[\w,-]+\]) @ [^"]+"', r'".\1"', text)
    lines = re.findall(r"pip install (?:-e )?([^`&\n]+)", text)
    return sorted({line.strip() for line in lines})


def machines_for(line):
    if line.startswith("mediapipe"):  # It has its own environment, because it stops at Python 3.12.
        return [(LINUX, "3.12"), (WINDOWS, "3.12")]
    if line.startswith(ANY_PYTHON):
        return [(JETSON, "3.12")]
    return [(LINUX, PYTHON), (WINDOWS, PYTHON)]


def cases():
    lines = documented_lines()
    with_features = [line.replace("]", f",{FEATURES}]") for line in lines if re.match(r'"\.\[c', line)]
    return [(line, *machine) for line in lines + with_features for machine in machines_for(line)]


@pytest.fixture(scope="module")
def resolve(scratch):
    """Gives the packages, by name, that a line would install on a machine."""
    project = scratch / "install-lines"
    project.mkdir()
    # uv has no option to ignore the version that we require, as Jetson's line has pip do.
    metadata = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    (project / "pyproject.toml").write_text(re.sub(r"requires-python = .*", "", metadata), encoding="utf-8")
    (project / "left-out.txt").write_text("\n".join(LEFT_OUT))

    def packages(line, system, python):
        command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--python", sys.executable]
        command += ["--python-platform", system, "--python-version", python]
        command += ["--no-header", "--annotation-style", "line", "--no-emit-package", "signrt"]
        command += ["--excludes", "left-out.txt", "--only-binary", ":all:"]
        command += [f"--no-binary={name}" for name in ("signrt", *SOURCE_ONLY)]
        requirements = shlex.split(line.removeprefix(ANY_PYTHON))
        outcome = run_process(*command, input="\n".join(requirements), cwd=project).succeeded()
        assert "does not have an extra" not in outcome.err
        pins = re.findall(r"^(\S+)==(\S+)(?: +# via (.*))?", outcome.out, re.MULTILINE)
        return {name: Package(version, needed_by.split(", ")) for name, version, needed_by in pins}

    with ThreadPoolExecutor(8) as pool:  # A resolver spends most of its time waiting for the index.
        pending = {case: pool.submit(packages, *case) for case in cases()}
        yield lambda *case: pending[case].result()


def cuda_versions(packages):
    """The major version of CUDA that each package is for, of those that say."""
    versions = {name: match[1] for name in packages if (match := re.search(r"-cu(\d\d)\b", name))}
    for name in {"cuda-bindings", "cuda-toolkit", "nvidia-cuda-runtime"} & packages.keys():
        versions[name] = packages[name].version.partition(".")[0]
    return versions


def test_the_lines_are_found():
    assert {'".[all]"', '".[all,test]"', '".[cu12]"', '".[cu13,tensorrt]"'} <= set(documented_lines())


def test_no_line_asks_an_index_for_signrt():
    assert [line for line in documented_lines() if "signrt" in line] == []


@pytest.mark.parametrize(("line", "system", "python"), cases())
@pytest.mark.slow
def test_a_line_resolves_without_clashes(line, system, python, resolve):
    packages = resolve(line, system, python)
    assert packages
    for pattern in RIVAL_PACKAGES:
        rivals = [name for name in packages if re.fullmatch(pattern, name)]
        assert len(rivals) <= 1, f"{rivals} overwrite each other"
    if re.search(r"\[(all|cu1\d)", line):
        wanted = "12" if "cu12" in line else "13"
        assert {name for name, version in cuda_versions(packages).items() if version != wanted} == set()
        assert f"tensorrt-rtx-cu{wanted}" in packages
        assert (f"tensorrt-cu{wanted}" in packages) == ("tensorrt" in line)
        assert {"onnxruntime", "onnxruntime-gpu"} & packages.keys()
        if "torch" in packages and system == LINUX:
            assert "torch" in packages[f"nvidia-cudnn-cu{wanted}"].needed_by, "torch has no CUDA"


@pytest.mark.slow
def test_the_docs_say_how_to_get_cuda_for_torch_on_windows(resolve):
    packages = resolve('".[all]"', WINDOWS, PYTHON)
    assert not any("torch" in packages[name].needed_by for name in cuda_versions(packages))
    for page in ("README.md", "docs/install.md"):
        paragraphs = (ROOT / page).read_text(encoding="utf-8").split("\n\n")
        assert any(re.search(r"Windows.*PyTorch.*CUDA", text, re.DOTALL) for text in paragraphs), page
