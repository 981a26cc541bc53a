"""The .eaf files of ELAN, the annotation tool that sign language researchers use."""

import mimetypes
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

from signrt.runtime.files.storage import real_path
from signrt.runtime.results import Transcript

SEGMENT_TIER = "fingerspelling"
LETTER_TIER = "letters"
NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

Annotation = tuple[float, float, str]  # Its start and end in seconds, and its text.


def to_eaf(transcript: Transcript, folder: str | os.PathLike[str] | None = None) -> str:
    """A transcript as the text of an ELAN file, with a tier of segments and a tier of letters.

    Args:
        transcript: If its source is a file, that video is linked.
        folder: Where the ELAN file will be saved. With it the video is also linked by a relative path, so that
            the two can be moved together.
    """
    from pympi import Elan

    document = Elan.Eaf(author="signrt")
    document.remove_tier("default")
    letters = [letter for segment in transcript.segments for letter in segment.letters]
    tiers = {
        SEGMENT_TIER: [(segment.start, segment.end, segment.text) for segment in transcript.segments],
        LETTER_TIER: [(each.start, each.end, each.char) for each in letters if not each.char.isspace()],
    }
    for tier, annotations in tiers.items():
        document.add_tier(tier)
        for start, end, text in _in_milliseconds(annotations):
            document.add_annotation(tier, start, end, text)
    # ELAN numbers the annotations that a person adds from this one on.
    document.properties = [("lastUsedAnnotationId", document.maxaid)]
    if os.path.isfile(transcript.source):  # noqa: PTH113  # Unlike pathlib's test, this never raises an error.
        video = real_path(Path(transcript.source))
        # ELAN writes and reads these addresses without percent escapes.
        address = f"file:///{video.as_posix().lstrip('/')}"
        media_type = mimetypes.guess_type(transcript.source)[0] or "video/*"
        document.add_linked_file(address, _relative_address(video, folder), media_type)
    body = ElementTree.tostring(Elan.to_adocument(document), encoding="unicode")
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", body)


def _in_milliseconds(annotations: Iterable[Annotation]) -> Iterator[tuple[int, int, str]]:
    """On one tier, ELAN allows no overlap and no annotation without a length."""
    last = 0
    for start, end, text in annotations:
        first = max(round(start * 1000), last)
        last = max(round(end * 1000), first + 1)
        yield first, last, text


def _relative_address(video: Path, folder: str | os.PathLike[str] | None) -> str | None:
    if folder is not None:
        with suppress(ValueError):  # On Windows, no path leads from one drive to another.
            relative = Path(os.path.relpath(video, real_path(Path(folder)))).as_posix()
            return relative if relative.startswith("../") else f"./{relative}"
    return None
