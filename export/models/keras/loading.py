"""Has Keras build a checked architecture and load its weights."""

import importlib
import os
import sys
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from signrt.export.models.keras.config import OLD_HARD_SIGMOID, Layer, Network, is_hdf5
from signrt.runtime.errors import InputError

MAX_WEIGHT_BYTES = 2_000_000_000  # An ONNX file holds no more.


class Operation(NamedTuple):
    """One layer of a flattened model. `sources` counts among the operations, from 0 for the input."""

    kind: str
    options: dict[str, Any]
    sources: tuple[int, ...]
    layer: Any


class KerasModel(NamedTuple):
    """Keras's own model, and its layers as a flat list."""

    model: Any
    operations: list[Operation]


def import_keras() -> Any:
    """The keras module: on PyTorch and the CPU, unless the program or its environment has chosen otherwise."""
    usual = {"KERAS_BACKEND": "torch", "KERAS_TORCH_DEVICE": "cpu"}
    with ExitStack() as restore:
        # Keras reads these once, as it is imported. Processes that we start later must not inherit them.
        if "keras" not in sys.modules:
            for name in usual.keys() - os.environ.keys():
                os.environ[name] = usual[name]
                restore.callback(os.environ.pop, name, None)
        return importlib.import_module("keras")


def load_keras(path: Path, network: Network) -> KerasModel:
    """Build `network`, and give it the weights in `path`. Nothing else in the file reaches Keras."""
    keras = import_keras()
    layers = list[Any]()
    try:
        with warnings.catch_warnings(), _plain_weights(path) as weights:
            warnings.simplefilter("ignore")
            model = _build(keras, network.root, network.input_shape, layers)
            model.load_weights(weights)
    except InputError:
        raise
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} could not be read, and may be damaged: {error}") from error
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"Keras could not load {path}: {' '.join(str(error).split())[:400]}") from error
    if not all(np.isfinite(values).all() for values in model.get_weights()):
        raise InputError(f"{path} has weights that are not finite.")
    if len(model.output_shape) != 2:
        raise InputError(f"{path} gives scores of shape {model.output_shape}; expected one for each class.")
    operations: list[Operation] = []
    _flatten(network.root, (0,), iter(layers), operations)
    return KerasModel(model, operations)


def _build(keras: Any, layer: Layer, shape: Any, built: list[Any]) -> Any:
    """Adds the layers that hold no others to `built`, in order."""
    if layer.kind == "TimeDistributed":
        return keras.layers.TimeDistributed(_build(keras, layer.inner[0], shape[1:], built))
    if not layer.inner:

        def old_hard_sigmoid(x: Any) -> Any:
            return keras.ops.clip(0.2 * x + 0.5, 0, 1)

        options = {k: old_hard_sigmoid if v == OLD_HARD_SIGMOID else v for k, v in layer.options.items()}
        built.append(getattr(keras.layers, layer.kind)(**options))
        return built[-1]
    tensors = [keras.Input(shape)]
    children = []
    for inner in layer.inner:
        given = [tensors[source] for source in inner.sources]
        children.append(_build(keras, inner, given[0].shape[1:], built))
        tensors.append(children[-1](given if inner.kind == "Concatenate" else given[0]))
    if layer.kind == "Sequential":  # Weights are filed under their owner's class.
        return keras.Sequential([tensors[0], *children])
    return keras.Model(tensors[0], tensors[-1])


def _flatten(
    layer: Layer, sources: tuple[int, ...], built: Iterator[Any], operations: list[Operation]
) -> int:
    """Returns the position of the layer's output."""
    if not layer.inner:
        operations.append(Operation(layer.kind, layer.options, sources, next(built)))
    outputs = [sources[0]]
    for inner in layer.inner:
        outputs.append(_flatten(inner, tuple(outputs[source] for source in inner.sources), built, operations))
    return len(operations)


@contextmanager
def _plain_weights(path: Path) -> Iterator[Path]:
    """A copy of the weights alone, under the names that Keras 3 expects, and with no link to another file."""
    h5py = importlib.import_module("h5py")
    is_legacy = is_hdf5(path)
    with TemporaryDirectory(prefix="signrt-") as folder:
        stored = path
        copy = Path(folder) / ("legacy.h5" if is_legacy else "plain.weights.h5")
        if not is_legacy:
            with zipfile.ZipFile(path) as archive:
                _check_size(archive.getinfo("model.weights.h5").file_size // 3, path)  # With Adam's state.
                stored = Path(archive.extract("model.weights.h5", folder))
        with h5py.File(stored) as source, h5py.File(copy, "w") as target:
            items: list[tuple[str, Any]] = [("/", source)]
            source.visititems(
                lambda name, item: None if name.startswith("optimizer") else items.append((name, item))
            )
            _check_size(sum(item.nbytes for _, item in items if isinstance(item, h5py.Dataset)), path)
            for name, item in items:
                if not is_legacy:
                    name = name.replace("\\", "/").replace("_layer_checkpoint_dependencies", "layers")
                if isinstance(item, h5py.Group):
                    target.require_group(name).attrs.update(item.attrs)
                elif item.external or item.is_virtual:
                    raise InputError(f"{path} takes weights from other files, which signrt never opens.")
                else:
                    target[name] = item[()]
        yield copy


def _check_size(size: int, path: Path) -> None:
    if size > MAX_WEIGHT_BYTES:
        raise InputError(f"{path} has more than {MAX_WEIGHT_BYTES:,} bytes of weights, which is the limit.")
