"""Many inputs: folders, lists, resumable results, and Ray."""

import ipaddress
import json
import os
import subprocess
import sys
import time

import cv2
import psutil
import pytest

from signrt.runtime import Settings
from signrt.runtime.apps.archive.cluster import Cluster, _plan_workers
from signrt.runtime.apps.archive.inputs import expand_inputs
from signrt.runtime.apps.archive.ray_connection import connected_ray
from signrt.runtime.apps.archive.results import ResultsFile, describe_run
from signrt.runtime.errors import OptionError
from signrt.runtime.model.family import FIXED_CHUNK_SIZES
from signrt.runtime.results import UnreadableSource
from tests.helpers.support import SIGNRT, run_process, write_video

ENGINES = len(FIXED_CHUNK_SIZES) + 1  # A backbone for each size of chunk, and the step.
ON_RAY = ["--ray", "local", "--threads", "1", "--device", "cpu"]


@pytest.fixture
def archive(tmp_path, clip):
    folder = tmp_path / "archive"
    (folder / "day 2" / "frames").mkdir(parents=True)
    for index, name in enumerate(["a10.mkv", "a2.MKV", "day 2/é.mkv"]):
        write_video(folder / name, clip[5 * index : 20 + index])
    for name in ("thumbnail.png", "day 2/frames/1.png", "day 2/frames/2.png"):
        cv2.imwrite(str(folder / name), clip[len(name)])
    for name in ("._a2.MKV", "notes.md"):
        (folder / name).write_text("junk")
    (folder / "day 2" / "loop").symlink_to(folder)
    return folder


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_folders_and_lists_are_expanded(archive):
    expected = [archive / name for name in ("a2.MKV", "a10.mkv", "day 2/é.mkv", "day 2/frames")]
    assert sorted(expand_inputs([archive])) == sorted(expected)
    assert expand_inputs([archive])[:2] == expected[:2]
    listed = f'a2.MKV\r\n\r\n"{expected[1]}"\r\n  day 2/é.mkv \r\nday 2/frames'
    (archive / "list.txt").write_bytes(listed.encode("utf-8-sig"))
    assert expand_inputs([archive / "list.txt"]) == expected


def test_a_rerun_does_only_what_is_left(signrt, bundle, archive, recognizer, tmp_path, monkeypatch):
    output = tmp_path / "out.jsonl"
    broken = archive / "a2.MKV"
    whole = broken.read_bytes()
    broken.write_bytes(b"")
    command = ["transcribe", archive, broken, "-m", bundle, "--device", "cpu", "--output", output]
    assert signrt(*command).refused(broken).out == ""
    assert ["error" in record for record in records(output)] == [True, False, False, False]
    broken.write_bytes(whole)
    output.write_bytes(output.read_bytes()[:-25])  # As a kill leaves it.
    assert "2 of 5 inputs are left" in signrt(*command).succeeded().err
    texts = {record["source"]: record["text"] for record in records(output)}
    assert len(records(output)) == 4
    assert texts == {str(path): recognizer.transcribe(path).text for path in expand_inputs([archive])}
    monkeypatch.chdir(archive)
    assert "0 of 4 inputs are left" in signrt("transcribe", ".", *command[3:]).succeeded().err


def test_results_of_another_run_or_program_are_not_mixed_in(signrt, bundle, tiny_checkpoint, video, tmp_path):
    output = tmp_path / "out.jsonl"
    command = ["transcribe", video, "--device", "cpu", "--output", output, "-m"]
    signrt(*command, bundle).succeeded()
    before = output.read_bytes()
    signrt(*command, bundle, "--beam-size", "2").refused("beam_size changed from 5 to 2")
    signrt(*command, bundle, "--window", "5").refused("window changed")
    signrt(*command, tiny_checkpoint(2)).refused("model changed")
    with ResultsFile(output):
        signrt(*command, bundle).refused("Another signrt")
    assert output.read_bytes() == before
    for theirs in ("my notes", '{"source": "a"}', '{"a": 1}\n'):
        output.write_text(theirs)
        signrt(*command, bundle).refused("left as it is")
        assert output.read_text() == theirs


