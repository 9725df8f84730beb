"""The rules of a room: plain functions from one state to the next, which raise `LobbyError` to refuse."""

from typing import Any

from msgspec.structs import replace

from natsgame.lobby import protocol
from natsgame.lobby.records import LeaveReason, Phase
from natsgame.lobby.refusals import LobbyError, Refusal
from natsgame.lobby.settings import LobbySettings
from natsgame.lobby.state import Properties, RoomState, Seat, Stamp

# How many departures and kicks a room remembers, so that its state stays small.
_REMEMBERED = 64
# Deeper data could be stored here and then overflow the stack of a player who reads it.
_DEEPEST = 8


def join(room: RoomState, seat: Seat) -> RoomState:
    """Seat a player. One who is there already keeps their place."""
    if seated := room.seat_of(seat.player):
        if seated.claim >= seat.claim:
            return room
        stamp = seated.stamp if seated.stamp.covers(seat.stamp) else seat.stamp
        return _with_seat(room, seat.player, name=seat.name, stamp=stamp, claim=seat.claim, away=False)
    if seat.player in room.kicked:
        raise LobbyError(Refusal.KICKED)
    if room.locked:
        raise LobbyError(Refusal.LOCKED)
    if len(room.seats) >= room.capacity:
        raise LobbyError(Refusal.ROOM_FULL)
    if room.phase is Phase.PLAYING:
        raise LobbyError(Refusal.WRONG_PHASE)
    return _with_host(replace(room, seats=(*room.seats, seat)))


def remove(room: RoomState, player: str, reason: LeaveReason) -> RoomState:
    """Take away a player's seat, if they have one."""
    if not room.seat_of(player):
        return room
    seats = tuple(seat for seat in room.seats if seat.player != player)
    departures = (*room.departures, (player, reason))[-room.capacity :]
    return _with_host(replace(room, seats=seats, departures=departures))


def set_away(room: RoomState, player: str, away: bool) -> RoomState:
    """Mark a player as away, or as back."""
    seat = room.seat_of(player)
    return _with_seat(room, player, away=away) if seat and seat.away != away else room


def welcome_back(room: RoomState, player: str, name: str) -> RoomState:
    """A player has started the game again, perhaps under another name."""
    return _with_seat(room, player, name=name, away=False) if room.seat_of(player) else room


def act(
    room: RoomState, player: str, stamp: Stamp, action: protocol.Action, limits: LobbySettings
) -> RoomState:
    """Apply a member's action, unless it has been applied before."""
    seat = room.seat_of(player)
    if seat is None:
        raise LobbyError(Refusal.NOT_IN_ROOM)
    if seat.stamp.covers(stamp):
        return room
    room = _with_seat(room, player, stamp=stamp)
    match action:
        case protocol.SetReady(ready):
            return _with_seat(room, player, ready=ready)
        case protocol.SetPlayerProperties(changes):
            return _with_seat(room, player, properties=merge(seat.properties, changes, limits))
        case protocol.SetProperties(changes, expect):
            if not room.has_properties(expect):
                raise LobbyError(Refusal.CHANGED)
            return replace(room, properties=merge(room.properties, changes, limits))
        case _ if player != room.host:
            raise LobbyError(Refusal.NOT_HOST)
        case protocol.Kick(target):
            return _kick(room, target)
        case protocol.Lock(locked):
            return replace(room, locked=locked)
        case protocol.Start():
            return _start(room)
        case _:
            return replace(_finish(room, action.result, limits), finished_by=(player, stamp))


def merge(properties: Properties, changes: Properties, limits: LobbySettings) -> Properties:
    """`properties` with `changes` made, where `None` deletes."""
    merged = {key: value for key, value in (properties | changes).items() if value is not None}
    _check_data(merged, "Properties", limits.property_size)
    return merged


def choose_capacity(wanted: int | None, limits: LobbySettings) -> int:
    """The capacity of a new room."""
    if wanted is None:
        return limits.default_capacity
    if not 1 <= wanted <= limits.max_capacity:
        refusal = Refusal.INVALID if wanted < 1 else Refusal.TOO_LARGE
        raise LobbyError(refusal, f"A room can hold 1 to {limits.max_capacity} players.")
    return wanted


def _kick(room: RoomState, target: str) -> RoomState:
    if target == room.host:
        raise LobbyError(Refusal.INVALID, "You cannot kick yourself. Leave the room instead.")
    if not room.seat_of(target):
        raise LobbyError(Refusal.NOT_FOUND, "That player is not in the room.")
    return replace(remove(room, target, LeaveReason.KICKED), kicked=(*room.kicked, target)[-_REMEMBERED:])


def _start(room: RoomState) -> RoomState:
    if room.phase is Phase.PLAYING:
        raise LobbyError(Refusal.WRONG_PHASE, "The match has already started.")
    if waiting_for := [seat.name for seat in room.seats if not seat.ready]:
        raise LobbyError(Refusal.NOT_READY, f"Not ready yet: {', '.join(waiting_for)}.")
    return replace(room, started=room.started + 1)


def _finish(room: RoomState, result: Any, limits: LobbySettings) -> RoomState:
    if room.phase is not Phase.PLAYING:
        raise LobbyError(Refusal.WRONG_PHASE, "No match is being played.")
    _check_data(result, "A result", limits.result_size)
    seats = tuple(replace(seat, ready=False) for seat in room.seats)
    return replace(room, seats=seats, finished=room.started, result=result)


def _with_seat(room: RoomState, player: str, **changes: Any) -> RoomState:
    seats = tuple(replace(seat, **changes) if seat.player == player else seat for seat in room.seats)
    return _with_host(replace(room, seats=seats))


def _with_host(room: RoomState) -> RoomState:
    """Hand the room to the longest-present player if its host is gone or away."""
    candidates = [seat.player for seat in room.seats if not seat.away] or [seat.player for seat in room.seats]
    return room if room.host in candidates else replace(room, host=candidates[0] if candidates else "")


def _check_data(value: Any, what: str, most_bytes: int) -> None:
    if not _is_plain(value, _DEEPEST):
        raise LobbyError(
            Refusal.INVALID, f"{what} can hold numbers, text, bytes, lists and dicts, {_DEEPEST} levels deep."
        )
    if len(protocol.encode(value)) > most_bytes:
        raise LobbyError(Refusal.TOO_LARGE, f"{what} can take at most {most_bytes:,} bytes.")


def _is_plain(value: Any, depth: int) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str | int) for key in value) and _is_plain(list(value.values()), depth)
    if isinstance(value, list):
        return depth > 0 and all(_is_plain(item, depth - 1) for item in value)
    return value is None or isinstance(value, int | float | str | bytes)
