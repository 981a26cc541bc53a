"""Classifies many inputs, where one that cannot be read does not stop the rest."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from signrt.runtime.classifier import Classifier
from signrt.runtime.errors import InputError
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.results import Prediction
from signrt.runtime.settings import Settings


def separate_pictures(paths: Sequence[Path], info: ModelInfo) -> list[Path]:
    """The inputs that these paths stand for. To a model that reads one frame, each picture in a folder is one."""
    from signrt.runtime.media.pictures import list_pictures  # Other commands start without Pillow.

    if info.span > 1:
        return list(paths)
    inputs: list[Path] = []
    for path in paths:
        pictures = list_pictures(path) if path.is_dir() else []
        inputs += pictures or [path]
    return inputs


def classify_each(
    classifier: Classifier, paths: Sequence[Path], settings: Settings
) -> Iterator[tuple[Path, Prediction | InputError | OSError]]:
    """Yield each path, in order, with its prediction or the reason that it has none."""
    for path in paths:
        try:
            yield path, classifier.classify(path, settings)
        except (InputError, OSError) as error:
            yield path, error
