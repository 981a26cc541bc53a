"""How pictures are prepared and scores are decoded. None of this needs another engine."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from signrt.runtime.errors import InputError

DEFAULT_FPS = 30.0
HUES = 180  # Around OpenCV's colour wheel.
MAX_BEAM_SIZE = 100
MAX_FLOW_SPAN = 41
MAX_PIXELS = 8192 * 8192


class Box(NamedTuple):
    """A rectangle in the picture's pixels. What lies outside the picture is black."""

    x: int
    y: int
    width: int
    height: int


Crop = Box | Literal["auto", "centre", "corner", "none"]
NAMED_CROPS: tuple[Crop, ...] = ("auto", "centre", "corner", "none")


@dataclass(frozen=True)
class Settings:
    """`fps` is the most frames a second taken from a video (0 takes all), and the rate that frames without
    timestamps are said to have. `flow_span` is how many flows a prior averages. The "auto" crop is
    the model's own. `hues` are the gloves' colours, for the model that looks for them."""

    decoder: Literal["beam", "greedy"] = "beam"
    beam_size: int = 5
    flow_span: int = 3
    fps: float = DEFAULT_FPS
    crop: Crop = "auto"
    mirror: bool = False
    denoise: bool = False
    keep_probabilities: bool = False
    hues: tuple[int, ...] = (60, 160)

    def __post_init__(self) -> None:
        if self.decoder not in ("beam", "greedy"):
            raise InputError(f"The decoder must be beam or greedy, not {self.decoder!r}.")
        if not 1 <= self.beam_size <= MAX_BEAM_SIZE:
            raise InputError(f"The beam size must be from 1 to {MAX_BEAM_SIZE}, not {self.beam_size}.")
        if self.flow_span % 2 == 0 or not 1 <= self.flow_span <= MAX_FLOW_SPAN:
            raise InputError(f"The flow span must be odd, from 1 to {MAX_FLOW_SPAN}, not {self.flow_span}.")
        if not 0 <= self.fps < math.inf:
            raise InputError(f"The frame rate must be positive, or 0 for every frame, not {self.fps}.")
        if isinstance(self.crop, Box):
            check_picture_size(self.crop.width, self.crop.height, "The crop")
        elif self.crop not in NAMED_CROPS:
            raise InputError(f"The crop must be auto, centre, corner, none or a Box, not {self.crop!r}.")
        if len(self.hues) not in (1, 2) or not all(type(hue) is int and 0 <= hue < HUES for hue in self.hues):
            raise InputError(f"The hues must be one or two whole numbers from 0 to {HUES - 1}.")

    def to_dict(self) -> dict[str, Any]:
        """The fields that can change a result, as JSON holds them."""
        crop = ",".join(map(str, self.crop)) if isinstance(self.crop, Box) else self.crop
        fields = vars(self) | {"fps": float(self.fps), "crop": crop, "hues": list(self.hues)}
        del fields["keep_probabilities"]
        return fields

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Settings":
        parsed: dict[str, Any] = fields | {
            "crop": parse_crop(str(fields["crop"])),
            "hues": tuple(fields["hues"]),
        }
        return cls(**parsed)

    def over(self, stored: "Settings") -> "Settings":
        """`stored`, but for the fields in which these settings depart from the defaults."""
        usual = vars(DEFAULTS)
        return replace(stored, **{name: value for name, value in vars(self).items() if value != usual[name]})

    @property
    def beam_width(self) -> int:
        return 1 if self.decoder == "greedy" else self.beam_size

    @property
    def frame_period(self) -> float:
        return 1 / (self.fps or DEFAULT_FPS)


DEFAULTS = Settings()


def check_picture_size(width: int, height: int, what: str, limit: int = MAX_PIXELS) -> None:
    if min(width, height) < 1:
        raise InputError(f"{what} is {width}x{height}; it must have at least one pixel.")
    if width * height > limit:
        raise InputError(f"{what} is {width}x{height}; the limit is {limit:,} pixels.")


def parse_crop(text: str) -> Crop:
    for named in NAMED_CROPS:
        if named == text.replace("center", "centre"):
            return named
    try:
        return Box(*map(int, text.split(",")))
    except (TypeError, ValueError):
        raise InputError(
            f"The crop must be auto, centre, corner, none or X,Y,WIDTH,HEIGHT, not {text!r}."
        ) from None
