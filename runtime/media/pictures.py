"""Picture files, and folders of them."""

import io
import re
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError
from signrt.runtime.settings import MAX_PIXELS, check_picture_size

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
    return sorted(sorted(path for path in visible if path.suffix.lower() in SUFFIXES), key=natural_order)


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


def read_picture(path: Path) -> Pixels:
    """A picture file as RGB uint8 [height, width, 3]."""
    return decode_picture(path.read_bytes(), str(path))
