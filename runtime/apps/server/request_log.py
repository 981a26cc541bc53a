"""Accounts for each request and stream when it ends: one line of the log, and the metrics of uploads."""

import logging
from collections.abc import Collection
from dataclasses import asdict, dataclass
from time import monotonic

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from signrt.runtime.apps.server.service import Service

log = logging.getLogger(__name__)
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
OTHER = "other"
REASON_KEY = "signrt.reason"


def note_refusal(service: Service, connection: HTTPConnection, reason: str) -> None:
    """Count the refusal that ends `connection`, and put its `reason` in the connection's line of the log."""
    service.refusals.labels(reason).inc()
    connection.scope[REASON_KEY] = reason


@dataclass
class _Entry:
    """What is logged. No field holds text that a client chose, so none can hold a token or a caption."""

    event: str
    client: str | None
    method: str
    path: str
    status: int | None = None
    reason: str | None = None
    close_code: int | None = None
    frames: int | None = None
    bytes_received: int = 0
    seconds: float = 0.0

    def note(self, message: Message) -> None:
        """Take what the log needs from an ASGI message, in either direction."""
        match message["type"]:
            case "http.request":
                self.bytes_received += len(message.get("body", b""))
            case "http.response.start":
                self.status = message["status"]
            case "websocket.accept":
                self.status = 101
                self.frames = 0
            case "websocket.receive" if message.get("bytes") is not None:
                self.frames = (self.frames or 0) + 1
                self.bytes_received += len(message["bytes"])
            case "websocket.close" if self.status is None:
                self.status = 403
            case "websocket.close" | "websocket.disconnect":
                self.close_code = self.close_code or int(message.get("code", 1000))


class RequestLog:
    """ASGI middleware that accounts for every request, even one that a guard refuses.

    Args:
        app: The application to watch.
        service: It has the metrics, and says whether to log.
        paths: The paths that the server has. Any other is logged as "other".
    """

    def __init__(self, app: ASGIApp, service: Service, paths: Collection[str]) -> None:
        self._app = app
        self._service = service
        self._paths = paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method = scope.get("method", "GET")
        entry = _Entry(
            event="stream" if scope["type"] == "websocket" else "request",
            client=scope["client"][0] if scope.get("client") else None,
            method=method if method in METHODS else OTHER,
            path=scope["path"] if scope["path"] in self._paths else OTHER,
        )

        async def noting_receive() -> Message:
            message = await receive()
            entry.note(message)
            return message

        async def noting_send(message: Message) -> None:
            entry.note(message)
            await send(message)

        service = self._service
        is_upload = (entry.method, entry.path) == ("POST", "/transcribe")
        service.active_uploads.inc(is_upload)
        began = monotonic()
        try:
            await self._app(scope, noting_receive, noting_send)
        finally:
            service.active_uploads.dec(is_upload)
            entry.seconds = round(monotonic() - began, 3)
            entry.reason = scope.get(REASON_KEY)
            if is_upload:
                self._count_upload(entry)
            if service.config.logs_requests:
                fields = {name: value for name, value in asdict(entry).items() if value is not None}
                line = " ".join(f"{name}={value}" for name, value in fields.items())
                log.info("%s", line, extra={"fields": fields})

    def _count_upload(self, entry: _Entry) -> None:
        service = self._service
        service.upload_bytes.inc(entry.bytes_received)
        service.uploads.labels("ok" if entry.status == 200 else entry.reason or OTHER).inc()
        if entry.status == 200:
            service.upload_seconds.observe(entry.seconds)
