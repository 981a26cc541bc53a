"""The page, in headless Chromium with a fake camera."""

import json
import re
import time
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from signrt.bench.serving import serving
from signrt.runtime import Stream
from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import LocalMode, ServerConfig
from tests.helpers.browser import caption, opened, press, wait_for_caption, watch_text
from tests.helpers.live_server import TOKEN, command
from tests.helpers.support import read_frames, write_video

pytestmark = [pytest.mark.usefixtures("chromium"), pytest.mark.slow]


@pytest.fixture
def live(recognizer):
    return LiveModel(lambda *_: recognizer, None)


def test_hello_is_read_practised_recorded_and_replayed(signrt, published, reference, tmp_path):
    frames = list(read_frames(reference / "hello.mp4"))
    frames += frames[-1:] * 20  # The camera plays in a loop, and a signer holds still after a word.
    camera = write_video(tmp_path / "hello.y4m", frames, "rawvideo", "yuv420p", rate=3)
    (tmp_path / "words.txt").write_bytes(b"\xef\xbb\xbfhello\r\n<img src=x>\r\n")
    options = ["--no-browser", "--recordings", tmp_path / "recordings", "--words", tmp_path / "words.txt"]
    with (
        command("webcam", "-m", published("reader"), *options) as (process, url),
        opened(url, f"--use-file-for-fake-video-capture={camera}") as page,
    ):
        wait_for_progress = watch_text(page, "progress")
        press(page, "Practice")
        expect(page.locator("#caption")).to_contain_text("HELLO")
        expect(page.locator("#word .read")).to_have_count(5)
        wait_for_progress("Well done")
        expect(page.locator("#lag")).to_contain_text(re.compile(r"\d s"))
        expect(page.locator("#word span")).to_have_text(list("<IMGSRC=X>"))
        assert not (tmp_path / "recordings").exists()
        page.keyboard.press("r")
        expect(page.locator("#recording")).to_be_visible()
        page.keyboard.press("Delete")
        wait_for_caption(page, "")
        expect(page.locator("#caption")).to_contain_text("HELLO")
        page.get_by_role("button", name="Record").click()
        expect(page.locator("#notice")).to_contain_text("Saved the recording")
        page.keyboard.press("q")
        expect(page.locator("#problem")).to_contain_text("Stopped")
        assert "HELLO" in caption(page)
        press(page, "End signrt")
        assert process.wait(30) == 0
    (folder,) = (tmp_path / "recordings").iterdir()
    assert read_frames(folder / "video.mkv").shape[1:] == (480, 640, 3)
    assert (
        "hello"
        in json.loads(signrt("transcribe", folder, "-m", published("reader"), "--format", "json").out)["text"]
    )


def test_each_key_and_button_with_the_server_s_own_source(live, clip, tmp_path):
    local_mode = LocalMode(tmp_path, str(write_video(tmp_path / "a.mkv", clip[:20], rate=15)))
    permissions = ["clipboard-read", "clipboard-write"]
    with (
        serving(live, ServerConfig(local_mode=local_mode)) as url,
        opened(url, permissions=permissions) as page,
    ):
        edits = [("Space", "Space"), ("Enter", "New line"), ("Backspace", "Backspace"), ("Delete", "Clear")]
        for by_keyboard in (True, False):
            expect(page.locator("#problem")).to_contain_text("The source has ended")
            text = caption(page)
            assert text
            page.get_by_role("button", name="Copy").click()
            expect(page.locator("#notice")).to_have_text("Copied.")
            assert page.evaluate("navigator.clipboard.readText()") == text
            with page.expect_download() as download:
                page.get_by_role("button", name="Save").click()
            assert download.value.path().read_text() == text + "\n"
            for (key, name), after in zip(edits, [f"{text} ", f"{text} \n", f"{text} ", ""], strict=True):
                page.keyboard.press(key) if by_keyboard else page.get_by_role(
                    "button", name=name, exact=True
                ).click()
                wait_for_caption(page, after)
            page.get_by_role("button", name="Start again").click()
            expect(page.locator("#caption")).not_to_be_empty()


def test_stopping_settings_and_the_keyboard_on_a_phone(live):
    phone = {"viewport": {"width": 340, "height": 700}}
    with serving(live, ServerConfig(token=TOKEN)) as url, opened(url, **phone) as page:
        expect(page.locator("#problem")).to_contain_text("needs its token")
        page.goto(f"{url}#token={TOKEN}")
        for key in ("Escape", "q", "x", None):
            expect(page.locator("#problem")).to_be_hidden()
            expect(page.locator("#caption")).not_to_be_empty()
            page.keyboard.press(key) if key else page.get_by_role("button", name="Stop").click()
            expect(page.locator("#problem")).to_contain_text("Stopped")
            page.get_by_role("button", name="Start again").press("Enter")
        expect(page.locator("#problem")).to_be_hidden()
        expect(page.locator("#record")).to_be_hidden()
        page.get_by_text("Settings", exact=True).press("Enter")
        page.get_by_label("Target FPS").fill("5")
        page.keyboard.press("Backspace")  # In a field, it edits the field.
        page.keyboard.type("4")
        page.keyboard.press("Tab")
        expect(page.locator("#fps")).to_have_text("4")
        expect(page.get_by_role("combobox", name="Camera")).to_contain_text("fake")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert "\n" not in caption(page)


def test_a_lost_connection_keeps_the_text(live):
    with opened("about:blank") as page:
        with serving(live, ServerConfig()) as url:
            page.goto(url)
            expect(page.locator("#caption")).not_to_be_empty()
        expect(page.locator("#problem")).to_contain_text("connection was lost")
        page.keyboard.press("Enter")
        text = caption(page)
        with serving(live, ServerConfig(), urlsplit(url).port):
            expect(page.locator("#problem")).to_be_hidden()
            expect(page.locator("#caption")).to_have_text(re.compile(rf"^{re.escape(text[:-1])}\s+\S"))


CAMERA_FAULTS = """
const real = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
const faults = ["NotAllowedError", "NotReadableError", "NotFoundError"];
navigator.mediaDevices.getUserMedia = async (wanted) => {
  if (faults.length) throw new DOMException("", faults.shift());
  return (window.stream = await real(wanted));
};
"""


def test_camera_faults_have_a_message_and_a_way_back(live):
    with serving(live, ServerConfig()) as url, opened(url, before=CAMERA_FAULTS) as page:
        for cause in ("blocked", "busy", "No camera"):
            expect(page.locator("#problem")).to_contain_text(cause)
            page.get_by_role("button", name="Try again").click()
        expect(page.locator("#caption")).not_to_be_empty()
        page.evaluate("stream.getTracks()[0].dispatchEvent(new Event('ended'))")
        expect(page.locator("#problem")).to_contain_text("unplugged")
        assert caption(page)
        page.get_by_role("button", name="Try again").click()
        expect(page.locator("#problem")).to_be_hidden()


def test_a_slow_machine_drops_frames_says_so_and_offers_int8(recognizer, tmp_path, monkeypatch):
    quick = Stream.push
    monkeypatch.setattr(Stream, "push", lambda *arguments: time.sleep(0.2) or quick(*arguments))
    live = LiveModel(lambda *_: recognizer, None, calibrate=print)
    with serving(live, ServerConfig(local_mode=LocalMode(tmp_path))) as url, opened(url) as page:
        expect(page.locator("#slow")).to_contain_text("dropped evenly")
        page.get_by_role("button", name="Speed up with INT8").click()
        expect(page.locator("#calibration")).to_contain_text("Keep fingerspelling")
        assert int(page.locator("#dropped").text_content()) >= 5
