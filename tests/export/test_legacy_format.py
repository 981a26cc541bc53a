"""The format from before PyTorch 1.6, as PyTorch itself writes it."""

import struct
from collections import Counter

import numpy as np
import pytest
import torch

from signrt.export.models.mict_ranet.legacy_format import STORAGE_TYPES
from signrt.export.models.mict_ranet.weights import read_tensors
from signrt.runtime import SignrtError


def save(content, path):
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


def test_every_type_and_view_in_a_training_script_s_file(tmp_path, monkeypatch):
    shared = torch.arange(24.0).reshape(2, 3, 4)
    tensors = {str(dtype): shared.to(dtype) for dtype in STORAGE_TYPES.values()}
    tensors |= {"view": shared[1, :, 1::2].T, "scalar": torch.tensor(7), "empty": torch.empty(0, 3)}
    tensors["parameter"] = torch.nn.Parameter(shared + 1)
    optimiser = {"state": {0: {"momentum": shared * 2}}, "milestones": Counter([3]), "frozen": {"cnn"}}
    extras = {"best": np.float64(0.7), "device": torch.device("cuda"), "shape": shared.shape}
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
    found = read_tensors(save({"state_dict": tensors, "optimiser": optimiser, **extras}, tmp_path / "a.pth"))
    torch.testing.assert_close(found, tensors, rtol=0, atol=0)


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    path = save({"a": torch.ones(3), "b": torch.ones(2)}, tmp_path / "a.pth")
    whole = path.read_bytes()
    for size in range(1, len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(SignrtError, match="cut short"):
            read_tensors(path)


@pytest.mark.parametrize("count", [2, 1 << 60])
def test_a_wrong_count_of_values_is_refused(count, tmp_path):
    path = save({"a": torch.ones(3)}, tmp_path / "a.pth")
    path.write_bytes(path.read_bytes()[:-20] + struct.pack("<q3f", count, 1, 1, 1))
    with pytest.raises(SignrtError, match="damaged"):
        read_tensors(path)


def test_a_whole_model_is_refused_as_code(tmp_path):
    with pytest.raises(SignrtError, match=r"wants to run code \(torch.nn.modules.linear.Linear\)"):
        read_tensors(save(torch.nn.Linear(1, 1), tmp_path / "a.pth"))
