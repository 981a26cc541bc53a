"""What only a classifier's user knows about how it was trained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from signrt.runtime.errors import OptionError
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.model.labels import with_labels


@dataclass(frozen=True)
class TrainingFacts:
    """The facts that a model's file lacks and a bundle keeps. None leaves a fact as it is.

    Attributes:
        labels: The names of the classes, in the order of training.
        keypoints: The parts of the body in one frame, in the order of training, such as "left,right,pose".
    """

    labels: Sequence[str] | None = None
    keypoints: str | Sequence[str] | None = None

    def added_to(self, info: ModelInfo) -> ModelInfo:
        """The model with these facts, or an InputError if they do not fit it."""
        if self.labels is not None:
            info = with_labels(info, self.labels)
        if self.keypoints is not None:
            info = _with_order(info, self.keypoints)
        return info


def _with_order(info: ModelInfo, order: str | Sequence[str]) -> ModelInfo:
    if len(info.frame_shape) != 1:
        raise OptionError(
            "The order of keypoints is for models that read keypoints. This one reads pictures."
        )
    parts = order.lower().replace(",", " ").split() if isinstance(order, str) else order
    info = replace(info, keypoints=tuple(parts))
    info.keypoint_layout.check()
    return info
