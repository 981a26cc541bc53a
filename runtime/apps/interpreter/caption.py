"""The part of a caption that only keys can change."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from signrt.runtime import Letter
from signrt.runtime.text.editing import Key, edited

Character = Letter | str  # One code point. It is a string if it was typed or restored, and so has no times.


def characters_of(letters: Iterable[Letter]) -> list[Character]:
    """The letters with one code point each. A classifier's word gives its times to all of its characters."""
    characters: list[Character] = []
    for letter in letters:
        is_single = len(letter.char) == 1
        characters += [letter] if is_single else [replace(letter, char=char) for char in letter.char]
    return characters


class Caption:
    """Settled text, which changes only at its end. An edit takes the same time however long the text is.

    Args:
        text: What it starts with.

    Attributes:
        characters: One for each code point of `text`.
    """

    def __init__(self, text: str = "") -> None:
        self.characters: list[Character] = list(text)
        self._code_points = list(text)
        self._text: str | None = text
        self._untouched = 0

    def __len__(self) -> int:
        return len(self.characters)

    @property
    def text(self) -> str:
        """The whole text. It is joined only when it is asked for."""
        if self._text is None:
            self._text = "".join(self._code_points)
        return self._text

    def add(self, letter: Letter) -> None:
        """Append a letter, or a classifier's word."""
        self.characters += characters_of([letter])
        self._code_points += letter.char
        self._text = None

    def edit(self, key: Key, signs: Collection[str]) -> None:
        """Apply `key` by the rules of `edited`, where `signs` are what a classifier's signs type."""
        # Backspace looks at the last sign and the character before it, and no further.
        reach = len(self) if key == "delete" else max(map(len, signs), default=0) + 1
        start = max(len(self) - reach, 0)
        old_end = "".join(self._code_points[start:])
        new_end = edited(old_end, key, signs)
        kept = start + min(len(old_end), len(new_end))
        self.characters[kept:] = new_end[len(old_end) :]
        self._code_points[kept:] = new_end[len(old_end) :]
        self._untouched = min(self._untouched, kept)
        self._text = None

    def take_untouched(self) -> int:
        """How many characters, from the start, are as they were at the last call. The first call gives 0."""
        untouched = self._untouched
        self._untouched = len(self)
        return untouched
