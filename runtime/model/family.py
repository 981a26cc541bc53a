"""What sets one family of models apart at run time. A model's sizes and classes come from its own file."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from signrt.runtime.arrays import Pixels, Shape, Values
from signrt.runtime.errors import InputError, OptionError
from signrt.runtime.model.info import FEATURE_STRIDE, ModelInfo
from signrt.runtime.preprocess.classifier_inputs import Positions, evenly_spaced
from signrt.runtime.results import Prediction, Verdict
from signrt.runtime.settings import Crop, Settings
from signrt.runtime.temporal import schedules
from signrt.runtime.temporal.schedules import Schedule
from signrt.runtime.temporal.tables import ChunkLayout, sliding_layout, stream_layout
from signrt.runtime.temporal.window import WindowPlanner, check_window

# One frame for live use, and then steps so close that clips of a few seconds, read one at a time, waste
# under 15% of their rows on padding. Each size costs an engine, with its own copy of the weights.
FIXED_CHUNK_SIZES = (1, 12, 16, 24, 32, 40, 48)
FREE_CHUNK_SIZE = 16
BACKSPACE = "\b"


@dataclass(frozen=True, kw_only=True)
class Family(ABC):
    """Models that take the same kind of input and are run in the same way.

    Attributes:
        name: What manifests and messages call the family.
        gpu_precision: The precision that "auto" means on a GPU.
        live_settings: The settings that suit a camera.
        setting_names: The fields of `Settings` that can change this family's results.
    """

    how_to_run: ClassVar[str]  # The message for someone who gave such a model to the wrong class or command.

    name: str
    gpu_precision: str = "fp16"
    live_settings: Settings = field(default=Settings(fps=15))
    setting_names: tuple[str, ...] = ("crop", "mirror")

    def require[Kind: Family](self, kind: type[Kind]) -> Kind:
        """This family, if it is of that kind. Otherwise an InputError says how to run it."""
        if not isinstance(self, kind):
            raise InputError(self.how_to_run)
        return self

    @abstractmethod
    def check_info(self, info: ModelInfo) -> None:
        """Raise a ValueError that names the field, if a manifest describes a model that cannot exist."""

    @abstractmethod
    def check_options(self, window: int | None, precision: str) -> None:
        """Raise an InputError if these models cannot run in that window or precision."""

    @abstractmethod
    def layouts(self, info: ModelInfo, window: int | None, fixed_shapes: bool) -> tuple[ChunkLayout, ...]:
        """The sizes of chunk that a back end must take, from the smallest to the largest.

        Args:
            info: The model.
            window: Window mode's number of frames, or None for streaming.
            fixed_shapes: Whether the back end compiles a program for each layout and pads chunks to fit.
        """

    @abstractmethod
    def check_schedules(
        self, info: ModelInfo, window: int | None, fixed_shapes: bool, lengths: Collection[int]
    ) -> Iterator[Schedule]:
        """Ways to feed the known answers' clip that together use every one of `layouts`.

        `lengths` are the numbers of frames for which there are answers. The rest is as for `layouts`.
        """


@dataclass(frozen=True, kw_only=True)
class SpellerFamily(Family):
    """Models that give scores for every frame of a clip, which a CTC search turns into letters."""

    how_to_run: ClassVar[str] = (
        "This model is MiCT-RANet, which spells. Use `signrt transcribe`, or Recognizer."
    )

    setting_names: tuple[str, ...] = (
        "decoder",
        "beam_size",
        "flow_span",
        "fps",
        "crop",
        "mirror",
        "denoise",
        "start",
        "end",
        "min_confidence",
    )

    def check_info(self, info: ModelInfo) -> None:
        """A frame must be a square of whole cells, and each temporal layer must have a centre."""
        if info.frame_shape != (info.input_size, info.input_size, 3) or info.input_size % FEATURE_STRIDE:
            raise ValueError(
                f"frame_shape must be an RGB square whose side is a multiple of {FEATURE_STRIDE}"
            )
        if not info.temporal_depths or not all(depth % 2 for depth in info.temporal_depths):
            raise ValueError("temporal_depths must be one or more odd numbers")

    def check_options(self, window: int | None, precision: str) -> None:
        """Any precision will do, and any window within the limit."""
        if window is not None:
            check_window(window)

    def layouts(self, info: ModelInfo, window: int | None, fixed_shapes: bool) -> tuple[ChunkLayout, ...]:
        """One for a window; for streaming, a few if shapes are fixed and otherwise one."""
        depths = info.temporal_depths
        if window is not None:
            return (WindowPlanner(depths, window).layout,)
        if fixed_shapes:
            return tuple(stream_layout(depths, size, rows=size) for size in FIXED_CHUNK_SIZES)
        # Spare rows let a clip's last frames and its look-ahead leave in one chunk.
        return (stream_layout(depths, FREE_CHUNK_SIZE, rows=2 * FREE_CHUNK_SIZE),)

    def check_schedules(
        self, info: ModelInfo, window: int | None, fixed_shapes: bool, lengths: Collection[int]
    ) -> Iterator[Schedule]:
        """The clip in windows, or streamed once for each layout."""
        depths = info.temporal_depths
        if window is not None:
            yield schedules.in_windows(depths, window, lengths)
        elif fixed_shapes:
            for layout in self.layouts(info, window, fixed_shapes):
                yield schedules.filling_chunks(depths, max(lengths), layout.frames)
        else:
            yield schedules.in_short_chunks(depths, max(lengths))


@dataclass(frozen=True, kw_only=True)
class ClassifierFamily(Family):
    """Models that name one sign for a fixed number of frames.

    Attributes:
        prepare: Turns an RGB picture into one input frame of the given shape. None stands for MediaPipe's
            keypoints, which another process finds.
        sample: Given a clip's length and the model's span, the positions of the frames to read.
        crop: What the "auto" crop means for a file. A camera's is in `live_settings`.
        sure: Over this probability, the likeliest class is the answer.
        maybe: Over this probability, it is "maybe" the answer.
        hold: How many live predictions in a row must agree before a sign enters the caption.
        spells: Whether one-letter classes join into words in the caption.
        captions: What to type for the classes that do not stand for their own name.
    """

    how_to_run: ClassVar[str] = (
        "This model names signs, and does not spell. Use `signrt classify`, or Classifier."
    )

    prepare: Callable[[Pixels, Shape, Settings], Values] | None
    sample: Callable[[int, int], Positions] = evenly_spaced
    crop: Crop = "none"
    live_settings: Settings = field(default=Settings(fps=15, crop="none"))
    sure: float = 0.5
    maybe: float = 0.0
    hold: int = 1
    spells: bool = False
    captions: Mapping[str, str] = field(default_factory=dict)

    def check_info(self, info: ModelInfo) -> None:
        """A frame must be a picture or keypoints, as the family expects, and there must be a span."""
        if len(info.frame_shape) != (1 if self.prepare is None else 3):
            raise ValueError(f"frame_shape does not suit the family {self.name}")
        if not info.span:
            raise ValueError("span must be at least 1")
        if info.keypoints:
            try:
                info.keypoint_layout.check()
            except InputError as error:
                raise ValueError(f"keypoints does not suit the model. {error}".rstrip(".")) from error

    def check_options(self, window: int | None, precision: str) -> None:
        """There is no window mode and no INT8."""
        if window is not None or precision == "int8":
            raise OptionError("Window mode and INT8 are for MiCT-RANet alone.")

    def layouts(self, info: ModelInfo, window: int | None, fixed_shapes: bool) -> tuple[ChunkLayout, ...]:
        """One for a live frame, and one for a whole clip."""
        return tuple(sliding_layout(info.span, frames) for frames in sorted({1, info.span}))

    def check_schedules(
        self, info: ModelInfo, window: int | None, fixed_shapes: bool, lengths: Collection[int]
    ) -> Iterator[Schedule]:
        """The clip a frame at a time, and a span at a time."""
        for layout in self.layouts(info, window, fixed_shapes):
            yield schedules.sliding(info.span, max(lengths), layout.frames)

    def predict(
        self, source: str, frames: int, probabilities: Values, classes: tuple[str, ...]
    ) -> Prediction:
        """Judge one input's probabilities, [classes], by this family's thresholds."""
        best = int(probabilities.argmax())
        verdict: Verdict = "none"
        if probabilities[best] > self.maybe:
            verdict = "sure" if probabilities[best] > self.sure else "maybe"
        return Prediction(source, frames, classes[best], verdict, classes, probabilities)
