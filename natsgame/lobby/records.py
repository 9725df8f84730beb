"""The plain values that the lobby hands to a game."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum, auto
from typing import Any


class Phase(StrEnum):
    """Where a room stands. `CLOSED` means that this player is no longer in it."""

    WAITING = auto()
    PLAYING = auto()
    CLOSED = auto()


class LeaveReason(StrEnum):
    """Why a player is no longer in a room."""

    LEFT = auto()
    KICKED = auto()
    TIMED_OUT = auto()
    BANNED = auto()


@dataclass(unsafe_hash=True)
class Player:
    """Somebody in the lobby. A room keeps its players current; to change one, use the room's operations.

    Players are equal when their ids are. Names are not unique.
    """

    id: str
    name: str = field(compare=False)
    ready: bool = field(default=False, compare=False)
    away: bool = field(default=False, compare=False)
    properties: Mapping[str, Any] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class ChatLine:
    """One line of chat. `sequence` orders all lines, and `to` is the recipient's id if it is direct."""

    sender: Player
    text: str
    sequence: int
    timestamp: datetime
    to: str | None = None


@dataclass(frozen=True)
class RoomListing:
    """A public room, as seen from outside. Pass its `id` to `LobbyClient.join`."""

    id: str
    name: str
    host_name: str
    player_count: int
    capacity: int
    phase: Phase
    locked: bool
    properties: dict[str, Any]

    @property
    def joinable(self) -> bool:
        """Whether the room is unlocked, between matches and has a free seat."""
        return self.phase is Phase.WAITING and not self.locked and self.player_count < self.capacity


@dataclass(frozen=True)
class MatchResult:
    """What the service publishes on `RESULTS_SUBJECT` when a match ends.

    `id` is unique to the match, and `players` maps ids to names. `result` is the host's word, unchecked.
    """

    id: str
    room_id: str
    room_name: str
    properties: dict[str, Any]
    players: dict[str, str]
    result: Any


@dataclass(frozen=True)
class Login:
    """An attempt to log in, for `authenticate` to judge. A guest has no `account` and no `ticket`."""

    player_id: str
    address: str
    account: str | None = None
    ticket: str | None = field(default=None, repr=False)
