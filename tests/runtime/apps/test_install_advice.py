"""Advice on extras fits where signrt came from, the machine, and the model that was given."""

import importlib.util
import json
import re
import sys
from importlib import metadata
from types import SimpleNamespace

import pytest

from signrt.runtime.apps.doctor.install_commands import install_advice, reinstall_advice

WHEEL = "signrt-0.1.0-py3-none-any.whl"
GIT = {"vcs": "git", "commit_id": "a735fc2", "requested_revision": "main"}


@pytest.fixture
def hide(monkeypatch):
    def modules(*names):
        real = importlib.util.find_spec
        monkeypatch.setattr(
            importlib.util, "find_spec", lambda name, *rest: None if name in names else real(name, *rest)
        )

    return modules


@pytest.mark.parametrize(
    ("record", "advice"),
    [
        ({"url": "URI", "dir_info": {}}, 'In FOLDER: pip install ".[live]"'),
        ({"url": "URI/gone", "dir_info": {}}, 'In a clone of signrt: pip install ".[live]"'),
        ({"url": f"URI/{WHEEL}", "archive_info": {}}, f'pip install "signrt[live] @ URI/{WHEEL}"'),
        (
            {"url": f"URI/gone/{WHEEL}", "archive_info": {}},
            f'In a folder with a copy of {WHEEL}: pip install "./{WHEEL}[live]"',
        ),
        (
            {"url": f"https://example.com/{WHEEL}", "archive_info": {}},
            f'pip install "signrt[live] @ https://example.com/{WHEEL}"',
        ),
        (
            {"url": "https://example.com/all.git", "vcs_info": GIT, "subdirectory": "signrt"},
            'pip install "signrt[live] @ git+https://example.com/all.git@a735fc2#subdirectory=signrt"',
        ),
        (None, f'In a folder with a copy of {WHEEL}: pip install "./{WHEEL}[live]"'),
    ],
)
def test_advice_names_the_recorded_origin(record, advice, tmp_path, monkeypatch):
    folder = tmp_path / "my downloads"
    installed = folder / "signrt-0.1.0.dist-info"
    installed.mkdir(parents=True)
    (folder / WHEEL).touch()
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: signrt\nVersion: 0.1.0\n")
    if record:
        (installed / "direct_url.json").write_text(json.dumps(record).replace("URI", folder.as_uri()))
    monkeypatch.setattr(
        metadata.Distribution, "discover", lambda name: iter([metadata.Distribution.at(installed)])
    )
    expected = advice.replace("URI", folder.as_uri()).replace("FOLDER", str(folder))
    assert install_advice("live") == expected
    assert reinstall_advice(["uvicorn"], "live") == expected.replace(
        "pip ", "pip uninstall -y uvicorn && pip "
    )


@pytest.mark.parametrize("from_torch", ["nvidia-cudnn-cu12", "nvidia-cudnn-cu13"])
def test_a_machine_with_no_gpu_is_not_told_to_install_for_one(from_torch, no_gpu, hide, monkeypatch, signrt):
    names = [from_torch, "opencv-python", "opencv-python-headless"]
    monkeypatch.setattr(
        metadata, "distributions", lambda: [SimpleNamespace(name=n, version="1") for n in names]
    )
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    hide("torch", "onnxruntime", "openvino", "uvicorn")
    report = signrt("doctor").out
    assert {"cpu", "export", "live"} <= set(re.findall(r'\[(.+)\]"', report))
    assert not re.search(r"cu1\d|tensorrt", report)


@pytest.mark.parametrize(
    ("command", "module", "extra"),
    [("serve", "uvicorn", "live"), ("verify VIDEO", "torch", "export"), ("bench server", "psutil", "bench")],
)
def test_a_missing_extra_does_not_advise_a_bundle(command, module, extra, hide, signrt, bundle, video):
    hide(module)
    arguments = [video if word == "VIDEO" else word for word in command.split()]
    outcome = signrt(*arguments, "-m", bundle).refused(module, f"`{extra}` extra", "`signrt doctor`")
    assert "bundle" not in outcome.err.partition("error: ")[2]
