"""A room, as it is stored and as its members are told of it."""

import re
import secrets
from typing import Annotated, Any

from msgspec import Meta, Struct

from natsgame.lobby.records import LeaveReason, Phase, RoomListing

# No 0, 1, I, L or O: codes are read aloud and copied by eye.
_CODE_LETTERS = "23456789ABCDEFGHJKMNPQRSTUVWXYZ"
_CODE_LENGTH = 6
_CODE = re.compile(f"[{_CODE_LETTERS}]{{{_CODE_LENGTH}}}")
_ID_OR_CODE = re.compile(f"({_CODE.pattern})(_[0-9A-F]{{8}})?")

Properties = dict[str, Any]
_Token = Annotated[str, Meta(pattern=r"\A[0-9A-Za-z_]{1,64}\Z")]


class Stamp(Struct, frozen=True, array_like=True):
    """Names one command, however often it is sent: a run of the game, and a count within that run."""

    session: int
    number: int

    def covers(self, other: "Stamp") -> bool:
        """Whether `other` is this command or an earlier one of the same run."""
        return self.session == other.session and self.number >= other.number


class Seat(Struct, frozen=True):
    """A player's place. `claim` orders the seats that one player has taken, and `stamp` is their last act."""

    player: _Token
    name: str
    stamp: Stamp
    claim: int = 0
    ready: bool = False
    away: bool = False
    properties: Properties = {}


class RoomState(Struct, frozen=True):
    """A room at one revision. Its seats are in order of arrival, and with none it is gone."""

    id: _Token
    name: str
    capacity: int
    created: float
    private: bool = False
    locked: bool = False
    host: str = ""
    seats: tuple[Seat, ...] = ()
    properties: Properties = {}
    # Counts, so that a member who missed a revision still learns that a match began or ended.
    started: int = 0
    finished: int = 0
    result: Any = None
    finished_by: tuple[str, Stamp] | None = None
    departures: tuple[tuple[str, LeaveReason], ...] = ()
    kicked: tuple[str, ...] = ()
    revision: int = 0

    @property
    def code(self) -> str:
        """The join code, which is also the room's key."""
        return self.id[:_CODE_LENGTH]

    @property
    def phase(self) -> Phase:
        """Whether a match is being played."""
        return Phase.PLAYING if self.started > self.finished else Phase.WAITING

    @property
    def has_space(self) -> bool:
        """Whether a newcomer would get in."""
        return self.phase is Phase.WAITING and not self.locked and len(self.seats) < self.capacity

    def seat_of(self, player: str) -> Seat | None:
        """The player's seat, if they have one."""
        return next((seat for seat in self.seats if seat.player == player), None)

    def why_gone(self, player: str) -> LeaveReason:
        """Why a player has no seat. Only one who was silent for long can have been forgotten."""
        return dict(self.departures).get(player, LeaveReason.TIMED_OUT)

    def has_properties(self, wanted: Properties) -> bool:
        """Whether every wanted property has the wanted value."""
        return all(self.properties.get(key) == value for key, value in wanted.items())

    def listing(self) -> RoomListing:
        """What outsiders may see."""
        host = self.seat_of(self.host)
        return RoomListing(
            id=self.id,
            name=self.name,
            host_name=host.name if host else "",
            player_count=len(self.seats),
            capacity=self.capacity,
            phase=self.phase,
            locked=self.locked,
            properties=self.properties,
        )


def new_code() -> str:
    """A random join code."""
    return "".join(secrets.choice(_CODE_LETTERS) for _ in range(_CODE_LENGTH))


def new_room_id(code: str) -> str:
    """An id that stays unique when a later room gets the same code."""
    return f"{code}_{secrets.token_hex(4).upper()}"


def code_in(id_or_code: str) -> str | None:
    """The join code within a room's id or code, or `None` if the text is neither."""
    found = _ID_OR_CODE.fullmatch(id_or_code)
    return found[1] if found else None
