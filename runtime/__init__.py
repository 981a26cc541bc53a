"""signrt's Python API: frames in, text out. Nothing here imports PyTorch."""

import os

from signrt.runtime.classifier import Classifier, SignStream
from signrt.runtime.errors import BackendError, InputError, SignrtError
from signrt.runtime.model.info import ModelInfo
from signrt.runtime.recognizer import Recognizer
from signrt.runtime.results import (
    Alternative,
    Guess,
    Letter,
    Prediction,
    Scores,
    Segment,
    Transcript,
    UnreadableSource,
)
from signrt.runtime.settings import Box, Settings
from signrt.runtime.stream import Stream, Timings
from signrt.runtime.text.elan import to_eaf
from signrt.runtime.text.spreadsheet import to_csv
from signrt.runtime.text.subtitles import to_srt, to_vtt

__all__ = [
    "Alternative",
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
    "Segment",
    "Settings",
    "SignStream",
    "SignrtError",
    "Stream",
    "Timings",
    "Transcript",
    "UnreadableSource",
    "to_csv",
    "to_eaf",
    "to_srt",
    "to_vtt",
]

# ONNX Runtime reports usage to Microsoft, from the moment it is imported, unless this is set.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
