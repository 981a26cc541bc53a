"""Seeded recordings in which a signer stands somewhere over slides, and the geometry that judges a square."""

from typing import NamedTuple

import cv2
import numpy as np

from signrt.runtime import Box
from signrt.runtime.preprocess.crop import crop_box
from tests.helpers.support import write_video

RATE = 8
FRAMES = 20
SHAPES = [(384, 216), (384, 216), (320, 240), (216, 384)]


class Layout(NamedTuple):
    frames: list
    signer: Box  # The signer's own picture.
    needed: Box  # The part of it that the model must see.
    is_centred: bool

    def is_found_by(self, box):
        """The square holds 90% of what is needed, and the signer's picture is at least half as wide as it."""
        if self.is_centred:
            return box == crop_box("centre", *self.frames[0].shape[1::-1])
        x, y, width, height = self.needed
        across = min(x + width, box.x + box.width) - max(x, box.x)
        down = min(y + height, box.y + box.height) - max(y, box.y)
        return across > 0 and across * down >= 0.9 * width * height and box.width <= 2 * self.signer.width


def colour(rng, low=0, high=256):
    return rng.integers(low, high, 3).tolist()


def slide(rng, width, height):
    picture = np.full((height, width, 3), colour(rng), np.uint8)
    for y in range(20, height, 22):
        text = "".join(rng.choice(list("abcdefgh "), 24))
        cv2.putText(picture, text, (10, y), cv2.FONT_HERSHEY_SIMPLEX, 0.5, colour(rng), 1, cv2.LINE_AA)
    return picture


def drawn_signer(rng, count=FRAMES):
    """A figure before a still room. Its head sways, and one hand spells or both sign."""
    room = cv2.resize(rng.integers(20, 120, (6, 6, 3), np.uint8), (200, 200), interpolation=cv2.INTER_CUBIC)
    skin = colour(rng, 140, 230)
    shirt = colour(rng, 0, 110)
    sides = [-1, 1][: rng.integers(1, 3)]
    reach = rng.uniform(8, 22)
    frames = []
    for _ in range(count):
        picture = room.copy()
        cv2.rectangle(picture, (65, 90), (135, 200), shirt, -1)
        cv2.ellipse(picture, (100 + int(rng.integers(-2, 3)), 58), (20, 27), 0, 0, 360, skin, -1)
        for side in sides:
            hand = np.array([100 + 42 * side, 100]) + rng.uniform(-reach, reach, 2)
            wrist = tuple(hand.astype(int).tolist())
            cv2.line(picture, (100 + 48 * side, 170), wrist, skin, 12)
            cv2.circle(picture, wrist, 11, skin, -1)
            for angle in rng.uniform(-2.6, -0.5, 4):
                tip = hand + rng.uniform(12, 28) * np.array([np.cos(angle), np.sin(angle)])
                cv2.line(picture, wrist, tuple(tip.astype(int).tolist()), skin, 4)
        frames.append(picture)
    # The face and the hands' usual places, as left, top, right and bottom in shares of the side.
    return frames, (0.18, 0.18, 0.82 if len(sides) == 2 else 0.6, 0.65)


def paste(picture, signer, box):
    small = cv2.resize(signer, (box.width, box.height), interpolation=cv2.INTER_AREA)
    picture[box.y : box.y + box.height, box.x : box.x + box.width] = small


def layout(seed, footage=None):
    """`footage` is square frames of a real signer, to use instead of a drawn one."""
    rng = np.random.default_rng(seed)
    width, height = SHAPES[rng.integers(len(SHAPES))]
    signer, (left, top, right, bottom) = (
        drawn_signer(rng) if footage is None else (footage, (0.15, 0.1, 0.7, 0.95))
    )
    is_centred = rng.random() < 0.25
    shorter = min(width, height)
    bar = int(0.1 * height) if rng.random() < 0.3 else 0
    side = min(
        int(shorter * (rng.uniform(0.8, 1) if is_centred else rng.uniform(0.28, 0.9))), height - 2 * bar
    )
    x = (width - side) // 2 if is_centred else int(rng.integers(width - side + 1))
    y = (height - side) // 2 if is_centred else int(rng.integers(bar, height - bar - side + 1))
    box = Box(x, y, side, side)
    changes = set(rng.choice(FRAMES, rng.integers(4)).tolist())
    cursor = rng.uniform(0, (width, height)) if rng.random() < 0.6 else None
    noise = rng.uniform(0, 6) * rng.standard_normal((height + FRAMES * 3, width, 1), np.float32)
    noise = np.repeat(noise.astype(np.int16), 3, axis=2)
    background = slide(rng, width, height)
    frames = []
    for index in range(FRAMES):
        if index in changes:
            background = slide(rng, width, height)
        picture = background.copy()
        if cursor is not None:
            cursor = np.clip(cursor + rng.normal(0, 8, 2), 0, (width, height))
            cv2.fillPoly(
                picture, [(cursor + np.array([(0, 0), (0, 7), (4, 5)])).astype(np.int32)], (255,) * 3
            )
        picture[:bar] = picture[height - bar :] = 0
        paste(picture, signer[index], box)
        frames.append(cv2.add(picture, noise[3 * index :][:height], dtype=cv2.CV_8U))
    needed = Box(x + left * side, y + top * side, (right - left) * side, (bottom - top) * side)
    return Layout(frames, box, needed, is_centred)


def write_layout(path, frames, quality=26, rate=RATE, **options):
    return write_video(
        path, frames, "libx264", "yuv420p", rate, crf=str(quality), preset="ultrafast", **options
    )
