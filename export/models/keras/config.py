"""Reads the architecture in a Keras file as data. Only the layers and options listed here are ever built."""

import importlib
import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from signrt.runtime.errors import InputError
from signrt.runtime.model.families import ALPHABET, GLOVES, KEYPOINTS
from signrt.runtime.model.family import Family

HDF5_MAGIC = b"\x89HDF"
POOLING = ("pool_size", "strides", "padding")
OPTIONS = {
    "Activation": ("activation",),
    "AveragePooling2D": POOLING,
    "BatchNormalization": ("epsilon", "center", "scale"),
    "Concatenate": (),
    "Conv2D": ("filters", "kernel_size", "strides", "padding", "activation", "use_bias"),
    "Dense": ("units", "activation", "use_bias"),
    "Dropout": ("rate",),
    "Flatten": (),
    "GlobalAveragePooling2D": (),
    "LSTM": ("units", "activation", "recurrent_activation", "use_bias", "return_sequences"),
    "MaxPooling2D": POOLING,
}
ACTIVATIONS = ("linear", "relu", "tanh", "sigmoid", "hard_sigmoid", "softmax")
OLD_HARD_SIGMOID = "old_hard_sigmoid"  # Its slope was 1/5 before Keras 3, and is 1/6 since.
# Options that would change the result, with the values that leave it as it is.
NEUTRAL: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("go_backwards", "keepdims", "return_state", "stateful", "time_major"), (False,)),
    "axis": (-1, 3, [-1], [3], [1]),  # Keras 2 writes [1] after a Dense layer.
    "data_format": ("channels_last", None),
    "dilation_rate": ([1, 1],),
    "groups": (1,),
    "lora_rank": (None,),
    "quantization_config": (None,),
}
MODELS = ("Sequential", "Functional", "Model")


@dataclass
class Layer:
    """One layer of an architecture, or a model that holds others.

    Attributes:
        kind: Its class's name in Keras.
        options: Its checked arguments.
        sources: Which of its owner's results it reads: 0 is the input, and N the output of the Nth layer.
        inner: The layers of a model or a TimeDistributed.
    """

    kind: str
    options: dict[str, Any]
    sources: tuple[int, ...] = (0,)
    inner: list["Layer"] = field(default_factory=list)

    def walk(self) -> Iterator["Layer"]:
        """Yield this layer, then all that it holds, in order."""
        yield self
        for layer in self.inner:
            yield from layer.walk()


@dataclass(frozen=True)
class Network:
    """A checked architecture: its outermost layer, its input's shape and the family that it belongs to."""

    root: Layer
    input_shape: tuple[int, ...]  # Without the batch.
    family: Family


def read_network(path: Path) -> Network:
    """The architecture in a .h5 or .keras file. An InputError says why it is not one of the known ones."""
    try:
        config, version = _stored_config(path)
        root = _layer(config, is_old=int(version.partition(".")[0]) < 3)
        shapes = _find(config, "batch_shape", "batch_input_shape", "build_input_shape")
        shape = tuple(next(shapes)[1:])
        if not all(isinstance(size, int) and size > 0 for size in shape):
            raise InputError(f"its input's shape, {shape}, is not fixed.")
        return Network(root, shape, _family(root, shape))
    except InputError as error:
        raise InputError(f"{path} cannot be used: {error}") from None
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is cut short or damaged. Download it again.") from error
    except (AttributeError, LookupError, RecursionError, StopIteration, TypeError, ValueError) as error:
        raise InputError(f"{path} does not describe a Keras model that can be read: {error!r}.") from error


def is_hdf5(path: Path) -> bool:
    """Whether the file is in Keras's older format, .h5, whatever its name says."""
    with path.open("rb") as file:
        return file.read(4) == HDF5_MAGIC


