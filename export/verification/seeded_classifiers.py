"""Untrained files of the four families, for measuring speed."""

import logging
from collections.abc import Iterator
from pathlib import Path

import torch

from signrt.export.models.classifier_checkpoints import (
    ClassifierCheckpoint,
    GestureCheckpoint,
    KerasCheckpoint,
)
from signrt.export.models.gestures.network import GestureNet
from signrt.export.models.keras.loading import import_keras
from signrt.export.verification import seeded_keras as seeded
from signrt.runtime.host import require_packages


def seeded_classifiers(folder: Path) -> Iterator[ClassifierCheckpoint]:
    require_packages("h5py", "keras", extra="keras")
    keras = import_keras()
    logging.getLogger("absl").setLevel(logging.ERROR)  # It advises against .h5, the authors' format.
    for build in (seeded.keypoint_lstm, None, seeded.inception_alphabet, seeded.glove_lstm):
        checkpoint: ClassifierCheckpoint
        if build is None:
            with torch.random.fork_rng([]):
                torch.manual_seed(0)
                torch.save(GestureNet().state_dict(), folder / "gestures.pth")
            checkpoint = GestureCheckpoint(folder / "gestures.pth", 224, "attention")
        else:
            keras.backend.clear_session()  # The same layer names give the same file, and so a cached export.
            path = folder / f"{build.__name__}.h5"
            seeded.seeded(build(keras)).save(path)
            checkpoint = KerasCheckpoint(path)
        checkpoint.untrained = True
        yield checkpoint
