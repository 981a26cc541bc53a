"""Picture files, folders of them, and PIL images."""

import io
import logging
import os
import re
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.settings import MAX_PIXELS, check_picture_size

log = logging.getLogger(__name__)
SUFFIXES = (".jpg", ".jpeg", ".png")

# Pillow warns from a size just above our own limit, which refuses such pictures anyway.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL")


def natural_order(path: Path) -> list[str | int]:
    """A sort key that puts frame2 before frame10."""
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def list_pictures(folder: Path) -> list[Path]:
    """A folder's JPEG and PNG files in natural order, without hidden ones."""
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    named = (path for path in visible if path.suffix.lower() in SUFFIXES)
    return sorted(sorted(path for path in named if not os.path.isdir(path)), key=natural_order)  # noqa: PTH112


def is_numbered(picture: Path) -> bool:
    """Whether the name has a number, which gives a frame its place in a clip."""
    return re.search(r"\d", picture.stem) is not None


def list_frames(folder: Path, quiet: bool = False) -> list[Path]:
    """The pictures that make up a folder's clip, in order. Among numbered ones, a cover is left out and logged.

    `quiet` leaves out the logging, for a caller that lists the folder a second time.

    Raises:
        InputError: The folder holds no frames.
    """
    pictures = list_pictures(folder)
    numbered = [path for path in pictures if is_numbered(path)]
    if not numbered and len(pictures) < 2:
        found = f", only {pictures[0].name}" if pictures else ""
        raise InputError(f"{folder} holds no JPEG or PNG frames{found}.")
    if len(numbered) < 2:
        return pictures
    if not quiet and (others := [path.name for path in pictures if not is_numbered(path)]):
        log.warning("Skipping pictures that are not numbered frames in %s: %s", folder, ", ".join(others))
    return numbered


def decode_picture(content: bytes, name: str, limit: int = MAX_PIXELS) -> Pixels:
    """RGB, turned as its EXIF orientation says. The size is checked before memory is spent on pixels."""
    try:
        size = Image.open(io.BytesIO(content), formats=("JPEG", "PNG")).size
    except Image.DecompressionBombError:
        raise InputError(f"{name} is too large; the limit is {limit:,} pixels.") from None
    except (OSError, ValueError):
        raise InputError(f"{name} is not a JPEG or PNG picture.") from None
    check_picture_size(*size, name, limit)
    picture = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR)
    if picture is None:
        raise InputError(f"{name} is damaged or cut short.")
    return np.asarray(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB))


def image_pixels(image: Image.Image) -> Pixels:
    """A PIL image of any mode as RGB uint8 [height, width, 3], turned as its EXIF orientation says."""
    check_picture_size(*image.size, "The image")
    try:
        upright = ImageOps.exif_transpose(image) or image
        return np.asarray(_in_eight_bits(upright).convert("RGB"))
    except (OSError, ValueError) as error:
        raise InputError(f"The {image.mode} image is damaged, cut short or closed: {error}.") from error


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """The image in a mode that Pillow converts to RGB without clipping it, warning or refusing."""
    if image.mode in ("La", "P"):
        return image.convert("LA" if image.mode == "La" else "RGBA")
    if image.mode[0] not in "IF":
        return image
    levels = np.nan_to_num(np.asarray(image, np.float32))
    # Modes I and F state no range, so their values must tell it.
    if image.mode.startswith("I;16") or levels.max() > 255:
        levels = levels // 256
    elif image.mode == "F" and levels.max() <= 1:
        levels = levels * 255
    return Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))


def read_picture(path: Path) -> Pixels:
    """A picture file as RGB uint8 [height, width, 3]."""
    return decode_picture(path.read_bytes(), str(path))
