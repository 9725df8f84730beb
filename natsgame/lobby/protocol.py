"""What players and the service say to each other, as MessagePack."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct

from natsgame.lobby.records import LeaveReason, RoomListing
from natsgame.lobby.refusals import Refusal
from natsgame.lobby.settings import LobbySettings
from natsgame.lobby.state import Properties, RoomState, Stamp

T = TypeVar("T")

# The version of these messages.
VERSION = 1
GLOBAL_CHANNEL = "all"
_YEAR_3000 = 32_503_680_000

encode: Callable[[object], bytes] = msgspec.msgpack.Encoder().encode


def decode(data: bytes | Raw, kind: type[T]) -> T | None:
    """Read `data` as `kind`, or return `None` if it is anything else."""
    try:
        value: T = _decoder(kind).decode(data)  # type: ignore[arg-type]
    # TypeError is a map used as a map's key, and OverflowError a date that Python cannot hold.
    except (msgspec.DecodeError, ValueError, RecursionError, TypeError, OverflowError):
        return None
    return value


_decoder = cache(msgspec.msgpack.Decoder)


def room_channel(room_id: str) -> str:
    """The chat channel of a room."""
    return f"room.{room_id}"


def direct_channel(player: str) -> str:
    """The chat channel of the lines sent to one player."""
    return f"direct.{player}"


class Tagged(Struct, frozen=True, tag=str.lower):
    """A message that carries its class's name, so that one of a union can be told from the others."""


class Hello(Tagged, frozen=True):
    """A run of the game begins. Answered with `Welcome`."""

    name: str


class Sync(Tagged, frozen=True):
    """Asks for the player's room, and each channel's lines after a sequence. Answered with `Snapshot`."""

    epoch: str
    room: str | None
    cursors: dict[str, int]


class ListRooms(Tagged, frozen=True):
    """Asks for the public rooms, unless they still have this digest. Answered with `Listing`."""

    properties: Properties
    joinable: bool
    digest: int


class Say(Tagged, frozen=True):
    """A line of chat, from one who has seen the rooms up to `revision`. Answered with `NumberedLine`."""

    channel: str
    name: str
    text: str
    revision: int = 0


class Create(Tagged, frozen=True):
    """Answered with `RoomState`, like the other two ways to get a seat."""

    name: str
    room_name: str
    capacity: int | None
    private: bool
    properties: Properties


class Join(Tagged, frozen=True):
    """Takes a seat in a room named by its id or code."""

    name: str
    room: str


class QuickMatch(Tagged, frozen=True):
    """Takes a seat in any room that fits."""

    name: str
    capacity: int | None
    properties: Properties


class Leave(Tagged, frozen=True):
    """Gives up a seat. Answered with the revision of the rooms from which that holds."""

    room: str


class SetReady(Tagged, frozen=True):
    """Marks the player as ready, or not."""

    ready: bool


class SetProperties(Tagged, frozen=True):
    """Changes the room's properties, if those in `expect` still have these values."""

    changes: Properties
    expect: Properties = {}


class SetPlayerProperties(Tagged, frozen=True):
    """Changes the player's own properties."""

    changes: Properties


class Kick(Tagged, frozen=True):
    """Removes a player for good."""

    player: str


class Lock(Tagged, frozen=True):
    """Closes the room to newcomers, or opens it."""

    locked: bool


class Start(Tagged, frozen=True):
    """Begins a match."""


class Finish(Tagged, frozen=True):
    """Ends a match."""

    result: Any


Action = SetReady | SetProperties | SetPlayerProperties | Kick | Lock | Start | Finish


class Act(Tagged, frozen=True):
    """Something that a member does to their room. Answered with `RoomState`."""

    room: str
    action: Action


SeatCommand = Create | Join | QuickMatch
Command = Hello | Sync | ListRooms | Say | SeatCommand | Leave | Act


class Versioned(Struct, frozen=True):
    """The part of a request or a stored record that every version can read."""

    version: int


class Request(Versioned, frozen=True):
    """A command on its way. Its sender is named by the subject alone."""

    stamp: Stamp
    command: Command


class Answer(Struct, frozen=True, omit_defaults=True):
    """The value that a command asked for, or a refusal."""

    value: Raw = Raw()
    refusal: Refusal | None = None
    message: str = ""


class Welcome(Struct, frozen=True):
    """The service's limits, and the revision of the rooms that the player's next snapshot must reach."""

    limits: LobbySettings
    epoch: str
    revision: int


class NumberedLine(Tagged, tag="line", frozen=True, array_like=True, gc=False):
    """A line of chat. `previous` is the sequence of the one before it in its channel, which shows a gap."""

    channel: str
    sequence: int
    previous: int
    time: Annotated[float, Meta(ge=0, le=_YEAR_3000)]
    sender: str
    name: str
    text: str


class Page(Struct, frozen=True):
    """The next lines of one channel."""

    lines: list[NumberedLine]
    more: bool


class Snapshot(Struct, frozen=True):
    """All that a player may have missed, as of `revision` of the rooms and `sequence` of the chat.

    A new `epoch` means that the server has lost its data, and both count from zero again.
    """

    epoch: str
    revision: int
    sequence: int
    room: RoomState | None
    reason: LeaveReason
    pages: dict[str, Page]
    limits: LobbySettings


class Listing(Struct, frozen=True):
    """The public rooms, or `None` if the player has them already."""

    digest: int
    rooms: list[RoomListing] | None


class Changed(Tagged, frozen=True, array_like=True):
    """Tells a member of their room's new state."""

    room: RoomState


class Removed(Tagged, frozen=True, array_like=True):
    """Tells a player that their seat is gone, and nothing more of the room."""

    room: str
    revision: int
    reason: LeaveReason


class Resync(Tagged, frozen=True, array_like=True):
    """Tells everyone that a service was interrupted, and may have left notices unsent."""


Notice = NumberedLine | Changed | Removed | Resync
