"""Keypoints: from arrays and .npy files, or from pictures through MediaPipe Holistic in another process."""

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from signrt.runtime.arrays import Pixels, Values
from signrt.runtime.errors import BackendError, InputError
from signrt.runtime.preprocess import holistic_worker

POSE = 33 * 4
HANDS = 2 * 21 * 3
WHOLE = 1662
# Which of Holistic's values a model takes, by its input's width.
COLUMNS = {WHOLE: np.r_[:WHOLE], POSE + HANDS: np.r_[:POSE, -HANDS:0], HANDS: np.r_[-HANDS:0]}
SET_UP = (
    "Keypoints from pictures need MediaPipe, in an environment of its own:\n"
    f"  python3 -m venv holistic && holistic/bin/pip install mediapipe=={holistic_worker.VERSION}\n"
    "  export SIGNRT_MEDIAPIPE=$PWD/holistic/bin/python"
)


def read_keypoints(path: Path) -> Any:
    """The array in a .npy file, which is mapped and not yet read."""
    try:
        return np.lib.format.open_memmap(path, "r")  # It refuses pickled objects.
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a .npy array of numbers, or is cut short: {error}") from error


def checked_keypoints(rows: Any, width: int, name: str) -> Any:
    """[frames, width], or all of Holistic's values cut down to that. A batch of one is unwrapped."""
    rows = rows[0] if rows.ndim == 3 and len(rows) == 1 else rows
    if rows.ndim == 2 and rows.shape[1] == WHOLE and width in COLUMNS.keys() - {WHOLE}:
        rows = rows[:, COLUMNS[width]]
    if rows.ndim != 2 or rows.shape[1] != width or not len(rows) or rows.dtype.kind != "f":
        raise InputError(f"{name} must be floats of shape (frames, {width}), not {rows.dtype} {rows.shape}.")
    if not np.isfinite(rows).all():
        raise InputError(f"{name} has values that are not finite. A part that was not found must be zeros.")
    return rows


class Tracker:
    """One MediaPipe process. It follows one clip at a time."""

    def __init__(self, width: int) -> None:
        if width not in COLUMNS:
            widths = ", ".join(map(str, COLUMNS))
            raise InputError(
                f"This model takes {width} values a frame, and Holistic gives {widths}. Use .npy."
            )
        python = os.environ.get("SIGNRT_MEDIAPIPE")
        if not python:
            raise BackendError(SET_UP)
        self.begins_clip = True
        self._columns = COLUMNS[width]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [python, "-I", holistic_worker.__file__]
        pipe = subprocess.PIPE
        try:
            self._process: Any = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log)
        except OSError as error:
            self._log.close()
            raise BackendError(
                f"SIGNRT_MEDIAPIPE, {python}, cannot be run: {error.strerror}. {SET_UP}"
            ) from error

    @property
    def is_alive(self) -> bool:
        """Whether its process is still running."""
        return self._process.poll() is None

    def find(self, picture: Pixels) -> Values:
        """The model's keypoint values, [width], in the clip's next RGB picture."""
        with suppress(OSError):  # A process that has ended gives a short reply below.
            self._process.stdin.write(holistic_worker.HEADER.pack(*picture.shape[:2], self.begins_clip))
            self._process.stdin.write(picture.tobytes())
            self._process.stdin.flush()
        reply = self._process.stdout.read(4 * WHOLE)
        self.begins_clip = False
        if len(reply) < 4 * WHOLE:
            self._process.wait()
            self._log.seek(0)
            cause = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise BackendError(f"MediaPipe's Python stopped: {cause}. {SET_UP}")
        return np.asarray(np.frombuffer(reply, "<f4")[self._columns])

    def close(self) -> None:
        """Stop the process."""
        self._process.kill()
        self._process.communicate()
        self._log.close()
