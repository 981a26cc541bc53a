"""Reads the checkpoint format from before PyTorch 1.6, in which MiCT-RANet34.pth is published.

PyTorch 2.16 opens that format only if the file may run any code that it likes, so we read it ourselves. It is five
pickles: a magic number, a version, facts about the machine, the saved object, and the keys of its storages. Each
storage then follows, as an 8-byte count and that many values. All numbers are little-endian.
"""

import pickle
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import torch
from torch import Tensor

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
STORAGE_TYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}
NUMPY_SCALAR = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype")
# What training scripts save beside the weights. A NumPy scalar's bytes are pickled with `_codecs.encode`.
BESIDE_THE_WEIGHTS = (
    *NUMPY_SCALAR,
    "_codecs.encode",
    "__builtin__.set",
    "collections.Counter",
    "torch.Size",
    "torch.device",
)


class Ignored:
    """Stands in for the values that training scripts save beside the weights."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


class _StoredTensor(NamedTuple):
    """Where a tensor's values will be found, once the storages have been read. The offset and strides count values."""

    storage_key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _InertUnpickler(pickle.Unpickler):
    """Imports nothing. All that a file can call is OrderedDict and stand-ins that only keep their arguments."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file, encoding="utf-8")
        self.storage_types: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}"
        if module in ("torch", "torch.cuda") and name in STORAGE_TYPES:
            return name
        if full_name == "collections.OrderedDict":
            return OrderedDict
        if full_name == "torch._utils._rebuild_tensor_v2":
            return lambda *arguments: _StoredTensor(*arguments[:4])
        if full_name == "torch._utils._rebuild_parameter":
            return lambda tensor, *_: tensor
        if full_name in BESIDE_THE_WEIGHTS:
            return Ignored
        raise pickle.UnpicklingError(
            f"GLOBAL {full_name} is not allowed"
        )  # As PyTorch's own refusal names it.

    def persistent_load(self, reference: Any) -> str:
        kind, storage_type, key, _device, _count, view = reference
        if kind != "storage" or view is not None:
            raise ValueError("Only whole storages can be read.")
        self.storage_types[key] = STORAGE_TYPES[storage_type]
        return str(key)


def read_legacy_checkpoint(path: Path) -> object:
    """The saved object, with tensors on the CPU in its dictionary and in the dictionaries directly inside that.

    Raises:
        pickle.UnpicklingError: The file asks for code. A damaged file raises this or almost any other exception.
    """
    with path.open("rb") as file:
        if _InertUnpickler(file).load() != MAGIC_NUMBER:
            raise ValueError("PyTorch did not write this file.")
        _version = _InertUnpickler(file).load()
        _machine = _InertUnpickler(file).load()
        unpickler = _InertUnpickler(file)
        saved = unpickler.load()
        keys = _InertUnpickler(file).load()
        file_size = path.stat().st_size
        storages = {key: _read_storage(file, unpickler.storage_types[key], file_size) for key in keys}
    return _with_tensors(saved, storages, depth=2)


def _read_storage(file: BinaryIO, dtype: torch.dtype, file_size: int) -> Tensor:
    size = int.from_bytes(file.read(8), "little") * dtype.itemsize
    # The count is checked first, so that a damaged one cannot ask for more memory than the file holds.
    if file.tell() + size > file_size:
        raise EOFError("The file ends inside a storage.")
    return torch.frombuffer(bytearray(file.read(size)), dtype=dtype) if size else torch.empty(0, dtype=dtype)


def _with_tensors(saved: object, storages: Mapping[str, Tensor], depth: int) -> object:
    if isinstance(saved, _StoredTensor):
        # PyTorch refuses a view that reaches outside its storage.
        return storages[saved.storage_key].as_strided(saved.shape, saved.strides, saved.offset)
    if isinstance(saved, Mapping) and depth:
        return {name: _with_tensors(value, storages, depth - 1) for name, value in saved.items()}
    return saved
