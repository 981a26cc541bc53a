"""What a server's clients share: the model, the threads that run it, the count of clients, and the metrics."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.requests import HTTPConnection

from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import ServerConfig
from signrt.runtime.apps.server.guards import is_authorised
from signrt.runtime.errors import SignrtError
from signrt.runtime.model.families import find_family

T = TypeVar("T")
FRAME_BUCKETS = (0.001, 0.002, 0.004, 0.008, 0.016, 0.033, 0.066, 0.125, 0.25, 0.5, 1)


class Refusal(SignrtError):
    """Something that the server will not do for a client.

    Args:
        reason: One word, for programs and metrics.
        status: The HTTP status, if the client came over HTTP.
        message: A sentence for people.
    """

    def __init__(self, reason: str, status: int, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.status = status


class Service:
    """One for each running server.

    Args:
        model: The model that every client uses.
        config: The access rules and the limits.

    Attributes:
        settings: What each stream starts with.
        stop: Ends the server.
        active: How many streams and uploads are open.
        registry: The Prometheus metrics, among them `frames`, `refusals` and `frame_seconds`.
    """

    def __init__(self, model: LiveModel, config: ServerConfig) -> None:
        self.model = model
        self.config = config
        self.limits = config.limits
        self.settings = config.settings or find_family(model.recognizer.info.family).live_settings
        self.stop: Callable[[], None] = lambda: None
        self.active = 0
        # A client may need two threads, one of them to wait for a camera. With that many, none waits for another.
        self._threads = ThreadPoolExecutor(2 * config.limits.streams + 1, "signrt-client")
        registry = CollectorRegistry()
        self.registry = registry
        ProcessCollector(registry=registry)
        Gauge("signrt_streams", "Open streams and uploads", registry=registry).set_function(
            lambda: self.active
        )
        self.frames = Counter("signrt_frames", "Frames read", registry=registry)
        self.refusals = Counter("signrt_refusals", "Requests refused", ["reason"], registry=registry)
        self.frame_seconds = Histogram(
            "signrt_frame_seconds",
            "The runtime's time for a live frame",
            buckets=FRAME_BUCKETS,
            registry=registry,
        )

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        """Call `function(*arguments)` on another thread, so that it may block, and return its result."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)

    def authorise(self, connection: HTTPConnection) -> None:
        """Raise a Refusal if the server has a token and `connection` does not present it."""
        if not is_authorised(connection, self.config.token):
            raise Refusal("token", 401, "This server needs its token.")

    @contextmanager
    def admit(self, connection: HTTPConnection) -> Iterator[None]:
        """Count `connection` as an open stream for the length of a `with` block.

        Raises:
            Refusal: It lacks the token, or the server is full.
        """
        self.authorise(connection)
        if self.active >= self.limits.streams:
            busy = f"The server is at its limit of {self.limits.streams} streams. Try again later."
            raise Refusal(
                "streams", 503, "signrt is already open in another tab." if self.config.local_mode else busy
            )
        self.active += 1
        try:
            yield
        finally:
            self.active -= 1

    def close(self) -> None:
        """Wait for the work that is running, and stop the threads."""
        self._threads.shutdown()
