"""The page keeps its text, says what is so, and fits a phone. One browser; the server reads scripted letters."""

import json
import re
import signal
import time
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from signrt.bench.serving import browser_page, serving
from signrt.runtime import Classifier, Settings
from signrt.runtime.apps.interpreter import calibration
from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import Limits, LocalMode, ServerConfig
from signrt.runtime.apps.server.server import _DrainingServer
from signrt.runtime.settings import Box
from tests.helpers.browser import FAKE_CAMERA, Proxy, caption, press, tab, wait_for_caption, watch_text
from tests.helpers.live_server import TOKEN, HeldCalibration
from tests.helpers.scripted_signer import Signer

FPS = 5
KEEP_STREAM = """
const real = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
navigator.mediaDevices.getUserMedia = async (wanted) => (window.stream = await real(wanted));
"""
NO_CAMERA = (
    "navigator.mediaDevices.getUserMedia = async () => { throw new DOMException('', 'NotFoundError'); };"
)
UNANSWERED_CAMERA = """
const real = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
const allowed = new Promise((resolve) => (window.allow = resolve));
navigator.mediaDevices.getUserMedia = (wanted) => allowed.then(() => real(wanted));
"""
BLUE_BORDER = [0x7D, 0xB1, 0xFF, 255]
GREEN_BORDER = [0x2F, 0xD3, 0x5C, 255]


@pytest.fixture(scope="module")
def browser(chromium):
    with browser_page([FAKE_CAMERA]) as page:
        yield page.context.browser


@pytest.fixture
def signer(monkeypatch):
    scripted = Signer()
    monkeypatch.setattr("signrt.runtime.apps.interpreter.interpreter.open_reader", scripted.open)
    return scripted


@pytest.fixture
def webcam(recognizer, signer, tmp_path):
    """Serves as `signrt webcam` does: to one tab, which is its owner."""

    def start(model=recognizer, port=0, words=(), calibrate=None, **settings):
        config = ServerConfig(
            settings=Settings(**{"fps": FPS} | settings),
            limits=Limits(streams=1),
            local_mode=LocalMode(tmp_path, words=words),
        )
        return serving(LiveModel(lambda *_: model, None, calibrate), config, port)

    return start


@pytest.fixture
def visit(browser, webcam):
    @contextmanager
    def start(context=None, **options):
        with webcam(**options) as url, tab(browser, url, **context or {}) as page:
            wait_until_reading(page)
            yield page

    return start


def wait_until_reading(page):
    expect(page.locator("#fps")).to_have_text(re.compile(r"\d"))
    expect(page.locator("#problem")).to_be_hidden()


def wait_for_pixel(page, x, y, colour):
    pixel = f"String(picture.getContext('2d').getImageData({x}, {y}, 1, 1).data)"
    deadline = time.monotonic() + 30
    while page.evaluate(pixel) != ",".join(map(str, colour)):
        assert time.monotonic() < deadline
        page.wait_for_timeout(50)


def set_fps(page, fps):
    page.get_by_label("Target FPS").fill(str(fps))
    page.get_by_label("Target FPS").blur()


def test_a_reload_and_back_keep_the_caption_words_and_settings(visit, signer):
    with visit() as page:
        signer.spell(page, "<b>hi")
        page.get_by_text("Settings", exact=True).click()
        page.get_by_label("I sign left-handed").check()
        page.get_by_label("Show attention").uncheck()
        page.get_by_text("Words to practise").click()
        page.get_by_label("Your own words").fill("cab")
        press(page, "Practice")
        for leave in (page.reload, lambda: page.goto(f"{page.url}health") and page.go_back()):
            leave()
            wait_until_reading(page)
            signer.spell(page, " ")
            assert caption(page).startswith("<B>HI ")
            assert signer.settings.mirror
            expect(page.locator("#show-attention")).not_to_be_checked()
            expect(page.locator("#word")).to_have_text("CAB")


