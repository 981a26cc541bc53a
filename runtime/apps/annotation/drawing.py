"""Draws the square, the attention and the letters on a picture. Every size follows from the picture's."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from signrt.runtime.arrays import Pixels
from signrt.runtime.results import Segment
from signrt.runtime.settings import Box
from signrt.runtime.text.subtitles import LINGER

MIN_SIDE = 240  # A smaller picture has no room for legible text.
# Hardware decoders commonly stop at H.264's level 5.2.
MAX_SIDE = 4096
MAX_AREA = 4096 * 2304
SQUARE_COLOUR = (125, 177, 255)
GLOW_COLOUR = (0, 255, 80)  # A warm colour would be lost on skin.
GLOW_OPACITY = 0.6
# These are shares of the picture's shorter side.
LINE_WIDTH = 1 / 160
TEXT_SIZE = 1 / 11
MARGIN = 1 / 30
MAX_LETTERS_SHOWN = 60


class Canvas:
    """The output's pictures, which all have one size, with even sides as H.264 needs.

    Args:
        width: The width of the video's first picture, as a player shows it.
        height: Its height.

    Attributes:
        width: The output's width.
        height: The output's height.
    """

    def __init__(self, width: int, height: int) -> None:
        enlarged = max(MIN_SIDE / min(width, height), 1)
        scale = min(enlarged, MAX_SIDE / max(width, height), math.sqrt(MAX_AREA / (width * height)))
        self._inner_width = max(round(width * scale), 1)
        self._inner_height = max(round(height * scale), 1)
        self.width = self._inner_width + self._inner_width % 2
        self.height = self._inner_height + self._inner_height % 2

    def fit(self, picture: Pixels, box: Box) -> tuple[Pixels, Box]:
        """A new RGB picture of the canvas's size, and where `box`, in the pixels of `picture`, lies in it."""
        height, width = picture.shape[:2]
        scale = min(self._inner_width / width, self._inner_height / height)
        if scale != 1:
            size = (max(round(width * scale), 1), max(round(height * scale), 1))
            method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
            picture = np.asarray(cv2.resize(picture, size, interpolation=method))
        below = self.height - picture.shape[0]
        beside = self.width - picture.shape[1]
        # An odd side repeats its last pixel. A picture whose shape changed midway gets black bars.
        border = cv2.BORDER_REPLICATE if max(below, beside) <= 1 else cv2.BORDER_CONSTANT
        fitted: Pixels = np.asarray(cv2.copyMakeBorder(picture, 0, below, 0, beside, border, value=(0, 0, 0)))
        x, y, box_width, box_height = (round(value * scale) for value in box)
        return fitted, Box(x, y, max(box_width, 1), max(box_height, 1))


def draw_square(picture: Pixels, box: Box, levels: Pixels) -> None:
    """Outline the part of `box` that is in the picture, and spread the attention map, `levels`, over the box."""
    height, width = picture.shape[:2]
    left = max(box.x, 0)
    top = max(box.y, 0)
    region = picture[top : max(box.y + box.height, 0), left : max(box.x + box.width, 0)]
    if not region.size:
        return
    # This maps each pixel of the region to a place on the map, where a cell's centre is a whole number.
    step_x = levels.shape[1] / box.width
    step_y = levels.shape[0] / box.height
    to_map = np.array(
        [[step_x, 0, (left - box.x + 0.5) * step_x - 0.5], [0, step_y, (top - box.y + 0.5) * step_y - 0.5]]
    )
    opacity = cv2.warpAffine(
        levels * np.float32(GLOW_OPACITY / 255),
        to_map,
        (region.shape[1], region.shape[0]),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    region[:] = cv2.blendLinear(_glow(*region.shape[:2]), region, opacity, 1 - opacity)
    line = max(round(LINE_WIDTH * min(width, height)), 2)
    for edge in (region[:line], region[-line:], region[:, :line], region[:, -line:]):
        edge[:] = SQUARE_COLOUR


@lru_cache(maxsize=1)
def _glow(height: int, width: int) -> Pixels:
    return np.full((height, width, 3), GLOW_COLOUR, np.uint8)


class Captions:
    """Spells out each segment, a letter at a time, on a black label.

    Args:
        segments: A transcript's segments.
        canvas: Gives the size of the pictures.
    """

    def __init__(self, segments: Sequence[Segment], canvas: Canvas) -> None:
        side = min(canvas.width, canvas.height)
        self._segments = segments
        self._text_size = max(round(TEXT_SIZE * side), 1)
        self._font = ImageFont.load_default(self._text_size)
        self._margin = round(MARGIN * side)
        self._padding = math.ceil(self._text_size / 4)
        self._room = canvas.width - 2 * self._margin
        self._label = lru_cache(maxsize=1)(self._render)

    def text_at(self, time: float) -> tuple[str, str]:
        """The letters of the current segment that have begun by `time` seconds, and all its letters."""
        begun = bisect_right(self._segments, time, key=lambda segment: segment.start)
        if not begun or time >= self._segments[begun - 1].end + LINGER:
            return "", ""
        letters = self._segments[begun - 1].letters
        whole = "".join(" " if letter.char.isspace() else letter.char for letter in letters)
        return whole[: bisect_right(letters, time, key=lambda letter: letter.start)], whole

    def draw(self, picture: Pixels, box: Box, time: float) -> None:
        """Put the label for `time` seconds at the bottom of the picture, or at the top if `box` is low in it."""
        shown, whole = self.text_at(time)
        if not shown:
            return
        label, whole_width = self._label(shown[-MAX_LETTERS_SHOWN:], whole[-MAX_LETTERS_SHOWN:])
        height, width = picture.shape[:2]
        # The label is placed for the whole segment, so that the letters stay still as it grows.
        left = max((width - max(whole_width, label.shape[1])) // 2, 0)
        is_low = box.y - (height - box.y - box.height) > label.shape[0]
        top = self._margin if is_low else max(height - self._margin - label.shape[0], 0)
        region = picture[top : top + label.shape[0], left : left + label.shape[1]]
        region[:] = label[: region.shape[0], : region.shape[1]]

    def _width(self, text: str) -> int:
        return math.ceil(self._font.getlength(text)) + 2 * self._padding

    def _render(self, shown: str, whole: str) -> tuple[Pixels, int]:
        """The label of the latest letters that fit, and the width that it will grow to."""
        while len(shown) > 1 and self._width(shown) > self._room:
            shown = shown[1:]
        label = Image.new("RGB", (self._width(shown), self._text_size + 2 * self._padding))
        baseline = self._padding + round(0.75 * self._text_size)
        ImageDraw.Draw(label).text((self._padding, baseline), shown, "white", self._font, anchor="ls")
        return np.asarray(label), min(self._width(whole), self._room)
