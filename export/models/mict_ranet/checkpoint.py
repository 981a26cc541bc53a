"""A MiCT-RANet checkpoint."""

import hashlib
import importlib.util
import logging
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from signrt.export.models.answers import speller_answers
from signrt.export.models.exportable import COMMON_SOURCES, Exportable, PathLike, Readings
from signrt.export.models.mict_ranet.recipe import Recipe, choose_recipe
from signrt.export.onnx.int8 import record_answers
from signrt.export.synthetic import synthetic_clip
from signrt.runtime import Recognizer, Settings
from signrt.runtime.backends.contract import Backend, BackendConfig
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.bundle.known_answers import KnownAnswers
from signrt.runtime.errors import InputError, OptionError
from signrt.runtime.host import require_packages
from signrt.runtime.loaded_model import LoadedModel
from signrt.runtime.media.opening import Input, load_squares
from signrt.runtime.model.families import MICT_RANET
from signrt.runtime.model.info import ModelInfo

if TYPE_CHECKING:
    from signrt.export.models.mict_ranet.network import MiCTRANet
    from signrt.export.onnx.graphs import Graph

log = logging.getLogger(__name__)
MAX_COMPARED_FRAMES = 200  # The reference holds a whole clip's activations in memory.
SYNTHETIC_FRAMES = 40  # More than one chunk, so that the state handed between chunks is checked too.


class Checkpoint(Exportable):
    """A MiCT-RANet checkpoint of either generation.

    Args:
        path: A PyTorch or safetensors file.
        size: The input's side in pixels. By default it comes from the file's name, then `conf`, and is else 224.
        conf: A conf.ini with the alphabet, size and normalisation.
    """

    SOURCES = (
        *COMMON_SOURCES,
        "onnx/whole_clip.py",
        *(
            f"models/mict_ranet/{part}.py"
            for part in ("checkpoint", "graphs", "network", "reference", "streaming", "weights")
        ),
    )

    def __init__(self, path: PathLike, *, size: int | None = None, conf: PathLike | None = None) -> None:
        self.recipe, self._size_is_stated = choose_recipe(
            Path(path), size, None if conf is None else Path(conf)
        )
        super().__init__(Path(path), MICT_RANET, asdict(self.recipe))

    def _load(self) -> "MiCTRANet":
        from signrt.export.models.mict_ranet.weights import load_model

        return load_model(self.path)

    @cached_property
    def model(self) -> "MiCTRANet":
        """The plain PyTorch model, in FP32 on the CPU."""
        require_packages("torch", "safetensors")
        model = self._load()
        classes = model.architecture.classes
        letters = len(self.recipe.alphabet)
        if classes != letters + 1:
            raise InputError(
                f"{self.path} has {classes} classes, but the alphabet has {letters} characters and the blank. "
                "Give the model's own alphabet with --conf."
            )
        return model

    @cached_property
    def info(self) -> ModelInfo:
        """The model's facts."""
        model = self.model
        from signrt.export.models.mict_ranet.streaming import temporal_depths

        return ModelInfo(
            architecture=model.architecture.name,
            classes=("", *self.recipe.alphabet),
            frame_shape=(self.recipe.size, self.recipe.size, 3),
            temporal_depths=temporal_depths(model),
            source_sha256=self.sha256,
            untrained=self.untrained,
            mean=self.recipe.mean,
            std=self.recipe.std,
        )

    @cached_property
    def answers(self) -> KnownAnswers:
        """Plain PyTorch's probabilities and attention for a few short clips."""
        from signrt.export.models.mict_ranet.reference import Reference

        return speller_answers(self.info, Reference(self).scores)

    def graphs(self, precision: str) -> "dict[str, Graph]":
        """The streaming backbone and the attention step, in "fp32" or "fp16"."""
        info = self.info
        from signrt.export.models.mict_ranet.graphs import speller_graphs

        return speller_graphs(self.model, self.recipe, info, precision)

    def read_both_ways(self, opened: LoadedModel, clip: Input | None, settings: Settings) -> Readings:
        """Transcribe the start of a clip both ways. See `Exportable.read_both_ways`."""
        from signrt.export.models.mict_ranet.reference import FP16_MAX, Reference, decode, watch_activations

        assert isinstance(opened, Recognizer)
        info = opened.info
        has_text = clip is not None and not info.untrained
        if opened.precision == "int8" and not has_text:
            raise InputError(
                "INT8 is judged on its text, so verify needs trained weights and clips of signing."
            )
        if clip is None:
            name = ""
            frames = synthetic_clip(SYNTHETIC_FRAMES, info.input_size)
        else:
            name, frames = load_squares(clip, settings, info.input_size, MAX_COMPARED_FRAMES)
        reference = Reference(self)
        with watch_activations(reference.model.cnn) as peaks:
            expected = reference.probabilities(frames, opened.window, settings.flow_span)
        on_squares = replace(settings, crop="none", mirror=False, denoise=False, keep_probabilities=True)
        found = opened.transcribe(frames, on_squares)
        assert found.probabilities is not None
        readings = Readings(
            name, len(frames), found.probabilities, expected, fp16_headroom=FP16_MAX / max(peaks)
        )
        if not has_text:
            return readings
        return readings._replace(
            text=found.spelling, reference_text=decode(expected, info, settings.beam_width)
        )

    def export(self, folder: PathLike, *precisions: str) -> Bundle:
        """As `Exportable.export`. It also gives an earlier INT8 calibration the known answers that it lacks."""
        bundle = super().export(folder, *precisions)
        self._mention_assumed_size(bundle.info)
        if importlib.util.find_spec("onnxruntime"):
            return record_answers(bundle)  # An INT8 calibration can be older than known answers.
        return bundle

    def open_torch(self, config: BackendConfig) -> Backend:
        """Load the weights on the torch back end."""
        backend = super().open_torch(config)
        self._mention_assumed_size(backend.info)
        return backend

    def _mention_assumed_size(self, info: ModelInfo) -> None:
        if not self._size_is_stated and info.architecture == "v2-18-depth5":
            log.warning(
                "%s is running at %d px. The large v2 model is published for both 224 and 256 px, and the file "
                "does not say which it is: give --size.",
                self.path.name,
                info.input_size,
            )
            self._size_is_stated = True


class SeededCheckpoint(Checkpoint):
    """Untrained weights: enough to check arithmetic and to measure speed, not to read.

    Args:
        name: One of `ARCHITECTURES`.
        size: The input's side in pixels; 224 by default.
    """

    untrained = True
    ARCHITECTURES = {  # noqa: RUF012
        "v1-34": (1, (3, 4, 6, 3), 5),
        "v1-18": (1, (2, 2, 2, 2), 5),
        "v2-medium": (2, (2, 2, 2, 2), 3),
        "v2-large": (2, (2, 2, 2, 2), 5),
    }

    def __init__(self, name: str = "v1-34", size: int | None = None) -> None:
        if name not in self.ARCHITECTURES:
            raise OptionError(
                f"The architecture must be one of {', '.join(self.ARCHITECTURES)}, not {name!r}."
            )
        self.recipe = Recipe() if size is None else Recipe(size)
        self._name = name
        self._size_is_stated = True
        label = f"seeded {name}"
        sha256 = hashlib.sha256(label.encode()).hexdigest()
        Exportable.__init__(self, Path(label), MICT_RANET, asdict(self.recipe), sha256)

    def _load(self) -> "MiCTRANet":
        from signrt.export.models.mict_ranet.network import Architecture
        from signrt.export.models.mict_ranet.weights import seeded_model

        return seeded_model(Architecture(*self.ARCHITECTURES[self._name]))
