"""The classifiers' files, which are exported on first use."""

from abc import abstractmethod
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from signrt.export.models.answers import classifier_answers
from signrt.export.models.exportable import Exportable
from signrt.export.models.keras.config import read_network
from signrt.export.models.keras.loading import KerasModel, load_keras
from signrt.export.models.mict_ranet.recipe import MAX_SIZE, MIN_SIZE
from signrt.runtime.arrays import Shape, Values
from signrt.runtime.bundle.known_answers import KnownAnswers
from signrt.runtime.errors import InputError
from signrt.runtime.host import require_packages
from signrt.runtime.model.families import GESTURES
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.model.labels import numbered_classes

if TYPE_CHECKING:
    from torch import nn

    from signrt.export.models.gestures.network import GestureNet
    from signrt.export.onnx.graphs import Graph

SHARED_SOURCES = (
    "models/answers.py",
    "onnx/graphs.py",
    "onnx/fp16.py",
    "models/mict_ranet/streaming.py",
    "models/classifier_checkpoints.py",
    "models/sliding.py",
)


class ClassifierCheckpoint(Exportable):
    @abstractmethod
    def plain_probabilities(self, frames: Values) -> Values:
        """What the source framework gives for one window of prepared frames."""

    @abstractmethod
    def _split(self) -> "tuple[nn.Module, nn.Module]":
        """A new encoder and head."""

    @cached_property
    def answers(self) -> KnownAnswers:
        return classifier_answers(self.info, self.plain_probabilities)

    def graphs(self, precision: str) -> "dict[str, Graph]":
        info = self.info
        from signrt.export.models.sliding import sliding_graphs

        return sliding_graphs(*self._split(), info, precision)

    def _describe(self, name: str, classes: int, span: int, frame: Shape) -> ModelInfo:
        architecture = f"{name}, {span} x {'x'.join(map(str, frame))}"
        names = numbered_classes(classes)
        return ModelInfo(
            architecture, names, frame, (), self.sha256, self.untrained, family=self.family.name, span=span
        )


class KerasCheckpoint(ClassifierCheckpoint):
    SOURCES = (*SHARED_SOURCES, *(f"models/keras/{part}.py" for part in ("config", "loading", "layers")))

    def __init__(self, path: Path) -> None:
        require_packages("h5py", "keras", "torch", extra="keras")
        self.network = read_network(path)
        super().__init__(path, self.network.family, {})

    @cached_property
    def model(self) -> KerasModel:
        return load_keras(self.path, self.network)

    @cached_property
    def info(self) -> ModelInfo:
        shape = self.network.input_shape
        is_sequence = any(layer.kind == "LSTM" for layer in self.network.root.walk())
        span, frame = (shape[0], shape[1:]) if is_sequence else (1, shape)
        return self._describe(self.family.name, self.model.model.output_shape[-1], span, frame)

    def plain_probabilities(self, frames: Values) -> Values:
        return np.asarray(self.model.model.predict_on_batch(frames.reshape(1, *self.network.input_shape))[0])

    def _split(self) -> "tuple[nn.Module, nn.Module]":
        from signrt.export.models.keras.layers import agrees, split_keras

        # Known layers can still be arranged in a way that has no per-frame encoder.
        window = np.random.default_rng(0).random((self.info.span, *self.info.frame_shape), np.float32)
        parts = split_keras(self.model.operations)
        if not agrees(*parts, window, self.plain_probabilities(window)):
            raise InputError(f"{self.path} arranges its layers in a way that signrt cannot reproduce.")
        return parts


class GestureCheckpoint(ClassifierCheckpoint):
    SOURCES = (
        *SHARED_SOURCES,
        "models/mict_ranet/network.py",
        "models/mict_ranet/weights.py",
        "models/gestures/network.py",
    )

    def __init__(self, path: Path, size: int | None, pooling: str | None) -> None:
        if size is None or pooling not in ("attention", "last"):
            raise InputError(
                f"{path} is the gesture BiLSTM, whose file leaves two things open. Give --pooling attention, or "
                "--pooling last for the baseline, and the --size that it was trained at: its author's code uses "
                "224, and its README 112."
            )
        if not MIN_SIZE <= size <= MAX_SIZE:
            raise InputError(f"The input size must be from {MIN_SIZE} to {MAX_SIZE}, not {size}.")
        self.size = size
        self.pooling = pooling
        super().__init__(path, GESTURES, {"size": size, "pooling": pooling})

    @cached_property
    def model(self) -> "GestureNet":
        require_packages("torch", "safetensors")
        from signrt.export.models.gestures.network import load_gestures

        return load_gestures(self.path, self.pooling == "attention")

    @cached_property
    def info(self) -> ModelInfo:
        classes = self.model.classes
        from signrt.export.models.gestures.network import SPAN

        return self._describe(
            f"{self.family.name} ({self.pooling})", classes, SPAN, (self.size, self.size, 3)
        )

    def plain_probabilities(self, frames: Values) -> Values:
        import torch

        with torch.inference_mode():
            given = torch.from_numpy(frames).to(self.model.attention_layer.weight.device)
            return np.asarray(self.model(given.permute(0, 3, 1, 2))[0].cpu().numpy())

    def _split(self) -> "tuple[nn.Module, nn.Module]":
        from signrt.export.models.gestures.network import split_gestures

        return split_gestures(self.model)
