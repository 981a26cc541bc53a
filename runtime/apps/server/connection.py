"""Carries a session over a WebSocket."""

import asyncio
import logging
from contextlib import suppress

import cv2
from msgspec import UNSET
from msgspec.structs import replace
from starlette.types import Message
from starlette.websockets import WebSocket, WebSocketDisconnect

from signrt.runtime.apps.server.changes import wants_changes
from signrt.runtime.apps.server.config import LocalMode, is_loopback
from signrt.runtime.apps.server.guards import SUBPROTOCOL
from signrt.runtime.apps.server.places import Place
from signrt.runtime.apps.server.protocol import (
    Error,
    Finish,
    Reading,
    Reply,
    Skipped,
    SourceEnded,
    State,
    encode_reply,
)
from signrt.runtime.apps.server.refusal import Refusal
from signrt.runtime.apps.server.request_log import note_refusal
from signrt.runtime.apps.server.service import Service
from signrt.runtime.apps.server.session import Session
from signrt.runtime.arrays import Pixels
from signrt.runtime.errors import InputError, SignrtError
from signrt.runtime.media.capture import Capture, Interruption
from signrt.runtime.media.frames import RateLimit
from signrt.runtime.settings import Box, Crop

log = logging.getLogger(__name__)
POLICY_VIOLATION = 1008
INTERNAL_ERROR = 1011
SERVICE_RESTART = 1012
LAST_CALL_SECONDS = 1.0  # How long a draining server listens for the messages that are on their way.
LAST_CALL_BYTES = 32_000_000  # This is more than a network buffers, and bounds what a fast sender can queue.
THUMBNAIL_SIDE = 640
CLIENT_GONE = (WebSocketDisconnect, OSError, RuntimeError)


