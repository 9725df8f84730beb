"""What the service does unasked: marking players away and back, and taking back seats."""

import secrets
import time
from collections.abc import Container
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from natsgame import NatsError, Subsystem
from natsgame.lobby import protocol, rules, subjects
from natsgame.lobby.records import LeaveReason
from natsgame.lobby.service.directory import Directory
from natsgame.lobby.service.presence import Presence
from natsgame.lobby.service.rooms import Rooms, Rule
from natsgame.lobby.settings import LobbySettings
from natsgame.lobby.state import RoomState, Seat

SERVICE_PREFIX = "service-"
_SERVICE_LOST_AFTER = 2.0


class Upkeep:
    """Every service does all of this. Whichever is first makes the change, and the rest find it made."""

    def __init__(
        self,
        nats: Subsystem,
        limits: LobbySettings,
        directory: Directory,
        presence: Presence,
        rooms: Rooms,
        banned: Container[str],
    ) -> None:
        self.name = SERVICE_PREFIX + secrets.token_hex(8)
        self.pulse_interval = min(0.25, limits.heartbeat)
        self._nats = nats
        self._limits = limits
        self._directory = directory
        self._presence = presence
        self._rooms = rooms
        self._banned = banned
        self._services: dict[str, float] = {}
        self._under_way: set[tuple[str, str]] = set()

    def hear_player(self, player: str) -> None:
        """A heartbeat. Only this brings a player back, so services that disagree cannot take turns."""
        self._presence.hear(player)
        if seats := self._directory.seats.get(player):
            for code, seat in seats.items():
                if seat.away:
                    self._change(code, player, partial(rules.set_away, player=player, away=False))

    def hear_service(self, name: str) -> None:
        """A service's pulse. Our own queues behind the players' heartbeats, so it is the time to judge."""
        now = self._services[name] = time.monotonic()
        if name != self.name:
            return
        self._presence.pulse()
        self._check_seats()
        if code := self._directory.about_to_expire():
            self._change(code, "", replace)
        if lost := [other for other, heard in self._services.items() if now - heard > _SERVICE_LOST_AFTER]:
            for other in lost:
                del self._services[other]
            self.ask_everyone_to_resync()

    def on_room_changed(self, before: RoomState | None, room: RoomState) -> None:
        """Another service may have heard a player whom we have not yet."""
        for seat in room.seats:
            known = before.seat_of(seat.player) if before else None
            if not seat.away and (known is None or known.away):
                self._presence.hear(seat.player)

    def ask_everyone_to_resync(self) -> None:
        """A service that was interrupted may have made changes without announcing them."""
        self._nats.publish(subjects.EVERYONE, protocol.encode(protocol.Resync()))

    def _check_seats(self) -> None:
        for player, seats in self._directory.seats.items():
            silence = self._presence.silence(player)
            if silence > self._limits.away_after or len(seats) > 1 or player in self._banned:
                for code in seats:
                    self._check_seat(code, player, silence)

    def _check_seat(self, code: str, player: str, silence: float) -> None:
        seat = self._directory.seats[player][code]
        if player in self._banned:
            reason = LeaveReason.BANNED
        elif silence > self._limits.seat_kept:
            reason = LeaveReason.TIMED_OUT
        elif self._directory.rooms[code] is not self._directory.room_of(player):
            reason = LeaveReason.LEFT  # A service died halfway through moving them.
        else:
            if silence > self._limits.away_after and not seat.away:
                self._change(code, player, partial(rules.set_away, player=player, away=True))
            return
        # Unless the player has done something since we looked.
        self._change(
            code, player, lambda room: rules.remove(room, player, reason) if _same(room, seat) else room
        )

    def _change(self, code: str, player: str, rule: Rule) -> None:
        if (code, player) not in self._under_way:
            self._under_way.add((code, player))
            self._nats.spawn(self._try_change(code, player, rule))

    async def _try_change(self, code: str, player: str, rule: Rule) -> None:
        try:
            with suppress(NatsError):  # The next pulse or heartbeat finds the same thing to do.
                await self._rooms.change(code, rule)
        finally:
            self._under_way.discard((code, player))


def _same(room: RoomState, seat: Seat) -> bool:
    now = room.seat_of(seat.player)
    return now is not None and (now.claim, now.away) == (seat.claim, seat.away)
