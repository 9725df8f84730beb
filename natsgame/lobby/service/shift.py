"""The service's work on one connection. A new connection starts afresh from what is stored."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from natsgame import Entry, ErrorCode, Handle, Message, NatsError, Promise, Subscription, Subsystem
from natsgame.lobby import protocol, rules, subjects
from natsgame.lobby.records import LeaveReason
from natsgame.lobby.refusals import LobbyError, Refusal
from natsgame.lobby.service import storage
from natsgame.lobby.service.bans import Bans
from natsgame.lobby.service.chat import Chat, ChatLog
from natsgame.lobby.service.desk import Desk
from natsgame.lobby.service.directory import Directory
from natsgame.lobby.service.door import LOGIN_REQUESTS, Authenticate, Door
from natsgame.lobby.service.patrol import Patrol
from natsgame.lobby.service.presence import Presence
from natsgame.lobby.service.rooms import Rooms
from natsgame.lobby.service.upkeep import SERVICE_PREFIX, Upkeep
from natsgame.lobby.settings import LobbySettings
from natsgame.lobby.state import RoomState, code_in
from natsgame.lobby.text import accept_text

_LOADING_TIMEOUT = 60.0


class Shift:
    """Puts the parts together. `log` outlives it, so that a reconnect need not read all the chat again."""

    def __init__(
        self, nats: Subsystem, limits: LobbySettings, log: ChatLog, authenticate: Authenticate | None
    ) -> None:
        self._directory = Directory(nats, self._on_room_changed)
        self.has_lost_storage = False
        self._nats = nats
        self._limits = limits
        self._public_limits = replace(limits, signing_key_file="")
        self._log = log
        self._handles = nats.scope()
        self._shared: list[Subscription] = []
        self._is_open = False
        self._bans = Bans()
        self._presence = Presence(limits)
        self._rooms = Rooms(nats, limits, self._directory)
        self._chat = Chat(nats, limits, self._directory, self._presence, log)
        self._upkeep = Upkeep(nats, limits, self._directory, self._presence, self._rooms, self._bans.banned)
        self._desk = Desk(nats, limits, self._objection, self._on_flood)
        # Without logins anyone can send as anyone, and punishing a flood would punish its victim.
        self._door = Door(limits, authenticate, self._bans, self._admit) if limits.signing_key_file else None
        self._patrol = Patrol(nats, limits, self._bans, self._presence, self._on_flood)

    async def open(self) -> None:
        """Load the bans, the rooms and the chat, and only then join the other services in serving."""
        js, keep = self._nats.jetstream, self._handles.add
        rooms, start = js.kv.bucket(storage.ROOMS_BUCKET), self._log.progress.position + 1
        await self._load(partial(js.kv.bucket(storage.BANS_BUCKET).watch, "ban.*"), self._on_ban)
        await self._load(partial(rooms.watch, ">"), self._directory.follow)
        await self._load(
            partial(js.consumers.replay, storage.CHAT_STREAM, start_sequence=start), self._log.follow
        )
        # The newest keys may have expired, while players still know of their revisions.
        mark = protocol.encode(protocol.Versioned(storage.VERSION))
        await self._directory.progress.reach(await rooms.put("opened", mark))

        self._is_open = True
        self._share(subjects.commands("*"), partial(self._desk.serve, self._execute))
        keep(self._nats.subscribe(subjects.heartbeats("*"), self._on_heartbeat))
        keep(self._nats.publish_every(self._upkeep.pulse_interval, subjects.heartbeats(self._upkeep.name)))
        if self._door:
            self._share(LOGIN_REQUESTS, self._door.answer)
            self._share(subjects.why_refused("*"), partial(self._desk.explain, self._why_refused))
            for pattern in self._limits.player_subjects:
                self._share(subjects.fill_in(pattern, "*"), self._desk.relay_for(pattern))
            keep(self._nats.subscribe(f"{self._patrol.reports}.*", self._patrol.on_report))
            keep(self._nats.call_every(self._limits.away_after, self._patrol.inspect))
        self._upkeep.ask_everyone_to_resync()
        await self._nats.flush()

    def close(self) -> None:
        """Take no more work. What is under way gets as far as it can, and is retried by its players."""
        while self._shared:
            self._shared.pop().cancel(let_finish=True)
        self._handles.close()

    async def _load(self, follow: Callable[..., Handle], take: Callable[[Any], None]) -> None:
        def take_or_report(stored: object) -> None:
            try:
                take(stored)
            except NatsError as error:
                self._on_storage_error(error)

        caught_up: Promise[None] = self._nats.promise(timeout=_LOADING_TIMEOUT)
        events = {"on_caught_up": lambda: caught_up.succeed(None), "on_error": self._on_storage_error}
        self._handles.add(follow(take_or_report, **events))
        await caught_up

    def _share(self, subject: str, handler: Callable[[Message], object]) -> None:
        self._shared.append(self._nats.subscribe(subject, handler, queue=subjects.SERVICES))

    async def _execute(self, player: str, request: protocol.Request) -> object:
        match command := request.command:
            case protocol.Say():
                return await self._chat.say(player, request.stamp, command)
            case protocol.Sync():
                return self._snapshot(player, command)
            case protocol.ListRooms(properties, joinable, digest):
                wanted = rules.merge({}, properties, self._limits)
                listing = self._directory.listing(wanted, joinable, self._limits.listed_rooms)
                return protocol.Listing(digest, None) if listing.digest == digest else listing
            case protocol.Act():
                return await self._rooms.act(player, request.stamp, command)
            case protocol.Leave(room):
                return await self._rooms.leave(player, request.stamp, room)
            case protocol.Hello(name):
                name = accept_text(name, "A name", self._limits.name_length)
                if not self._door and (refusal := self._admit(player)):
                    raise LobbyError(refusal)
                revision = await self._rooms.greet(player, request.stamp, name)
                return protocol.Welcome(self._public_limits, self._log.epoch, revision)
            case _:
                return await self._rooms.take_seat(player, request.stamp, command)

    def _snapshot(self, player: str, command: protocol.Sync) -> protocol.Snapshot:
        room = self._directory.room_of(player)
        channels = [protocol.GLOBAL_CHANNEL, protocol.direct_channel(player)]
        channels += [protocol.room_channel(room.id)] if room else []
        last_room = self._directory.rooms.get(code_in(command.room or "") or "")
        history = self._limits.chat_history
        return protocol.Snapshot(
            epoch=self._log.epoch,
            revision=self._directory.progress.position,
            sequence=self._log.progress.position,
            room=room,
            reason=last_room.why_gone(player) if last_room else LeaveReason.TIMED_OUT,
            pages={name: self._log.page(name, command.cursors.get(name), history) for name in channels},
            limits=self._public_limits,
        )

    def _objection(self, player: str) -> Refusal | None:
        if player in self._bans.banned:
            return Refusal.BANNED
        return Refusal.TOO_FAST if self._bans.is_paused(player) else None

    def _admit(self, player: str) -> Refusal | None:
        """Count a player in, or say why not. One who has a seat is never kept from it."""
        if refusal := self._objection(player):
            return refusal
        is_known = self._presence.is_online(player) or player in self._directory.seats
        if not (is_known or self._presence.has_space):
            return Refusal.LOBBY_FULL
        self._presence.hear(player)
        return None

    def _why_refused(self, player: str) -> Refusal:
        is_admitted = self._presence.is_online(player)  # A later attempt has got in meanwhile.
        return self._objection(player) or (Refusal.UNAVAILABLE if is_admitted else Refusal.LOBBY_FULL)

    def _on_heartbeat(self, message: Message) -> None:
        if player := self._desk.sender_of(message):
            self._upkeep.hear_player(player)
        elif (name := message.subject.rpartition(".")[2]).startswith(SERVICE_PREFIX):
            self._upkeep.hear_service(name)

    def _on_flood(self, player: str) -> None:
        if self._door and not self._bans.is_paused(player):
            self._bans.pause(player, self._limits.flood_pause)
            self._patrol.inspect(player)

    def _on_ban(self, entry: Entry) -> None:
        self._bans.follow(entry)
        if self._door and self._is_open:
            self._patrol.inspect()

    def _on_room_changed(self, before: RoomState | None, room: RoomState) -> None:
        self._upkeep.on_room_changed(before, room)
        self._chat.on_room_changed(before, room)

    def _on_storage_error(self, error: NatsError) -> None:
        self._nats.report(error)
        self.has_lost_storage |= error.code in (ErrorCode.STREAM_NOT_FOUND, ErrorCode.BUCKET_NOT_FOUND)
