"""What a checkpoint's tensors do not tell: its alphabet, input size and normalisation."""

import configparser
import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

from signrt.runtime.errors import InputError

ALPHABET = "' &.@acbedgfihkjmlonqpsrutwvyxz"
DEFAULT_SIZE = 224
MIN_SIZE, MAX_SIZE = 32, 1024


@dataclass(frozen=True)
class Recipe:
    size: int = DEFAULT_SIZE
    alphabet: str = ALPHABET
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    def __post_init__(self) -> None:
        if self.size % 16 or not MIN_SIZE <= self.size <= MAX_SIZE:
            raise InputError(
                f"The input size must be a multiple of 16 from {MIN_SIZE} to {MAX_SIZE}, not {self.size}."
            )


def size_in_name(checkpoint: Path) -> int | None:
    """The published files end in _224p or _256p, and nothing inside them gives the size."""
    match = re.search(r"_(\d{3})p(?![a-z0-9])", checkpoint.name, re.IGNORECASE)
    return int(match[1]) if match else None


def choose_recipe(checkpoint: Path, size: int | None, conf: Path | None) -> tuple[Recipe, bool]:
    """The recipe, and whether anything stated its size."""
    fields = {} if conf is None else _read_conf(conf)
    named = size_in_name(checkpoint)
    configured = fields.pop("size", None)
    if size is None and named and configured and named != configured:
        raise InputError(
            f"{checkpoint.name} is named for {named} px, but {conf} says {configured}. "
            f"Choose with --size; the published 256p checkpoint needs --size 256."
        )
    stated = size if size is not None else named or configured
    recipe = replace(Recipe(), size=DEFAULT_SIZE if stated is None else stated, **fields)  # type: ignore[arg-type]
    return recipe, stated is not None


def _read_conf(path: Path) -> dict[str, object]:
    parser = configparser.ConfigParser(interpolation=None)
    fields: dict[str, object] = {}
    try:
        parser.read_string(path.read_text("utf-8-sig"), str(path))
        if not any(map(parser.has_section, ("LANG", "IMAGE", "MODEL"))):
            raise ValueError("it has no [LANG], [IMAGE] or [MODEL] section")
        if parser.has_option("LANG", "chars"):
            fields["alphabet"] = parser.get("LANG", "chars")
        if parser.has_option("MODEL", "img_size"):
            fields["size"] = parser.getint("MODEL", "img_size")
        for name in ("mean", "std"):
            if text := parser.get("IMAGE", f"img_{name}", fallback=""):
                values = tuple(map(float, text.split(",")))
                if (
                    len(values) != 3
                    or not all(map(math.isfinite, values))
                    or (name == "std" and min(values) <= 0)
                ):
                    raise ValueError(f"img_{name} must be three numbers, not {text!r}")
                fields[name] = values
    except (configparser.Error, ValueError) as error:
        raise InputError(
            f"{path} cannot be used as a configuration: {' '.join(str(error).split())}"
        ) from error
    return fields
