"""Checkpoints to bundles. PyTorch is imported only when a checkpoint has to be read."""

from signrt.export.checkpoint import Checkpoint
from signrt.export.opening import prepare

__all__ = ["Checkpoint", "prepare"]
