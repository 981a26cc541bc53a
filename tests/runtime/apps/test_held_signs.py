"""Editing a classifier's caption while a sign is held, and Backspace over its words."""

import numpy as np
import pytest

from signrt.runtime import Classifier, Settings
from signrt.runtime.apps.interpreter.interpreter import Interpreter
from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import ServerConfig
from signrt.runtime.apps.server.service import Service
from signrt.runtime.apps.server.session import Session
from signrt.runtime.classifier import SignStream
from signrt.runtime.text.editing import edited

LABELS = ["H", "I", "del", "nothing", "space"]


@pytest.fixture
def alphabet(small, monkeypatch):
    """A classifier that is given a label in place of a picture. Anything else makes it unsure."""
    with Classifier(small["alphabet"], labels=LABELS, backend="torch") as classifier:

        def push(stream, label):
            is_sure = isinstance(label, str)
            scores = np.float32([name == label if is_sure else 0.2 for name in LABELS])
            return classifier.family.predict("", 1, scores, LABELS)

        monkeypatch.setattr(SignStream, "push", push)
        yield classifier


def hold(interpreter, *labels):
    for label in labels:
        for _ in range(5):
            interpreter.push(label, interpreter.frames / 15)
    return interpreter.text


@pytest.mark.parametrize(
    ("key", "text"), [("space", "HI "), ("enter", "HI\n"), ("backspace", "H"), ("delete", "")]
)
def test_a_key_does_not_retype_the_held_sign(key, text, alphabet):
    interpreter = Interpreter(alphabet, Settings())
    hold(interpreter, "H", "I")
    interpreter.press(key)
    interpreter.flush()
    assert hold(interpreter, "I", "I") == text
    assert hold(interpreter, None, "I") == text + "I"


def test_nor_does_a_setting_or_a_restore(alphabet):
    service = Service(LiveModel(lambda *_: alphabet, None), ServerConfig())
    session = Session(service, is_local=True)
    hold(session.interpreter, "H", "I", "del")
    session.answer('{"type": "settings", "mirror": true}')
    assert session.interpreter.settings.mirror
    assert hold(session.interpreter, "del", "I") == "HI"
    session.answer('{"type": "restore", "text": ""}')
    assert hold(session.interpreter, "I") == ""

    reconnected = Session(service, is_local=True)
    reconnected.answer('{"type": "restore", "text": "HI "}')
    assert hold(reconnected.interpreter, "I", "H") == "HI H"


def test_a_label_that_types_no_word_is_not_removed_as_one(alphabet):
    for text in ["model ", "MODEL ", "a del "]:
        interpreter = Interpreter(alphabet, Settings(), text)
        interpreter.press("backspace")
        assert interpreter.text == text[:-1]


@pytest.mark.parametrize(
    ("text", "signs", "left"),
    [
        ("model ", ["del "], "model"),
        ("piano ", [*"piano", "no "], "piano"),
        ("HIhello ", [*"HI", "hello "], "HI"),
        ("HI THANK YOU ", ["you ", "thank you "], "HI "),
        ("hi\nI ", ["I "], "hi\n"),
        ("hi  ", ["hi "], "hi "),
        ("", ["hi "], ""),
    ],
)
def test_backspace_removes_one_sign(text, signs, left):
    assert edited(text, "backspace", signs) == left
