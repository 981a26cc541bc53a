"""Finds the signer's square from where a clip's picture keeps moving.

Lengths are shares of the picture's shorter side, which is the side of the centre square, unless they say otherwise.
"""

import math
from collections.abc import Iterable
from itertools import combinations, pairwise
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from signrt.runtime.arrays import Pixels
from signrt.runtime.preprocess.crop import Framing, crop_box
from signrt.runtime.settings import Box

Mask = NDArray[np.bool_]
Counts = NDArray[np.int32]

THUMBNAIL_SIDE = 256  # Pixels along the longer side. Shrinking a picture averages its noise away.
MIN_PICTURE_SIDE = 64  # Pixels. A part of a smaller picture would show no fingers.
MIN_CHANGE = 9  # Grey levels. Sensor noise and compression change a thumbnail by less.
CURSOR_SIDE = 0.06  # A change of less area than a square with this side is a cursor or a clock.
REACH = 0.04  # How far from a change the next one may be, and still be the same movement.
CUT_AREA = 0.1  # A step is a cut if over this share of the picture changes...
CUT_RATIO = 3  # ...and over this many times as much as usual.
MIN_STEPS = 3  # A signer moves in at least this many of the steps from one picture to the next...
MIN_STEP_SHARE = 0.15  # ...and in at least this share of them.
MIN_COUNT_SHARE = 0.2  # A pixel keeps moving if it moves this often, compared with the busiest ones.
LIMB_GAP = 0.6  # Parts are one person if the gap between them is under this share of the larger part.
PANEL_FILL = 0.93  # Movement that fills this share of its rectangle is a whole picture, not a person's limbs.
PANEL_GROWTH = 1.05
# The torso and often the face stand still. The margin takes them in even if only one hand moves.
BODY_GROWTH = 1.35
BODY_MARGIN = 0.15
MIN_FILL = 0.5  # A signer whose square is this large fills the centre square well enough...
MIN_INSIDE = 0.9  # ...and is in it if this share of the movement is...
MIN_BOUNDS_INSIDE = 0.75  # ...and this share of its rectangle, which alone decides for a panel.
MAX_INSET = 0.6  # A signer whose own picture is smaller than this does not fill the centre square.
BORDER_SHARE = 0.7  # A row or a column is such a picture's border if this share of it is an edge.
MIN_BORDER_EDGE = 16  # The Sobel gradient of a step of about six grey levels.
MAX_OFFSET = 0.1  # A square that is nearer than this to the centre square is not worth moving to.
MIN_OTHER_SHARE = 0.1  # Someone who moves less than this, compared with the busiest person, is not named.
MIN_CENTRED_SHARE = 0.3  # A person in the centre who moves this much is preferred to the busiest.
MIN_EDGE = 40  # A Sobel gradient at which a shift of one pixel shows as a change.
CAMERA_EDGES = 0.9  # The camera moves if this share of the picture's edges do...
CAMERA_SPAN = 0.7  # ...over this share of its longer side.
CAMERA_PAIRS = 9  # How many steps are tried for a shift of the whole picture, which also shows that it moves.


class Mover(NamedTuple):
    """Something that keeps moving: its bounds in the thumbnail, its pixels' total count, and if it fills them."""

    bounds: Box
    movement: int
    is_panel: bool


def find_signer(bursts: Iterable[Iterable[Pixels]]) -> Framing:
    """Choose one square for a whole clip.

    Args:
        bursts: A bounded number of runs of RGB uint8 [height, width, 3] pictures, each a tenth of a second or a
            little more after the one before it.

    Returns:
        The signer's square. It is the centre square if that suits the signer, if nobody is found, or if the camera
        moves. It is None if there are no pictures.
    """
    height = width = 0
    changes: list[list[Mask]] = []
    pairs: list[tuple[Pixels, Pixels]] = []
    for burst in bursts:
        thumbnails = []
        for picture in burst:
            if not width:
                height, width = picture.shape[:2]
            if picture.shape[:2] != (height, width):  # No one rectangle suits a picture whose size changes.
                return Framing(crop_box("centre", width, height))
            thumbnails.append(_thumbnail(picture))
        pairs += pairwise(thumbnails)
        changes.append([_changed(*pair) for pair in pairwise(thumbnails)])
    if not width:
        return Framing()
    steps = [step for burst_changes in _without_cuts(changes) for step in _lasting(burst_changes)]
    if len(steps) < MIN_STEPS or min(width, height) < MIN_PICTURE_SIDE:
        return Framing(crop_box("centre", width, height))
    counts = _counts(steps)
    movers = [] if _camera_moves(counts, pairs) else _movers(counts, steps)
    return _choose(movers, counts, pairs[-1][1], width, height)


