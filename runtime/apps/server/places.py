"""Who holds the server's limited places, and who must give one up."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import NoReturn

from signrt.runtime.apps.server.refusal import Refusal

REPLACED = "A newer connection from the same client has taken this one's place."
DRAINING = "The server is stopping, and takes no new work. Try again."
UNUSED = "This connection was sending no pictures, so its place went to another client."


@dataclass(eq=False)
class Place:
    """One stream's or upload's share of the server.

    Attributes:
        client: The name that its client gave, if any.
        is_unused: Whether the holder has done nothing with it for so long that a newcomer may have it.
        notice_to_leave: Gets the reason when the holder must end.
        released: Set once the holder has ended.
    """

    client: str | None
    is_unused: Callable[[], bool] = lambda: False
    notice_to_leave: "asyncio.Queue[Refusal]" = field(default_factory=asyncio.Queue)
    released: asyncio.Event = field(default_factory=asyncio.Event)

    async def give_way(self) -> NoReturn:
        """Wait for a notice to leave, and raise it."""
        raise await self.notice_to_leave.get()


class Places:
    """The open streams and uploads. Only the event loop's thread may hold a place.

    Args:
        limit: How many there may be.
        full_message: What a client is told if there is no room.

    Attributes:
        draining: Set once the server is stopping. Nobody gets a place after that.
    """

    def __init__(self, limit: int, full_message: str) -> None:
        self._limit = limit
        self._full_message = full_message
        self._held: list[Place] = []
        self.draining = asyncio.Event()

    def __len__(self) -> int:
        return len(self._held)

    @asynccontextmanager
    async def hold(self, client: str | None) -> AsyncIterator[Place]:
        """Hold a place for the length of an `async with` block.

        Args:
            client: The client's name, if it gave one. Its earlier connection is ended first, since one that
                died in silence would otherwise keep it out.

        Raises:
            Refusal: Every place is in use, or the server is draining.
        """
        self._refuse_if_draining()
        while earlier := next((place for place in self._held if client and place.client == client), None):
            await _take_back(earlier, Refusal("replaced", 409, REPLACED))
        while len(self._held) >= self._limit:
            unused = next((place for place in self._held if place.is_unused()), None)
            if unused is None:
                raise Refusal("streams", 503, self._full_message)
            await _take_back(unused, Refusal("idle", 408, UNUSED))
        self._refuse_if_draining()  # That may have begun while a place was being taken back.
        place = Place(client)
        self._held.append(place)
        try:
            yield place
        finally:
            self._held.remove(place)
            place.released.set()

    def end_all(self, reason: Refusal) -> None:
        """Tell every holder to end."""
        for place in self._held:
            place.notice_to_leave.put_nowait(reason)

    def _refuse_if_draining(self) -> None:
        if self.draining.is_set():
            raise Refusal("draining", 503, DRAINING)


async def _take_back(place: Place, reason: Refusal) -> None:
    place.notice_to_leave.put_nowait(reason)
    await place.released.wait()
