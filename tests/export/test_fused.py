"""The backbone as the torch back end rewrites it for a GPU. test_gpu.py runs the real cuDNN calls."""

from collections import Counter

import pytest
import torch
from torch.nn.functional import conv2d

from signrt.export import prepare
from signrt.export.models.mict_ranet.fused import fuse_convolutions
from signrt.runtime.temporal.tables import StreamPlanner


@pytest.fixture
def cudnn_calls(monkeypatch):
    """Stands in for the two functions, with the signatures in ATen's ConvShared.cpp, and counts the calls."""
    calls = Counter()

    def convolution_relu(x, weight, bias, stride, padding, dilation, groups):
        calls["plain"] += 1
        return conv2d(x, weight, bias, stride, padding, dilation, groups).relu()

    def convolution_add_relu(x, weight, z, alpha, bias, stride, padding, dilation, groups):
        calls["with a shortcut"] += 1
        return (conv2d(x, weight, bias, stride, padding, dilation, groups) + alpha * z).relu()

    monkeypatch.setattr(torch, "cudnn_convolution_relu", convolution_relu)
    monkeypatch.setattr(torch, "cudnn_convolution_add_relu", convolution_add_relu)
    return calls


@pytest.mark.parametrize(("generation", "plain"), [(1, 10), (2, 16)])
def test_fusing_keeps_the_features(generation, plain, tiny_checkpoint, clip, cudnn_calls):
    checkpoint = prepare(tiny_checkpoint(generation))
    backbone = checkpoint.graphs("fp32")["backbone"]
    planner = StreamPlanner(checkpoint.info.temporal_depths, 8)
    planner.end_clip(8)
    inputs = {name: torch.from_numpy(table) for name, table in planner.advance(8).tables.items()}
    inputs["frames"] = torch.from_numpy(clip[:8])
    for spec in backbone.signature.state:
        inputs[spec.name] = torch.zeros(len(inputs[f"keep_{spec.name.split('_')[1]}"]), *spec.shape[1:])
    expected = backbone.module(inputs)["features"]
    fuse_convolutions(backbone.module)
    torch.testing.assert_close(backbone.module(inputs)["features"], expected, atol=1e-4, rtol=1e-4)
    assert cudnn_calls == {"plain": plain, "with a shortcut": 4}
