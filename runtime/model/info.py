"""The facts about a model that running it needs."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from signrt.runtime.preprocess.keypoint_layout import KeypointLayout

Positive = Annotated[int, Meta(ge=1)]
FEATURE_STRIDE = 16  # Pixels on a side of one cell of MiCT-RANet's feature map.


@dataclass(frozen=True)
class ModelInfo:
    """What a model takes and gives. A bundle's manifest stores it.

    Attributes:
        architecture: A short description, such as "v1-34-depth5".
        classes: The name of each output. MiCT-RANet's first is the CTC blank, "", which means no letter.
        frame_shape: One input frame: (height, width, channels), or (values,) for keypoints.
        temporal_depths: For each layer that mixes frames, how many it reads around the one it computes.
        source_sha256: The hash of the checkpoint's file.
        untrained: Whether the weights are random, and so fit only for measuring speed.
        mean: What the graphs subtract from each colour. They do it themselves, so this only records it.
        std: What they then divide each colour by.
        family: The name of the model's family.
        span: How many frames a classifier reads for one prediction; 0 if a clip may have any length.
        keypoints: The parts of the body in a frame of keypoints, in order; empty if the user has not said.
    """

    architecture: str
    classes: Annotated[tuple[str, ...], Meta(min_length=1)]
    frame_shape: Annotated[tuple[Positive, ...], Meta(min_length=1, max_length=3)]
    temporal_depths: tuple[Positive, ...]
    source_sha256: str
    untrained: bool = False
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    family: str = "mict-ranet"
    span: Annotated[int, Meta(ge=0)] = 0
    keypoints: tuple[str, ...] = ()

    def __str__(self) -> str:
        # A model with a fixed span has its whole input shape in its architecture.
        return self.architecture if self.span else f"{self.architecture} at {self.input_size} px"

    @property
    def input_size(self) -> int:
        """A square picture's side, or the number of keypoint values."""
        return self.frame_shape[0]

    @property
    def keypoint_layout(self) -> KeypointLayout:
        """For a model that reads keypoints, what one frame holds."""
        return KeypointLayout(self.input_size, self.keypoints)

    @property
    def look_ahead(self) -> int:
        """How many later frames a frame's result depends on."""
        return sum(depth // 2 for depth in self.temporal_depths)

    @property
    def map_size(self) -> int:
        """How many cells the feature map, the motion prior and the attention have on each side."""
        return self.input_size // FEATURE_STRIDE
