"""Checkpoints to bundles. PyTorch is imported only when a checkpoint has to be read."""

from signrt.export.checkpoint import Checkpoint, prepare

__all__ = ["Checkpoint", "prepare"]
