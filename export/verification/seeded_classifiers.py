"""Untrained files of the four families, for measuring speed."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from signrt.export.models.classifier_checkpoints import (
    ClassifierCheckpoint,
    GestureCheckpoint,
    KerasCheckpoint,
)
from signrt.export.models.gestures.network import GestureNet
from signrt.export.models.keras.loading import import_keras
from signrt.export.verification import seeded_keras
from signrt.runtime.host import require_packages


def seeded_classifiers(folder: Path) -> Iterator[ClassifierCheckpoint]:
    """Write a full-size file of each family of classifiers in `folder`, and yield each as it is ready."""
    require_packages("h5py", "keras", extra="keras")
    keras = import_keras()
    logging.getLogger("absl").setLevel(logging.ERROR)  # It advises against .h5, the authors' format.

    def keras_file(build: Callable[[Any], Any]) -> KerasCheckpoint:
        keras.backend.clear_session()  # The same layer names give the same file, and so a cached export.
        path = folder / f"{build.__name__}.h5"
        seeded_keras.seeded(build(keras)).save(path)
        return KerasCheckpoint(path)

    yield _untrained(keras_file(seeded_keras.keypoint_lstm))
    yield _untrained(_gesture_file(folder / "gestures.pth"))
    yield _untrained(keras_file(seeded_keras.inception_alphabet))
    yield _untrained(keras_file(seeded_keras.glove_lstm))


def _gesture_file(path: Path) -> GestureCheckpoint:
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        torch.save(GestureNet().state_dict(), path)
    return GestureCheckpoint(path, 224, "attention")


def _untrained(checkpoint: ClassifierCheckpoint) -> ClassifierCheckpoint:
    checkpoint.untrained = True
    return checkpoint
