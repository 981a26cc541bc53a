"""The server's routes, and the HTTP answers to their failures."""

from pathlib import Path

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp
from starlette.websockets import WebSocket

from signrt.runtime.apps.server.connection import Connection
from signrt.runtime.apps.server.guards import SameSiteOnly
from signrt.runtime.apps.server.refusal import Refusal
from signrt.runtime.apps.server.service import Service
from signrt.runtime.apps.server.upload import read_upload, receive_clip
from signrt.runtime.errors import InputError, SignrtError


def make_app(service: Service) -> ASGIApp:
    """The ASGI application that serves the page, streams, uploads and metrics from `service`."""

    async def stream(websocket: WebSocket) -> None:
        await Connection(service, websocket).serve()

    async def transcribe(request: Request) -> Response:
        async with service.admit(request):
            content = await receive_clip(service, request)
            result = await service.run(read_upload, service, content)
        return JSONResponse(result.to_dict())

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def metrics(request: Request) -> Response:
        service.authorise(request)
        return Response(generate_latest(service.registry), media_type=CONTENT_TYPE_LATEST)

    async def failed(request: Request, error: Exception) -> Response:
        if isinstance(error, Refusal):
            refusal = error
        elif isinstance(error, InputError | ClientDisconnect):
            refusal = Refusal("input", 422, str(error))
        else:
            refusal = Refusal("server", 500, str(error))
        service.refusals.labels(refusal.reason).inc()
        return JSONResponse({"error": str(error), "reason": refusal.reason}, refusal.status)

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
