"""The text of a stream as changes, for a client that connects with `?changes=1`."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from signrt.runtime import Letter
from signrt.runtime.apps.interpreter.caption import Character, characters_of
from signrt.runtime.apps.interpreter.interpreter import Interpreter
from signrt.runtime.apps.server.refusal import Refusal


class Shown(NamedTuple):
    """One character of the client's text, and whether later frames may still change it."""

    character: Character
    is_provisional: bool


def wants_changes(query: Mapping[str, str]) -> bool:
    """Whether a stream's query parameters ask for changes only. An unknown value is a Refusal."""
    value = query.get("changes", "0")
    if value not in ("0", "1"):
        raise Refusal("input", 422, "The parameter changes must be 0 or 1.")
    return value == "1"


class ChangeTracker:
    """Remembers the end of what one client has been sent, to tell it only what differs."""

    def __init__(self) -> None:
        self._caption_length = 0
        self._after_caption: list[Shown] = []

    def take(self, interpreter: Interpreter) -> dict[str, Any]:
        """What has changed since the last call. The client must be sent every result, in order.

        Args:
            interpreter: The stream's present interpreter.

        Returns:
            `keep`, how many code points of the client's text stay, and `letters`, which follow those.
        """
        caption = interpreter.caption
        start = caption.take_untouched()
        settled, provisional = interpreter.open_letters
        after_caption = [Shown(character, False) for character in characters_of(settled)]
        after_caption += [Shown(character, True) for character in characters_of(provisional)]
        ending = [Shown(character, False) for character in caption.characters[start:]] + after_caption
        sent = self._after_caption if start == self._caption_length else []
        same = 0
        while same < min(len(sent), len(ending)) and sent[same] == ending[same]:
            same += 1
        self._caption_length = len(caption)
        self._after_caption = after_caption
        return {"keep": start + same, "letters": list(_as_json(ending[same:]))}


def _as_json(ending: list[Shown]) -> Iterator[dict[str, Any]]:
    for is_typed, run in groupby(ending, lambda shown: isinstance(shown.character, str)):
        if is_typed:  # As one item, since a long restored text would otherwise be many times its size.
            yield {"char": "".join(str(shown.character) for shown in run), "provisional": False}
            continue
        for letter, is_provisional in run:
            assert isinstance(letter, Letter)
            yield letter.to_dict() | {"provisional": is_provisional}
