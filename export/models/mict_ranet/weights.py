"""Reads a checkpoint file into the plain model, and makes seeded stand-ins."""

import math
import pickle
import re
import warnings
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from signrt.export.models.mict_ranet.legacy_format import NUMPY_SCALAR, Ignored, read_legacy_checkpoint
from signrt.export.models.mict_ranet.network import STAGES, Architecture, MiCTRANet
from signrt.runtime.errors import InputError

WRAPPER_KEYS = ("state_dict", "model_state_dict", "model")


def load_model(path: Path) -> MiCTRANet:
    """The plain model in this file, in FP32 on the CPU. Its tensors give its architecture."""
    tensors = read_tensors(path)
    with torch.device("meta"):
        model = MiCTRANet(_architecture(tensors, path))
    fill(model, tensors, path, model.architecture.name)
    return model


def fill(model: nn.Module, tensors: Mapping[str, Tensor], path: Path, architecture: str) -> None:
    """Give a model on the meta device the file's tensors, which must fit it exactly."""
    # Batch norm's step counter plays no part in inference, and old checkpoints lack it.
    needed = {name: tensor for name, tensor in model.state_dict().items() if tensor.is_floating_point()}
    for name, expected in needed.items():
        found = find_tensor(tensors, name, path)
        if found.shape != expected.shape:
            raise InputError(
                f"{path} has {name} of shape {tuple(found.shape)}; expected {tuple(expected.shape)}."
            )
        if not found.isfinite().all():
            raise InputError(f"{path} has values that are not finite in {name}.")
    if unknown := sorted(tensors.keys() - model.state_dict().keys()):
        raise InputError(f"{path} has tensors that {architecture} lacks: {', '.join(unknown[:5])}.")
    model.load_state_dict({name: tensors[name].float() for name in needed}, strict=False, assign=True)
    model.requires_grad_(False)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """The tensors in a PyTorch or safetensors file, by name. No code in the file is run.

    Raises:
        InputError: It is not such a file. The message says what it is, if that can be told.
    """
    with path.open("rb") as file:
        head = file.read(512)
    if re.match(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)", head, re.IGNORECASE):
        raise InputError(
            f"{path} is a saved web page, not a checkpoint. Download the file that the page offers."
        )
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not a checkpoint. Run `git lfs pull`.")
    is_safetensors = head[8:9] == b"{"
    if not is_safetensors and not head.startswith((b"PK", b"\x80")):
        raise InputError(
            f"{path} is {'not a PyTorch or safetensors checkpoint, nor a Keras model' if head else 'empty'}."
        )
    content: object
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if is_safetensors:
                content = safetensors.torch.load_file(path)
            elif not head.startswith(b"PK"):
                content = read_legacy_checkpoint(path)
            else:
                with torch.serialization.safe_globals([(Ignored, name) for name in NUMPY_SCALAR]):
                    content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Damage surfaces as almost any exception.
        called = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        if called:
            raise InputError(
                f"{path} is a pickle that wants to run code ({called[1]}), which signrt never allows. "
                "Save the model's state_dict alone."
            ) from error
        raise InputError(f"{path} is cut short or damaged. Download it again.") from error
    if isinstance(content, Mapping):
        content = next(
            (content[key] for key in WRAPPER_KEYS if isinstance(content.get(key), Mapping)), content
        )
    if not isinstance(content, Mapping):
        raise InputError(f"{path} holds a {type(content).__name__}, not a state_dict.")
    return {
        str(name).removeprefix("module."): value
        for name, value in content.items()
        if isinstance(value, Tensor)
    }


def find_tensor(
    tensors: Mapping[str, Tensor], name: str, path: Path, dimensions: int | None = None
) -> Tensor:
    """The tensor of this name, which must have `dimensions` axes if that is given. Errors name `path`."""
    if name not in tensors:
        raise InputError(f"{path} lacks the tensor {name}.")
    if dimensions not in (None, tensors[name].ndim):
        raise InputError(
            f"{path} has {name} of shape {tuple(tensors[name].shape)}; expected {dimensions} axes."
        )
    return tensors[name]


def _architecture(tensors: Mapping[str, Tensor], path: Path) -> Architecture:
    if not any(name.startswith("cnn.") for name in tensors):
        raise InputError(
            f"{path} is not a MiCT-RANet checkpoint, or any known model: it has no `cnn.` tensors."
        )
    generation = 2 if any(name.startswith("cnn.stem.") for name in tensors) else 1
    first_temporal = "cnn.conv2.weight" if generation == 1 else "cnn.stem.conv21.weight"
    depth = find_tensor(tensors, first_temporal, path, 5).shape[2]
    if depth < 3 or depth % 2 == 0:
        raise InputError(f"{path} has a temporal depth of {depth} in {first_temporal}; expected 3, 5, ...")
    blocks = tuple(
        max(
            len(
                {name.split(".")[3] for name in tensors if name.startswith(f"cnn.layer{stage}.bottlenecks.")}
            ),
            1,
        )
        for stage in range(1, len(STAGES) + 1)
    )
    hidden, attention = find_tensor(tensors, "attn_cell.Wh", path, 2).shape
    return Architecture(
        generation, blocks, depth, hidden, attention, len(find_tensor(tensors, "fc.weight", path, 2))
    )


def seeded_model(architecture: Architecture) -> MiCTRANet:
    """Untrained weights, scaled so that activations stay in range and the output follows the picture."""
    generator = torch.Generator().manual_seed(0)
    with torch.device("meta"):
        model = MiCTRANet(architecture)
    model.to_empty(device="cpu")
    for name, module in model.named_modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            module.reset_parameters()
            is_added_to_a_shortcut = name.endswith(("bn2", "bn22")) and "bottlenecks" in name
            module.weight.uniform_(0.5, 1.0, generator=generator).mul_(0.4 if is_added_to_a_shortcut else 1.0)
            module.bias.normal_(0, 0.1, generator=generator)
            continue
        for parameter in module.parameters(recurse=False):
            is_convolution = parameter.ndim > 2
            inputs = parameter[0].numel() if is_convolution else min(len(parameter), architecture.hidden)
            parameter.normal_(0, math.sqrt((2 if is_convolution else 1) / inputs), generator=generator)
    return model
