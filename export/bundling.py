"""Writes the bundle that a user asks for, with its labels or its TensorRT engines."""

import logging
from collections.abc import Sequence
from pathlib import Path

from signrt.export.formats import Prepared
from signrt.export.labels import ask_for_labels
from signrt.export.onnx import whole_clip
from signrt.export.onnx.writer import add_whole_clip, copy_bundle, relabel_graphs, store_facts
from signrt.runtime.backends.choice import parse_device
from signrt.runtime.backends.tensorrt.engine_cache import EngineBuilder
from signrt.runtime.bundle.bundle import Bundle
from signrt.runtime.errors import OptionError
from signrt.runtime.model.family import SpellerFamily
from signrt.runtime.model.training import TrainingFacts

log = logging.getLogger(__name__)


def write_bundle(
    model: Prepared,
    folder: Path | None,
    facts: TrainingFacts,
    precisions: Sequence[str],
    with_whole_clip: bool = False,
) -> Bundle:
    """Export a checkpoint, or copy a bundle.

    Args:
        model: What `prepare` returned.
        folder: Where to write. None means engines/NAME for a checkpoint, and leaves a bundle where it is.
        facts: A classifier's class names and order of keypoints, to store in the manifest.
        precisions: What to export a checkpoint in. If there are none, it gets those that "auto" uses.
        with_whole_clip: Whether to add backbones with no tables or state, for other runtimes.

    Returns:
        The bundle that was written.
    """
    if with_whole_clip and not isinstance(model.family, SpellerFamily):
        raise OptionError(
            f"--whole-clip is for MiCT-RANet alone, and this model is a classifier ({model.family.name})."
        )
    if isinstance(model, Bundle):
        bundle = model if folder is None else copy_bundle(model, folder)
    else:
        bundle = model.export(folder or Path("engines") / model.path.stem, *precisions)
    if facts != TrainingFacts():
        bundle = store_facts(bundle, facts)
    bundle = relabel_graphs(bundle)
    if with_whole_clip:
        bundle = add_whole_clip(bundle)
        for entry in bundle.manifest.graphs:
            if entry.role == whole_clip.ROLE:
                log.info("%s feeds %s", entry.file, bundle.graph("step", entry.precision).file)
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
