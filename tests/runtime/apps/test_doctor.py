"""`signrt doctor` names each common fault, with its fix."""

import importlib.util
import json
import sys
from dataclasses import replace
from importlib import metadata
from types import SimpleNamespace

import pytest

from signrt.runtime import Recognizer
from signrt.runtime.backends.registry import BACKENDS, DeviceSupport
from signrt.runtime.errors import BackendError


@pytest.fixture
def doctor(signrt):
    def examine(*arguments):
        outcome = signrt("doctor", "--format", "json", *arguments)
        findings = [SimpleNamespace(**json.loads(line)) for line in outcome.out.splitlines()]
        assert bool(outcome.status) == any(finding.status == "problem" for finding in findings)
        assert all(finding.fix for finding in findings if finding.status == "problem")
        return {finding.subject: finding for finding in findings}

    return examine


@pytest.fixture
def install(monkeypatch):
    def packages(*names):
        monkeypatch.setattr(
            metadata, "distributions", lambda: [SimpleNamespace(name=n, version="1") for n in names]
        )

    return packages


def test_a_healthy_cpu_machine(no_gpu, doctor, signrt):
    findings = doctor()
    assert findings["GPU"].status == "absent"
    assert "ran a test on CPUExecutionProvider" in findings["ONNX Runtime, CPU"].detail
    assert "ran a test" in findings["PyTorch, CPU"].detail
    assert {"Cameras", "Cache", "TensorRT"} <= findings.keys()
    assert "ok       Cache:" in signrt("doctor").succeeded().out


@pytest.mark.parametrize("rtx", [True, False])
def test_tensorrt_is_really_run(rtx, simulate, doctor):
    simulation = simulate(rtx=rtx, capability=89)
    findings = doctor()
    assert "compute capability 8.9, driver for CUDA 13.0" in findings["GPU"].detail
    assert "built and ran" in findings["TensorRT"].detail
    assert (simulation.calls["execute_async_v3"], simulation.driver.leaks()) == (1, 0)
    simulation.faults.add("execute_async_v3")
    assert doctor()["TensorRT"].status == "problem"


@pytest.mark.parametrize(
    "pair",
    [
        ("onnxruntime", "onnxruntime-gpu"),
        ("opencv-python", "opencv-python-headless"),
        ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13"),
        ("tensorrt-rtx-cu12", "tensorrt-rtx-cu13"),
    ],
)
def test_packages_that_clash(pair, no_gpu, install, doctor):
    install(*pair)
    assert f"pip uninstall -y {' '.join(pair)} && pip install" in doctor()["Packages"].fix


def test_a_clash_s_fix_restores_all_that_it_removes(no_gpu, install, doctor):
    tensorrts = ["tensorrt-cu12", "tensorrt-cu12-libs", "tensorrt-cu13", "tensorrt-cu13-libs"]
    install("torch", "onnxruntime", *tensorrts)
    fix = doctor()["Packages"].fix
    assert fix.endswith(f'pip uninstall -y {" ".join(tensorrts)} && pip install ".[cu13,export,tensorrt]"')


def test_a_driver_that_is_too_old(simulate, install, doctor):
    simulate(cuda_version=12040)
    install("tensorrt_rtx_cu13")
    finding = doctor()["Driver"]
    assert "CUDA 12.4, too old" in finding.detail
    assert ".[cu12]" in finding.fix


def test_no_driver(no_gpu, monkeypatch, doctor):
    monkeypatch.setattr("signrt.runtime.backends.cuda.driver.nvidia_hardware_present", lambda: True)
    assert "nvidia-smi" in doctor()["GPU"].fix


@pytest.fixture
def no_cuda_provider(monkeypatch):
    def probe(gpu):
        if gpu is not None:
            raise BackendError("The provider did not start.")
        return "ran"

    monkeypatch.setitem(BACKENDS, "onnxruntime", replace(BACKENDS["onnxruntime"], probe=probe))


def test_a_registered_back_end_is_probed_on_each_of_its_devices(
    no_cuda_provider, simulate, monkeypatch, doctor
):
    simulate()
    both = replace(BACKENDS["onnxruntime"], name="new", title="New")
    monkeypatch.setitem(BACKENDS, "new", both)
    findings = doctor()
    assert findings["New, CPU"].detail == "ran"
    assert (findings["New, CUDA"].status, findings["New, CUDA"].detail) == (
        "problem",
        "The provider did not start.",
    )


def test_a_registered_back_end_that_needs_a_gpu(no_gpu, monkeypatch, doctor):
    spec = replace(
        BACKENDS["onnxruntime"], name="new", title="New", devices={"gpu": DeviceSupport(1, ("fp16",))}
    )
    monkeypatch.setitem(BACKENDS, "new", spec)
    assert doctor()["New"].status == "absent"


@pytest.mark.parametrize(("cuda_version", "extra"), [(13000, "cu13"), (12040, "cu12")])
def test_missing_cudnn(cuda_version, extra, no_cuda_provider, simulate, install, doctor):
    simulate(cuda_version=cuda_version)
    install("onnxruntime-gpu")
    finding = doctor()["ONNX Runtime, CUDA"]
    assert "cuDNN is not installed" in finding.detail
    assert finding.fix.endswith(f'pip install ".[{extra}]"')


@pytest.mark.parametrize(
    ("installed", "extras"),
    [("tensorrt_rtx_cu13", "cu13,tensorrt"), ("tensorrt_rtx_cu12", "cu12,tensorrt-cu12")],
)
def test_a_gpu_that_tensorrt_rtx_does_not_support(installed, extras, simulate, install, doctor):
    simulate(capability=90)
    install(installed)
    finding = doctor()["TensorRT"]
    assert "does not support this GPU (sm90)" in finding.detail
    assert f".[{extras}]" in finding.fix


@pytest.mark.slow
def test_engines_from_another_gpu_or_version(simulate, bundle, doctor):
    simulate()
    Recognizer(bundle).close()
    assert doctor("-m", bundle)["Engine"].status == "ok"
    for machine, cause in [({"capability": 89}, "for another GPU"), ({"version": "1.9"}, "TensorRT changed")]:
        simulate(**machine)
        finding = doctor("-m", bundle)["Engine"]
        assert (finding.status, finding.fix) == ("problem", f"signrt build -m {bundle}")
        assert cause in finding.detail


def test_a_missing_extra(no_gpu, monkeypatch, doctor, signrt, tiny, video):
    real = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *rest: None if name == "torch" else real(name, *rest)
    )
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    assert ".[export]" in doctor()["Extra: export"].fix
    signrt("transcribe", video, "-m", tiny.path).refused("torch", "`export` extra")
    signrt("build", "-m", tiny.path).refused("needs TensorRT-RTX")
