"""The table of model families."""

from signrt.runtime.errors import InputError
from signrt.runtime.model.family import BACKSPACE, ClassifierFamily, Family, SpellerFamily
from signrt.runtime.preprocess import classifier_inputs
from signrt.runtime.settings import Settings

# Its live settings are what the author advises for a webcam.
MICT_RANET = SpellerFamily(name="mict-ranet", live_settings=Settings(fps=15, flow_span=5))
KEYPOINTS = ClassifierFamily(
    name="keypoints",
    prepare=None,
    gpu_precision="fp32",  # A ReLU LSTM's state has no bound, so it can overflow FP16.
    sure=0.4,
    maybe=0.4,
)
GESTURES = ClassifierFamily(
    name="gestures",
    prepare=classifier_inputs.imagenet_normalised,
    sample=classifier_inputs.blended,
    live_settings=Settings(fps=12, crop="none"),  # The rate of Jester's clips.
    captions={"no gesture": "", "doing other things": ""},
)
ALPHABET = ClassifierFamily(
    name="alphabet",
    prepare=classifier_inputs.standardised,
    crop="centre",
    live_settings=Settings(fps=15, crop="corner"),
    maybe=0.2,
    hold=3,
    spells=True,
    captions={"space": " ", "del": BACKSPACE, "nothing": ""},
)
GLOVES = ClassifierFamily(
    name="gloves",
    prepare=classifier_inputs.glove_brightness,
    sample=classifier_inputs.whole_steps,
    gpu_precision="fp32",  # Unscaled pixels are summed over 150,000 inputs, which can overflow FP16.
    live_settings=Settings(fps=3, crop="none"),
    setting_names=("crop", "mirror", "hues"),
)
FAMILIES: dict[str, Family] = {
    family.name: family for family in (MICT_RANET, KEYPOINTS, GESTURES, ALPHABET, GLOVES)
}


def register_family(family: Family) -> None:
    """Let the runtime open the bundles of one more family."""
    FAMILIES[family.name] = family


def find_family(name: str) -> Family:
    """The family that a manifest names."""
    if name not in FAMILIES:
        raise InputError(f"This signrt does not know the model family {name!r}. Upgrade signrt.")
    return FAMILIES[name]
