"""Which keypoints a model takes, and in what order. Its file tells only how many values there are."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from signrt.runtime.arrays import Values
from signrt.runtime.errors import InputError, OptionError

# How many values each part has. "hand" is for models of one hand, whichever it is.
PART_WIDTHS = {"pose": 33 * 4, "face": 468 * 3, "left": 21 * 3, "right": 21 * 3, "hand": 21 * 3}
HANDS = ("left", "right", "hand")
HOLISTIC_ORDER = ("pose", "face", "left", "right")
HOLISTIC_WIDTH = sum(PART_WIDTHS[part] for part in HOLISTIC_ORDER)
PARTS_HELP = (
    "The parts are pose (132 values), face (1,404), left and right (63 each), "
    "and hand (63: whichever hand is found)."
)
EXAMPLES = {63: "hand", 126: "left,right or right,left", 258: "pose,left,right or left,right,pose"}


@dataclass(frozen=True)
class KeypointLayout:
    """One frame of a model's input.

    Attributes:
        width: How many values it has.
        stated_order: Its parts, one after another, as the user gave them; empty if they gave none.
    """

    width: int
    stated_order: tuple[str, ...]

    @property
    def order(self) -> tuple[str, ...]:
        """Its parts, or () if they are not known. A model that takes every value has Holistic's by default."""
        return self.stated_order or (HOLISTIC_ORDER if self.width == HOLISTIC_WIDTH else ())

    def check(self) -> None:
        """Raise an OptionError unless the stated parts make up the frame."""
        order = self.stated_order
        subject = f"The order of keypoints, {','.join(map(str, order))!r},"
        if not PART_WIDTHS.keys() >= set(order) or len(set(order)) < len(order):
            raise OptionError(f"{subject} must name each part once. {PARTS_HELP}")
        hands = [part for part in order if part in HANDS]
        if not hands or ("hand" in hands and len(hands) > 1):
            raise OptionError(f"{subject} must have left, right or both, or else hand.")
        width = sum(PART_WIDTHS[part] for part in order)
        if width != self.width:
            raise OptionError(
                f"{subject} gives {width} values, but the model takes {self.width}. {PARTS_HELP}"
            )

    def require_order(self) -> None:
        """Ask for the order with an InputError, if it is not known. A wrong guess gives sure, wrong answers."""
        if self.order:
            return
        example = f", such as {EXAMPLES[self.width]}" if self.width in EXAMPLES else ""
        raise InputError(
            f"This model takes {self.width} values a frame, and its file does not say in what order. Give the "
            f"order of its training code with --keypoints (in Python, keypoints=){example}. "
            f"`signrt export --keypoints` keeps it in a bundle. {PARTS_HELP} "
            f"A .npy file of {self.width} values a frame needs no order."
        )

    def from_holistic(self, values: Values) -> Values:
        """The model's input, [..., width], from all of Holistic's values, [..., 1662]."""
        self.require_order()
        parts = _split(values, HOLISTIC_ORDER)
        has_right = parts["right"].any(axis=-1, keepdims=True)
        parts["hand"] = np.where(has_right, parts["right"], parts["left"])
        return np.concatenate([parts[part] for part in self.order], axis=-1)

    def has_hand(self, frame: Values) -> bool:
        """Whether one frame, [width], holds a hand. A part that was not found is zeros."""
        if self.order:
            return any(values.any() for part, values in _split(frame, self.order).items() if part in HANDS)
        # In whatever order they come, the number of values that were found tells a body from its hands.
        found = np.count_nonzero(frame)
        is_pose_and_hands = self.width == PART_WIDTHS["pose"] + 2 * PART_WIDTHS["hand"]
        return bool(found) and not (is_pose_and_hands and found == PART_WIDTHS["pose"])


def _split(rows: Values, order: Sequence[str]) -> dict[str, Values]:
    ends = np.cumsum([PART_WIDTHS[part] for part in order])
    return dict(zip(order, np.split(rows, ends[:-1], axis=-1), strict=True))
