"""A server on a thread, and the clients that measure it."""

import os
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import cv2

from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import ServerConfig
from signrt.runtime.apps.server.protocol import TIME
from signrt.runtime.apps.server.server import Server
from signrt.runtime.arrays import Pixels

BROWSER_FLAGS = (
    "--use-fake-ui-for-media-stream",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
)


@contextmanager
def serving(model: LiveModel, config: ServerConfig, port: int = 0) -> Iterator[str]:
    """Run a server on a thread for the length of a `with` block.

    Args:
        model: What it serves.
        config: Its settings, apart from the port.
        port: The port to listen on. 0 is any free one.

    Yields:
        The server's URL.
    """
    with closing(Server(replace(config, port=port))) as server:
        ready = threading.Event()
        thread = threading.Thread(target=server.run, args=(model, ready.set), daemon=True)
        thread.start()
        ready.wait(60)
        try:
            yield server.url
        finally:
            server.stop()
            thread.join()


def frame_message(frame: Pixels, time: float, suffix: str = ".jpg") -> bytes:
    """One frame as the WebSocket protocol sends it: its time, then the encoded picture.

    Args:
        frame: RGB uint8, [height, width, 3].
        time: When the camera took it, in seconds.
        suffix: The picture's format, as a file's suffix.
    """
    return TIME.pack(time) + cv2.imencode(suffix, frame[..., ::-1])[1].tobytes()


def find_chromium() -> str | None:
    """The path of the browser that SIGNRT_CHROMIUM names, or else of one on PATH; None if there is none."""
    names = (os.environ.get("SIGNRT_CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def browser_page(flags: Sequence[str], **context: Any) -> Iterator[Any]:
    """Run headless Chromium for the length of a `with` block.

    Args:
        flags: More command-line flags, such as those that set up its fake camera.
        context: Arguments for Playwright's `new_context`.

    Yields:
        An empty Playwright page.
    """
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=[*BROWSER_FLAGS, *flags])
        with closing(browser):
            yield browser.new_context(**context).new_page()
