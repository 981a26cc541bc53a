"""Writes a recording as it happens, so that a crash loses only its last moments."""

import json
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from datetime import datetime
from fractions import Fraction
from itertools import count
from pathlib import Path
from typing import Any

import av
import numpy as np

from signrt.runtime import Letter, Recognizer, Settings
from signrt.runtime.arrays import Pixels
from signrt.runtime.loaded_model import LoadedModel
from signrt.runtime.media.recording import (
    BEFORE_FIRST_FRAME,
    DESCRIPTION_NAME,
    EDITS_NAME,
    FORMAT,
    SQUARES_NAME,
    TRANSCRIPT_NAME,
    VIDEO_NAME,
    Action,
)
from signrt.runtime.preprocess.crop import cropped, to_model_square
from signrt.runtime.text.editing import Key

MILLISECOND = Fraction(1, 1000)
ENCODING = {"crf": "10", "preset": "ultrafast", "tune": "zerolatency"}
LOSSLESS = {"qp": "0", "preset": "ultrafast", "tune": "zerolatency"}


def _new_folder(parent: Path) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    name = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    for number in count(1):
        folder = parent / (name if number == 1 else f"{name}_{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


class _VideoFile:
    """A Matroska file that can be read while it is being written. Its first picture decides its size."""

    def __init__(self, path: Path, first: Pixels, lossless: bool, files: ExitStack) -> None:
        height, width = first.shape[:2]
        options = {"cluster_time_limit": "500", "flush_packets": "1"}
        self._container = files.enter_context(av.open(str(path.absolute()), "w", options=options))
        self._stream: Any
        if lossless:
            self._stream = self._container.add_stream("libx264rgb", 30, LOSSLESS)
            self._stream.codec_context.pix_fmt = "rgb24"
        else:
            self._stream = self._container.add_stream("libx264", 30, ENCODING)
            self._stream.codec_context.pix_fmt = "yuv444p" if width % 2 or height % 2 else "yuv420p"
        self._stream.codec_context.width = width
        self._stream.codec_context.height = height
        self._stream.codec_context.time_base = MILLISECOND
        files.callback(lambda: self._container.mux(self._stream.encode()))

    def add(self, picture: Pixels, milliseconds: int) -> None:
        """Add an RGB uint8 picture [height, width, 3], with its timestamp."""
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
        frame.pts = milliseconds
        frame.time_base = MILLISECOND
        self._container.mux(self._stream.encode(frame))


class Recorder:
    """One recording: its description, its videos, and its letters and edits. Times count from its first frame.

    Args:
        parent: Where to make the recording's folder, which is named after the time.
        recognizer: The model, which the description names.
        settings: The settings that a replay must use.

    Attributes:
        folder: The new folder.
    """

    def __init__(self, parent: Path, recognizer: LoadedModel, settings: Settings) -> None:
        self.folder = _new_folder(parent)
        self._crop = settings.crop
        self._mirror = settings.mirror
        self._square_size: int | None = None
        lag = 0
        if isinstance(recognizer, Recognizer):
            # Compression changes a close reading, so the little that the model sees is also kept without loss.
            self._square_size = recognizer.info.input_size
            lag = recognizer.stream(settings).lag
        description = {
            **FORMAT.header,
            "settings": replace(settings, fps=0).to_dict(),  # The video holds just the frames that were read.
            "target_fps": settings.fps,
            "window": recognizer.window,
            "model": recognizer.info.source_sha256,
            "precision": recognizer.precision,
            "square_size": self._square_size,
        }
        (self.folder / DESCRIPTION_NAME).write_text(json.dumps(description, indent=1) + "\n", "utf-8")
        self._files = ExitStack()
        self._transcript = self._files.enter_context((self.folder / TRANSCRIPT_NAME).open("x", 1, "utf-8"))
        self._edits = self._files.enter_context((self.folder / EDITS_NAME).open("x", 1, "utf-8"))
        self._videos: dict[str, _VideoFile] = {}
        self._origin: float | None = None
        # The timestamps, in milliseconds, from the frame that was decoded last to the newest one.
        self._stamps = deque([round(1000 * BEFORE_FIRST_FRAME)], maxlen=lag + 1)
        self._is_fresh = True

    def add_frame(self, picture: Pixels, time: float) -> None:
        """Add an RGB uint8 picture [height, width, 3] that was taken at `time` seconds."""
        if self._origin is None:
            self._origin = time
        self._stamps.append(max(round(1000 * (time - self._origin)), self._stamps[-1] + 1))
        self._is_fresh = False
        self._film(VIDEO_NAME, picture, lossless=False)
        if self._square_size:
            # Mirroring can move the crop, but the flip itself is left to the replay.
            region = cropped(picture, self._crop, mirror=self._mirror)
            self._film(SQUARES_NAME, to_model_square(region, "none", self._square_size), lossless=True)

    def _film(self, name: str, picture: Pixels, lossless: bool) -> None:
        if name not in self._videos:
            self._videos[name] = _VideoFile(self.folder / name, picture, lossless, self._files)
        self._videos[name].add(picture, self._stamps[-1])

    def _since_start(self, time: float) -> float:
        return 0.0 if self._origin is None else round(time - self._origin, 3)

    def add_letters(self, letters: Sequence[Letter]) -> None:
        """Add a line to the transcript for each of these final letters."""
        for letter in letters:
            timed = replace(letter, start=self._since_start(letter.start), end=self._since_start(letter.end))
            line = {name: value for name, value in asdict(timed).items() if value is not None}
            self._transcript.write(json.dumps(line) + "\n")

    def add_key(self, key: Key) -> None:
        """Note an editing key that was pressed after the newest frame."""
        self._transcript.write(json.dumps({"key": key, "time": max(self._stamps[-1], 0) / 1000}) + "\n")
        self._add_edit(key, self._stamps[-1])

    def add_finish(self) -> None:
        """Note that the model read up to the newest frame and started afresh, if it had read anything."""
        if not self._is_fresh:
            self._is_fresh = True
            self._add_edit("finish", self._stamps[-1])

    def add_pause(self) -> None:
        """Note that the search started afresh, after the frame that the newest one let it decode."""
        self._add_edit("pause", self._stamps[0])

    def _add_edit(self, action: Action, stamp: int) -> None:
        self._edits.write(json.dumps({"action": action, "after": stamp / 1000}) + "\n")

    def close(self) -> None:
        """Write the end of the videos, and close the files."""
        self._files.close()
