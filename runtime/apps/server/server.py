"""The routes, and the process that serves them."""

import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp
from starlette.websockets import WebSocket

from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import ServerConfig, is_loopback
from signrt.runtime.apps.server.connection import Connection
from signrt.runtime.apps.server.guards import SameSiteOnly
from signrt.runtime.apps.server.service import Refusal, Service
from signrt.runtime.apps.server.upload import read_upload, receive_clip
from signrt.runtime.errors import InputError, SignrtError

log = logging.getLogger(__name__)


def make_app(service: Service) -> ASGIApp:
    async def stream(websocket: WebSocket) -> None:
        await Connection(service, websocket).serve()

    async def transcribe(request: Request) -> Response:
        with service.place(request):
            transcript = await service.run(read_upload, service, await receive_clip(service, request))
        return JSONResponse(transcript.to_dict())

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def metrics(request: Request) -> Response:
        service.authorise(request)
        return Response(generate_latest(service.registry), media_type=CONTENT_TYPE_LATEST)

    async def failed(request: Request, error: Exception) -> Response:
        reason, status = (
            ("input", 422) if isinstance(error, InputError | ClientDisconnect) else ("server", 500)
        )
        if isinstance(error, Refusal):
            reason = error.reason
            status = error.status
        service.refusals.labels(reason).inc()
        return JSONResponse({"error": str(error), "reason": reason}, status)

    routes = [
        WebSocketRoute("/stream", stream),
        Route("/transcribe", transcribe, methods=["POST"]),
        Route("/health", health),
        Route("/metrics", metrics),
        WebSocketRoute("/{other:path}", WebSocket.close),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    app = Starlette(routes=routes, exception_handlers={SignrtError: failed, ClientDisconnect: failed})
    return SameSiteOnly(app, service.config)


class Server:
    """Listens from the moment that it is made, so that a busy port is known before a model loads."""

    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        if config.certificate and config.key:
            try:
                ssl.create_default_context(ssl.Purpose.CLIENT_AUTH).load_cert_chain(
                    config.certificate, config.key
                )
            except OSError as error:
                raise InputError(
                    f"{config.certificate} and {config.key} are not a PEM certificate and its key: {error}"
                ) from error
        elif not is_loopback(config.host):
            log.warning(
                "Without --cert and --key, video and token travel unencrypted, and browsers deny the camera."
            )
        family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
        try:
            self._socket = socket.create_server((config.host, config.port), family=family)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {config.host} port {config.port}: {error.strerror}. See --port."
            ) from error
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.host, config.host)
        host = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if config.certificate else 'http'}://{host}:{self._socket.getsockname()[1]}/"
        self.stop: Callable[[], None] = lambda: None

    def run(self, model: LiveModel, on_ready: Callable[[], object] = lambda: None) -> None:
        config = self._config
        with closing(Service(model, config)) as service:
            server = uvicorn.Server(
                uvicorn.Config(
                    make_app(service),
                    ws="websockets-sansio",
                    ws_max_size=config.limits.message_bytes,
                    ws_per_message_deflate=False,
                    ssl_certfile=config.certificate,
                    ssl_keyfile=config.key,
                    lifespan="off",
                    log_config=None,
                    log_level="error",
                    proxy_headers=False,
                    server_header=False,
                    timeout_graceful_shutdown=1,
                )
            )
            self.stop = service.stop = lambda: setattr(server, "should_exit", True)
            on_ready()
            server.run([self._socket])

    def close(self) -> None:
        self._socket.close()
