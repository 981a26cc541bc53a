"""Reads a clip, and then goes through it again to draw what the model saw."""

import logging
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import IO

from signrt.runtime.apps.annotation.attention import AttentionLog
from signrt.runtime.apps.receipts import check_replaceable, save_with_receipt
from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError, OptionError
from signrt.runtime.files.storage import errors_naming, real_path
from signrt.runtime.media.frames import Frame
from signrt.runtime.media.opening import open_source
from signrt.runtime.media.recording import is_recording, read_recording
from signrt.runtime.preprocess.crop import crop_box
from signrt.runtime.recognizer import Recognizer
from signrt.runtime.results import Transcript, UnreadableSource
from signrt.runtime.settings import DEFAULTS, Settings

log = logging.getLogger(__name__)


def annotate(
    recognizer: Recognizer,
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    settings: Settings = DEFAULTS,
) -> Transcript:
    """Read one clip, and save a copy of it that shows the model's square, its attention and the letters.

    Args:
        recognizer: The model.
        source: The path of a video, a folder of frames or a recording.
        output: The MP4 file to write. One that exists is replaced only if it is an earlier result, unedited.
        settings: As for `Recognizer.transcribe`.

    Returns:
        What `Recognizer.transcribe` gives.

    Raises:
        InputError: `output` cannot be used. This is found before any reading.
        UnreadableSource: The source is missing or damaged. The frames before the fault have been saved.
    """
    with closing(Annotation(recognizer, Path(source), Path(output), settings)) as annotation:
        try:
            transcript = recognizer.transcribe(annotation.source, settings)
        except UnreadableSource as error:
            annotation.save(error)
            raise
        annotation.save(transcript)
    return transcript


def check_annotation_path(output: Path, clip: Path) -> None:
    """Raise an OptionError unless the annotated copy of `clip` may be written to `output`."""
    if output.suffix.lower() != ".mp4":
        raise OptionError(f"An annotated video's name must end in .mp4, unlike {output}.")
    target = real_path(output)
    with suppress(OSError):  # A clip that is missing gets its error in turn.
        if any(place.exists() and place.samefile(clip) for place in (target, target.parent)):
            raise OptionError(f"{output} is the input, or lies inside it. Choose another name.")
    check_replaceable(output)


class Annotation:
    """One clip's annotated copy. Have the recognizer read `source`, give the result to `save`, and `close`.

    The work in progress is in files that have no name, so that not even a killed process leaves them behind.
    The arguments are those of `annotate`.

    Attributes:
        source: The clip, as an input that notes the model's attention while it is read.
    """

    def __init__(self, recognizer: Recognizer, clip: Path, output: Path, settings: Settings) -> None:
        check_annotation_path(output, clip)
        self._clip = clip
        self._output = output
        info = recognizer.info
        opened = open_source(clip, settings, recognizer.window, recognizer.precision, info.input_size)
        self._settings = opened.settings or settings
        self._files = ExitStack()
        with errors_naming(output):
            self._attention = AttentionLog(self._scratch_file(), info.map_size)
        self.source = replace(opened, on_attention=errors_naming(output)(self._attention.add))

    def _scratch_file(self) -> IO[bytes]:
        # The system's temporary folder is often small, or is memory.
        folder = real_path(self._output).parent
        return self._files.enter_context(tempfile.TemporaryFile(dir=folder))

    def save(self, result: Transcript | UnreadableSource) -> None:
        """Write the video, whole or not at all, for the `result` of reading `source`. No frames, no video."""
        from signrt.runtime.apps.annotation.encoding import write_mp4

        transcript = result.partial if isinstance(result, UnreadableSource) else result
        if not transcript.frames:
            return
        log.info("Drawing %s", self._output)
        pictures = self._drawn(self._pictures(is_damaged=transcript is not result), transcript)
        with errors_naming(self._output):
            encoded = self._scratch_file()
            write_mp4(encoded, pictures, self._settings.frame_period)
            encoded.seek(0)
        save_with_receipt(self._output, encoded)

    def close(self) -> None:
        """Drop the work in progress."""
        with suppress(OSError):  # A full disk, which has been reported, also fails the last flush.
            self._files.close()

    def _pictures(self, is_damaged: bool) -> Iterator[tuple[Pixels, float]]:
        """Each whole picture and its time, with those that the limit on the frame rate kept from the model."""
        path = read_recording(self._clip).video if is_recording(self._clip) else self._clip
        fps = self._settings.fps if path.is_dir() else 0  # A folder's frames have no other clock.
        frames: Iterable[Frame] = open_source(path, replace(self._settings, crop="none", fps=fps)).frames
        with suppress(*([InputError, OSError] if is_damaged else [])):  # The reading has met the same fault.
            for frame in frames:
                yield frame.load(), frame.time

    def _drawn(
        self, pictures: Iterator[tuple[Pixels, float]], transcript: Transcript
    ) -> Iterator[tuple[Pixels, float]]:
        from signrt.runtime.apps.annotation.drawing import Canvas, Captions, draw_square

        first = next(pictures, None)
        if first is None:
            raise InputError(f"{self._clip} has no pictures to draw on.")
        height, width = first[0].shape[:2]
        canvas = Canvas(width, height)
        captions = Captions(transcript.segments, canvas)
        # A named crop is kept as a name, since it follows a picture whose size changes midway.
        crop = transcript.crop if transcript.crop and transcript.crop_moved else self._settings.crop
        mirror = self._settings.mirror
        maps = iter(self._attention)
        _, levels = next(maps)
        upcoming = next(maps, None)
        for picture, time in chain([first], pictures):
            while upcoming and upcoming[0] <= time:
                levels = upcoming[1]
                upcoming = next(maps, None)
            drawn, box = canvas.fit(picture, crop_box(crop, picture.shape[1], picture.shape[0], mirror))
            draw_square(drawn, box, levels[:, ::-1] if mirror else levels)
            captions.draw(drawn, box, time)
            yield drawn, time
