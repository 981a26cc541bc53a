"""The names of a classifier's classes, which its file does not hold."""

from collections.abc import Sequence
from dataclasses import replace

from signrt.runtime.errors import InputError
from signrt.runtime.model.info import ModelInfo


def numbered_classes(count: int) -> tuple[str, ...]:
    """The names that classes have until the user gives theirs."""
    return tuple(f"class {number}" for number in range(count))


def with_labels(info: ModelInfo, labels: Sequence[str]) -> ModelInfo:
    """The same model with these names for its classes, which must be in the order of training."""
    if isinstance(labels, str) or not all(isinstance(label, str) and label for label in labels):
        raise InputError("The labels must be a list of names, one for each class.")
    if len(labels) != len(info.classes):
        raise InputError(
            f"The model has {len(info.classes)} classes, but there are {len(labels)} labels. "
            "Give one on each line, in the order of training, with no header."
        )
    return replace(info, classes=tuple(labels))
