"""The listening socket, and the event loop that serves it."""

import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext

import uvicorn

from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import ServerConfig, is_loopback
from signrt.runtime.apps.server.routes import make_app
from signrt.runtime.apps.server.service import Service
from signrt.runtime.errors import InputError

log = logging.getLogger(__name__)


class _ServerWithoutSignals(uvicorn.Server):
    """uvicorn sends the process a signal again once it has stopped, which would count as the user's second."""

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Leave the process's signal handlers as they are."""
        return nullcontext()


class Server:
    """Listens from the moment that it is made, so that a busy port is known before a model loads.

    Args:
        config: The address, the access rules and the limits.

    Attributes:
        url: The page's address, with the port that was really taken.
        stop: Makes `run` return. Any thread may call it.

    Raises:
        InputError: The port or the certificate cannot be used.
    """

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
        """Serve until `stop` is called or the process is interrupted.

        In local mode a recording may have to be closed, so the client is given as long as that takes, and it
        is for the caller to turn a signal into `stop`.

        Args:
            model: The model that every client shares. The caller closes it.
            on_ready: Called just before the first client is served.
        """
        config = self._config
        with closing(Service(model, config)) as service:
            server_type = _ServerWithoutSignals if config.local_mode else uvicorn.Server
            server = server_type(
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
                    timeout_graceful_shutdown=None if config.local_mode else 1,
                )
            )

            def stop() -> None:
                server.should_exit = True

            self.stop = stop
            service.stop = stop
            on_ready()
            server.run([self._socket])

    def close(self) -> None:
        """Free the port."""
        self._socket.close()
