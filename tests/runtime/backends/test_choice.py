"""What was asked for is honoured or refused, and `auto` says what it passed over."""

import sys

import pytest

from signrt.runtime import Recognizer
from signrt.runtime.backends.contract import BackendConfig
from signrt.runtime.backends.onnxruntime import import_onnxruntime
from tests.helpers.support import run_process


def test_auto_without_a_gpu_is_the_cpu_and_says_only_that(no_gpu, signrt, bundle, video):
    assert signrt("transcribe", video, "-m", bundle).succeeded().err == "Using onnxruntime on cpu, fp32\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--backend tensorrt", "No NVIDIA GPU"),
        ("--backend tensorrt --device cpu", "only on an NVIDIA GPU"),
        ("--device cuda", "No NVIDIA GPU"),
        ("--device tpu", "cuda:N"),
        ("--backend onnxruntime --precision fp16", "would compute an fp16 graph in fp32"),
        ("--backend torch", "needs the checkpoint"),
        ("--precision int8", "--calibrate"),
        ("--precision int8 --backend torch", "only with ONNX Runtime on the CPU or OpenVINO on the CPU"),
        ("--precision bf16 --backend onnxruntime", "only with OpenVINO on the CPU"),
        ("--precision bf16 --device cuda", "only with OpenVINO on the CPU"),
        ("--window 43", "1 to 41"),
    ],
)
def test_what_cannot_be_had_is_an_error(options, cause, no_gpu, signrt, bundle, video):
    assert signrt("transcribe", video, "-m", bundle, *options.split()).refused(cause).out == ""


def test_a_gpu_that_is_not_there(simulate, signrt, bundle, video):
    simulate()
    signrt("transcribe", video, "-m", bundle, "--device", "cuda:3").refused("no cuda:3")


def test_auto_on_the_cpu_of_a_gpu_machine_says_why(simulate, monkeypatch, signrt, bundle, video):
    simulate()
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    monkeypatch.setattr(import_onnxruntime(BackendConfig(None, "fp32")), "get_available_providers", list)
    err = signrt("transcribe", video, "-m", bundle).succeeded().err
    assert "Not using tensorrt on the GPU: TensorRT cannot be imported" in err
    assert "Not using onnxruntime on the GPU: This ONNX Runtime has no CUDA provider" in err
    assert err.endswith("Using onnxruntime on cpu, fp32\n")
    signrt("transcribe", video, "-m", bundle, "--device", "cuda").refused("TensorRT cannot be imported")


def test_a_gpu_without_a_driver_is_mentioned(no_gpu, monkeypatch, signrt, bundle, video):
    monkeypatch.setattr("signrt.runtime.backends.cuda.driver.nvidia_hardware_present", lambda: True)
    assert (
        "has an NVIDIA GPU, but CUDA did not start"
        in signrt("transcribe", video, "-m", bundle).succeeded().err
    )


def test_a_cuda_provider_that_falls_back_to_the_cpu_is_refused(simulate, monkeypatch, signrt, bundle, video):
    simulate()
    ort = import_onnxruntime(BackendConfig(None, "fp32"))
    real = ort.InferenceSession
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(
        ort, "InferenceSession", lambda path, *_, **__: real(path, providers=["CPUExecutionProvider"])
    )
    arguments = ["--backend", "onnxruntime", "--device", "cuda"]
    signrt("transcribe", video, "-m", bundle, *arguments).refused("CUDA provider did not start")


def test_torch_serves_when_onnx_runtime_is_missing(no_gpu, monkeypatch, tiny, caplog):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setitem(sys.modules, "openvino", None)
    with Recognizer(tiny) as recognizer:
        assert recognizer.description == "torch on cpu, fp32"
    assert "`cpu`" in caplog.text


def test_onnx_runtime_s_usage_reporting_is_off():
    script = "import os; n = 'ORT_DISABLE_TELEMETRY'; del os.environ[n]; import signrt.runtime; print(os.environ[n])"
    assert run_process(sys.executable, "-c", script).succeeded().out == "1\n"
