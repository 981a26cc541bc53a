"""The server's routes, and the HTTP answers to their failures."""

from dataclasses import asdict
from pathlib import Path

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp
from starlette.websockets import WebSocket

from signrt.runtime.apps.server.abandonment import run_while_wanted, while_held
from signrt.runtime.apps.server.answer import write_answer
from signrt.runtime.apps.server.connection import Connection
from signrt.runtime.apps.server.form import uploaded_file
from signrt.runtime.apps.server.guards import SameSiteOnly
from signrt.runtime.apps.server.openapi import describe_api
from signrt.runtime.apps.server.parameters import check_vocabulary, parse_query
from signrt.runtime.apps.server.refusal import Refusal
from signrt.runtime.apps.server.request_log import RequestLog, note_refusal
from signrt.runtime.apps.server.service import Service
from signrt.runtime.apps.server.upload import read_upload, receive_clip
from signrt.runtime.errors import InputError, SignrtError
from signrt.runtime.model.families import find_family

STATIC = Path(__file__).with_name("static")
CLIENT_CLOSED_REQUEST = 499  # This is nginx's status. Nobody receives it, but the log shows it.


def make_app(service: Service) -> ASGIApp:
    """The ASGI application that serves the page, streams, uploads and metrics from `service`."""

    async def stream(websocket: WebSocket) -> None:
        await Connection(service, websocket).serve()

    async def transcribe(request: Request) -> Response:
        service.authorise(request)  # A complaint about the query would tell a stranger the model's family.
        family = find_family(service.model.recognizer.info.family)
        parameters = request.query_params.multi_items()
        query = parse_query(parameters, family, service.config.upload_settings, service.limits)
        if request.query_params.get("vocabulary"):
            check_vocabulary(query.settings.vocabulary, service.model.recognizer.info.classes)
        async with service.admit(request) as place:
            body = await while_held(place, receive_clip(service, request))
            content = await service.run(uploaded_file, body, request.headers.get("content-type", ""))
            result = await run_while_wanted(
                service, request, place, read_upload, service, content, query.settings
            )
        return write_answer(result, query)

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def ready(request: Request) -> Response:
        if service.draining.is_set():
            return JSONResponse({"status": "draining"}, 503)
        return JSONResponse({"status": "ready"})

    async def model(request: Request) -> Response:
        service.authorise(request)
        return JSONResponse(_describe_model(service))

    async def metrics(request: Request) -> Response:
        service.authorise(request)
        return Response(generate_latest(service.registry), media_type=CONTENT_TYPE_LATEST)

    async def openapi(request: Request) -> Response:
        return JSONResponse(describe_api())

    async def failed(request: Request, error: Exception) -> Response:
        if isinstance(error, Refusal):
            refusal = error
        elif isinstance(error, ClientDisconnect):
            refusal = Refusal("abandoned", CLIENT_CLOSED_REQUEST, "The client has gone.")
        elif isinstance(error, InputError):
            refusal = Refusal("input", 422, str(error))
        else:
            refusal = Refusal("server", 500, str(error))
        note_refusal(service, request, refusal.reason)
        return JSONResponse({"error": str(error), "reason": refusal.reason}, refusal.status)

    routes = [
        WebSocketRoute("/stream", stream),
        Route("/transcribe", transcribe, methods=["POST"]),
        Route("/health", health),
        Route("/ready", ready),
        Route("/model", model),
        Route("/metrics", metrics),
        Route("/openapi.json", openapi),
        WebSocketRoute("/{other:path}", WebSocket.close),
        Mount("/", StaticFiles(directory=STATIC, html=True)),
    ]
    app = Starlette(routes=routes, exception_handlers={SignrtError: failed, ClientDisconnect: failed})
    paths = {route.path for route in routes if isinstance(route, Route)}
    paths |= {"/", "/stream", *(f"/{file.name}" for file in STATIC.iterdir())}
    return RequestLog(SameSiteOnly(app, service.config), service, paths)


def _describe_model(service: Service) -> dict[str, object]:
    model = service.model.recognizer
    return {
        "sha256": model.info.source_sha256,
        "family": model.info.family,
        "architecture": model.info.architecture,
        "backend": model.backend,
        "device": model.device,
        "precision": model.precision,
        "input_size": model.info.input_size,
        "classes": model.info.classes,
        "limits": asdict(service.limits),
    }
