"""The listening socket, and the event loop that serves it."""

import asyncio
import logging
import signal
import socket
import ssl
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext
from types import FrameType

import uvicorn

from signrt.runtime.apps.interpreter.live_model import LiveModel
from signrt.runtime.apps.server.config import ServerConfig, is_loopback
from signrt.runtime.apps.server.listener import MAX_WAITING, WatchedHttp, accept_clients
from signrt.runtime.apps.server.routes import make_app
from signrt.runtime.apps.server.service import Service
from signrt.runtime.errors import InputError

log = logging.getLogger(__name__)
LAST_WORDS_SECONDS = 2.0  # For errors and closing handshakes to reach their clients.
POLL_SECONDS = 0.02


class _DrainingServer(uvicorn.Server):
    """uvicorn, with a time limit on silent connections, and with a drain before it stops for SIGTERM.

    Args:
        config: uvicorn's settings.
        service: What is served.
        listener: The listening socket.
        on_ready: Called once signals are handled, before the first client is served.
    """

    def __init__(
        self,
        config: uvicorn.Config,
        service: Service,
        listener: socket.socket,
        on_ready: Callable[[], object],
    ) -> None:
        super().__init__(config)
        self._service = service
        self._listener = listener
        self._on_ready = on_ready
        self._must_drain = False

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Drain for SIGTERM, which is then not passed on, so that the process ends with status 0."""
        if sig == signal.SIGTERM:
            self._must_drain = True
            self.should_exit = True
        else:
            self._must_drain = False
            super().handle_exit(sig, frame)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """Begin to accept clients."""
        await super().startup([])
        self._on_ready()
        idle_seconds = self._service.limits.idle_seconds
        self._accepting = asyncio.create_task(accept_clients(self._listener, self, idle_seconds))

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Drain if that was asked for, and then close the port and every connection."""
        if self._must_drain:
            await self._drain()
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        await super().shutdown([self._listener])

    async def _drain(self) -> None:
        service = self._service
        state = self.server_state
        seconds = service.limits.drain_seconds
        service.draining.set()
        log.info("Draining: no new work is taken, and open work has %g s to end.", seconds)
        # Later requests are answered at once, and a steady flow of them must not keep the server alive.
        requests = set(state.tasks)
        streams = {connection for connection in state.connections if not isinstance(connection, WatchedHttp)}

        async def wait_for_clients(limit: float) -> None:
            clock = asyncio.get_running_loop().time
            deadline = clock() + limit
            while self._must_drain and clock() < deadline:
                if not (requests & state.tasks or streams & state.connections):
                    return
                await asyncio.sleep(POLL_SECONDS)

        await wait_for_clients(seconds)
        if unfinished := requests & state.tasks:
            log.warning("The drain is over. Requests and streams that get an error: %d.", len(unfinished))
            service.end_remaining_work()
            await wait_for_clients(LAST_WORDS_SECONDS)


class _ServerWithoutSignals(_DrainingServer):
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
            self._socket = socket.create_server(
                (config.host, config.port), family=family, backlog=MAX_WAITING
            )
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

        On the main thread, SIGTERM drains the server first: it takes no new work, and finishes what it has.

        In local mode a recording may have to be closed, so the client is given as long as that takes, and it
        is for the caller to turn a signal into `stop`.

        Args:
            model: The model that every client shares. The caller closes it.
            on_ready: Called just before the first client is served.
        """
        config = self._config
        with closing(Service(model, config)) as service:
            server_type = _ServerWithoutSignals if config.local_mode else _DrainingServer
            server = server_type(
                uvicorn.Config(
                    make_app(service),
                    loop="asyncio",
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
                ),
                service,
                self._socket,
                on_ready,
            )

            def stop() -> None:
                server.should_exit = True

            self.stop = stop
            service.stop = stop
            server.run()

    def close(self) -> None:
        """Free the port."""
        self._socket.close()
