"""An INT8 calibration as the page shows it, in headless Chromium."""

import time
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect

from signrt.bench.serving import serving
from signrt.runtime import Recognizer, Stream
from signrt.runtime.apps.interpreter import calibration
from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import Limits, LocalMode, ServerConfig
from tests.helpers.browser import opened
from tests.helpers.live_server import HeldCalibration
from tests.helpers.support import write_video

pytestmark = [pytest.mark.usefixtures("chromium"), pytest.mark.slow]
LONG_SECONDS = 42  # The WebSocket's own pings give up on a server that is busy for 40.
WATCH = """
window.sockets = [];
window.WebSocket = class extends WebSocket {
  constructor(...values) { super(...values); sockets.push(this); }
};
window.readings = 0;
document.addEventListener("reading", () => readings++);
"""


@pytest.fixture
def calibrating(bundle, tmp_path, monkeypatch):
    """Opens the page on a machine too slow for its camera, and accepts the offer of INT8."""
    quick = Stream.push
    monkeypatch.setattr(Stream, "push", lambda *arguments: time.sleep(0.2) or quick(*arguments))
    monkeypatch.setattr(calibration, "MAX_CALIBRATION_FRAMES", calibration.MIN_CALIBRATION_FRAMES)
    monkeypatch.setattr(calibration, "CALIBRATION_SECONDS", 60)  # The frames end the clip, on any machine.

    @contextmanager
    def start(frames, calibrate):
        camera = write_video(tmp_path / "camera.y4m", frames, "rawvideo", "yuv420p", rate=15)
        config = ServerConfig(local_mode=LocalMode(tmp_path), limits=Limits(streams=1))
        with (
            closing(LiveModel(lambda *_: Recognizer(bundle, device="cpu"), None, calibrate)) as live,
            serving(live, config) as url,
            opened(url, f"--use-file-for-fake-video-capture={camera}", before=WATCH) as page,
        ):
            page.get_by_role("button", name="Speed up with INT8").click()
            expect(page.locator("#calibration")).to_contain_text("Keep fingerspelling")
            yield page

    return start


def test_a_long_calibration_keeps_the_connection_and_survives_a_reload(calibrating, clip):
    held = HeldCalibration()
    with calibrating(clip, held) as page:
        expect(page.locator("#calibration-progress")).to_have_js_property("value", 0.5)
        expect(page.locator("#calibration")).to_contain_text("Calibrating")
        page.wait_for_timeout(1000 * LONG_SECONDS)
        readings = page.evaluate("readings")
        while page.evaluate("readings") == readings:
            expect(page.locator("#problem")).to_be_hidden()
        assert page.evaluate("sockets.length") == 1
        page.reload()
        expect(page.locator("#calibration")).to_contain_text("Calibrating")
        assert not held.ended.is_set()
        held.release.set()
        expect(page.locator("#notice")).to_contain_text("Now using INT8")
        expect(page.locator("#calibration")).to_be_hidden()
        expect(page.locator("#problem")).to_be_hidden()


def test_a_refusal_gives_advice_and_another_try(calibrating, clip):
    with calibrating([clip[0]] * 4, HeldCalibration()) as page:
        banner = page.locator("#calibration")
        expect(banner).to_contain_text("still picture. Try again, and fingerspell inside the square")
        page.get_by_role("button", name="Calibrate again").click()
        expect(banner).to_contain_text("Keep fingerspelling")
        page.get_by_role("button", name="Cancel").click()
        expect(banner).to_be_hidden()
        expect(page.get_by_role("button", name="Speed up with INT8")).to_be_visible()