def test_glove_hues_are_no_part_of_a_transcription_s_run(recognizer):
    run = describe_run(recognizer.info, "fp32", None, Settings())
    assert "hues" not in run
    assert describe_run(recognizer.info, "fp32", None, Settings(hues=(10,))) == run


@pytest.mark.slow
def test_the_first_release_s_results_resume_whole(released, signrt, tiny, bundle, archive, tmp_path):
    output = tmp_path / "out.jsonl"
    options = ["--device", "cpu", "--output", output]
    first_two = [archive / "a2.MKV", archive / "a10.mkv"]
    released.signrt("transcribe", *first_two, "-m", tiny.path, *options, cache=tmp_path / "old").succeeded()
    before = output.read_bytes()
    command = ["transcribe", archive, "-m", bundle, *options]
    assert "2 of 4 inputs are left" in signrt(*command).succeeded().err
    assert output.read_bytes().startswith(before)
    assert ["hues" in record["run"] for record in records(output)] == [True, True, False, False]
    assert "0 of 4 inputs are left" in signrt(*command).succeeded().err
    output.write_bytes(before)
    signrt(*command, "--beam-size", "2").refused("beam_size changed from 5 to 2")


@pytest.mark.slow
def test_without_the_option_nothing_imports_ray(bundle, video):
    script = "import sys; sys.modules['ray'] = None; from signrt.cli.app import run; run(sys.argv[1:])"
    command = [sys.executable, "-c", script, "transcribe", video, "-m", bundle]
    run_process(*command).succeeded()
    run_process(*command, "--ray", "local").refused("`ray` extra")


@pytest.mark.parametrize(
    ("nodes", "on_gpu", "threads", "per_gpu", "expected"),
    [
        ([(2, 0)], False, None, None, (2, 1, 0)),
        ([(64, 0), (32, 0)], False, None, None, (24, 4, 0)),
        ([(16, 0)], False, 8, None, (2, 8, 0)),
        ([(64, 0)], False, 1, None, (64, 1, 0)),
        ([(64, 8), (16, 1)], True, None, 1, (9, 8, 1)),
        ([(64, 8), (16, 1)], True, None, None, (18, 4, 2)),
        ([(64, 1), (7, 1)], True, None, None, (2, 7, 1)),
        ([(16, 1)], True, 12, None, (1, 12, 1)),
        ([(32, 2)], True, None, 3, (6, 5, 3)),
        ([(2, 4)], True, None, None, (2, 1, 1)),
    ],
)
def test_workers_and_their_cores(nodes, on_gpu, threads, per_gpu, expected):
    described = [{"Resources": {"CPU": cores, "GPU": gpus}} for cores, gpus in nodes]
    assert _plan_workers(described, on_gpu, threads, per_gpu) == expected


@pytest.mark.parametrize(("threads", "per_gpu"), [(None, 5), (3, 2)])
def test_workers_that_would_crowd_one_gpu_and_leave_another_idle_are_refused(threads, per_gpu):
    with pytest.raises(OptionError, match="cores for each GPU, but a node has 4"):
        _plan_workers([{"Resources": {"CPU": 8, "GPU": 2}}], True, threads, per_gpu)


@pytest.mark.parametrize("command", ["transcribe", "evaluate"])
def test_workers_per_gpu_goes_with_ray(command, signrt):
    assert "goes with --ray" in signrt(command, "clips", "--workers-per-gpu", "2").err


@pytest.mark.parametrize(("option", "value"), [("--backend", "torch"), ("--device", "cuda:1")])
def test_what_a_worker_cannot_do_is_refused(option, value, signrt, bundle, video):
    signrt("transcribe", video, "-m", bundle, "--ray", "local", option, value).refused("Ray", f"not {value}")


