"""Bundles under faults: never loaded and wrong, and a good one never destroyed."""

import contextlib
import errno
import itertools
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from signrt.export.onnx.writer import GraphFile, update_bundle
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.model.signature import Signature
from tests.helpers.support import SIGNRT

INFO = ModelInfo("v1", ("", "a"), (32, 32, 3), (5, 3), "")


def write(folder, name, precisions=("fp32", "fp16"), exports=None):
    """A bundle whose graphs hold its model's name."""

    def export(precision):
        if exports is not None:
            exports.append(precision)
            time.sleep(0.05)
        files = [
            GraphFile(role, precision, Signature((), ()), name.encode()) for role in ("backbone", "step")
        ]
        return replace(INFO, source_sha256=name), files

    return update_bundle(folder, {"the checkpoint": name}, precisions, export)


def whole_model(folder):
    bundle = Bundle(folder)
    assert {bundle.checked_path(entry).read_text() for entry in bundle.manifest.graphs} == {
        bundle.info.source_sha256
    }
    assert len(bundle.manifest.graphs) == 4
    return bundle.info.source_sha256


class Killed(BaseException):
    pass


@pytest.mark.parametrize("earlier", [None, "old"])
@pytest.mark.parametrize(
    "fault", [Killed(), OSError(errno.ENOSPC, "No space left on device")], ids=["kill", "full disk"]
)
def test_a_fault_at_every_write(earlier, fault, tmp_path, monkeypatch):
    for survived in itertools.count():
        folder = tmp_path / str(survived)
        calls = itertools.count()
        if earlier:
            write(folder, earlier)

        def failing(real, calls=calls, survived=survived):
            def call(*arguments, **options):
                if next(calls) >= survived:  # Nothing works afterwards either, so nothing is tidied.
                    raise fault
                return real(*arguments, **options)

            return call

        with monkeypatch.context() as patch, contextlib.suppress(type(fault)):
            patch.setattr(os, "fsync", failing(os.fsync))
            patch.setattr(Path, "replace", failing(Path.replace))
            patch.setattr(Path, "unlink", failing(Path.unlink))
            write(folder, "new")
            break
        if earlier or (folder / "manifest.json").exists():
            assert whole_model(folder) in (earlier, "new")
        write(folder, "new")
        assert whole_model(folder) == "new"
    assert survived > 10


def test_two_at_once_export_once(tmp_path):
    exports = []
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: write(tmp_path, "a", exports=exports), range(4)))
    assert (exports, whole_model(tmp_path)) == (["fp32", "fp16"], "a")


def test_only_what_is_stale_is_exported_and_the_reason_is_given(tmp_path, caplog):
    exports = []
    write(tmp_path, "a", ["fp32"])
    bundle = write(tmp_path, "a", exports=exports)
    (tmp_path / bundle.graph("step", "fp32").file).write_text("rot")
    write(tmp_path, "a", exports=exports)
    assert exports == ["fp16", "fp32"]
    assert ".onnx is missing or damaged" in caplog.text
    write(tmp_path, "b")
    assert "the checkpoint changed from a to b" in caplog.text
    assert len(list(tmp_path.glob("*.onnx"))) == 4


def test_other_people_s_files_are_left_alone(tmp_path, signrt, tiny):
    theirs = {"backbone.onnx": "graph", "notes.txt": "notes"}
    for name, text in theirs.items():
        (tmp_path / name).write_text(text)
    write(tmp_path, "a")
    write(tmp_path, "b")
    theirs["manifest.json"] = '{"name": "a web app"}'
    (tmp_path / "manifest.json").write_text(theirs["manifest.json"])
    signrt("export", "-m", tiny.path, "-o", tmp_path).refused("not a signrt manifest", "left as it is")
    signrt("export", "-m", tiny.path, "-o", tmp_path / "notes.txt").refused("is a file")
    assert {name: (tmp_path / name).read_text() for name in theirs} == theirs


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [('"version": 2', '"version": 3', "Upgrade signrt"), ('"file": "', '"file": "../', "outside the bundle")],
)
def test_manifests_that_must_not_be_followed(old, new, cause, signrt, video, tmp_path):
    path = write(tmp_path, "a").folder / "manifest.json"
    path.write_text(path.read_text().replace(old, new))
    signrt("transcribe", video, "-m", tmp_path).refused(cause)


def test_a_corrupted_graph_is_refused(signrt, bundle, video):
    (path,) = bundle.glob("step-fp32-*.onnx")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.unlink()
    path.write_bytes(content)
    signrt("transcribe", video, "-m", bundle, "--device", "cpu").refused(path, "damaged")


def test_a_full_disk_is_named(signrt, bundle, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    signrt("export", "-m", bundle, "-o", tmp_path / "copy").refused(tmp_path / "copy", "No space left")
    assert [path.name for path in (tmp_path / "copy").iterdir() if path.stat().st_size] == []


def test_a_cache_that_cannot_be_written(signrt, tiny, bundle, video, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SIGNRT_CACHE", str(tmp_path / "file" / "cache"))
    signrt("transcribe", video, "-m", tiny.path, "--device", "cpu").refused(
        "cannot be written", "SIGNRT_CACHE"
    )
    signrt("transcribe", video, "-m", bundle, "--device", "cpu").succeeded()


@pytest.mark.slow
def test_a_really_killed_export_leaves_the_old_bundle_and_no_lock(signrt, tiny, bundle, video):
    command = [*SIGNRT, "export", "-m", tiny.path, "--size", "48", "-o", bundle]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "the size changed from 32 to 48" in process.stderr.readline()
        process.kill()
    assert Bundle(bundle).info == tiny.info
    signrt("transcribe", video, "-m", bundle).succeeded()
    write(bundle, "the lock is free")


def test_the_cache_is_listed_and_cleared(signrt, tmp_path, monkeypatch):
    monkeypatch.setenv("SIGNRT_CACHE", str(tmp_path))
    write(tmp_path / "bundles" / "abc", "a")
    theirs = [tmp_path / "bundles" / "abc" / "notes.txt", tmp_path / "bundles" / "manifest.json"]
    for path in theirs:
        path.touch()
    assert "v1 at 32 px: fp32 fp16" in signrt("cache").succeeded().out
    signrt("cache", "clear").succeeded()
    assert "is empty" in signrt("cache", "list").succeeded().err
    assert all(path.exists() for path in theirs)
    assert not list(tmp_path.rglob("*.onnx"))