def test_previews_are_lighter_and_are_copied_and_saved_as_shown(visit, signer):
    with visit({"permissions": ["clipboard-read", "clipboard-write"]}) as page:
        signer.spell(page, "hel")
        signer.unsure = "lo"
        expect(page.locator("#caption .provisional")).to_have_text("LO")
        expect(page.locator("#caption .provisional")).to_have_css("font-weight", "400")
        press(page, "Copy")
        expect(page.locator("#notice")).to_have_text("Copied.")
        assert page.evaluate("navigator.clipboard.readText()") == caption(page) == "HELLO"
        with page.expect_download() as download:
            press(page, "Save")
        assert download.value.path().read_text() == "HELLO\n"
        press(page, "Space")
        expect(page.locator("#caption .provisional")).to_have_count(0)
        expect(page.locator("#notice")).to_be_empty()


def test_the_page_is_sent_only_changes_and_counts_them_in_code_points(browser, webcam, signer):
    received = []
    with webcam() as url, tab(browser, "about:blank") as page:
        page.on("websocket", lambda socket: socket.on("framereceived", lambda data: received.append(data)))
        page.goto(url)
        signer.spell(page, "🤟q🤟")
        for preview in ("ab", "𐐨", "c"):
            signer.unsure = preview
            expect(page.locator("#caption .provisional")).to_have_text(preview.upper())
            assert caption(page) == f"🤟Q🤟{preview.upper()}"
        for left in ("🤟Q🤟", "🤟Q"):
            page.keyboard.press("Backspace")
            wait_for_caption(page, left)
        messages = [json.loads(data) for data in received]
        assert not any("text" in message for message in messages)
        assert [letter["char"] for message in messages for letter in message.get("letters", ())].count(
            "q"
        ) == 1
        page.reload()
        wait_until_reading(page)
        signer.spell(page, "d")
        assert caption(page) == "🤟QD"


def test_unplugging_the_camera_keeps_the_last_letter(visit, signer):
    with visit({"before": KEEP_STREAM}) as page:
        signer.spell(page, "hell")
        signer.unseen = "o"
        page.evaluate("stream.getTracks()[0].dispatchEvent(new Event('ended'))")
        expect(page.locator("#problem")).to_contain_text("unplugged")
        wait_for_caption(page, "HELLO")


def test_a_stray_x_only_stops_and_frees_the_camera_and_the_place(browser, visit, signer):
    with visit({"before": KEEP_STREAM}) as page:
        signer.unseen = "a"
        page.keyboard.press("x")
        wait_for_caption(page, "A")
        expect(page.locator("#backend")).to_have_text("Not connected")
        assert not page.evaluate("stream.active")
        with tab(browser, page.url) as other:
            wait_until_reading(other)
        press(page, "Start again")
        wait_until_reading(page)
        signer.spell(page, "b")
        press(page, "Stop")
        press(page, "End signrt")
        expect(page.locator("#problem")).to_contain_text("signrt has ended")
        assert caption(page) == "AB"


@pytest.mark.parametrize("script", [NO_CAMERA, UNANSWERED_CAMERA], ids=["missing", "unanswered"])
def test_a_tab_without_a_camera_gives_up_its_place(browser, webcam, script):
    with webcam() as url, tab(browser, url, before=script) as page:
        expect(page.locator("#problem")).to_contain_text("camera")
        expect(page.locator("#backend")).to_have_text("Not connected")
        with tab(browser, url) as other:
            wait_until_reading(other)
        if script == UNANSWERED_CAMERA:
            page.evaluate("allow()")
            wait_until_reading(page)


def test_a_silent_connection_is_replaced_and_stop_works_without_it(browser, webcam, signer):
    with webcam() as url, closing(Proxy(url)) as proxy, tab(browser, proxy.url) as page:
        wait_until_reading(page)
        signer.spell(page, "hi")
        wait_for_problem = watch_text(page, "problem-text")
        proxy.go_silent()
        page.keyboard.press("Enter")
        wait_for_problem("connection was lost")
        expect(page.locator("#slow")).to_be_hidden()
        assert int(page.locator("#dropped").text_content()) < 4 * FPS  # The silence lasted five seconds.
        wait_until_reading(page)
        signer.spell(page, "a")
        assert caption(page) == "HI\nA"
        proxy.go_silent()
        press(page, "Stop")
        assert "Stopped" in page.locator("#problem").text_content()
        press(page, "Start again")
        signer.spell(page, "b")