def _stored_config(path: Path) -> tuple[Any, str]:
    if not is_hdf5(path):
        with zipfile.ZipFile(path) as archive:
            config = json.loads(archive.read("config.json"))
            about = json.loads(archive.read("metadata.json"))
        return config, about["keras_version"]
    with importlib.import_module("h5py").File(path) as file:
        if "model_config" not in file.attrs:
            raise InputError("it has no architecture. Save the model with `model.save`, not `save_weights`.")
        version = file.attrs["keras_version"]
        if isinstance(version, bytes):
            version = version.decode()
        return json.loads(file.attrs["model_config"]), version


def _find(document: Any, *keys: str) -> Iterator[Any]:
    """The values of these keys at any depth, in the document's order."""
    if isinstance(document, dict):
        yield from (document[key] for key in keys if document.get(key))
    if isinstance(document, dict | list):
        for child in document.values() if isinstance(document, dict) else document:
            yield from _find(child, *keys)


def _layer(stored: Any, is_old: bool) -> Layer:
    kind = stored["class_name"]
    config = stored["config"]
    if kind in MODELS:
        return Layer("Sequential" if kind == "Sequential" else "Model", {}, inner=_inner(config, is_old))
    if kind == "TimeDistributed":
        return Layer(kind, {}, inner=[_layer(config["layer"], is_old)])
    if kind not in OPTIONS:
        reason = "holds code, which signrt never runs" if kind == "Lambda" else "none of the known models has"
        raise InputError(f"it has a {kind} layer, which {reason}.")
    for name, values in NEUTRAL.items():
        if config.get(name, values[0]) not in values:
            raise InputError(f"it has a {kind} layer with {name}={config[name]}, which is not supported.")
    options = {name: config[name] for name in (*OPTIONS[kind], "trainable") if name in config}
    for name in options.keys() & {"activation", "recurrent_activation"}:
        if options[name] not in ACTIVATIONS:
            raise InputError(
                f"it has a {kind} layer with {name}={_activation_name(options[name])!r}, "
                f"an activation other than {', '.join(ACTIVATIONS)}."
            )
        if is_old and options[name] == "hard_sigmoid":
            options[name] = OLD_HARD_SIGMOID
    if "axis" in config:
        options["axis"] = config["axis"][0] if isinstance(config["axis"], list) else config["axis"]
    return Layer(kind, options)


def _activation_name(stored: Any) -> str:
    """Keras stores its own activations by name, and other functions and layers as objects."""
    if not isinstance(stored, dict):
        return str(stored)
    config = stored.get("config")
    return config if isinstance(config, str) else str(stored.get("class_name"))


def _inner(config: Any, is_old: bool) -> list[Layer]:
    layers: list[Layer] = []
    positions: dict[str, int] = {}
    for stored in config if isinstance(config, list) else config["layers"]:
        if stored["class_name"] != "InputLayer":
            layer = _layer(stored, is_old)
            calls = stored.get("inbound_nodes")
            if calls is None:
                layer.sources = (len(layers),)
            elif len(calls) == 1:
                links = calls[0] if is_old else _find(calls[0], "keras_history")
                layer.sources = tuple(positions[link[0]] for link in links)
            else:
                raise InputError("it uses a layer more than once, which is not supported.")
            layers.append(layer)
        elif positions:
            raise InputError("it has more than one input.")
        positions[stored.get("name") or stored["config"].get("name")] = len(layers)
    return layers


def _family(root: Layer, shape: tuple[int, ...]) -> Family:
    layers = list(root.walk())
    kinds = {layer.kind for layer in layers}
    last = layers[-1]
    if last.options.get("activation") != "softmax":
        ending = last.options.get("activation", last.kind)
        raise InputError(f"it ends in {ending} and not in a softmax, so it is none of the known classifiers.")
    if len(shape) == 2 and "LSTM" in kinds:
        return KEYPOINTS
    if shape[3:] == (1,) and kinds >= {"Conv2D", "LSTM"}:
        return GLOVES
    if shape[2:] == (3,) and kinds >= {"Concatenate", "Dense", "GlobalAveragePooling2D"}:
        return ALPHABET
    raise InputError(
        f"with an input of {shape}, it is not the keypoint LSTM, the Inception alphabet or the LSA64 CNN + LSTM."
    )
