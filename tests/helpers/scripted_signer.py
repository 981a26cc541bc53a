"""Stands in for the model behind a live caption, so that a test chooses what the page is told."""

import time

from signrt.runtime import Letter
from tests.helpers.browser import caption, wait_for_caption


class Signer:
    """A Reader that gives the letters that a test sets, whatever the pictures show."""

    held = None

    def __init__(self):
        self.final = []  # Each of these becomes final with the next frame.
        self.unsure = ""  # Shown as provisional.
        self.unseen = ""  # Still within the look-ahead.
        self.frame_seconds = 0
        self.shape = None
        self.settings = None

    def open(self, model, settings, held=None):
        self.settings = settings
        self.classes = model.info.classes
        return self

    @property
    def provisional(self):
        return letters(self.unsure)

    @property
    def unsettled(self):
        return len(self.unsure)

    def push(self, picture, seconds):
        time.sleep(self.frame_seconds)
        self.shape = picture.shape
        final = letters(self.final.pop(0)) if self.final else ()
        return final, {"look_ahead_ms": 0, "probabilities": [1 / len(self.classes)] * len(self.classes)}

    def finish(self):
        rest = letters(self.unsure + self.unseen)
        self.unsure = ""
        self.unseen = ""
        return rest

    def spell(self, page, text):
        before = caption(page)
        self.final.append(text)
        wait_for_caption(page, before + text.upper())


def letters(text):
    return tuple(Letter(char, 0, 0, 1) for char in text)