def test_a_missing_and_a_wrong_token_have_their_own_messages(browser, recognizer):
    live = LiveModel(lambda *_: recognizer, None)
    with serving(live, ServerConfig(token=TOKEN)) as url, tab(browser, url) as page:
        for wrong in ("not-the-token", "has a space/é"):
            page.goto(f"{url}#")
            expect(page.locator("#problem")).to_contain_text(re.compile("needs its token.*#token="))
            page.goto(f"{url}#token={wrong}")
            expect(page.locator("#problem")).to_contain_text("token is wrong")


def test_a_new_server_s_options_win_over_all_but_the_user_s_choices(browser, webcam, signer):
    with tab(browser, "about:blank") as page:
        with webcam(words=("old",)) as url:
            page.goto(url)
            wait_until_reading(page)
            press(page, "Practice")
            page.get_by_text("Settings", exact=True).click()
            page.get_by_label("Denoise").check()
            set_fps(page, 4)
            page.keyboard.press("r")
            expect(page.locator("#recording")).to_be_visible()
        expect(page.locator("#notice")).to_contain_text("The recording ended")
        expect(page.locator("#recording")).to_be_hidden()
        with webcam(port=urlsplit(url).port, words=("new",), fps=7, mirror=True, hues=(9,)):
            wait_until_reading(page)
            assert signer.settings == Settings(fps=7, mirror=True, hues=(9,), denoise=True)
            expect(page.get_by_label("Target FPS")).to_have_value("7")
            expect(page.locator("#word")).to_have_text("NEW")


def test_the_page_keeps_a_draining_server_s_last_letter_and_reconnects(
    browser, recognizer, signer, monkeypatch
):
    shutdown = _DrainingServer.shutdown

    def drain_first(server, sockets=None):
        server.handle_exit(signal.SIGTERM, None)  # A server on a thread gets no real signal.
        return shutdown(server, sockets)

    monkeypatch.setattr(_DrainingServer, "shutdown", drain_first)
    live = LiveModel(lambda *_: recognizer, None)
    config = ServerConfig(settings=Settings(fps=FPS))
    with tab(browser, "about:blank") as page:
        with serving(live, config) as url:
            page.goto(url)
            signer.spell(page, "h")
            signer.unseen = "i"
        wait_for_caption(page, "HI")
        with serving(live, config, urlsplit(url).port):
            signer.spell(page, "t")
            assert caption(page) == "HIT"


def test_a_setting_says_that_it_ended_the_recording(visit, signer):
    with visit() as page:
        page.keyboard.press("r")
        expect(page.locator("#recording")).to_be_visible()
        signer.spell(page, "a")
        assert signer.shape == (480, 640, 3)
        page.get_by_text("Settings", exact=True).click()
        set_fps(page, 4)
        expect(page.locator("#notice")).to_contain_text(re.compile("setting ended the recording. Saved"))
        expect(page.locator("#recording")).to_be_hidden()


def test_a_calibration_shows_progress_and_then_its_refusal(visit, signer, monkeypatch):
    monkeypatch.setattr(calibration, "CALIBRATION_SECONDS", 1)
    monkeypatch.setattr(calibration, "check_signing", lambda clips: None)
    calibrate = HeldCalibration(calibration.CalibrationRefused("", "Fingerspell more."))
    with visit(calibrate=calibrate) as page:
        sockets = []
        page.on("websocket", lambda socket: sockets.append(socket))
        signer.frame_seconds = 0.5
        press(page, "Speed up with INT8")
        signer.frame_seconds = 0
        expect(page.locator("#calibration-progress")).to_have_js_property("value", 0.5)
        expect(page.locator("#calibration")).to_contain_text("Calibrating")
        signer.spell(page, "a")
        calibrate.release.set()
        expect(page.locator("#calibration")).to_contain_text("Fingerspell more.")
        assert not sockets
        monkeypatch.setattr(calibration, "CALIBRATION_SECONDS", 60)
        press(page, "Calibrate again")
        expect(page.locator("#calibration")).to_contain_text("s to go")
        press(page, "Cancel")
        expect(page.locator("#calibration")).to_be_hidden()


