"""Changing rooms: the rules, applied to the bucket by compare-and-set, and told to the members."""

import hashlib
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec
from msgspec.structs import replace

from natsgame import Subsystem
from natsgame.lobby import protocol, rules, subjects
from natsgame.lobby.records import LeaveReason, MatchResult
from natsgame.lobby.refusals import LobbyError, Refusal
from natsgame.lobby.service import storage
from natsgame.lobby.service.directory import Directory, room_in
from natsgame.lobby.service.rates import RateLimit
from natsgame.lobby.settings import LobbySettings
from natsgame.lobby.state import Properties, RoomState, Seat, Stamp, code_in, new_code, new_room_id
from natsgame.lobby.text import accept_text
from natsgame.lobby.waiting import KeyedLock

Rule = Callable[[RoomState], RoomState]
Command = tuple[str, Stamp]


class Rooms:
    """Any number of services may run these at once, and run the same command twice."""

    def __init__(self, nats: Subsystem, limits: LobbySettings, directory: Directory) -> None:
        self._nats = nats
        self._limits = limits
        self._directory = directory
        self._bucket = nats.jetstream.kv.bucket(storage.ROOMS_BUCKET)
        # Compare-and-set alone would be right, but wasteful within one service.
        self._turns = KeyedLock(nats)
        self._wrong_codes = RateLimit(0.5, burst=5)
        # Each room takes up disk until its key expires.
        self._new_rooms = RateLimit(limits.requests_per_second / 20, burst=max(5, limits.requests_per_second))

    async def greet(self, player: str, stamp: Stamp, name: str) -> int:
        """Wake a seat kept from before a restart. Returns a revision by which that is done."""
        async with self._turns.take(player):
            revision = await self._begin_move(player, stamp)
            if room := self._directory.room_of(player):
                changed = await self.change(room.code, partial(rules.welcome_back, player=player, name=name))
                return max(revision, changed.revision if changed else 0)
            return revision

    async def take_seat(self, player: str, stamp: Stamp, command: protocol.SeatCommand) -> RoomState:
        """Seat a player, and only then give up their old seat: a refusal leaves them where they were."""
        name = accept_text(command.name, "A name", self._limits.name_length)
        async with self._turns.take(player):
            claim = await self._begin_move(player, stamp)
            seat = Seat(player, name, stamp, claim)
            room = await self._find_seat(seat, command)
            latest = await storage.find(self._bucket, f"player.{player}")
            if latest is None or latest.revision != claim:
                # We were slow, and a retry or a later command has taken over. Undo a seat that we added, but
                # not one that was there. The directory cannot tell which, as it may be behind.
                if room.seat_of(player) is seat:
                    await self._vacate(room.code, player, claimed_by=claim)
                raise LobbyError(Refusal.UNAVAILABLE)
            for code in self._directory.seats.get(player, {}).keys() - {room.code}:
                await self._vacate(code, player, claimed_by=claim)
            return room

    async def leave(self, player: str, stamp: Stamp, room_id: str) -> int:
        """Give up a seat. Returns a revision by which it is gone."""
        async with self._turns.take(player):
            claim = await self._begin_move(player, stamp)
            code = code_in(room_id) or ""
            is_seated = code in self._directory.seats.get(player, ())
            room = await self._vacate(code, player, claimed_by=claim) if is_seated else None
            return max(claim, room.revision if room else 0)

    async def act(self, player: str, stamp: Stamp, command: protocol.Act) -> RoomState:
        """Apply a member's action. To an outsider, a room that exists looks like one that does not."""

        def rule(room: RoomState) -> RoomState:
            if room.id != command.room:
                raise LobbyError(Refusal.NOT_IN_ROOM)
            return rules.act(room, player, stamp, command.action, self._limits)

        code = code_in(command.room)
        room = await self.change(code, rule, command=(player, stamp)) if code else None
        if room is None:
            raise LobbyError(Refusal.NOT_IN_ROOM)
        return room

    async def change(
        self, code: str, rule: Rule, *, or_create: RoomState | None = None, command: Command | None = None
    ) -> RoomState | None:
        """Apply `rule` to a room, or to `or_create` if there is none, and tell the members.

        They are told of a member's `command` even if it changes nothing: it may be the retry of one whose
        service died before telling them.
        """
        key = f"room.{code}"
        async with self._turns.take(key):
            while True:
                entry = await storage.find(self._bucket, key)
                stored = room_in(entry) if entry else None
                before = stored if stored and stored.seats else or_create
                if before is None:
                    return None
                after = rule(before)
                if after is before:
                    if command:
                        self._announce(before, after, command)
                    return after
                record = storage.StoredRoom(storage.VERSION, after)
                if revision := await storage.write(self._bucket, key, record, over=entry):
                    break
            after = replace(after, revision=revision)
            self._announce(before, after, command)
        if not after.seats:
            self._purge_chat(after)
        await self._directory.progress.reach(revision)
        return after

    async def _begin_move(self, player: str, stamp: Stamp) -> int:
        """Return the move's claim, or refuse one that has been overtaken, as when a frozen service wakes.

        Waiting to see our own write also brings the directory up to date with every other service's.
        """
        key = f"player.{player}"
        while True:
            entry = await storage.find(self._bucket, key)
            last = storage.read(entry.data, storage.LastMove, f"The key {key}").stamp if entry else stamp
            if last != stamp and last.covers(stamp):
                raise LobbyError(Refusal.UNAVAILABLE)
            record = storage.LastMove(storage.VERSION, stamp)
            if revision := await storage.write(self._bucket, key, record, over=entry):
                await self._directory.progress.reach(revision)
                return revision

    async def _vacate(self, code: str, player: str, *, claimed_by: int) -> RoomState | None:
        """Give up a seat, unless a later move has claimed it."""

        def rule(room: RoomState) -> RoomState:
            seat = room.seat_of(player)
            return rules.remove(room, player, LeaveReason.LEFT) if seat and seat.claim <= claimed_by else room

        return await self.change(code, rule)

    async def _find_seat(self, seat: Seat, command: protocol.SeatCommand) -> RoomState:
        current = self._directory.room_of(seat.player)
        is_retry = current and self._directory.seats[seat.player][current.code].stamp.covers(seat.stamp)
        if current and is_retry and (room := await self._reclaim(current.code, seat)):
            return room
        if isinstance(command, protocol.Create):
            return await self._create(seat, command)
        if isinstance(command, protocol.Join):
            return await self._join(seat, command.room)
        return await self._quick_match(seat, command)

    async def _reclaim(self, code: str, seat: Seat) -> RoomState | None:
        return await self._join_if(code, seat, lambda room: room.seat_of(seat.player) is not None)

    async def _create(self, seat: Seat, command: protocol.Create) -> RoomState:
        name = accept_text(command.room_name, "A room's name", self._limits.room_name_length)
        while True:
            new = self._new_room(new_code(), name, command.capacity, command.properties, command.private)
            if room := await self._join_if(new.code, seat, lambda room: not room.seats, or_create=new):
                return room

    async def _join(self, seat: Seat, id_or_code: str) -> RoomState:
        if not self._wrong_codes.would_allow(seat.player):
            raise LobbyError(Refusal.TOO_FAST, "Too many wrong codes. Wait a moment and try again.")
        code = code_in(id_or_code)
        room = code and await self._join_if(code, seat, lambda room: id_or_code in (room.code, room.id))
        if not room:
            self._wrong_codes.allow(seat.player)
            raise LobbyError(Refusal.NOT_FOUND)
        return room

    async def _quick_match(self, seat: Seat, command: protocol.QuickMatch) -> RoomState:
        wanted = rules.merge({}, command.properties, self._limits)

        def suits(room: RoomState) -> bool:
            return (
                not room.private and command.capacity in (None, room.capacity) and room.has_properties(wanted)
            )

        def fits(room: RoomState) -> bool:
            is_deserted = all(other.away for other in room.seats)
            admits = room.has_space and seat.player not in room.kicked
            return not room.seats or (admits and not is_deserted and suits(room))

        current = self._directory.room_of(seat.player)
        if current and suits(current) and (room := await self._reclaim(current.code, seat)):
            return room
        sought = msgspec.msgpack.encode([command.capacity, sorted(wanted.items())])
        key = f"quick.{hashlib.sha256(sought).hexdigest()[:32]}"
        async with self._turns.take(key):
            tried: set[str] = set()  # The directory can be a moment behind the bucket.
            while best := self._directory.best_fit(lambda room: room.code not in tried and fits(room)):
                if room := await self._join_if(best.code, seat, fits):
                    return room
                tried.add(best.code)
            if not self._new_rooms.would_allow(seat.player):
                raise LobbyError(Refusal.TOO_FAST)
            # Services that each made a room now would leave both half empty, so they agree on one.
            name = f"{seat.name}'s room"[: self._limits.room_name_length].strip()
            while True:
                entry = await storage.find(self._bucket, key)
                if entry:
                    code = storage.read(entry.data, storage.Filling, f"The key {key}").code
                    new = self._new_room(code, name, command.capacity, wanted, private=False)
                    if room := await self._join_if(code, seat, fits, or_create=new):
                        return room
                await storage.write(
                    self._bucket, key, storage.Filling(storage.VERSION, new_code()), over=entry
                )

    async def _join_if(
        self,
        code: str,
        seat: Seat,
        is_wanted: Callable[[RoomState], bool],
        or_create: RoomState | None = None,
    ) -> RoomState | None:
        def rule(room: RoomState) -> RoomState:
            if not is_wanted(room):
                raise _Unwanted
            if not room.seats:
                self._check_new_room(seat.player)
            return rules.join(room, seat)

        with suppress(_Unwanted):
            return await self.change(code, rule, or_create=or_create)
        return None

    def _check_new_room(self, player: str) -> None:
        if len(self._directory.rooms) >= self._limits.max_rooms:
            raise LobbyError(Refusal.LOBBY_FULL, "The lobby has no space for another room. Join one instead.")
        if not self._new_rooms.allow(player):
            raise LobbyError(Refusal.TOO_FAST)

    def _new_room(
        self, code: str, name: str, capacity: int | None, properties: Properties, private: bool
    ) -> RoomState:
        return RoomState(
            id=new_room_id(code),
            name=name,
            capacity=rules.choose_capacity(capacity, self._limits),
            created=time.time(),
            private=private,
            properties=rules.merge({}, properties, self._limits),
        )

    def _announce(self, before: RoomState, after: RoomState, command: Command | None) -> None:
        changed = protocol.encode(protocol.Changed(after))
        for seat in after.seats:
            self._nats.publish(subjects.notices(seat.player), changed, hold=False)
        for player in {seat.player for seat in before.seats} - {seat.player for seat in after.seats}:
            removed = protocol.Removed(after.id, after.revision, after.why_gone(player))
            self._nats.publish(subjects.notices(player), protocol.encode(removed), hold=False)
        if command and after.finished_by == command:
            self._publish_result(after)

    def _purge_chat(self, room: RoomState) -> None:
        """Lines that are not purged age out. On 2.9, a purge makes readers skip lines of other rooms."""
        if (server := self._nats.server_info) and server.at_least(2, 10):
            channel = f"{subjects.STORED_CHAT}.{protocol.room_channel(room.id)}"
            self._nats.jetstream.streams.purge(storage.CHAT_STREAM, subject=channel, callback=lambda _: None)

    def _publish_result(self, room: RoomState) -> None:
        result = MatchResult(
            id=f"{room.id}_{room.finished}",
            room_id=room.id,
            room_name=room.name,
            properties=room.properties,
            players={seat.player: seat.name for seat in room.seats},
            result=room.result,
        )
        # A retry publishes it again, and the id lets a stream keep one.
        self._nats.publish(
            subjects.RESULTS_SUBJECT, protocol.encode(result), headers={"Nats-Msg-Id": result.id}
        )


class _Unwanted(Exception):
    """The room is not the one that was meant, or no longer fits."""
