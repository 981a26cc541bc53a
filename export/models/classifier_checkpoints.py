"""The classifiers' files, which are exported on first use."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from signrt.export.models.answers import classifier_answers
from signrt.export.models.exportable import COMMON_SOURCES, Exportable, Readings
from signrt.export.models.keras.config import read_network
from signrt.export.models.keras.loading import KerasModel, load_keras
from signrt.export.models.mict_ranet.recipe import MAX_SIZE, MIN_SIZE
from signrt.export.synthetic import synthetic_signing
from signrt.runtime import Classifier, Settings
from signrt.runtime.arrays import Shape, Values
from signrt.runtime.bundle.known_answers import KnownAnswers
from signrt.runtime.errors import InputError, OptionError
from signrt.runtime.host import require_packages
from signrt.runtime.loaded_model import LoadedModel
from signrt.runtime.media.opening import Input
from signrt.runtime.model.families import GESTURES
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.model.labels import numbered_classes

if TYPE_CHECKING:
    from torch import nn

    from signrt.export.models.gestures.network import GestureNet
    from signrt.export.onnx.graphs import Graph

SHARED_SOURCES = (
    *COMMON_SOURCES,
    "models/mict_ranet/streaming.py",
    "models/classifier_checkpoints.py",
    "models/sliding.py",
)


class ClassifierCheckpoint(Exportable):
    """A classifier's file. A subclass gives `info`, `plain_probabilities` and `split`, and adds to `SOURCES`."""

    SOURCES: ClassVar[tuple[str, ...]] = SHARED_SOURCES
    STRICTER_TOLERANCES: ClassVar[Mapping[str, float]] = {"fp32": 1e-4}

    @abstractmethod
    def plain_probabilities(self, frames: Values) -> Values:
        """The source framework's probabilities, [classes], for prepared frames, float32 [span, *frame_shape]."""

    @abstractmethod
    def split(self) -> "tuple[nn.Module, nn.Module]":
        """The model in two new modules, which the caller may change.

        Returns:
            The encoder, which turns frames with their channels first into codes, [frames, width], and the
            head, which turns a window's codes, [span, width], into logits, [1, classes].
        """

    @cached_property
    def answers(self) -> KnownAnswers:
        """The source framework's probabilities for two small windows."""
        return classifier_answers(self.info, self.plain_probabilities)

    def graphs(self, precision: str) -> "dict[str, Graph]":
        """A backbone that encodes each frame once, and a step that reads a window, in "fp32" or "fp16"."""
        info = self.info
        from signrt.export.models.sliding import sliding_graphs

        return sliding_graphs(*self.split(), info, precision)

    def read_both_ways(self, opened: LoadedModel, clip: Input | None, settings: Settings) -> Readings:
        """Classify one input both ways. See `Exportable.read_both_ways`."""
        assert isinstance(opened, Classifier)
        info = opened.info
        source = clip
        if source is None:
            synthetic = synthetic_signing(info, info.span)
            source = synthetic if info.span > 1 else synthetic[0]
        sample = opened.sample(source, settings)
        expected = self.plain_probabilities(np.stack(sample.frames))
        found = opened.stream().advance(sample.frames, sample.name, sample.length)
        assert found is not None
        readings = Readings(sample.name, sample.length, found.probabilities, expected)
        if clip is None:
            return readings
        return readings._replace(text=found.label, reference_text=info.classes[expected.argmax()])

    def describe(self, name: str, classes: int, span: int, frame: Shape) -> ModelInfo:
        """Make the value of `info`.

        Args:
            name: What to call the architecture.
            classes: How many classes it has. They are numbered until the user names them.
            span: How many frames it reads for one prediction.
            frame: The shape of one: (height, width, channels), or (values,) for keypoints.
        """
        architecture = f"{name}, {span} x {'x'.join(map(str, frame))}"
        names = numbered_classes(classes)
        return ModelInfo(
            architecture, names, frame, (), self.sha256, self.untrained, family=self.family.name, span=span
        )