def test_practice_refuses_wrong_letters_and_moves_on_by_itself(visit, signer):
    with visit(words=("hi", "bus")) as page:
        press(page, "Practice")
        wait_for_progress = watch_text(page, "progress")
        wait_for_word = watch_text(page, "word")
        signer.spell(page, "hxi")
        wait_for_progress("Read X, not I")
        wait_for_word("HXII")  # The wrong letters stand before the one that is still wanted.
        expect(page.locator("#progress")).to_have_text("0 of 2 letters. Next: H")
        signer.unsure = "hi"
        wait_for_progress("Well done")
        expect(page.locator("#caption .provisional")).to_have_count(0)
        expect(page.locator("#word")).to_have_text("BUS")
        press(page, "Next word")
        expect(page.locator("#word")).to_have_text("HI")


@pytest.mark.parametrize(("width", "height"), [(375, 553), (667, 320)])
def test_picture_caption_and_messages_share_a_phone_s_screen(visit, signer, width, height):
    with visit({"viewport": {"width": width, "height": height}}) as page:
        signer.spell(page, "a long caption " * 9)
        press(page, "Practice")
        page.get_by_text("Settings", exact=True).click()
        press(page, "Stop")
        for size in ("100%", "200%"):
            page.evaluate("size => { document.documentElement.style.fontSize = size; scrollTo(0, 0); }", size)
            for name in ("picture", "caption", "word", "problem", "retry"):
                expect(page.locator(f"#{name}")).to_be_in_viewport(ratio=0.99, timeout=5000)
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            assert page.locator("#settings").evaluate("form => form.scrollWidth <= form.clientWidth")


def test_a_box_is_drawn_and_its_pictures_are_sent_whole(visit, signer):
    with visit(crop=Box(300, 100, 200, 240)) as page:
        wait_for_pixel(page, 498, 338, BLUE_BORDER)
        assert signer.shape == (480, 640, 3)


@pytest.mark.parametrize(
    ("family", "labels", "typed", "left"),
    [
        ("gestures", ["Hi", "you", "thank you", "a", "b", "c"], "Hi thank you ", ["Hi ", ""]),
        ("alphabet", ["m", "o", "del", "nothing", "space"], "model ", ["model", "mode"]),
    ],
)
def test_backspace_after_stop_removes_one_sign(visit, signer, small, family, labels, typed, left):
    with Classifier(small[family], labels=labels, backend="torch") as model, visit(model=model) as page:
        signer.final.append(typed)
        wait_for_caption(page, typed)
        press(page, "Stop")
        expect(page.locator("#backend")).to_have_text("Not connected")
        for text in left:
            page.keyboard.press("Backspace")
            wait_for_caption(page, text)


def test_the_alphabet_s_box_moves_to_the_left_hand(visit, small):
    with Classifier(small["alphabet"], backend="torch") as model, visit(model=model, crop="corner") as page:
        wait_for_pixel(page, 1, 200, GREEN_BORDER)
        page.get_by_text("Settings", exact=True).click()
        page.get_by_label("I sign left-handed").check()
        wait_for_pixel(page, 638, 200, GREEN_BORDER)


def test_long_labels_are_whole_on_a_phone(visit, small):
    labels = [f"Sliding Two Fingers Slowly Away From The Camera {index}" for index in range(6)]
    phone = {"viewport": {"width": 375, "height": 553}}
    with (
        Classifier(small["gestures"], labels=labels, backend="torch") as model,
        visit(phone, model=model) as page,
    ):
        expect(page.locator("#ranking span")).to_have_text(labels[:5])
        is_whole = "names => names.every((name) => name.scrollWidth <= name.clientWidth)"
        assert page.locator("#ranking span").evaluate_all(is_whole)


def test_correcting_one_glove_keeps_the_other(visit, small):
    with (
        Classifier(small["gloves"], backend="torch") as model,
        visit(model=model, crop="none", hues=(10, 160)) as page,
    ):
        expect(page.locator("#next-glove")).to_have_text("first")
        page.get_by_label("Pick the second").check()
        expect(page.locator("#next-glove")).to_have_text("second")
        page.locator("#picture").click(position={"x": 30, "y": 30})  # The fake camera is green there.
        expect(page.get_by_label("Second glove")).to_have_value(re.compile(r"^(5\d|6\d)$"))
        expect(page.get_by_label("First glove")).to_have_value("10")
