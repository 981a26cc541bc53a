"""Keypoints: from arrays and .npy files, or from pictures through MediaPipe Holistic in another process."""

import os
import re
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from signrt.runtime.arrays import Pixels, Values
from signrt.runtime.errors import BackendError, InputError
from signrt.runtime.files.lfs import refuse_lfs_pointer
from signrt.runtime.preprocess import holistic_worker
from signrt.runtime.preprocess.keypoint_layout import HOLISTIC_WIDTH, KeypointLayout

# The name of one frame's file: its number, with any text that all of a clip's files share.
FRAME_NAME = re.compile(r"(.*?)(\d+)(\D*)")
SET_UP = (
    "Keypoints from pictures need MediaPipe, in an environment of its own:\n"
    f"  python3 -m venv holistic && holistic/bin/pip install mediapipe=={holistic_worker.VERSION}\n"
    "  export SIGNRT_MEDIAPIPE=$PWD/holistic/bin/python"
)


def list_keypoint_files(folder: Path) -> list[Path]:
    """A folder's .npy files, without hidden ones."""
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(path for path in visible if path.suffix.lower() == ".npy")


def read_keypoints(path: Path) -> Any:
    """The array in a .npy file, or the frames, [frames, values], in a folder of 0.npy, 1.npy and so on."""
    return _read_frames(path) if path.is_dir() else _mapped(path)


def _read_frames(folder: Path) -> Any:
    frames: dict[int, Any] = {}
    patterns = set()
    for path in list_keypoint_files(folder):
        frame = np.array(_mapped(path)).squeeze()  # A copy, so that the file is closed again.
        if frame.ndim != 1:
            raise InputError(
                f"{path} has the shape {frame.shape}, but in a folder each .npy file is one frame, (values,). "
                "If each is a whole clip, give the files themselves."
            )
        name = FRAME_NAME.fullmatch(path.stem)
        if name:
            patterns.add((name[1], name[3]))
        if not name or len(patterns) > 1 or int(name[2]) in frames:
            raise InputError(
                f"The place of {path} among the frames is in doubt. Name them 0.npy, 1.npy and so on."
            )
        first = next(iter(frames.values()), frame)
        if len(frame) != len(first):
            raise InputError(f"{path} has {len(frame)} values, but another frame has {len(first)}.")
        frames[int(name[2])] = frame
    return np.stack([frames[number] for number in sorted(frames)])


def _mapped(path: Path) -> Any:
    """The array in a .npy file, which is mapped and not yet read."""
    refuse_lfs_pointer(path)
    try:
        return np.lib.format.open_memmap(path, "r")  # It refuses pickled objects.
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a .npy array of numbers, or is cut short: {error}") from error


def checked_keypoints(rows: Any, layout: KeypointLayout, name: str) -> Any:
    """[frames, width], or all of Holistic's values cut down to the model's. A batch of one is unwrapped."""
    width = layout.width
    rows = rows[0] if rows.ndim == 3 and len(rows) == 1 else rows
    if rows.ndim == 2 and rows.shape[1] == HOLISTIC_WIDTH != width and rows.dtype.kind == "f":
        rows = layout.from_holistic(rows)
    if rows.ndim != 2 or rows.shape[1] != width or not len(rows) or rows.dtype.kind != "f":
        raise InputError(f"{name} must be floats of shape (frames, {width}), not {rows.dtype} {rows.shape}.")
    if not np.isfinite(rows).all():
        raise InputError(f"{name} has values that are not finite. A part that was not found must be zeros.")
    return rows


class Tracker:
    """One MediaPipe process. It follows one clip at a time."""

    def __init__(self, layout: KeypointLayout) -> None:
        layout.require_order()
        self._layout = layout
        python = os.environ.get("SIGNRT_MEDIAPIPE")
        if not python:
            raise BackendError(SET_UP)
        self.begins_clip = True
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
        reply = self._process.stdout.read(4 * HOLISTIC_WIDTH)
        self.begins_clip = False
        if len(reply) < 4 * HOLISTIC_WIDTH:
            self._process.wait()
            self._log.seek(0)
            cause = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise BackendError(f"MediaPipe's Python stopped: {cause}. {SET_UP}")
        return self._layout.from_holistic(np.frombuffer(reply, "<f4"))

    def close(self) -> None:
        """Stop the process."""
        self._process.kill()
        self._process.communicate()
        self._log.close()
