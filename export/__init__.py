"""Checkpoints to bundles. PyTorch is imported only when a checkpoint has to be read."""

from signrt.export.formats import prepare
from signrt.export.models.mict_ranet.checkpoint import Checkpoint

__all__ = ["Checkpoint", "prepare"]
