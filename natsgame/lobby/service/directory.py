"""Every room, in memory. Each service keeps its own copy by watching the bucket."""

import heapq
import time
import zlib
from collections.abc import Callable

from msgspec.structs import replace

from natsgame import Entry, Subsystem
from natsgame.lobby import protocol
from natsgame.lobby.records import RoomListing
from natsgame.lobby.service import storage
from natsgame.lobby.settings import MAX_PAYLOAD
from natsgame.lobby.state import Properties, RoomState, Seat
from natsgame.lobby.waiting import Progress

# However fast the rooms change, and however many ask, a list is made this seldom.
_LIST_LASTS = 0.25

OnChange = Callable[[RoomState | None, RoomState], None]


def room_in(entry: Entry) -> RoomState:
    """The room that an entry holds, with its revision."""
    return replace(
        storage.read(entry.data, storage.StoredRoom, f"The key {entry.key}").room, revision=entry.revision
    )


class Directory:
    """The rooms by code, and the seats by player. A change costs work for that room's members alone."""

    def __init__(self, nats: Subsystem, on_change: OnChange) -> None:
        self.rooms: dict[str, RoomState] = {}
        self.seats: dict[str, dict[str, Seat]] = {}
        self.progress = Progress(nats)
        self._on_change = on_change
        self._with_space: dict[str, RoomState] = {}
        self._written_at: dict[str, float] = {}  # The least recently written first.
        self._lists: dict[bytes, protocol.Listing] = {}
        self._lists_made_at = 0.0
        self._lists_are_current = True

    def follow(self, entry: Entry) -> None:
        """Take the next entry of the bucket."""
        try:
            if entry.key.startswith("room."):
                self._replace(entry)
        finally:
            self.progress.advance(entry.revision)

    def room_of(self, player: str) -> RoomState | None:
        """The room with the player's newest seat. They have others only for a moment, while moving."""
        seats = self.seats.get(player)
        return self.rooms[max(seats, key=lambda code: (seats[code].claim, code))] if seats else None

    def best_fit(self, fits: Callable[[RoomState], bool]) -> RoomState | None:
        """The fullest, and then the oldest, of the public rooms with space that fit."""
        candidates = filter(fits, self._with_space.values())
        return min(candidates, key=lambda room: (-len(room.seats), room.created), default=None)

    def about_to_expire(self) -> str | None:
        """The code of a room that has not been written for half its key's life."""
        code = next(iter(self._written_at), None)
        return code if code and time.time() - self._written_at[code] > storage.ROOMS_MAX_AGE / 2 else None

    def listing(self, wanted: Properties, joinable: bool, most: int) -> protocol.Listing:
        """The public rooms that pass a filter: those with space first, and then the oldest."""
        now = time.monotonic()
        # Players choose the filters, and so how many there are.
        if (not self._lists_are_current and now - self._lists_made_at > _LIST_LASTS) or len(
            self._lists
        ) > 100:
            self._lists, self._lists_made_at, self._lists_are_current = {}, now, True
        key = protocol.encode([wanted, joinable])
        if key not in self._lists:
            rooms = self._with_space if joinable else self.rooms
            passing = (room for room in rooms.values() if not room.private and room.has_properties(wanted))
            first = heapq.nsmallest(
                most, passing, key=lambda room: (room.code not in self._with_space, room.created)
            )
            self._lists[key] = _fit_in_a_message([room.listing() for room in first])
        return self._lists[key]

    def _replace(self, entry: Entry) -> None:
        code = entry.key.removeprefix("room.")
        before = self.rooms.get(code)
        if not entry.deleted:
            room = room_in(entry)
        elif before:
            room = replace(before, seats=(), revision=entry.revision)
        else:
            return
        self._forget(code)
        if room.seats:
            self.rooms[code] = room
            self._written_at[code] = entry.created.timestamp()
            for seat in room.seats:
                self.seats.setdefault(seat.player, {})[code] = seat
            if room.has_space and not room.private:
                self._with_space[code] = room
        self._lists_are_current = False
        self._on_change(before, room)

    def _forget(self, code: str) -> None:
        if room := self.rooms.pop(code, None):
            self._with_space.pop(code, None)
            del self._written_at[code]
            for seat in room.seats:
                del self.seats[seat.player][code]
                if not self.seats[seat.player]:
                    del self.seats[seat.player]


def _fit_in_a_message(rooms: list[RoomListing]) -> protocol.Listing:
    while len(encoded := protocol.encode(rooms)) > MAX_PAYLOAD // 2:
        del rooms[len(rooms) // 2 :]
    return protocol.Listing(zlib.crc32(encoded) + 1, rooms)
