"""What a checkpoint's tensors do not tell: its alphabet, input size and normalisation."""

import re
from dataclasses import dataclass
from pathlib import Path

from signrt.export.models.mict_ranet.conf import Conf, read_conf
from signrt.runtime.errors import InputError, OptionError
from signrt.runtime.preprocess.classifier_inputs import IMAGENET_MEAN, IMAGENET_STD

ALPHABET = "' &.@acbedgfihkjmlonqpsrutwvyxz"
DEFAULT_SIZE = 224
MIN_SIZE = 32
MAX_SIZE = 1024


@dataclass(frozen=True)
class Recipe:
    """A model's input size, alphabet and normalisation. The fields mean what they do in `Conf`."""

    size: int = DEFAULT_SIZE
    alphabet: str = ALPHABET
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD

    def __post_init__(self) -> None:
        if self.size % 16 or not MIN_SIZE <= self.size <= MAX_SIZE:
            raise OptionError(
                f"The input size must be a multiple of 16 from {MIN_SIZE} to {MAX_SIZE}, not {self.size}."
            )


def size_in_name(checkpoint: Path) -> int | None:
    """The published files end in _224p or _256p, and nothing inside them gives the size."""
    match = re.search(r"_(\d{3})p(?![a-z0-9])", checkpoint.name, re.IGNORECASE)
    return int(match[1]) if match else None


def choose_recipe(checkpoint: Path, size: int | None, conf_path: Path | None) -> tuple[Recipe, bool]:
    """The recipe, and whether anything stated its size. `size` wins over the file's name and the conf.ini."""
    conf = Conf() if conf_path is None else read_conf(conf_path)
    named = size_in_name(checkpoint)
    if size is None and named and conf.size and named != conf.size:
        raise InputError(
            f"{checkpoint.name} is named for {named} px, but {conf_path} says {conf.size}. "
            "Choose with --size; the published 256p checkpoint needs --size 256."
        )
    stated = size if size is not None else named or conf.size
    usual = Recipe()
    recipe = Recipe(
        usual.size if stated is None else stated,
        conf.alphabet or usual.alphabet,
        conf.mean or usual.mean,
        conf.std or usual.std,
    )
    return recipe, stated is not None
