"""Reads the fingerspelling in a video with only ONNX Runtime, OpenCV and NumPy. See docs/graphs.md.

Usage: python read_video.py BUNDLE VIDEO, where `signrt export --whole-clip` wrote BUNDLE.
"""

import json
import sys
from collections.abc import Iterator
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime
from numpy.typing import NDArray

Array = NDArray[Any]
PIECE = 64  # Frames for each run of the backbone, which bounds its memory.


def open_graph(bundle: Path, role: str) -> Any:
    """An ONNX Runtime session for the bundle's FP32 graph of this role."""
    for graph in json.loads((bundle / "manifest.json").read_bytes())["graphs"]:
        if graph["role"] == role and graph["precision"] == "fp32":
            return onnxruntime.InferenceSession(bundle / graph["file"], providers=["CPUExecutionProvider"])
    sys.exit(f"{bundle} has no FP32 {role} graph. Add it with `signrt export --whole-clip`.")


def read_squares(video: str, size: int) -> Iterator[Array]:
    """Each frame's centre square, as RGB [size, size, 3], at no more than about 30 frames a second."""
    capture = cv2.VideoCapture(video)
    stride = max(round(capture.get(cv2.CAP_PROP_FPS) / 30), 1)
    while (picture := capture.read()[1]) is not None:
        height, width = picture.shape[:2]
        side = min(height, width)
        square = picture[(height - side) // 2 :, (width - side) // 2 :][:side, :side]
        yield cv2.cvtColor(cv2.resize(square, (size, size)), cv2.COLOR_BGR2RGB)
        for _ in range(stride - 1):
            capture.grab()


def motion_priors(frames: Array) -> Iterator[Array]:
    """For each frame, where the picture moves: float32 [1, cells], from 0 to 255."""
    half = frames.shape[1] // 2
    greys = [cv2.resize(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY), (half, half)) for frame in frames]
    still: Array = np.zeros((half, half), np.float32)
    motions = [still]
    no_first_guess: Any = None
    for before, after in pairwise(greys):
        if np.square(after - before).mean() <= 1:  # This wraps in uint8, as it did in training.
            motions.append(motions[-1])
            continue
        flow = cv2.calcOpticalFlowFarneback(before, after, no_first_guess, 0.5, 3, 15, 3, 5, 1.2, 0)
        speed = np.linalg.norm(flow, axis=2)
        motions.append((speed - speed.min()) / (np.ptp(speed) or 1))
    padded = [still, *motions, still]
    for number in range(len(frames)):
        average = (np.mean(padded[number : number + 3], axis=0) * 255).astype(np.uint8)
        yield cv2.resize(average, (half // 8, half // 8)).reshape(1, -1).astype(np.float32)


def frame_features(backbone: Any, frames: Array, look_ahead: int) -> Iterator[Array]:
    """Each frame's features. A piece with `look_ahead` more frames on each side gives the whole clip's result."""
    for start in range(0, len(frames), PIECE):
        first = max(start - look_ahead, 0)
        (features,) = backbone.run(["features"], {"frames": frames[first : start + PIECE + look_ahead]})
        yield from features[start - first :][:PIECE]


def read(bundle: Path, video: str) -> str:
    """The letters in the video."""
    backbone = open_graph(bundle, "whole-clip")
    step = open_graph(bundle, "step")
    facts = backbone.get_modelmeta().custom_metadata_map
    frames = np.array(list(read_squares(video, int(facts["input_size"]))))
    if not len(frames):
        sys.exit(f"OpenCV cannot read {video}.")
    memory = np.zeros((1, *step.get_inputs()[2].shape[1:]), np.float32)
    likeliest = []
    all_features = frame_features(backbone, frames, int(facts["look_ahead"]))
    for features, prior in zip(all_features, motion_priors(frames), strict=True):
        inputs = {"features": features[None], "prior": prior, "memory": memory}
        probabilities, memory = step.run(["probabilities", "next_memory"], inputs)
        likeliest.append(probabilities.argmax())
    classes = json.loads(facts["classes"])  # The first is the blank, "".
    return "".join(classes[number] for number, _ in groupby(likeliest))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print(read(Path(sys.argv[1]), sys.argv[2]))
