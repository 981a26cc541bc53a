"""Frames to text. Nothing here imports PyTorch."""

import os

from signrt.runtime.classify.classifier import Classifier
from signrt.runtime.classify.prediction import Prediction
from signrt.runtime.errors import SignrtError
from signrt.runtime.recognizer import Recognizer
from signrt.runtime.settings import Box, Settings
from signrt.runtime.stream import Stream
from signrt.runtime.transcript import Letter, Transcript

__all__ = [
    "Box",
    "Classifier",
    "Letter",
    "Prediction",
    "Recognizer",
    "Settings",
    "SignrtError",
    "Stream",
    "Transcript",
]

# ONNX Runtime reports usage to Microsoft, from the moment it is imported, unless this is set.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
