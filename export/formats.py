"""Tells what a model's path holds, without loading PyTorch or Keras."""

import re
from pathlib import Path

from signrt.export.models.classifier_checkpoints import (
    ClassifierCheckpoint,
    GestureCheckpoint,
    KerasCheckpoint,
)
from signrt.export.models.exportable import PathLike
from signrt.export.models.keras.config import HDF5_MAGIC
from signrt.export.models.mict_ranet.checkpoint import Checkpoint
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import InputError
from signrt.runtime.model.families import GESTURES, MICT_RANET
from signrt.runtime.model.family import ClassifierFamily, SpellerFamily

KERAS = "keras"
KERAS_ZIP = re.compile(rb"PK.{28}(metadata\.json|config\.json|model\.weights\.h5)", re.DOTALL)
HEAD_BYTES = 1 << 20  # Every checkpoint format names its tensors before it stores them.
Prepared = Checkpoint | ClassifierCheckpoint | Bundle


def prepare(
    model: PathLike, *, size: int | None = None, conf: PathLike | None = None, pooling: str | None = None
) -> Prepared:
    """A checkpoint or a bundle, for `Recognizer` or `Classifier`."""
    path = Path(model)
    if path.is_dir():
        return _bundle(path, size, conf is not None or pooling is not None)
    kind = _kind(path)
    if (conf and kind != MICT_RANET.name) or (pooling and kind != GESTURES.name):
        raise InputError(
            f"--conf is for MiCT-RANet and --pooling for the gesture BiLSTM; {path} is not that."
        )
    if kind == MICT_RANET.name:
        return Checkpoint(path, size=size, conf=conf)
    if kind == GESTURES.name:
        return GestureCheckpoint(path, size, pooling)
    if size is not None:
        raise InputError(f"{path} is a Keras model, which fixes its own input size. Leave out --size.")
    return KerasCheckpoint(path)


def prepare_speller(path: Path, size: int | None, conf: Path | None) -> Checkpoint | Bundle:
    """For commands that only MiCT-RANet can serve."""
    if path.is_dir():
        Bundle(path).family.require(SpellerFamily)
    elif _kind(path) != MICT_RANET.name:
        raise InputError(ClassifierFamily.how_to_run)
    prepared = prepare(path, size=size, conf=conf)
    assert not isinstance(prepared, ClassifierCheckpoint)
    return prepared


def _kind(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path} does not exist; expected a checkpoint file or a bundle folder.")
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    if head.startswith(HDF5_MAGIC) or KERAS_ZIP.match(head):
        return KERAS
    return GESTURES.name if b"encoder.feature_extractor." in head else MICT_RANET.name


def _bundle(path: Path, size: int | None, is_configured: bool) -> Bundle:
    bundle = Bundle(path)
    if is_configured:
        raise InputError(f"{path} is a bundle, whose configuration was fixed when it was exported.")
    if size not in (None, bundle.info.input_size):
        raise InputError(
            f"{path} was exported for {bundle.info.input_size} px. Export the checkpoint again with --size {size}."
        )
    return bundle
