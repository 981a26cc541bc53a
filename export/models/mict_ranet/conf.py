"""The author's conf.ini files, read as text and never evaluated."""

import configparser
import math
from dataclasses import dataclass
from pathlib import Path

from signrt.runtime.errors import InputError


@dataclass(frozen=True)
class Conf:
    """What a conf.ini states. Whatever it leaves out is None.

    Attributes:
        alphabet: The characters, in the order of the model's classes after the blank.
        size: The input's side in pixels.
        mean: What is subtracted from each colour, on a scale from 0 to 1.
        std: What each colour is then divided by.
        checkpoint: The model's file.
        dataset: A data set's list of clips.
        frames: The folder that holds those clips.
        boxes: The file that gives each clip's square.
    """

    alphabet: str | None = None
    size: int | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    checkpoint: Path | None = None
    dataset: Path | None = None
    frames: Path | None = None
    boxes: Path | None = None


def read_conf(path: Path) -> Conf:
    """Read a conf.ini. An InputError names the file and what is wrong with it."""
    parser = configparser.ConfigParser(interpolation=None)

    def channels(key: str) -> tuple[float, ...] | None:
        text = parser.get("IMAGE", key, fallback=None)
        if text is None:
            return None
        values = tuple(map(float, text.split(",")))
        if len(values) != 3 or not all(map(math.isfinite, values)) or (key == "img_std" and min(values) <= 0):
            raise ValueError(f"{key} must be three numbers, and a deviation positive, not {text!r}")
        return values

    def file(section: str, key: str) -> Path | None:
        # His programs resolve paths from the working folder.
        text = parser.get(section, key, fallback="")
        return Path(text) if text else None

    try:
        parser.read_string(path.read_text("utf-8-sig"), str(path))
        if not any(map(parser.has_section, ("LANG", "IMAGE", "MODEL", "DATA"))):
            raise ValueError("it has no [LANG], [IMAGE], [MODEL] or [DATA] section")
        return Conf(
            alphabet=parser.get("LANG", "chars", fallback=None),
            size=parser.getint("MODEL", "img_size", fallback=None),
            mean=channels("img_mean"),
            std=channels("img_std"),
            checkpoint=file("MODEL", "model_pth"),
            dataset=file("DATA", "csv") or file("DATA", "annots"),
            frames=file("DATA", "img_dir"),
            boxes=file("DATA", "lambda_x"),
        )
    except (configparser.Error, ValueError) as error:
        raise InputError(
            f"{path} cannot be used as a configuration: {' '.join(str(error).split())}"
        ) from error
