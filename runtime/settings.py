"""How pictures are prepared and scores are decoded. None of this needs another engine."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import takewhile
from numbers import Integral
from typing import Annotated, Any, Literal, NamedTuple, get_type_hints

import msgspec
import numpy as np
from msgspec import Meta

from signrt.runtime.errors import InputError, OptionError

DEFAULT_FPS = 30.0
HUES = 180  # Around OpenCV's colour wheel.
MAX_BEAM_SIZE = 100
MAX_FLOW_SPAN = 41
MAX_PIXELS = 8192 * 8192
MAX_ENTRIES = 20_000  # Of a vocabulary.
MAX_ENTRY_LENGTH = 100
TIME_ROUNDING = 1e-6  # Seconds by which arithmetic can leave a frame short of the time that it stands for.


class Box(NamedTuple):
    """A rectangle in the picture's pixels, from its top left corner. What lies outside the picture is black."""

    x: int
    y: int
    width: int
    height: int


Crop = Box | Literal["auto", "centre", "corner", "none"]
NAMED_CROPS: tuple[Crop, ...] = ("auto", "centre", "corner", "none")

# Each field's type is its schema, and the description is the start of its error message.
Decoder = Annotated[Literal["beam", "greedy"], Meta(description="The decoder must be beam or greedy")]
BeamSize = Annotated[
    int, Meta(ge=1, le=MAX_BEAM_SIZE, description=f"The beam size must be from 1 to {MAX_BEAM_SIZE}")
]
FLOW_SPAN_RULE = f"The flow span must be odd, from 1 to {MAX_FLOW_SPAN}"
FlowSpan = Annotated[int, Meta(ge=1, le=MAX_FLOW_SPAN, description=FLOW_SPAN_RULE)]
FrameRate = Annotated[
    float,
    Meta(ge=0, le=sys.float_info.max, description="The frame rate must be positive, or 0 for every frame"),
]
CheckedCrop = Annotated[
    Crop,
    Meta(description="The crop must be auto, centre, corner, none or (x, y, width, height) in whole pixels"),
]
Hues = Annotated[
    tuple[Annotated[int, Meta(ge=0, lt=HUES)], ...],
    Meta(
        min_length=1,
        max_length=2,
        description=f"The hues must be one or two whole numbers from 0 to {HUES - 1}",
    ),
]
Start = Annotated[float, Meta(ge=0, le=sys.float_info.max, description="The start must be 0 seconds or more")]
End = Annotated[
    Annotated[float, Meta(gt=0, le=sys.float_info.max)] | None,
    Meta(description="The end must be more than 0 seconds"),
]
Confidence = Annotated[float, Meta(ge=0, le=1, description="The least confidence must be from 0 to 1")]
Entries = Annotated[Sequence[str], Meta(description="The vocabulary must be a list of words")]
ColourOrder = Annotated[Literal["rgb", "bgr"], Meta(description="The colour order must be rgb or bgr")]
Mirror = Annotated[bool, Meta(description="mirror must be true or false")]
Denoise = Annotated[bool, Meta(description="denoise must be true or false")]


