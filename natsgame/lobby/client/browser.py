"""The live list of public rooms.

A player who is looking asks for it once a second. Nothing is pushed, so a change in one room costs no
work for the players outside it.
"""

import time
from collections.abc import Callable

from natsgame.lobby import protocol
from natsgame.lobby.client.link import ServiceLink
from natsgame.lobby.records import RoomListing
from natsgame.lobby.state import Properties

_INTEREST_LASTS = 5.0


class Browser:
    """The list, its filter, and whether it is worth refreshing."""

    def __init__(self, link: ServiceLink, on_changed: Callable[[], object]) -> None:
        self._link = link
        self._on_changed = on_changed
        self._rooms: list[RoomListing] = []
        self._query = protocol.ListRooms({}, joinable=False, digest=0)
        self._interested_until = 0.0

    def read(self) -> list[RoomListing]:
        """The list as it stands. Reading it keeps it live for a while."""
        self._interested_until = time.monotonic() + _INTEREST_LASTS
        return list(self._rooms)

    def set_filter(self, properties: Properties, joinable: bool) -> bool:
        """List only these rooms from now on. Returns whether that is a change."""
        if (properties, joinable) == (self._query.properties, self._query.joinable):
            return False
        self._query = protocol.ListRooms(properties, joinable, digest=0)
        self.read()
        return True

    def is_wanted(self, now: float, *, in_room: bool) -> bool:
        """Whether the player may be looking at the list."""
        return not in_room or now < self._interested_until

    async def refresh(self, timeout: float | None = None) -> None:
        """Ask for the list once."""
        query = self._query
        listing = await self._link.look(query, protocol.Listing, timeout)
        if query is self._query and listing.rooms is not None:
            self._query = protocol.ListRooms(query.properties, query.joinable, listing.digest)
            before, self._rooms = self._rooms, listing.rooms
            if self._rooms != before:
                self._on_changed()
