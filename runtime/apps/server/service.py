"""What a server's clients share: the model, the threads that run it, the count of clients, and the metrics."""

import asyncio
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.requests import HTTPConnection

from signrt.runtime.apps.interpreter.calibration import CalibrationStatus, Calibrator
from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import ServerConfig
from signrt.runtime.apps.server.guards import is_authorised, presented_tokens
from signrt.runtime.apps.server.places import Place, Places
from signrt.runtime.apps.server.refusal import Refusal
from signrt.runtime.model.families import find_family

FRAME_BUCKETS = (0.001, 0.002, 0.004, 0.008, 0.016, 0.033, 0.066, 0.125, 0.25, 0.5, 1)
UPLOAD_BUCKETS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)


class Service:
    """One for each running server.

    Args:
        model: The model that every client uses.
        config: The access rules and the limits.

    Attributes:
        settings: What each stream starts with.
        window: The window that the model started with.
        server_id: A name that is new each time that the server starts.
        stop: Ends the server.
        draining: Set once the server takes no new work, and is finishing what it has.
        calibrator: The owner's change to INT8, which goes on over a reconnection.
        unheard_outcome: How the last calibration ended, until the owner is known to have been told.
        unheard_notice: What became of a recording whose connection ended, for the owner's next one.
        registry: The Prometheus metrics, among them `frames`, `refusals` and `frame_seconds`.
    """

    def __init__(self, model: LiveModel, config: ServerConfig) -> None:
        self.model = model
        self.config = config
        self.limits = config.limits
        self.settings = config.settings or find_family(model.recognizer.info.family).live_settings
        self.stop: Callable[[], None] = lambda: None
        self.window = model.recognizer.window
        self.server_id = secrets.token_hex(8)
        self.calibrator = Calibrator(model)
        self.unheard_outcome: CalibrationStatus | None = None
        self.unheard_notice = ""
        busy = f"The server is at its limit of {self.limits.streams} streams. Try again later."
        self._places = Places(
            self.limits.streams, "signrt is already open in another tab." if config.local_mode else busy
        )
        self.draining = self._places.draining
        # A client may need two threads, one of them to wait for a camera. With that many, none waits for another.
        self._threads = ThreadPoolExecutor(2 * config.limits.streams + 1, "signrt-client")
        registry = CollectorRegistry()
        self.registry = registry
        ProcessCollector(registry=registry)
        Gauge("signrt_streams", "Open streams and uploads", registry=registry).set_function(
            lambda: len(self._places)
        )
        self.frames = Counter("signrt_frames", "Frames read", registry=registry)
        self.refusals = Counter("signrt_refusals", "Requests refused", ["reason"], registry=registry)
        self.frame_seconds = Histogram(
            "signrt_frame_seconds",
            "The runtime's time for a live frame",
            buckets=FRAME_BUCKETS,
            registry=registry,
        )
        self.active_uploads = Gauge("signrt_uploads_active", "Uploads in progress", registry=registry)
        self.uploads = Counter("signrt_uploads", "Uploads that have ended", ["outcome"], registry=registry)
        self.upload_bytes = Counter("signrt_upload_bytes", "Bytes received in uploads", registry=registry)
        self.upload_seconds = Histogram(
            "signrt_upload_seconds",
            "A successful upload's time, from its headers to its reply",
            buckets=UPLOAD_BUCKETS,
            registry=registry,
        )

    async def run[T](self, function: Callable[..., T], *arguments: object) -> T:
        """Call `function(*arguments)` on another thread, so that it may block, and return its result."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, function, *arguments)

    def authorise(self, connection: HTTPConnection) -> None:
        """Raise a Refusal if the server has a token and `connection` does not present it."""
        if is_authorised(connection, self.config.token):
            return
        if presented_tokens(connection):
            raise Refusal("token", 401, "The token is wrong. Check that you have all of the current one.")
        raise Refusal("token", 401, "This server needs its token.")

    def admit(self, connection: HTTPConnection) -> AbstractAsyncContextManager[Place]:
        """Give `connection` a place, under the name in its `?client=`, for the length of an `async with` block.

        Raises:
            Refusal: It lacks the token, or the server is full or draining.
        """
        self.authorise(connection)
        return self._places.hold(connection.query_params.get("client"))

    def end_remaining_work(self) -> None:
        """Refuse the uploads and streams that are still open at the limit of a drain."""
        self._places.end_all(
            Refusal("draining", 503, "The server had to stop before this was finished. Try again.")
        )

    def close(self) -> None:
        """Wait for the work that is running, and stop the threads."""
        self._threads.shutdown()
        self.calibrator.close()
