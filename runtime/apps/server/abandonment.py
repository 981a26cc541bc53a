"""Ends an upload's work when its client has gone, or when it must give up its place."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn

from starlette.requests import ClientDisconnect, Request

from signrt.runtime.apps.server.places import Place
from signrt.runtime.apps.server.service import Service
from signrt.runtime.cancellation import Cancellation


async def while_held[T](place: Place, work: Awaitable[T]) -> T:
    """The result of `work`, or the Refusal that tells `place` to leave, whichever comes first."""
    return await _unless(place.give_way(), work)


async def run_while_wanted[T](
    service: Service, request: Request, place: Place, function: Callable[..., T], *arguments: object
) -> T:
    """Like `Service.run`, for a request whose whole body has been read.

    Raises:
        ClientDisconnect: The client has gone.
        Refusal: The place was taken back.
    """
    cancellation = Cancellation()
    work: asyncio.Task[T] = asyncio.create_task(service.run(cancellation.run, function, *arguments))
    try:
        return await while_held(place, _unless(_client_leaves(request), asyncio.shield(work)))
    finally:
        cancellation.cancel()
        # The place stays taken until the thread has stopped, so that the limit on places bounds the load.
        await asyncio.gather(work, return_exceptions=True)


async def _client_leaves(request: Request) -> NoReturn:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    raise ClientDisconnect


async def _unless[T](failure: Awaitable[NoReturn], work: Awaitable[T]) -> T:
    """The result of `work`, unless `failure` raises first. Whichever is left is cancelled."""
    working = asyncio.ensure_future(work)
    failing: asyncio.Future[T] = asyncio.ensure_future(failure)
    try:
        await asyncio.wait([working, failing], return_when=asyncio.FIRST_COMPLETED)
        return working.result() if working.done() else failing.result()
    finally:
        working.cancel()
        failing.cancel()
        await asyncio.gather(working, failing, return_exceptions=True)
