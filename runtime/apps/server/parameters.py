"""The query parameters of an upload: the fields of `Settings` that the model can use, and the answer's format."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from signrt.runtime.apps.server.config import Limits
from signrt.runtime.apps.server.refusal import Refusal
from signrt.runtime.errors import InputError
from signrt.runtime.model.family import Family, SpellerFamily
from signrt.runtime.settings import Box, Settings, check_picture_size, parse_crop, parse_time
from signrt.runtime.text.formats import FORMATS, FormatName
from signrt.runtime.text.vocabulary import Vocabulary

DEFAULT_FORMAT: FormatName = "json"
CLASSIFIER_FORMATS: tuple[FormatName, ...] = ("text", "json")  # The others hold times, which a sign lacks.
DEFAULT_TOP = 5
MIN_FPS = 0.001  # Far below this, the time that a frame lasts overflows.
MAX_START = 1_000_000  # Seconds. Far above this, the timestamp to seek to overflows.
MAX_PARAMETER_LENGTH = 10_000  # Each new vocabulary is compiled, at a cost that grows with its length.


def _items(text: str) -> list[str]:
    return text.split(",")


# `Settings` itself reads numbers, true, false and names from text. These have a notation of their own.
NOTATIONS: dict[str, Callable[[str], Any]] = {
    "crop": parse_crop,
    "start": parse_time,
    "end": parse_time,
    "hues": _items,
    "vocabulary": _items,
}


@dataclass(frozen=True)
class Query:
    """What a client asks of one upload.

    Attributes:
        settings: The request's settings, over the server's.
        format: The answer's format.
        top: How many classes a classifier's JSON lists.
    """

    settings: Settings
    format: FormatName = DEFAULT_FORMAT
    top: int = DEFAULT_TOP


def parameter_names(family: Family) -> tuple[str, ...]:
    """The query parameters that a server takes when its model is of this family."""
    own = "vocabulary" if isinstance(family, SpellerFamily) else "top"
    return tuple(dict.fromkeys([*family.setting_names, own, "format", "client"]))


def parse_query(
    parameters: Sequence[tuple[str, str]], family: Family, server_settings: Settings, limits: Limits
) -> Query:
    """Check and read a request's query.

    Args:
        parameters: Each name and its value, in order and with any repeats.
        family: That of the server's model.
        server_settings: What applies where the request is silent.
        limits: The server's limits.

    Raises:
        Refusal: A parameter is unknown to this family, repeated or wrong. The message names it.
    """
    names = parameter_names(family)
    for name, count in Counter(name for name, _ in parameters).items():
        if name not in names:
            raise _refusal(
                f"There is no parameter {name[:100]!r} for this model ({family.name}). "
                f"It takes {', '.join(names)}."
            )
        if count > 1:
            raise _refusal(
                f"The parameter {name!r} is given {count} times. Give it once; commas part a list."
            )
    values = {}
    for name, text in parameters:
        try:
            values[name] = _parse_value(name, text, family, limits)
        except InputError as error:
            raise _refusal(f"The parameter {name!r} is wrong. {error}") from None
    values.pop("client", None)
    of_answer = {name: values.pop(name) for name in ("format", "top") if name in values}
    try:
        return Query(Settings(**values).over(server_settings), **of_answer)
    except InputError as error:
        raise _refusal(f"The parameters do not fit together, or with the server's options. {error}") from None


def check_vocabulary(entries: Sequence[str], classes: tuple[str, ...]) -> None:
    """Refuse a request's own vocabulary if the model cannot spell all of it.

    A file's would get a warning. But that goes to the log, which the client cannot see and must not write in.
    """
    for word, lacking in Vocabulary(tuple(entries), classes).unspellable.items():
        raise _refusal(
            f"The parameter 'vocabulary' has {word!r}, but the model's alphabet has no {lacking!r}."
        )


def _parse_value(name: str, text: str, family: Family, limits: Limits) -> Any:
    if name == "client":
        return text
    if len(text) > MAX_PARAMETER_LENGTH:
        raise InputError(f"It has {len(text):,} characters; the limit is {MAX_PARAMETER_LENGTH:,}.")
    if name == "format":
        formats = tuple(FORMATS) if isinstance(family, SpellerFamily) else CLASSIFIER_FORMATS
        if text not in formats:
            raise InputError(f"This model's formats are {', '.join(formats)}, not {text!r}.")
        return text
    if name == "top":
        if not (text.isdecimal() and len(text) < 10 and int(text) >= 1):
            raise InputError(f"It must be a number of classes, 1 or more, not {text!r}.")
        return int(text)
    alone = Settings(**{name: NOTATIONS.get(name, str)(text)})
    # What lies outside the picture is filled in, so a box costs its whole size.
    if isinstance(alone.crop, Box):
        check_picture_size(alone.crop.width, alone.crop.height, "The crop", limits.picture_pixels)
    if 0 < alone.fps < MIN_FPS:
        raise InputError(f"The frame rate must be at least {MIN_FPS}, or 0 for every frame.")
    if alone.start > MAX_START:
        raise InputError(f"The start must be at most {MAX_START:,} seconds.")
    return getattr(alone, name)


def _refusal(message: str) -> Refusal:
    return Refusal("parameter", 400, message)
