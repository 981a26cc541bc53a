"""Runs `signrt serve` or `signrt webcam` as a process of its own, and talks to a server."""

import http.client
import json
import re
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from websockets.sync.client import connect

from tests.helpers.support import SIGNRT

TOKEN = "a-token-for-the-tests"


@contextmanager
def command(*arguments):
    """Start signrt on a free port, and yield the process and the address that it announces."""
    with subprocess.Popen(
        [*SIGNRT, *map(str, arguments), "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = next(match[0] for line in process.stderr if (match := re.search(r"https?://\S+/", line)))
            yield process, url
        finally:
            with suppress(ProcessLookupError):
                process.kill()


class Site:
    def __init__(self, url):
        self.url = url
        self.address = urlsplit(url).netloc

    def request(self, method, path, body=None, **headers):
        connection = http.client.HTTPConnection(self.address, timeout=30)
        connection.request(
            method, path, body, {name.replace("_", "-"): value for name, value in headers.items()}
        )
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers

    @contextmanager
    def stream(self, query="", **options):
        with connect(
            f"ws://{self.address}/stream{query}", proxy=None, close_timeout=1, **options
        ) as websocket:

            def ask(message=None, **command):
                if message is not None or command:
                    websocket.send(json.dumps(command) if command else message)
                return json.loads(websocket.recv(30))

            ask.websocket = websocket
            ask.first = ask()
            yield ask

    def wait_until_free(self):
        deadline = time.monotonic() + 20
        while "\nsignrt_streams 0.0" not in self.request("GET", "/metrics")[1]:
            assert time.monotonic() < deadline
            time.sleep(0.02)


class HeldCalibration:
    """Stands in for INT8's calibration. It stays half done until `release`, and then raises any `error`."""

    def __init__(self, error=None):
        self.error = error
        self.release = threading.Event()
        self.started = threading.Event()
        self.ended = threading.Event()

    def __call__(self, frames, progress):
        self.frames = frames
        try:
            progress(0.5)
            self.started.set()
            while not self.release.wait(0.02):
                progress(0.5)
        finally:
            self.ended.set()
        if self.error:
            raise self.error
