"""Keeps other web sites, and clients without the token, away from the server."""

import secrets
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from signrt.runtime.apps.server.config import ServerConfig, is_loopback

HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-cache"),
]
SUBPROTOCOL = "signrt"
TOKEN_PROTOCOL = "token."  # A browser cannot give a WebSocket headers, only subprotocols.


class SameSiteOnly:
    """ASGI middleware that refuses a foreign Host or Origin, and adds the security headers.

    Args:
        app: The application to protect.
        config: With a token, any Host is allowed.
    """

    def __init__(self, app: ASGIApp, config: ServerConfig) -> None:
        self._app = app
        self._config = config

    def _objection(self, connection: HTTPConnection) -> str:
        """Why the connection is refused, or "" if it is not."""
        host = connection.headers.get("host", "").lower()
        origin = connection.headers.get("origin")
        try:
            # Without a token, a foreign name that resolves to this machine is how a web site would get in.
            if self._config.token is None and not is_loopback(urlsplit(f"//{host}").hostname):
                return "This server answers only to a loopback Host."
            if origin is not None and urlsplit(origin.lower()).netloc != host:
                return "This server does not answer other web sites (Origin)."
        except ValueError:
            return "The Host or Origin is malformed."
        return ""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *HEADERS]
            await send(message)

        if not (objection := self._objection(HTTPConnection(scope))):
            await self._app(scope, receive, send_with_headers)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})  # Before it is accepted, this is a 403.
        else:
            await JSONResponse({"error": objection}, 403)(scope, receive, send_with_headers)


def presented_tokens(connection: HTTPConnection) -> list[str]:
    """What `connection` offers as the token, as a bearer or among its subprotocols."""
    names = (name for name in connection.scope.get("subprotocols", []) if name != SUBPROTOCOL)
    offered = [name.removeprefix(TOKEN_PROTOCOL) for name in names]
    offered.append(connection.headers.get("authorization", "").removeprefix("Bearer "))
    return [value for value in offered if value]


def is_authorised(connection: HTTPConnection, token: str | None) -> bool:
    """Whether `connection` presents `token`. Always true if `token` is None."""
    offered = presented_tokens(connection)
    return token is None or any(secrets.compare_digest(value.encode(), token.encode()) for value in offered)
