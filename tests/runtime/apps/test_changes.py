"""A client that asks for changes only has the server's text after every reply, at a cost that does not grow."""

import ast
import json
import random
import tracemalloc
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from signrt.bench.serving import frame_message, serving
from signrt.runtime import Classifier, Letter, Settings
from signrt.runtime.apps.interpreter.caption import Caption
from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import LocalMode, ServerConfig
from signrt.runtime.apps.server.protocol import encode_reply
from signrt.runtime.apps.server.service import Service
from signrt.runtime.apps.server.session import Session
from signrt.runtime.model.family import BACKSPACE
from signrt.runtime.text.editing import edited
from tests.helpers.live_server import Site
from tests.helpers.manual import python_examples

KEYS = ["space", "enter", "backspace", "backspace", "backspace", "delete"]
CHARACTERS = "ab é🤟𐐨"
LABELS = ["hi", "you", "thank you", "🤟", "a 🤟", "b"]
WORDS = [f"{label} " for label in LABELS]
PICTURE = np.zeros((8, 8, 3), np.uint8)


class Script:
    """A Reader whose letters a test sets."""

    held = None

    def __init__(self):
        self.final = ()
        self.provisional = ()
        self.unsettled = 0

    def push(self, picture, time):
        final = self.final
        self.final = ()
        return final, {}

    def finish(self):
        letters = self.provisional
        self.provisional = ()
        self.unsettled = 0
        return letters


class Client:
    """Follows the manual's rule, and keeps each character's fields."""

    def __init__(self, service):
        self.session = Session(service, is_local=True, changes_only=True)
        self.letters = []
        self._times = count()
        self._receive(self.session.greet())

    @property
    def text(self):
        return "".join(letter["char"] for letter in self.letters)

    def send(self, **command):
        return self._receive(
            self.session.answer(json.dumps(command) if command else (PICTURE, next(self._times)))
        )

    def _receive(self, reply):
        encoded = encode_reply(reply)
        self.size = len(encoded)
        reply = json.loads(encoded)
        assert not {"text", "provisional"} & reply.keys()
        if reply["type"] != "error":
            assert reply["keep"] <= len(self.letters)
            added = [letter | {"char": char} for letter in reply["letters"] for char in letter["char"]]
            self.letters[reply["keep"] :] = added
        return reply


@pytest.fixture
def script(monkeypatch):
    reader = Script()
    monkeypatch.setattr("signrt.runtime.apps.interpreter.interpreter.open_reader", lambda *_: reader)
    return reader


def service_of(model, **config):
    return closing(Service(LiveModel(lambda *_: model, None, previews=False), ServerConfig(**config)))


def random_letter(rng, choices):
    start = rng.randrange(3)
    return Letter(
        rng.choice(choices), start, start + 1, rng.choice([0.5, 1]), rng.choice([None, None, "", "x"])
    )


def spell(rng, script):
    """Add letters, revise or settle some, or pause."""
    letters = script.provisional
    if rng.random() < 0.2:
        script.final = script.finish()
        return
    kept = rng.randint(len(letters) - script.unsettled, len(letters))
    script.provisional = letters[:kept] + tuple(
        random_letter(rng, CHARACTERS) for _ in range(rng.randrange(3))
    )
    script.unsettled = rng.randint(0, len(script.provisional))


def sign(rng, script):
    script.final = (random_letter(rng, [*WORDS, BACKSPACE]),)


def random_command(rng):
    text = "".join(rng.choices([*CHARACTERS, *WORDS, "\ud83e"], k=rng.randrange(6)))
    return rng.choice(
        [{"type": "key", "key": key} for key in [*KEYS, "no such key"]]
        + [{"type": "settings", "mirror": rng.random() < 0.5}, {"type": "settings", "fps": -1}]
        + [{"type": "restore", "text": text}, {"type": "finish"}, {"type": "ping"}]
    )


def assert_client_is_right(client):
    interpreter = client.session.interpreter
    assert client.text == interpreter.text
    provisional = len(interpreter.provisional)
    flags = [False] * (len(client.letters) - provisional) + [True] * provisional
    settled, unsettled = interpreter.open_letters
    characters = [*interpreter.caption.characters, *settled, *unsettled]
    fields = [{"char": each} if isinstance(each, str) else each.to_dict() for each in characters]
    assert client.letters == [each | {"provisional": flag} for each, flag in zip(fields, flags, strict=True)]


