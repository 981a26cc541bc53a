"""Opens the page in headless Chromium, with a fake camera."""

import re
import socket
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from playwright.sync_api import expect

from signrt.bench.serving import browser_page

FAKE_CAMERA = "--use-fake-device-for-media-stream"
expect.set_options(timeout=60_000)


@contextmanager
def opened(url, *flags, before=None, **context):
    """The page at `url`, in a browser of its own that has these flags."""
    with browser_page([FAKE_CAMERA, *flags], **context) as page, _watched(page, url, before):
        yield page


@contextmanager
def tab(browser, url, before=None, **context):
    """The page at `url`, in a browser that is already running."""
    with browser.new_context(**context) as fresh, _watched(fresh.new_page(), url, before) as page:
        yield page


@contextmanager
def _watched(page, url, before):
    """Runs the script `before` first. Fails on any script error, or any request that leaves the server."""
    faults = []
    page.on("pageerror", faults.append)
    page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
    if before:
        page.add_init_script(before)
    page.goto(url)
    yield page
    assert not faults


def caption(page):
    return page.locator("#caption").text_content()


def wait_for_caption(page, text):
    expect(page.locator("#caption")).to_have_js_property("textContent", text)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def watch_text(page, name):
    """Returns a function that waits until the element with this id has held a text, however briefly."""
    watched = page.locator(f"#{name}")
    watched.evaluate(
        """(element) => new MutationObserver(() => (element.dataset.seen += `|${element.textContent}`))
            .observe(element, { childList: true })"""
    )
    return lambda text: expect(watched).to_have_attribute("data-seen", re.compile(re.escape(text)))


class Proxy:
    """Passes TCP connections on to a test's server. Its own address is `url`."""

    def __init__(self, server_url):
        self._target = ("127.0.0.1", urlsplit(server_url).port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self._silent = set()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/"
        threading.Thread(target=self._accept, daemon=True).start()

    def go_silent(self):
        """The connections so far carry nothing more, and neither end is told. New ones work."""
        self._silent.update(self._sockets)

    def close(self):
        for each in [self._listener, *self._sockets]:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(self._target)
                self._sockets += [client, server]
                for ends in [(client, server), (server, client)]:
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, destination):
        with suppress(OSError):
            while data := source.recv(65536):
                if source not in self._silent:
                    destination.sendall(data)
            if source not in self._silent:
                destination.shutdown(socket.SHUT_WR)
