"""Choosing a TensorRT library, and getting from an engine to a context that runs, on the simulated driver."""

import sys
from types import SimpleNamespace

import onnx
import pytest
import torch

from signrt.bench.baselines import plain_export
from signrt.export.models.mict_ranet.network import FEATURES
from signrt.runtime import Recognizer, SignrtError
from signrt.runtime.backends.contract import BackendConfig
from signrt.runtime.backends.tensorrt.api import import_tensorrt
from signrt.runtime.backends.tensorrt.backend import probe

pytest.importorskip("cuda.bindings")
from tests.simulation import tensorrt


@pytest.mark.parametrize(
    ("version", "fault", "reason"), [("8.6.1", "", "too old"), ("10.13.0", "start", "CUDA initialization")]
)
def test_an_unusable_tensorrt_does_not_hide_tensorrt_rtx(
    version, fault, reason, simulate, monkeypatch, caplog
):
    driver = simulate().driver
    classic = tensorrt.Simulation(driver, rtx=False, version=version)
    classic.faults.add(fault)
    monkeypatch.setitem(sys.modules, "tensorrt", classic.module())
    assert import_tensorrt().name == "TensorRT-RTX"
    assert reason in caplog.text
    assert driver.leaks() == 0
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", None)
    with pytest.raises(SignrtError, match=reason):
        import_tensorrt()


def test_a_working_tensorrt_is_preferred_and_a_missing_one_is_not_mentioned(simulate, monkeypatch, caplog):
    driver = simulate().driver
    assert import_tensorrt().name == "TensorRT-RTX"
    monkeypatch.setitem(sys.modules, "tensorrt", tensorrt.Simulation(driver, rtx=False).module())
    assert import_tensorrt().name == "TensorRT"
    assert not caplog.text


def test_an_old_tensorrt_rtx_is_refused(simulate):
    simulate(version="1.0.0.21")
    with pytest.raises(SignrtError, match=r"TensorRT-RTX 1\.0\.0\.21 is too old"):
        import_tensorrt()


def test_the_simulation_refuses_a_context_that_would_allocate_for_itself(simulate, monkeypatch):
    simulate()
    monkeypatch.setattr(tensorrt.IRuntimeConfig, "set_execution_context_allocation_strategy", lambda *_: None)
    with pytest.raises(SignrtError, match="requires ExecutionContextAllocationStrategy::kUSER_MANAGED"):
        probe(0)


@pytest.mark.parametrize("call", ["build_serialized_network", "set_tensor_address", "execute_async_v3"])
def test_a_failed_probe_keeps_nothing_of_tensorrt(call, simulate):
    simulation = simulate(rtx=False)
    simulation.faults.add(call)
    with pytest.raises(SignrtError, match=call) as failure:
        probe(0)
    assert failure.value.__traceback__ is not None
    assert (simulation.driver.leaks(), len(simulation.live)) == (0, 0)


@pytest.mark.parametrize("rtx", [True, False])
def test_backbones_share_activation_memory_and_the_step_has_its_own(rtx, simulate, bundle):
    simulation = simulate(rtx=rtx)
    with Recognizer(bundle, backend="tensorrt"):
        scratch_addresses = [
            x._scratch[0] for x in simulation.live if isinstance(x, tensorrt.IExecutionContext)
        ]
    assert sorted(map(scratch_addresses.count, set(scratch_addresses))) == [1, 7]


def test_kernels_that_cannot_be_saved_do_not_stop_the_start(simulate, bundle, caplog):
    simulate().faults.add("serialize")
    Recognizer(bundle, backend="tensorrt").close()
    assert "kernels were not saved" in caplog.text


@pytest.mark.parametrize("rtx", [True, False])
@pytest.mark.slow
def test_the_plain_rival_runs_clips_of_any_length(rtx, simulate, monkeypatch, tmp_path):
    simulation = simulate(rtx=rtx)
    weight = torch.randn(FEATURES, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 18]>
        plain (float[length, 3, 16, 16] frames) => (float[length, {FEATURES}, 1, 1] features) {{
            features = Conv(frames, weight)
        }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight.numpy(), "weight"))
    onnx.save(model, tmp_path / "plain.onnx")

    def on_device(*shape):
        size = 4 * torch.Size(shape).numel()
        memory = simulation.driver.view(int(simulation.driver.cuMemAlloc(size)), size)
        return torch.from_numpy(memory).view(torch.float32).reshape(shape)

    monkeypatch.setattr(plain_export, "_features_like", lambda frames: on_device(len(frames), FEATURES, 1, 1))
    monkeypatch.setattr(torch.cuda, "ExternalStream", lambda *_: SimpleNamespace(wait_stream=lambda _: None))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda gpu: None)
    reference = SimpleNamespace(info=SimpleNamespace(input_size=16))
    backbone = plain_export._tensorrt(tmp_path / "plain.onnx", reference, BackendConfig(0, "fp32"), [2, 5])
    for length in (5, 2):
        frames = on_device(length, 3, 16, 16).fill_(length)
        assert torch.allclose(backbone(frames), torch.conv2d(frames, weight), atol=1e-2)
    del backbone
    assert (simulation.driver.retained, len(simulation.live)) == (0, 0)
