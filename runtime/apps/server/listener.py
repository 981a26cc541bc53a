"""Accepts connections, and closes those that never get as far as a request.

uvicorn sets no time limit before a request's headers are complete, and none on how many connections may wait.
"""

import asyncio
import os
import socket
import sys
from contextlib import suppress
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

MAX_WAITING = 2048
ACCEPT_RETRY_SECONDS = 0.05


class WaitingRoom:
    """The connections that have no request in progress, oldest first.

    Args:
        idle_seconds: How long each may stay.
    """

    def __init__(self, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._timers: dict[socket.socket, asyncio.TimerHandle] = {}
        # Each takes one of the process's open files, and half of those are kept for real work.
        open_files = MAX_WAITING if sys.platform == "win32" else os.sysconf("SC_OPEN_MAX")
        self._capacity = min(MAX_WAITING, open_files // 2) if open_files > 0 else MAX_WAITING

    def enter(self, connection: socket.socket) -> None:
        """Start the connection's clock, unless it is running already."""
        if connection not in self._timers:
            loop = asyncio.get_running_loop()
            self._timers[connection] = loop.call_later(self._idle_seconds, self._dismiss, connection)

    def leave(self, connection: socket.socket) -> None:
        """Stop the connection's clock, if it is running."""
        if timer := self._timers.pop(connection, None):
            timer.cancel()

    async def make_room(self) -> None:
        """Close the oldest connections until there is room for one more."""
        while len(self._timers) >= self._capacity:
            self._dismiss(next(iter(self._timers)))
            await asyncio.sleep(0)  # The event loop must run for the file to be closed.

    def _dismiss(self, connection: socket.socket) -> None:
        self.leave(connection)
        # The transport owns the socket. It sees this as the client's leaving, in a TLS handshake too.
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


class WatchedHttp(H11Protocol):
    """uvicorn's HTTP, on a `connection` that is in the waiting `room` whenever the next move is the client's."""

    def __init__(self, server: uvicorn.Server, room: WaitingRoom, connection: socket.socket) -> None:
        super().__init__(server.config, server.server_state, {})
        self._room = room
        self._connection = connection
        self._has_left = False

    def handle_events(self) -> None:
        """Act on received bytes, which may complete a request's headers."""
        super().handle_events()
        self._update_clock()

    def on_response_complete(self) -> None:
        """Begin to wait for the next request."""
        super().on_response_complete()
        self._update_clock()

    def pause_writing(self) -> None:
        """Begin to wait for the client to read its reply."""
        super().pause_writing()
        self._update_clock()

    def resume_writing(self) -> None:
        """Go on with a reply that the client is reading again."""
        super().resume_writing()
        self._update_clock()

    def handle_websocket_upgrade(self, event: Any) -> None:
        """Hand the connection over. A stream keeps its own clock."""
        self._has_left = True
        super().handle_websocket_upgrade(event)

    def connection_lost(self, exc: Exception | None) -> None:
        """Forget the connection."""
        super().connection_lost(exc)
        self._has_left = True
        self._update_clock()

    def _update_clock(self) -> None:
        is_answering = self.cycle is not None and not self.cycle.response_complete
        if self._has_left or (is_answering and not self.flow.write_paused):
            self._room.leave(self._connection)
        else:
            self._room.enter(self._connection)


async def accept_clients(listener: socket.socket, server: uvicorn.Server, idle_seconds: float) -> None:
    """Give `server` each connection that comes to `listener`, until cancelled."""
    loop = asyncio.get_running_loop()
    room = WaitingRoom(idle_seconds)
    handshakes: set[asyncio.Task[None]] = set()  # The event loop holds tasks only weakly.
    tls = server.config.ssl

    async def connect(connection: socket.socket) -> None:
        try:
            await loop.connect_accepted_socket(
                lambda: WatchedHttp(server, room, connection),
                connection,
                ssl=tls,
                ssl_handshake_timeout=idle_seconds if tls else None,
            )
        except OSError:  # The TLS handshake failed.
            room.leave(connection)

    listener.setblocking(False)
    while True:
        try:
            connection, _ = await loop.sock_accept(listener)
        except OSError:  # The client has left already, or the process has no file to spare.
            await asyncio.sleep(ACCEPT_RETRY_SECONDS)
            continue
        await room.make_room()
        room.enter(connection)
        handshake = asyncio.create_task(connect(connection))
        handshakes.add(handshake)
        handshake.add_done_callback(handshakes.discard)
