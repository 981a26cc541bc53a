"""Checkpoints to bundles. PyTorch is imported only when a checkpoint has to be read."""

from signrt.export.formats import CheckpointFormat, prepare, register_format
from signrt.export.models.classifier_checkpoints import ClassifierCheckpoint
from signrt.export.models.mict_ranet.checkpoint import Checkpoint

__all__ = ["Checkpoint", "CheckpointFormat", "ClassifierCheckpoint", "prepare", "register_format"]
