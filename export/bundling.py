"""Writes the bundle that a user asks for, with its labels or its TensorRT engines."""

from collections.abc import Sequence
from pathlib import Path

from signrt.export.formats import Prepared
from signrt.export.labels import ask_for_labels
from signrt.export.onnx.writer import copy_bundle, store_facts
from signrt.runtime.backends.choice import parse_device
from signrt.runtime.backends.tensorrt.engine_cache import EngineBuilder
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import OptionError
from signrt.runtime.model.training import TrainingFacts


def write_bundle(
    model: Prepared, folder: Path | None, facts: TrainingFacts, precisions: Sequence[str]
) -> Bundle:
    """Export a checkpoint, or copy a bundle.

    Args:
        model: What `prepare` returned.
        folder: Where to write. None means engines/NAME for a checkpoint, and leaves a bundle where it is.
        facts: A classifier's class names and order of keypoints, to store in the manifest.
        precisions: What to export a checkpoint in. If there are none, it gets those that "auto" uses.

    Returns:
        The bundle that was written.
    """
    if isinstance(model, Bundle):
        bundle = model if folder is None else copy_bundle(model, folder)
    else:
        bundle = model.export(folder or Path("engines") / model.path.stem, *precisions)
    if facts != TrainingFacts():
        bundle = store_facts(bundle, facts)
    ask_for_labels(bundle.info)
    return bundle


def engine_builder(device: str, targets: Sequence[str]) -> EngineBuilder:
    """A builder for these targets, such as "sm75" or "sm75,sm89"; without any, for the GPU that `device` names."""
    gpu = parse_device(device)
    if gpu is None:
        raise OptionError(
            "Engines are for GPUs. On the CPU, the bundle from `signrt export` is all that is needed."
        )
    return EngineBuilder([name for names in targets for name in names.split(",")], gpu)