class KerasCheckpoint(ClassifierCheckpoint):
    """A .h5 or .keras file at `path`. Its layers tell which of the three Keras families it is."""

    SOURCES = (*SHARED_SOURCES, *(f"models/keras/{part}.py" for part in ("config", "loading", "layers")))

    def __init__(self, path: Path) -> None:
        require_packages("h5py", "keras", "torch", extra="keras")
        self.network = read_network(path)
        super().__init__(path, self.network.family, {})

    @cached_property
    def model(self) -> KerasModel:
        """The model, built and loaded by Keras."""
        return load_keras(self.path, self.network)

    @cached_property
    def info(self) -> ModelInfo:
        """The model's facts. A model without an LSTM reads one frame."""
        shape = self.network.input_shape
        is_sequence = any(layer.kind == "LSTM" for layer in self.network.root.walk())
        span = shape[0] if is_sequence else 1
        frame = shape[1:] if is_sequence else shape
        return self.describe(self.family.name, self.model.model.output_shape[-1], span, frame)

    def plain_probabilities(self, frames: Values) -> Values:
        """Keras's probabilities, [classes], for prepared frames, [span, *frame_shape]."""
        return np.asarray(self.model.model.predict_on_batch(frames.reshape(1, *self.network.input_shape))[0])

    def split(self) -> "tuple[nn.Module, nn.Module]":
        """The encoder and the head in PyTorch, once they have been seen to agree with Keras."""
        from signrt.export.models.keras.layers import agrees, split_keras

        # Known layers can still be arranged in a way that has no per-frame encoder.
        window = np.random.default_rng(0).random((self.info.span, *self.info.frame_shape), np.float32)
        parts = split_keras(self.model.operations)
        if not agrees(*parts, window, self.plain_probabilities(window)):
            raise InputError(f"{self.path} arranges its layers in a way that signrt cannot reproduce.")
        return parts


class GestureCheckpoint(ClassifierCheckpoint):
    """The gesture BiLSTM's PyTorch file.

    Args:
        path: The file.
        size: The side, in pixels, of the pictures that it was trained on.
        pooling: "attention" to weigh every time step, or "last" to take the last one.

    Raises:
        InputError: `size` or `pooling` is missing. The file tells neither.
    """

    SOURCES = (
        *SHARED_SOURCES,
        "models/mict_ranet/network.py",
        "models/mict_ranet/weights.py",
        "models/gestures/network.py",
    )

    def __init__(self, path: Path, size: int | None = None, pooling: str | None = None) -> None:
        if size is None or pooling not in ("attention", "last"):
            raise OptionError(
                f"{path} is the gesture BiLSTM, whose file leaves two things open. Give --pooling attention, or "
                "--pooling last for the baseline, and the --size that it was trained at: its author's code uses "
                "224, and its README 112."
            )
        if not MIN_SIZE <= size <= MAX_SIZE:
            raise OptionError(f"The input size must be from {MIN_SIZE} to {MAX_SIZE}, not {size}.")
        self.size = size
        self.pooling = pooling
        super().__init__(path, GESTURES, {"size": size, "pooling": pooling})

    @cached_property
    def model(self) -> "GestureNet":
        """The plain PyTorch model, in FP32."""
        require_packages("torch", "safetensors")
        from signrt.export.models.gestures.network import load_gestures

        return load_gestures(self.path, self.pooling == "attention")

    @cached_property
    def info(self) -> ModelInfo:
        """The model's facts."""
        classes = self.model.classes
        from signrt.export.models.gestures.network import SPAN

        return self.describe(f"{self.family.name} ({self.pooling})", classes, SPAN, (self.size, self.size, 3))

    def plain_probabilities(self, frames: Values) -> Values:
        """Plain PyTorch's probabilities, [classes], for normalised frames, [span, size, size, 3]."""
        import torch

        with torch.inference_mode():
            given = torch.from_numpy(frames).to(self.model.attention_layer.weight.device)
            return np.asarray(self.model(given.permute(0, 3, 1, 2))[0].cpu().numpy())

    def split(self) -> "tuple[nn.Module, nn.Module]":
        """The ResNet as the encoder, and the BiLSTM as the head."""
        from signrt.export.models.gestures.network import split_gestures

        return split_gestures(self.model)
