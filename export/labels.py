"""When a model takes class names from its user."""

import logging

from signrt.export.models.mict_ranet.checkpoint import Checkpoint
from signrt.runtime.backends.contract import Model
from signrt.runtime.model.families import find_family
from signrt.runtime.model.family import ClassifierFamily, Family
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.model.labels import numbered_classes

log = logging.getLogger(__name__)


def takes_labels(family: Family) -> bool:
    """Whether the user names this family's classes. A speller's classes are its alphabet."""
    return isinstance(family, ClassifierFamily)


def is_classifier(model: Model) -> bool:
    """Whether the model names signs, for a caller that will refuse it if not.

    A file in no known format passes for MiCT-RANet until it is read. So it is read here, and an InputError
    says what is really wrong with it.
    """
    family = find_family(model.info.family) if isinstance(model, Checkpoint) else model.family
    return takes_labels(family)


def ask_for_labels(info: ModelInfo) -> None:
    """Log a warning if the model's classes have only numbers for names."""
    if info.classes == numbered_classes(len(info.classes)):
        log.warning(
            "The model's file has no class names, so its classes are numbered. Name them with --labels."
        )