@pytest.mark.slow
def test_ray_s_cloud_metadata_probe_stays_off(monkeypatch):
    """Ray's API server is the process that would probe. Should Ray try to start it, the test stops it first."""
    from ray._private import node, services

    attempts = []

    def refuse(*arguments, **options):
        attempts.append(arguments)
        raise AssertionError("Ray tried to start its API server.")

    monkeypatch.setattr(services, "start_api_server", refuse)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "earlier")
    method = node.Node.start_api_server
    with connected_ray("local") as ray:
        assert ray.nodes()[0]["Alive"]
        assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
        started = ray._private.worker._global_node.all_processes
        assert "raylet" in started
        assert "dashboard" not in started
    assert attempts == []
    assert node.Node.start_api_server is method
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "earlier"
    assert "RAY_AUTH_TOKEN" not in os.environ


@pytest.fixture
def chicago(tmp_path, clip):
    """Two clips and their list, laid out as ChicagoFSWild is."""
    folder = tmp_path / "data"
    for name, frames in {"set/a": clip[:12], "set/b": clip[20:29]}.items():
        (folder / "frames" / name).mkdir(parents=True)
        for number, frame in enumerate(frames, 1):
            cv2.imwrite(str(folder / "frames" / name / f"{number:04}.jpg"), frame)
    (folder / "test.csv").write_text("set/a, ab,12\nset/b,C,9\n")
    square = {"1": {"cx": 10, "cy": 12, "r": 14}, "2": {"cx": 16, "cy": 16, "r": 16}}
    (folder / "lambda_x_test.json").write_text(json.dumps({"set/a": square, "set/b": square}))
    return folder


@pytest.mark.slow
def test_two_workers_evaluate_as_one_process_does(signrt, bundle, chicago):
    command = ["evaluate", chicago.name, "-m", bundle, "--format", "json"]
    spread = run_process(*SIGNRT, *command, *ON_RAY, cwd=chicago.parent).succeeded()
    alone = signrt("evaluate", chicago, *command[2:], "--device", "cpu").succeeded()
    assert f"Ray: {len(os.sched_getaffinity(0))} x onnxruntime on cpu, fp32" in spread.err
    ignored = dict.fromkeys(["fps", "backend"])
    assert json.loads(spread.out) | ignored == json.loads(alone.out) | ignored


def wait_for_lines(path, count):
    deadline = time.monotonic() + 120
    while not (path.exists() and path.read_bytes().count(b"\n") >= count):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.slow
def test_every_input_has_one_result_after_a_worker_and_the_driver_are_killed(
    bundle, recognizer, clip, tmp_path
):
    folder = tmp_path / "clips"
    output = tmp_path / "out.jsonl"
    folder.mkdir()
    kinds = [write_video(tmp_path / f"{index}.mkv", clip[index:]) for index in range(3)]
    for index in range(90):
        os.link(kinds[index % 3], folder / f"{index}.mkv")
    command = [*SIGNRT, "transcribe", folder, "-m", bundle, "--output", output, *ON_RAY]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as driver:
        wait_for_lines(output, 1)
        family = psutil.Process(driver.pid).children(recursive=True)
        listening = [
            c.laddr.ip for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN
        ]
        addresses = {ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in listening}
        assert addresses
        assert all(address.is_loopback for address in addresses)
        assert not any("dashboard.py" in part for process in family for part in process.cmdline())
        for worker in [process for process in family if "".join(process.cmdline()).startswith("ray::Worker")]:
            worker.kill()
        wait_for_lines(output, 30)
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    settle(family)
    assert output.read_bytes().count(b"\n") < 90
    run_process(*command).succeeded()
    expected = [recognizer.transcribe(path).text for path in kinds]
    found = sorted((record["source"], record["text"]) for record in records(output))
    assert found == sorted((str(folder / f"{index}.mkv"), expected[index % 3]) for index in range(90))


def settle(processes):
    """Ray's processes must end with their driver. Its agent first spends minutes trying to report the loss."""
    deadline = time.monotonic() + 60
    for process in processes:
        try:
            if "Agent" in "".join(process.cmdline()):
                process.kill()
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, process
                time.sleep(0.1)
        except psutil.NoSuchProcess:
            pass


class Crash:
    """An input that takes its worker down, as a decoder's segmentation fault would."""

    def __iter__(self):
        os._exit(1)


