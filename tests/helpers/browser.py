"""Opens the page in headless Chromium, with a fake camera."""

from contextlib import contextmanager

from playwright.sync_api import expect

from signrt.bench.serving import browser_page

FAKE_CAMERA = "--use-fake-device-for-media-stream"
expect.set_options(timeout=60_000)


@contextmanager
def opened(url, *flags, before=None, **context):
    """Fails on any script error, or any request that leaves the server."""
    with browser_page([FAKE_CAMERA, *flags], **context) as page:
        faults = []
        page.on("pageerror", faults.append)
        page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
        if before:
            page.add_init_script(before)
        page.goto(url)
        yield page
        assert not faults