@dataclass(frozen=True)
class Settings:
    """The options of one transcription, classification or stream.

    A recording stores settings of its own. Each field that you give, here or to `dataclasses.replace`, wins over
    the stored one, even if you give its default.

    Attributes:
        decoder: "beam" weighs several readings, and "greedy" takes each frame's likeliest class.
        beam_size: How many readings the beam search keeps.
        flow_span: How many frames of optical flow are averaged to tell the model where the hand moves.
        fps: The most frames a second that are taken from a video; 0 takes all. Frames that have no
            timestamps are said to have this rate.
        crop: The part of the picture that the model sees. "auto" is the one that suits the model. A rectangle
            may be any four whole numbers (x, y, width, height), and is kept as a Box. "center" means "centre".
        mirror: Whether to flip the picture from left to right, for a left-handed signer.
        denoise: Whether to denoise the picture that optical flow is measured on, for dim light.
        keep_probabilities: Whether a final transcript holds every frame's probabilities.
        hues: The gloves' colours on OpenCV's scale, for the model that looks for gloves.
        start: The time, in seconds, of the first frame to read. Results keep the source's own times.
        end: The time before which reading stops. None reads to the end. A stream ignores both.
        min_confidence: Segments with less confidence are left out of a transcript's `segments` and `text`.
        vocabulary: Names and terms that are likely to be spelled, which the beam search then favours. They are
            kept as a sorted tuple, without repeats.
        colour_order: The order of the channels in arrays and tensors; OpenCV's is "bgr". Files, PIL images and
            PyAV frames state their own.

    Raises:
        InputError: A value is out of range.
    """

    # The names of the fields that the caller gave. This must be the first field; `__new__` says why.
    _given: frozenset[str] = field(default=frozenset(), kw_only=True, compare=False, repr=False)
    decoder: Decoder = "beam"
    beam_size: BeamSize = 5
    flow_span: FlowSpan = 3
    fps: FrameRate = DEFAULT_FPS
    crop: CheckedCrop = "auto"
    mirror: Mirror = False
    denoise: Denoise = False
    keep_probabilities: bool = False
    hues: Hues = (60, 160)
    start: Start = 0.0
    end: End = None
    min_confidence: Confidence = 0.0
    vocabulary: Entries = field(default=(), repr=False)
    colour_order: ColourOrder = "rgb"

    def __new__(cls, *values: Any, **named: Any) -> "Settings":
        """Note which fields were given, which only the call's own arguments can tell."""
        settings = super().__new__(cls)
        by_position = [each.name for each in fields(cls) if not each.kw_only][: len(values)]
        # `replace` passes its caller's changes first, and then copies the other fields, starting with `_given`.
        by_name = takewhile(lambda name: name != "_given", named)
        vars(settings)["_arguments"] = {*by_position, *by_name}
        return settings

    def __post_init__(self) -> None:
        if isinstance(self.crop, str):
            object.__setattr__(self, "crop", self.crop.replace("center", "centre"))
        for name in _SCHEMAS:
            object.__setattr__(self, name, _checked(name, getattr(self, name), strict=False))
        object.__setattr__(self, "vocabulary", _checked_entries(self.vocabulary))
        if self.vocabulary and self.decoder == "greedy":
            raise OptionError("A vocabulary needs the beam decoder, as greedy weighs no other readings.")
        if self.flow_span % 2 == 0:
            raise OptionError(f"{FLOW_SPAN_RULE}, not {self.flow_span}.")
        if self.end is not None and self.end <= self.start:
            raise OptionError(f"The end, {self.end:g} s, must come after the start, {self.start:g} s.")
        if isinstance(self.crop, Box):
            try:
                check_picture_size(self.crop.width, self.crop.height, "The crop")
            except InputError as error:
                raise OptionError(str(error)) from None
        unusual = {each.name for each in fields(self) if getattr(self, each.name) != each.default}
        given = {*self._given, *vars(self).pop("_arguments"), *unusual} - {"_given"}
        object.__setattr__(self, "_given", frozenset(given))

    def to_dict(self) -> dict[str, Any]:
        """The fields that can change a result, as JSON holds them."""
        crop = ",".join(map(str, self.crop)) if isinstance(self.crop, Box) else self.crop
        stored = {name: getattr(self, name) for name in _STORED} | {"crop": crop, "hues": list(self.hues)}
        if vocabulary := stored.pop("vocabulary"):
            stored["vocabulary"] = list(vocabulary)
        return stored

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Settings":
        """The inverse of `to_dict`. A field that is left out takes its default."""
        if unknown := sorted(fields.keys() - _STORED):
            raise InputError(f"There is no setting {unknown[0]!r}.")
        parsed = {
            name: parse_crop(str(value)) if name == "crop" else _checked(name, value, strict=True)
            for name, value in fields.items()
        }
        return replace(cls(), **parsed)  # type: ignore[arg-type]

    def over(self, stored: "Settings") -> "Settings":
        """A recording's `stored` settings, with each field that was given here in place of its own."""
        given = self._given if self.keeps_stored_vocabulary else {*self._given, "vocabulary"}
        return replace(stored, **{name: getattr(self, name) for name in given})

    @property
    def keeps_stored_vocabulary(self) -> bool:
        """Whether a recording is read with its own vocabulary: no other was given, and the decoder can use one."""
        return "vocabulary" not in self._given and self.decoder != "greedy"

    def covers(self, time: float) -> bool:
        """Whether a time, in seconds, is from `start` up to `end`."""
        return self.start <= time + TIME_ROUNDING and (self.end is None or time + TIME_ROUNDING < self.end)

    @property
    def beam_width(self) -> int:
        """How many readings the search keeps. Greedy decoding is a beam of one."""
        return 1 if self.decoder == "greedy" else self.beam_size

    @property
    def frame_period(self) -> float:
        """The seconds between frames that have no timestamps."""
        return 1 / (self.fps or DEFAULT_FPS)


