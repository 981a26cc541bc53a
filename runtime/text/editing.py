"""What the editing keys do to a caption. The live interpreter and a recording's replay both follow these rules."""

from collections.abc import Collection
from typing import Literal

Key = Literal["space", "enter", "backspace", "delete"]


def edited(text: str, key: Key, signs: Collection[str] = ()) -> str:
    """The caption after a key. A key adds to its end or cuts its end off, and changes nothing else.

    Args:
        text: The caption, with everything that was signed before the key.
        key: "space" or "enter" adds one, "backspace" removes the last sign, and "delete" removes everything.
        signs: What each of a classifier's signs types. Without them, every character is a sign.
    """
    if key == "backspace":
        return text[: -max(len(last_sign(text, signs)), 1)]
    if key == "delete":
        return ""
    return text + (" " if key == "space" else "\n")


def last_sign(text: str, signs: Collection[str]) -> str:
    """The longest of `signs` that ends the text, in any case, or "" if none does."""
    letters = {sign.lower() for sign in signs if len(sign) == 1}

    def ends_text(sign: str) -> bool:
        before = text[: -len(sign)]
        if text[len(before) :].lower() != sign.lower():
            return False
        if len(sign) == 1 or not before[-1:].strip():
            return True
        # The end of a longer word is no sign of its own, unless it follows a letter and cannot be spelled.
        return before[-1].lower() in letters and not letters.issuperset(sign.lower().strip())

    return max(filter(ends_text, filter(None, signs)), key=len, default="")