def _thumbnail(picture: Pixels) -> Pixels:
    height, width = picture.shape[:2]
    scale = THUMBNAIL_SIDE / max(width, height)
    columns = max(round(width * scale), 1)
    rows = max(round(height * scale), 1)
    # Averaging by a whole factor is several times as fast as by any other, and samples enough of the pixels.
    factor = 2 if scale > 1 / 4 else 4
    larger = cv2.resize(picture, (factor * columns, factor * rows))
    grey = cv2.resize(cv2.cvtColor(larger, cv2.COLOR_RGB2GRAY), (columns, rows), interpolation=cv2.INTER_AREA)
    return np.asarray(cv2.GaussianBlur(grey, (3, 3), 0))


def _changed(earlier: Pixels, later: Pixels) -> Mask:
    """The pixels that differ, without patches as small as a cursor."""
    changed = (cv2.absdiff(earlier, later) > MIN_CHANGE).astype(np.uint8)
    closed = cv2.morphologyEx(changed, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(closed)
    is_large = stats[:, cv2.CC_STAT_AREA] >= (CURSOR_SIDE * min(earlier.shape)) ** 2
    is_large[0] = False  # The first label is the background.
    return np.asarray(is_large.take(labels))


def _without_cuts(changes: list[list[Mask]]) -> list[list[Mask]]:
    """Each burst's steps, but for those in which far more changes than usual, as when slides fade or flick by."""
    areas = [area for burst in changes for mask in burst if (area := np.count_nonzero(mask))]
    usual = np.percentile(areas, 33) if areas else 0
    return [
        [mask for mask in burst if np.count_nonzero(mask) <= max(CUT_RATIO * usual, CUT_AREA * mask.size)]
        for burst in changes
    ]


def _lasting(changes: list[Mask]) -> list[Mask]:
    """Each step's changes that go on nearby in the step before or after. A new slide changes only once."""
    if len(changes) < 2:
        return []
    side = 2 * round(REACH * min(changes[0].shape)) + 1
    nearby = [cv2.dilate(mask.view(np.uint8), np.ones((side, side), np.uint8)) > 0 for mask in changes]
    nothing = np.zeros_like(changes[0])
    before = [nothing, *nearby[:-1]]
    after = [*nearby[1:], nothing]
    return [mask & (earlier | later) for mask, earlier, later in zip(changes, before, after, strict=True)]


def _counts(steps: list[Mask]) -> Counts:
    """In how many steps each pixel moved, or 0 for one that seldom did."""
    counts = np.zeros(steps[0].shape, np.int32)
    for step in steps:
        counts += step
    counts[counts < max(2, MIN_COUNT_SHARE * counts.max())] = 0
    return counts


def _camera_moves(counts: Counts, pairs: list[tuple[Pixels, Pixels]]) -> bool:
    """Whether movement that is too wide for one person is the whole scene's, given neighbouring thumbnails."""
    moving = (counts > 0).view(np.uint8)
    _, _, width, height = cv2.boundingRect(moving)
    if max(width, height) <= min(counts.shape):
        return False
    across, down = cv2.spatialGradient(pairs[-1][1])
    edges = np.abs(across) + np.abs(down) > MIN_EDGE
    if (
        max(width, height) > CAMERA_SPAN * THUMBNAIL_SIDE
        and moving[edges].sum() >= CAMERA_EDGES * edges.sum()
    ):
        return True
    tried = pairs[:: math.ceil(len(pairs) / CAMERA_PAIRS)]
    return sum(_is_shift(*pair) for pair in tried) > len(tried) / 3


def _is_shift(earlier: Pixels, later: Pixels) -> bool:
    """Whether moving the whole of one thumbnail explains most of its difference from the next."""
    (x, y), _ = cv2.phaseCorrelate(earlier.astype(np.float32), later.astype(np.float32))
    shift = np.array([[1, 0, x], [0, 1, y]])
    shifted = cv2.warpAffine(earlier, shift, earlier.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    before, after = (np.count_nonzero(cv2.absdiff(first, later) > MIN_CHANGE) for first in (earlier, shifted))
    return bool(after < before / 2)


def _movers(counts: Counts, steps: list[Mask]) -> list[Mover]:
    """The people in the picture, busiest first."""
    shorter = min(counts.shape)
    _, _, stats, _ = cv2.connectedComponentsWithStats((counts > 0).view(np.uint8))
    least_area = (CURSOR_SIDE * shorter) ** 2
    parts = [Box(*row[:4]) for row in stats[1:].tolist() if row[cv2.CC_STAT_AREA] >= least_area / 2]
    movers = []
    for bounds in _joined(parts, shorter):
        moving_steps = sum(np.count_nonzero(_within(step, bounds)) >= least_area for step in steps)
        if moving_steps >= max(MIN_STEPS, MIN_STEP_SHARE * len(steps)):
            inside = _within(counts, bounds)
            is_panel = bool(np.count_nonzero(inside) >= PANEL_FILL * inside.size)
            movers.append(Mover(bounds, int(inside.sum()), is_panel))
    movers.sort(key=lambda mover: -mover.movement)
    return [mover for mover in movers if mover.movement >= MIN_OTHER_SHARE * movers[0].movement]


def _joined(parts: list[Box], shorter: int) -> list[Box]:
    """The rectangles that are left once a person's head and hands have been put together."""
    for first, second in combinations(parts, 2):
        left = min(first.x, second.x)
        top = min(first.y, second.y)
        width = max(first.x + first.width, second.x + second.width) - left
        height = max(first.y + first.height, second.y + second.height) - top
        gap = max(width - first.width - second.width, height - first.height - second.height)
        largest = max(first.width, first.height, second.width, second.height)
        if gap < 0 or (gap < LIMB_GAP * largest and max(width, height) <= shorter):
            others = [part for part in parts if part not in (first, second)]
            return _joined([Box(left, top, width, height), *others], shorter)
    return parts


def _within(values: Mask | Counts, box: Box) -> Mask | Counts:
    return values[box.y : box.y + box.height, box.x : box.x + box.width]


def _choose(movers: list[Mover], counts: Counts, thumbnail: Pixels, width: int, height: int) -> Framing:
    centre = crop_box("centre", width, height)
    if not movers:
        return Framing(centre)
    squares = [_square_around(mover, width, height) for mover in movers]
    for mover, square in zip(movers, squares, strict=True):
        # Movement that is wider than any square cannot be inside one, but it can be centred.
        is_level = max(abs(a - b) for a, b in zip(square, centre, strict=True)) < MAX_OFFSET * centre.width
        is_busy = mover.movement >= MIN_CENTRED_SHARE * movers[0].movement
        fills = square.width >= MIN_FILL * centre.width and not _is_small_inset(mover.bounds, thumbnail)
        if is_busy and (is_level or (fills and _is_in_centre(mover, counts))):
            return Framing(centre, tuple(other for other in squares if other is not square))
    return Framing(squares[0], tuple(squares[1:]), is_moved=True)


def _is_in_centre(mover: Mover, counts: Counts) -> bool:
    in_centre = np.zeros(counts.shape, bool)
    _within(in_centre, crop_box("centre", counts.shape[1], counts.shape[0]))[:] = True
    # A busy hand may be inside while the head, which moves far less, is not.
    if _within(in_centre, mover.bounds).mean() < MIN_BOUNDS_INSIDE:
        return False
    return mover.is_panel or bool(
        _within(counts * in_centre, mover.bounds).sum() >= MIN_INSIDE * mover.movement
    )


def _is_small_inset(bounds: Box, thumbnail: Pixels) -> bool:
    """Whether straight borders enclose the movement closely. Without them it may be a larger person's hand."""
    across, down = (np.abs(gradient) > MIN_BORDER_EDGE for gradient in cv2.spatialGradient(thumbnail))
    columns = across[bounds.y : bounds.y + bounds.height].mean(axis=0) >= BORDER_SHARE
    rows = down[:, bounds.x : bounds.x + bounds.width].mean(axis=1) >= BORDER_SHARE
    width = _between_borders(columns, bounds.x, bounds.width)
    height = _between_borders(rows, bounds.y, bounds.height)
    return bool(max(width, height) < MAX_INSET * min(thumbnail.shape))


def _between_borders(is_border: Mask, start: int, length: int) -> int:
    """The distance between the nearest borders, or ends of the picture, on either side of a stretch."""
    borders = np.flatnonzero(is_border)
    overlap = length // 5  # Blurring, and a change of slide, spread the movement over its picture's border.
    before = borders[borders <= start + overlap].max(initial=0)
    after = borders[borders >= start + length - overlap].min(initial=len(is_border))
    return max(int(after - before), length)


def _square_around(mover: Mover, width: int, height: int) -> Box:
    """The signing space around some movement in the thumbnail, in the picture's pixels and inside it."""
    bounds = mover.bounds
    scale = max(width, height) / THUMBNAIL_SIDE
    shorter = min(width, height)
    extent = max(bounds.width, bounds.height) * scale
    grown = PANEL_GROWTH * extent if mover.is_panel else BODY_GROWTH * extent + BODY_MARGIN * shorter
    side = min(round(grown), shorter)
    x = round((bounds.x + bounds.width / 2) * scale - side / 2)
    y = round((bounds.y + bounds.height / 2) * scale - side / 2)
    return Box(min(max(x, 0), width - side), min(max(y, 0), height - side), side, side)
