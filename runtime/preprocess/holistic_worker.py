"""Runs under MediaPipe's own Python, which has no signrt: pictures on standard input, keypoints out."""

import importlib
import os
import struct
import sys
from importlib import metadata
from typing import Any

import numpy as np

VERSION = "0.10.21"  # Later ones drop Holistic's bundled models, or send usage data.
HEADER = struct.Struct("<II?")  # Height, width, and whether a new clip begins.
PARTS = (("pose", 33, 4), ("face", 468, 3), ("left_hand", 21, 3), ("right_hand", 21, 3))


def keypoints(result: Any) -> bytes:
    """One Holistic result as 1,662 floats, with zeros for a part that was not found."""
    parts = []
    for name, points, values in PARTS:
        found = getattr(result, f"{name}_landmarks")
        rows = [(p.x, p.y, p.z, p.visibility)[:values] for p in found.landmark] if found else None
        parts.append(np.array(rows or np.zeros((points, values)), "<f4").tobytes())
    return b"".join(parts)


def main() -> None:
    """Answer each picture on standard input with its keypoints, until the input ends."""
    if (version := metadata.version("mediapipe")) != VERSION:
        sys.exit(f"it has MediaPipe {version}, and signrt runs only {VERSION}, which sends no usage data")
    pictures = sys.stdin.buffer
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must stay out of the replies.
    with importlib.import_module("mediapipe").solutions.holistic.Holistic() as holistic:
        is_used = False
        while header := pictures.read(HEADER.size):
            height, width, begins_clip = HEADER.unpack(header)
            picture = np.frombuffer(pictures.read(height * width * 3), np.uint8).reshape(height, width, 3)
            if begins_clip and is_used:
                holistic.reset()
            is_used = True
            replies.write(keypoints(holistic.process(picture)))
            replies.flush()


if __name__ == "__main__":
    main()
