"""The table of checkpoint formats. It tells what a model's path holds, without loading PyTorch or Keras."""

import re
from collections.abc import Callable
from dataclasses import dataclass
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
from signrt.runtime.errors import InputError, OptionError
from signrt.runtime.files.lfs import refuse_lfs_pointer
from signrt.runtime.model.families import ALPHABET, GESTURES, GLOVES, KEYPOINTS, MICT_RANET, register_family
from signrt.runtime.model.family import Family, SpellerFamily

KERAS_ZIP = re.compile(rb"PK.{28}(metadata\.json|config\.json|model\.weights\.h5)", re.DOTALL)
HEAD_BYTES = 1 << 20  # Every checkpoint format names its tensors before it stores them.
Prepared = Checkpoint | ClassifierCheckpoint | Bundle


@dataclass(frozen=True)
class CheckpointFormat:
    """One row of the table.

    Attributes:
        title: What messages call such a file, as in "a Keras model".
        families: The families that it can hold.
        matches: Given a file's first `HEAD_BYTES`, whether it is in this format.
        open: Makes the checkpoint from its path, and from those of `options` that the user gave, by keyword.
        options: Which of `prepare`'s options it takes. The others are refused.
    """

    title: str
    families: tuple[Family, ...]
    matches: Callable[[bytes], bool]
    open: Callable[..., Checkpoint | ClassifierCheckpoint]
    options: tuple[str, ...] = ()


FORMATS: list[CheckpointFormat] = []


def register_format(checkpoint_format: CheckpointFormat) -> None:
    """Add a row to the table, and its families to the runtime's. Later rows are tried before earlier ones."""
    FORMATS.insert(0, checkpoint_format)
    for family in checkpoint_format.families:
        register_family(family)


def find_format(path: Path) -> CheckpointFormat:
    """The row of the table that matches this file."""
    if not path.is_file():
        raise InputError(f"{path} does not exist; expected a checkpoint file or a bundle folder.")
    refuse_lfs_pointer(path)
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    return next(row for row in FORMATS if row.matches(head))


def prepare(
    model: PathLike, *, size: int | None = None, conf: PathLike | None = None, pooling: str | None = None
) -> Prepared:
    """Make a model ready for `Recognizer` or `Classifier`. Nothing is exported until a back end needs it.

    Args:
        model: A checkpoint's file or a bundle's folder.
        size: The input's side in pixels, for the models whose files do not fix it.
        conf: For MiCT-RANet, a conf.ini with its alphabet, size and normalisation.
        pooling: For the gesture BiLSTM, "attention" or "last".

    Returns:
        The checkpoint or the bundle.

    Raises:
        InputError: The path holds no model, or an option does not apply to it.
    """
    path = Path(model)
    if path.is_dir():
        return _bundle(path, size, conf is not None or pooling is not None)
    checkpoint_format = find_format(path)
    options = {"conf": conf, "pooling": pooling, "size": size}
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if name in checkpoint_format.options:
            continue
        if name == "size":
            raise OptionError(
                f"{path} is {checkpoint_format.title}, which fixes its own input size. Leave out --size."
            )
        titles = " and ".join(row.title for row in FORMATS if name in row.options)
        raise OptionError(f"--{name} is for {titles}; {path} is not that.")
    return checkpoint_format.open(path, **given)


def prepare_speller(path: Path, size: int | None, conf: Path | None) -> Prepared:
    """`prepare`, for commands that need a model that spells. Another is refused before its options are asked for."""
    for family in (Bundle(path).family,) if path.is_dir() else find_format(path).families:
        family.require(SpellerFamily)
    return prepare(path, size=size, conf=conf)


def _bundle(path: Path, size: int | None, is_configured: bool) -> Bundle:
    bundle = Bundle(path)
    if is_configured:
        raise OptionError(f"{path} is a bundle, whose configuration was fixed when it was exported.")
    if size not in (None, bundle.info.input_size):
        raise OptionError(
            f"{path} was exported for {bundle.info.input_size} px. Export the checkpoint again with --size {size}."
        )
    return bundle


# This row takes every file that no other does, and its reader says what is wrong with one that is no checkpoint.
register_format(
    CheckpointFormat(
        title="MiCT-RANet",
        families=(MICT_RANET,),
        matches=lambda head: True,
        open=Checkpoint,
        options=("size", "conf"),
    )
)
register_format(
    CheckpointFormat(
        title="the gesture BiLSTM",
        families=(GESTURES,),
        matches=lambda head: b"encoder.feature_extractor." in head,
        open=GestureCheckpoint,
        options=("size", "pooling"),
    )
)
register_format(
    CheckpointFormat(
        title="a Keras model",
        families=(KEYPOINTS, ALPHABET, GLOVES),
        matches=lambda head: head.startswith(HDF5_MAGIC) or KERAS_ZIP.match(head) is not None,
        open=KerasCheckpoint,
    )
)
