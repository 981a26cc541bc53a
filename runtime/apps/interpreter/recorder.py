"""Writes a recording as it happens, so that a crash loses only its last moments."""

import json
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

from signrt.runtime import Letter, Settings
from signrt.runtime.arrays import Pixels
from signrt.runtime.loaded_model import LoadedModel
from signrt.runtime.media.recording import DESCRIPTION_NAME, FORMAT, VIDEO_NAME

MILLISECOND = Fraction(1, 1000)
ENCODING = {"crf": "10", "preset": "ultrafast", "tune": "zerolatency"}


def _new_folder(parent: Path) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    name = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    for number in count(1):
        folder = parent / (name if number == 1 else f"{name}_{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


class Recorder:
    """One recording: its description, its video, and its letters and keys. Times count from its first frame.

    Args:
        parent: Where to make the recording's folder, which is named after the time.
        recognizer: The model, which the description names.
        settings: The settings that a replay must use.

    Attributes:
        folder: The new folder.
    """

    def __init__(self, parent: Path, recognizer: LoadedModel, settings: Settings) -> None:
        self.folder = _new_folder(parent)
        description = {
            **FORMAT.header,
            "settings": replace(settings, fps=0).to_dict(),  # The video holds just the frames that were read.
            "target_fps": settings.fps,
            "window": recognizer.window,
            "model": recognizer.info.source_sha256,
            "precision": recognizer.precision,
        }
        (self.folder / DESCRIPTION_NAME).write_text(json.dumps(description, indent=1) + "\n", "utf-8")
        self._files = ExitStack()
        self._events = self._files.enter_context((self.folder / "transcript.jsonl").open("x", 1, "utf-8"))
        self._video: Any = None
        self._origin: float | None = None
        self._last_stamp = -1

    def add_frame(self, picture: Pixels, time: float) -> None:
        """Add an RGB uint8 picture [height, width, 3] that was taken at `time` seconds."""
        if self._origin is None:
            self._origin = time
            self._video = self._open_video(*picture.shape[:2])
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
        self._last_stamp = max(round(1000 * (time - self._origin)), self._last_stamp + 1)
        frame.pts = self._last_stamp
        frame.time_base = MILLISECOND
        self._video.container.mux(self._video.encode(frame))

    def _open_video(self, height: int, width: int) -> Any:
        path = str((self.folder / VIDEO_NAME).absolute())
        options = {"cluster_time_limit": "500", "flush_packets": "1"}
        container = self._files.enter_context(av.open(path, "w", options=options))
        video: Any = container.add_stream("libx264", 30, ENCODING)
        video.codec_context.width = width
        video.codec_context.height = height
        video.codec_context.pix_fmt = "yuv444p" if width % 2 or height % 2 else "yuv420p"
        video.codec_context.time_base = MILLISECOND
        self._files.callback(lambda: container.mux(video.encode()))
        return video

    def _since_start(self, time: float) -> float:
        return 0.0 if self._origin is None else round(time - self._origin, 3)

    def add_letters(self, letters: Sequence[Letter]) -> None:
        """Add a line to the transcript for each of these final letters."""
        for letter in letters:
            timed = replace(letter, start=self._since_start(letter.start), end=self._since_start(letter.end))
            self._events.write(json.dumps(asdict(timed)) + "\n")

    def add_key(self, key: str, time: float) -> None:
        """Add a line to the transcript for an editing key that was pressed at `time` seconds."""
        self._events.write(json.dumps({"key": key, "time": self._since_start(time)}) + "\n")

    def close(self) -> None:
        """Write the end of the video, and close the files."""
        self._files.close()