def follow_at_random(service, script, next_frame):
    rng = random.Random(0)
    client = Client(service)
    for _ in range(3000):
        chance = rng.random()
        if chance < 0.7:
            next_frame(rng, script)
            client.send()
        elif chance < 0.98:
            client.send(**random_command(rng))
        else:
            text = client.text
            script.finish()
            client = Client(service)
            client.send(type="restore", text=text)
            assert client.text == text
        assert_client_is_right(client)


@pytest.mark.parametrize("is_owner", [False, True])
def test_the_client_follows_previews_keys_restores_and_reconnections(recognizer, script, is_owner, tmp_path):
    with service_of(recognizer, local_mode=LocalMode(tmp_path) if is_owner else None) as service:
        follow_at_random(service, script, spell)


@pytest.mark.slow
def test_the_client_follows_a_classifier_s_words(small, script):
    with Classifier(small["gestures"], labels=LABELS, backend="torch") as model, service_of(model) as service:
        follow_at_random(service, script, sign)


def test_editing_only_the_end_is_the_same_as_editing_the_whole():
    rng = random.Random(0)
    signs = [*WORDS, "a", "h", "i"]
    for _ in range(500):
        text = "".join(rng.choices([*signs, *CHARACTERS], k=rng.randrange(12)))
        caption = Caption(text)
        for key in rng.choices(KEYS, k=5):
            caption.edit(key, signs)
            text = edited(text, key, signs)
            assert caption.text == text


def test_replies_neither_carry_nor_copy_a_long_text(recognizer, script):
    with service_of(recognizer) as service:
        client = Client(service)
        client.send(type="restore", text="a" * 100_000)
        assert client.size < 102_000
        client.send(type="key", key="space")  # The lists make room for more now, before memory is watched.
        tracemalloc.start()
        try:
            script.final = (Letter("b", 1, 2, 0.5, "p"),)
            (letter,) = client.send()["letters"]
            assert client.size < 300
            for command in ({"type": "ping"}, {"type": "finish"}, {"type": "key", "key": "backspace"}):
                assert client.send(**command)["letters"] == []
                assert client.size < 1500
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert letter == {
        "char": "b",
        "start": 1,
        "end": 2,
        "confidence": 0.5,
        "plain": "p",
        "provisional": False,
    }
    assert peak_bytes < 90_000


def test_unchanged_letters_are_not_sent_again_before_a_pause_or_at_one(recognizer, script):
    with service_of(recognizer) as service:
        client = Client(service)
        for index in range(50):
            script.provisional += (Letter("a", index, index + 1, 1),)
            assert len(client.send()["letters"]) == 1
        script.final = script.finish()
        assert client.send()["letters"] == []
        assert client.text == "a" * 50


@pytest.fixture(scope="module")
def site(recognizer):
    model = LiveModel(lambda *_: recognizer, None, previews=False)
    with serving(model, ServerConfig(settings=Settings(fps=15))) as url:
        yield Site(url)


def test_a_real_model_s_changes_give_the_whole_texts_and_the_client_s_times(site, clip):
    letters = []
    with site.stream() as whole, site.stream("?changes=1") as changes:
        messages = [frame_message(frame, 1000 + index / 15) for index, frame in enumerate(clip)]
        for message in [*messages, '{"type": "finish"}']:
            expected = whole(message)
            reply = changes(message)
            assert not {"keep", "letters"} & expected.keys()
            letters[reply["keep"] :] = reply["letters"]
            assert "".join(letter["char"] for letter in letters) == expected["text"]
            assert "".join(each["char"] for each in letters if each["provisional"]) == expected["provisional"]
    assert letters
    assert all(1000 <= letter["start"] < letter["end"] < 1003.1 for letter in letters)


def test_another_value_is_refused(site):
    with site.stream("?changes=yes") as ask:
        assert (ask.first["reason"], ask.first["fatal"]) == ("input", True)
        assert "0 or 1" in ask.first["message"]


def test_the_manual_s_client_ends_with_the_same_text_as_the_plain_one(site, video, capsys):
    printed = []
    for example in python_examples((Path(__file__).parents[3] / "docs/server.md").read_text())[:2]:
        exec(example.replace("127.0.0.1:8470", site.address).replace("clip.mp4", video.as_posix()), {})
        printed.append(capsys.readouterr().out.splitlines())
    (*_, plain_text), (*letters, text) = printed
    assert text == plain_text != ""
    assert ast.literal_eval(letters[-1]).keys() == {"char", "start", "end", "confidence", "provisional"}