class Connection:
    """One client's WebSocket.

    Args:
        service: What the server's clients share.
        socket: A socket that has not been accepted yet.
    """

    def __init__(self, service: Service, socket: WebSocket) -> None:
        self._service = service
        self._socket = socket
        self._idle_seconds = service.limits.idle_seconds
        self._reply_order = asyncio.Lock()  # Replies must leave in the order that they were made.
        self._last_reading: Reading | None = None

    async def serve(self) -> None:
        """Answer the client until it leaves. A refusal or a failing model is its last message."""
        socket = self._socket
        service = self._service
        await socket.accept(SUBPROTOCOL if SUBPROTOCOL in socket.scope["subprotocols"] else None)
        try:
            async with service.admit(socket) as place:
                session = await service.run(
                    Session, service, self._is_local(), wants_changes(socket.query_params)
                )
                place.is_unused = session.is_unused
                try:
                    await self._exchange_messages(session, place)
                finally:
                    await service.run(session.close)
        except Refusal as refusal:
            note_refusal(service, socket, refusal.reason)
            code = SERVICE_RESTART if refusal.reason == "draining" else POLICY_VIOLATION
            await self._close(refusal.reason, str(refusal), code)
        except SignrtError as error:
            log.error("A stream failed: %s", error)
            await self._close("server", str(error), INTERNAL_ERROR)
        except CLIENT_GONE:
            pass

    def _is_local(self) -> bool:
        socket = self._socket
        # A proxy on this machine would make every client look local.
        is_proxied = any(name in socket.headers for name in ("forwarded", "x-forwarded-for"))
        return socket.client is not None and is_loopback(socket.client.host) and not is_proxied

    async def _close(self, reason: str, message: str, code: int) -> None:
        with suppress(*CLIENT_GONE):
            await self._send(Error(reason, message, fatal=True))
            await asyncio.wait_for(self._socket.close(code, reason), self._idle_seconds)

    async def _send(self, reply: Reply | bytes) -> None:
        socket = self._socket
        if isinstance(reply, Reading):
            self._last_reading = reply
        sending = (
            socket.send_bytes(reply) if isinstance(reply, bytes) else socket.send_text(encode_reply(reply))
        )
        await asyncio.wait_for(sending, self._idle_seconds)

    async def _exchange_messages(self, session: Session, place: Place) -> None:
        await self._send(await self._service.run(session.greet))
        local_mode = self._service.config.local_mode
        tasks = [asyncio.create_task(self._listen(session)), asyncio.create_task(place.give_way())]
        if local_mode and local_mode.source is not None:
            tasks.append(asyncio.create_task(self._play_source(session, local_mode, local_mode.source)))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _listen(self, session: Session) -> None:
        while not session.wants_to_quit:
            message = await self._receive()
            if message is None:
                await self._drain(session)
                return
            if message["type"] == "websocket.disconnect":
                return
            content = _content(message)
            async with self._reply_order:
                await self._send(await self._service.run(session.answer, content))
        self._service.stop()

    async def _receive(self) -> Message | None:
        """The client's next message, or None once the server is draining. Too long a silence is a Refusal."""
        draining = self._service.draining
        if draining.is_set():
            return None
        receiving = asyncio.create_task(self._socket.receive())
        stopping = asyncio.create_task(draining.wait())
        try:
            done, _ = await asyncio.wait(
                [receiving, stopping], timeout=self._idle_seconds, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            receiving.cancel()
            stopping.cancel()
        if not done:
            raise Refusal("idle", 408, f"Nothing was sent for {self._idle_seconds:g} seconds.")
        return receiving.result() if receiving in done else None

    async def _drain(self, session: Session) -> None:
        """Answer the messages that are on their way, send the final text, and close."""
        run = self._service.run
        waiting = await self._last_call()
        for content in waiting[:-1]:
            await self._send(await run(session.answer, content))
        last_reply = await run(session.answer, waiting[-1]) if waiting else None
        final = await run(session.answer, Finish())
        if last_reply is not None:
            await self._send(self._with_final_text(last_reply, final))
        await self._send(replace(final, from_source=True))
        await asyncio.wait_for(self._socket.close(SERVICE_RESTART, "draining"), self._idle_seconds)

    async def _last_call(self) -> list[str | bytes]:
        """The messages that come while none is answered. A client that awaits its replies soon stops sending."""
        waiting: list[str | bytes] = []

        async def collect() -> None:
            size = 0
            while size < LAST_CALL_BYTES:
                message = await self._socket.receive()
                if message["type"] == "websocket.disconnect":
                    raise WebSocketDisconnect
                waiting.append(_content(message))
                size += len(waiting[-1])

        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(collect(), LAST_CALL_SECONDS)
        return waiting

    def _with_final_text(self, reply: Reply, final: Reply) -> Reply:
        """The answer to the last frame, with the `final` text, for a client that reads one reply a message."""
        if not isinstance(final, State) or final.text is UNSET:  # Changes must each be sent once.
            return reply
        if isinstance(reply, Skipped) and self._last_reading is not None:
            reply = replace(self._last_reading, time=reply.time)
        if isinstance(reply, Reading):
            return replace(reply, text=final.text, provisional=final.provisional)
        return reply

    async def _play_source(self, session: Session, local_mode: LocalMode, source: str) -> None:
        """Give the session the frames of the server's own source. To play it again, a client connects again."""
        run = self._service.run
        fps = session.interpreter.settings.fps
        capture = Capture(source, fps, local_mode.keep_every)
        ending = "The source has ended."
        try:
            while item := await run(next, capture, None):
                if isinstance(item, Interruption):
                    await self._finish_text(session, item.message)
                    continue
                async with self._reply_order:
                    reply = await run(session.answer, item)
                    await self._send(await run(_thumbnail, item[0], session.interpreter.settings.crop))
                    await self._send(replace(reply, dropped=capture.dropped, from_source=True))
                if fps != session.interpreter.settings.fps:
                    fps = session.interpreter.settings.fps
                    capture.limit = RateLimit(fps)
        except InputError as error:
            ending = str(error)
        finally:
            await run(capture.close)
        await self._finish_text(session)
        async with self._reply_order:
            await self._send(SourceEnded(ending, from_source=True))
        await asyncio.Event().wait()  # The text can still be edited.

    async def _finish_text(self, session: Session, notice: str = "") -> None:
        """Read the look-ahead when the source's frames stop, and send the text with a `notice` for the user."""
        async with self._reply_order:
            state = await self._service.run(session.answer, Finish())
            if notice and isinstance(state, State):
                state.notice = f"{notice} {state.notice}".strip()
            await self._send(replace(state, from_source=True))


def _content(message: Message) -> str | bytes:
    content: str | bytes = message["text"] if message.get("text") is not None else message["bytes"]
    return content


def _thumbnail(picture: Pixels, crop: Crop) -> bytes:
    # The page draws these crops in the picture's own pixels, so the picture must keep its size.
    is_in_pixels = isinstance(crop, Box) or crop == "corner"
    scale = 1 if is_in_pixels else min(THUMBNAIL_SIDE / max(picture.shape[:2]), 1)
    small = cv2.resize(picture, None, fx=scale, fy=scale)
    bgr = cv2.cvtColor(small, cv2.COLOR_RGB2BGR)
    _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, 80])
    return jpeg.tobytes()