_SCHEMAS = get_type_hints(Settings, include_extras=True)
del _SCHEMAS["_given"]
del _SCHEMAS["keep_probabilities"]  # It changes no result, so it is never stored.
# The colour order describes the caller's arrays, so it has no place in a file or a request.
_STORED = [name for name in _SCHEMAS if name != "colour_order"]


def _checked(name: str, value: object, strict: bool) -> Any:
    """The value as its field's plain Python type. A caller's NumPy number or Fraction counts as a number."""
    schema = _SCHEMAS[name]
    try:
        plain = msgspec.to_builtins(value, enc_hook=_plain_numbers)
        return msgspec.convert(plain, schema, strict=strict)
    except (TypeError, ValueError, msgspec.ValidationError):
        raise OptionError(f"{schema.__metadata__[-1].description}, not {value!r}.") from None


def _plain_numbers(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.tolist()
    return int(value) if isinstance(value, Integral) else float(value)


def _checked_entries(entries: Sequence[str]) -> tuple[str, ...]:
    """A vocabulary in the one form that equal lists share, or an OptionError if it is past a limit."""
    distinct = sorted(dict.fromkeys(filter(None, map(str.strip, entries))))
    if len(distinct) > MAX_ENTRIES:
        raise OptionError(f"The vocabulary has {len(distinct):,} entries; the limit is {MAX_ENTRIES:,}.")
    longest = max(distinct, key=len, default="")
    if len(longest) > MAX_ENTRY_LENGTH:
        raise OptionError(
            f"The vocabulary's entry that begins {longest[:30]!r} has {len(longest):,} characters; "
            f"the limit is {MAX_ENTRY_LENGTH}. Give each name or term an entry of its own."
        )
    return tuple(distinct)


def check_picture_size(width: int, height: int, what: str, limit: int = MAX_PIXELS) -> None:
    """Refuse a picture, which the message calls `what`, that is empty or has more than `limit` pixels."""
    if min(width, height) < 1:
        raise InputError(f"{what} is {width}x{height}; it must have at least one pixel.")
    if width * height > limit:
        raise InputError(f"{what} is {width}x{height}; the limit is {limit:,} pixels.")


def parse_crop(text: str) -> Crop:
    """A crop from its name, or from X,Y,WIDTH,HEIGHT."""
    for named in NAMED_CROPS:
        if named == text.replace("center", "centre"):
            return named
    try:
        return Box(*map(int, text.split(",")))
    except (TypeError, ValueError):
        raise OptionError(
            f"The crop must be auto, centre, corner, none or X,Y,WIDTH,HEIGHT, not {text!r}."
        ) from None


def parse_time(text: str) -> float:
    """Seconds, from a number of them, from M:SS or from H:MM:SS. Each may have a fraction, as a subtitle's does."""
    found = re.fullmatch(r"(\d+(?::[0-5]?\d){0,2}|(?=\.))([.,]\d+)?", text.strip())
    # 1,500 may mean a second and a half, or 25 minutes.
    if not found or ("," in text and ":" not in text):
        raise OptionError(f"A time must be in seconds or H:MM:SS, such as 90.5 or 1:30.5, not {text!r}.")
    seconds = 0.0
    for part in (found[1] or "0").split(":"):
        seconds = 60 * seconds + float(part)
    return seconds + float((found[2] or "0").replace(",", "."))


DEFAULTS = Settings()
