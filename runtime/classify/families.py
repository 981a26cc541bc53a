"""What sets each family of classifiers apart at run time. Its sizes and classes come from its file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from signrt.runtime.backends.contract import Pixels
from signrt.runtime.classify import preparation
from signrt.runtime.classify.preparation import Positions, Shape, Values
from signrt.runtime.errors import InputError
from signrt.runtime.settings import Crop, Settings
from signrt.runtime.signature import SPELLER

BACKSPACE = "\b"


@dataclass(frozen=True)
class Family:
    name: str
    prepare: Callable[[Pixels, Shape, Settings], Values] | None  # None stands for MediaPipe's keypoints.
    sample: Callable[[int, int], Positions] = preparation.evenly_spaced
    crop: Crop = "none"
    live_crop: Crop = "none"
    live_fps: float = 15
    gpu_precision: str = "fp16"
    sure: float = 0.5  # Over this probability the top class is the answer,
    maybe: float = 0.0  # and over this one it is "maybe" the answer.
    hold: int = 1  # Predictions in a row before a sign enters the caption.
    spells: bool = False  # Whether one-letter classes join into words.
    captions: Mapping[str, str] = field(default_factory=dict)  # For classes that do not stand for their name.


# A ReLU LSTM's state has no bound, and unscaled pixels are summed over 150,000 inputs: both can overflow FP16.
KEYPOINTS = Family("keypoints", None, gpu_precision="fp32", sure=0.4, maybe=0.4)
GLOVES = Family(
    "gloves", preparation.glove_brightness, preparation.whole_steps, live_fps=3, gpu_precision="fp32"
)
GESTURES = Family(
    "gestures",
    preparation.imagenet_normalised,
    preparation.blended,
    live_fps=12,  # The rate of Jester's clips.
    captions={"no gesture": "", "doing other things": ""},
)
ALPHABET = Family(
    "alphabet",
    preparation.standardised,
    crop="centre",
    live_crop="corner",
    maybe=0.2,
    hold=3,
    spells=True,
    captions={"space": " ", "del": BACKSPACE, "nothing": ""},
)
FAMILIES = {family.name: family for family in (KEYPOINTS, GESTURES, ALPHABET, GLOVES)}


def find_family(name: str) -> Family:
    if name == SPELLER:
        raise InputError("This model is MiCT-RANet, which spells. Use `signrt transcribe`, or Recognizer.")
    if name not in FAMILIES:
        raise InputError(f"This signrt does not know the model family {name!r}. Upgrade signrt.")
    return FAMILIES[name]


def require_speller(family: str) -> None:
    if family != SPELLER:
        raise InputError("This model names signs, and does not spell. Use `signrt classify`, or Classifier.")


def gpu_precision(family: str) -> str:
    return "fp16" if family == SPELLER else find_family(family).gpu_precision
