"""The classifiers' captions, uploads and page."""

import json
import re
import urllib.request
from dataclasses import replace

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from signrt.bench.serving import serving
from signrt.runtime import Classifier, Settings, SignrtError
from signrt.runtime.apps.interpreter.interpreter import Interpreter
from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import ServerConfig
from signrt.runtime.classifier import SignStream
from tests.helpers.browser import opened
from tests.helpers.live_server import command
from tests.helpers.support import write_video

ALPHABET = ["A", "B", "del", "nothing", "space"]


def scripted(monkeypatch, classifier, script):
    """An interpreter whose model sees these classes in turn. A question mark makes one unsure."""
    classes = classifier.info.classes
    steps = iter(script.split(","))

    def push(stream, frame):
        step = next(steps)
        scores = np.eye(len(classes), dtype=np.float32)[classes.index(step.strip("?"))] * (
            0.3 if "?" in step else 1
        )
        return classifier.family.predict("", 1, scores, classes)

    monkeypatch.setattr(SignStream, "push", push)
    interpreter = Interpreter(classifier, Settings())
    for index in range(script.count(",") + 1):
        interpreter.push(None, index / 15)
    return interpreter


def test_captions(small, monkeypatch):
    with Classifier(small["alphabet"], labels=ALPHABET, backend="torch") as classifier:
        held = ["A", "A", "B?", "nothing", "A", "B", "del", "space", "B"]
        script = "B,B," + ",".join(step for step in held for _ in range(3))
        assert scripted(monkeypatch, classifier, script).text == "AA B"
    with Classifier(small["keypoints"], labels=["hi", "thank you", "no"], backend="torch") as classifier:
        interpreter = scripted(monkeypatch, classifier, "hi,hi,no?,hi,thank you")
        assert interpreter.text == "hi thank you "
        interpreter.press("backspace")
        assert interpreter.text == "hi "


def test_uploads_and_a_closed_classifier(small, pictures, tmp_path):
    bodies = {
        "gloves": write_video(tmp_path / "clip.mkv", pictures, rate=60),
        "alphabet": cv2.imwrite(str(tmp_path / "a.png"), pictures[0]) and tmp_path / "a.png",
    }
    for family, path in bodies.items():
        with Classifier(small[family]) as classifier:
            with serving(LiveModel(lambda *_, model=classifier: model, None), ServerConfig()) as url:
                direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
                found = json.load(direct.open(f"{url}transcribe", path.read_bytes()))
            assert found == replace(classifier.classify(path), source="upload").to_dict()
        with pytest.raises(SignrtError, match="closed"):
            classifier.stream()


def test_the_page_shows_the_alphabet_s_box_and_maybe_band(chromium, small, tmp_path):
    (tmp_path / "labels.txt").write_text("\n".join(f"<b>{label}" for label in ALPHABET))
    model = ["-m", small["alphabet"].path, "--labels", tmp_path / "labels.txt", "--no-browser"]
    with command("webcam", *model) as (_, url), opened(url) as page:
        expect(page.locator("#sign")).to_contain_text("maybe <b>")
        expect(page.locator("#ranking li")).to_have_count(5)
        corner = page.evaluate("[...picture.getContext('2d').getImageData(398, 398, 1, 1).data]")
        assert corner == [0x2F, 0xD3, 0x5C, 255]
        expect(page.locator("#gloves")).to_be_hidden()


def test_gloves_are_picked_by_clicking_and_the_caption_is_saved(chromium, small, tmp_path):
    halves = np.zeros((480, 640, 3), np.uint8)
    halves[:, :320] = (0, 0, 220)
    halves[:, 320:] = (220, 220, 0)
    camera = write_video(tmp_path / "camera.y4m", [halves] * 2, "rawvideo", "yuv420p")
    with Classifier(small["gloves"]) as classifier:
        classifier.family = replace(classifier.family, sure=0)
        live = LiveModel(lambda *_: classifier, None)
        config = ServerConfig(settings=Settings(fps=15, crop="none"))
        with serving(live, config) as url, opened(url, f"--use-file-for-fake-video-capture={camera}") as page:
            expect(page.locator("#caption")).to_contain_text("class ")
            for x, field, hue in [
                (120, "First glove", 30),
                (480, "Second glove", 120),
            ]:  # The preview is mirrored.
                box = page.locator("#picture").bounding_box()
                page.mouse.click(box["x"] + x, box["y"] + 100)
                near = re.compile(f"^({'|'.join(str(hue + error) for error in range(-3, 4))})$")
                expect(page.get_by_label(field)).to_have_value(near)
            with page.expect_download() as download:
                page.get_by_role("button", name="Save").click()
            assert download.value.path().read_text().startswith("class ")
