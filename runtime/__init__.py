"""signrt's Python API: frames in, text out. Nothing here imports PyTorch."""

import os

from signrt.runtime.classifier import Classifier, SignStream
from signrt.runtime.errors import BackendError, InputError, SignrtError
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.recognizer import Recognizer
from signrt.runtime.results import Guess, Letter, Prediction, Scores, Transcript, UnreadableSource
from signrt.runtime.settings import Box, Settings
from signrt.runtime.stream import Stream, Timings

__all__ = [
    "BackendError",
    "Box",
    "Classifier",
    "Guess",
    "InputError",
    "Letter",
    "ModelInfo",
    "Prediction",
    "Recognizer",
    "Scores",
    "Settings",
    "SignStream",
    "SignrtError",
    "Stream",
    "Timings",
    "Transcript",
    "UnreadableSource",
]

# ONNX Runtime reports usage to Microsoft, from the moment it is imported, unless this is set.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
