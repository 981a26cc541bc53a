"""What transcribing a list of inputs needs to know before it starts."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from signrt.runtime.errors import InputError
from signrt.runtime.media.opening import estimate_frames
from signrt.runtime.media.recording import is_recording, read_recording
from signrt.runtime.settings import Settings

MAX_ESTIMATED_INPUTS = 200  # Opening more headers than this would delay the start.


def recorded_window(clips: Sequence[Path]) -> int | None:
    """If every clip is a recording, the window that the first was made in. None means streaming."""
    with suppress(InputError, OSError):  # A damaged recording gets its error in turn.
        if clips and all(map(is_recording, clips)):
            return read_recording(clips[0]).window
    return None


def total_frames(clips: Sequence[Path], settings: Settings) -> int | None:
    """About how many frames will be read, for a progress bar; None if that cannot be told quickly."""
    if len(clips) > MAX_ESTIMATED_INPUTS:
        return None
    return sum(estimate_frames(path, settings) or 0 for path in clips) or None