@pytest.mark.slow
def test_an_input_that_kills_its_worker_costs_no_other_its_result(tiny, clip, monkeypatch, tmp_path):
    # With no retry at all, the next input would fail too if it arrived while the worker was restarting.
    monkeypatch.setattr("signrt.runtime.apps.archive.cluster.RETRIES", 1)
    monkeypatch.setattr("signrt.runtime.apps.archive.cluster.BATCHES_PER_WORKER", 1)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    tiny.bundle("fp32")
    with Cluster("local", tiny, device="cpu", threads=len(os.sched_getaffinity(0))) as cluster:
        results = dict(
            cluster.transcribe_each([clip[:3], Crash(), clip[:4], tmp_path / "absent.mp4"], Settings())
        )
    assert (results[0].frames, results[2].frames) == (3, 4)
    assert isinstance(results[1], UnreadableSource)
    assert "worker died" in str(results[1])
    assert "does not exist" in str(results[3])


@pytest.mark.slow
def test_engines_built_on_one_node_serve_another(simulate, tiny, clip, monkeypatch, tmp_path):
    """Each node is a cache folder and a simulated GPU; the references are the values themselves."""
    from signrt.runtime.apps.archive import cluster, worker

    graphs = cluster._graph_files(tiny.bundle("fp16"), "fp16")
    monkeypatch.setattr(worker.ray, "get", lambda value: value)
    monkeypatch.setenv("SIGNRT_CACHE", str(tmp_path / "first"))
    simulate(rtx=False)
    job = worker.Job(graphs, {}, "auto", "cuda", "fp16", None, 1, False)
    job.engines[worker.engine_kind()] = worker.build_engines(job)
    for node, machine, builds in [("second", {}, 0), ("third", {"name": "Another card"}, ENGINES)]:
        monkeypatch.setenv("SIGNRT_CACHE", str(tmp_path / node))
        simulation = simulate(rtx=False, **machine)
        ((index, result),) = worker.Worker().transcribe(job, [(7, clip[:3])], Settings())
        assert (index, result.frames, simulation.calls["build_serialized_network"]) == (7, 3, builds)


@pytest.mark.slow
@pytest.mark.parametrize(("gpus", "per_gpu", "remark"), [(2, None, ""), (1, 2, " (2 workers on each GPU)")])
def test_a_cluster_with_gpus_gets_workers_on_each(gpus, per_gpu, remark, tiny, oracle, clip, tmp_path):
    """Real Ray, told that it has GPUs, with the simulated driver in each worker."""
    script = """
import json, sys, ray
from unittest.mock import patch
from signrt.runtime import Settings
from signrt.runtime.apps.archive.cluster import Cluster
from signrt.runtime.bundle.bundle import Bundle
from signrt.export.synthetic import synthetic_clip
gpus, per_gpu = json.loads(sys.argv[2])
real, hook = ray.init, {"worker_process_setup_hook": "tests.simulation.process.install"}
with patch("ray.init", lambda *a, **k: real(*a, **k | {"num_cpus": 2}, num_gpus=gpus, runtime_env=hook)):
    with Cluster("local", Bundle(sys.argv[1]), workers_per_gpu=per_gpu) as cluster:
        results = dict(cluster.transcribe_each([synthetic_clip(45, 32)] * 2, Settings(keep_probabilities=True)))
print(json.dumps([cluster.description, results[1].probabilities.tolist()]))
"""
    environment = {"PYTHONPATH": os.pathsep.join(sys.path), "SIGNRT_CACHE": str(tmp_path)}
    environment |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "CUDA_VISIBLE_DEVICES": "0,1"}
    arguments = [tiny.bundle("fp16").folder, json.dumps([gpus, per_gpu])]
    outcome = run_process(sys.executable, "-c", script, *arguments, env=os.environ | environment)
    description, probabilities = json.loads(outcome.succeeded().out)
    assert description == "Ray: 2 x tensorrt on cuda:0 (Simulated RTX), fp16" + remark
    assert abs(oracle.probabilities(clip) - probabilities).max() < 1e-2
    assert len(list(tmp_path.glob("bundles/*/*.engine"))) == ENGINES
