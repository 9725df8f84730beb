"""Keeping a player's view of the lobby true, whatever notices go missing.

Notices are sent once. A gap, a reconnect or an interrupted service makes the session ask for a snapshot.
"""

import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from natsgame import ErrorCode, Message, NatsError, Operation, Subsystem
from natsgame.lobby import protocol, subjects
from natsgame.lobby.client.browser import Browser
from natsgame.lobby.client.feed import ChatFeed, to_chat_line
from natsgame.lobby.client.identity import Account, Guest, has_login
from natsgame.lobby.client.link import ServiceLink
from natsgame.lobby.client.room import Room
from natsgame.lobby.records import ChatLine, LeaveReason, Player
from natsgame.lobby.refusals import LobbyError, Refusal
from natsgame.lobby.settings import LobbySettings
from natsgame.lobby.state import RoomState
from natsgame.lobby.waiting import connection_of

Chore = Callable[[], Awaitable[None]]

_CHORES_EVERY = 1.0
# After an interruption one more snapshot follows soon, in case the first came from a service that lagged.
_SECOND_LOOK_AFTER = 2.0
_SYNC_EVERY = 30.0
_SNAPSHOTS_IN_A_ROW = 4
# Lines from different services overtake each other. Asking at once would have a whole channel ask each time.
_GAP_PATIENCE = 0.1
_FINAL = (Refusal.BANNED, Refusal.LOGIN_REFUSED)
_TURNED_AWAY = (*_FINAL, Refusal.LOBBY_FULL)


class Session:
    """All that lies behind a `LobbyClient` and its `Room`. `emit` dispatches the client's events."""

    def __init__(
        self, nats: Subsystem, identity: Guest | Account, name: str, emit: Callable[..., object]
    ) -> None:
        self.nats = nats
        self.name = name
        self.me = Player(identity.id, name)
        self.link = ServiceLink(nats, identity.id)
        self.browser = Browser(self.link, lambda: emit("on_rooms_changed"))
        self.limits = LobbySettings()
        self.room: Room | None = None
        self.muted: set[str] = set()
        self.sent_directly: deque[ChatLine] = deque(maxlen=self.limits.chat_history)
        self.feeds: dict[str, ChatFeed] = {}
        self._identity = identity
        self._emit = emit
        self._handles = nats.scope()
        self._heartbeat = nats.scope()
        self._connection: object = None
        self._chores: Operation[None] | None = None
        self._sync_at = 0.0
        self._interrupted = False
        # The furthest that we have heard of. A snapshot from before these is not the whole story.
        self._epoch = ""
        self._revision = 0
        self._gaps: dict[str, int] = {}
        self._gaps_due_at = 0.0

    async def connect(self) -> Player:
        """Log in, greet the service, and load the kept seat, the chat and the list."""
        try:
            await self._log_in()
            welcome = await self.link.ask(protocol.Hello(self.name), protocol.Welcome)
        except LobbyError as error:
            if error.refusal in _TURNED_AWAY:
                self._log_out(error)
            raise
        self._enter_epoch(welcome.epoch)
        self._revision = max(self._revision, welcome.revision)
        self._take_limits(welcome.limits)
        if not self.link.welcomed:
            self._begin()
        self.me.name = self.name
        self._identity.remember(self.name)
        await self._catch_up()
        await _quietly(self.browser.refresh(self.link.time_left))
        return self.me

    def close(self) -> None:
        """Free the identity now, and fall silent once a `leave` on the line before has gone."""
        self._identity.release()
        self.link.when_idle(lambda: self._end(None))

    async def take_seat(self, command: protocol.SeatCommand) -> Room:
        """Get a seat, and the room's chat."""
        room = self._adopt(await self.link.ask(command, RoomState))
        await _quietly(self._catch_up())  # The seat is ours even if its history has to come later.
        # If that brought the news of lost data, it closed the room and opened it again.
        return self.room if self.room and self.room.id == room.id else room

    async def leave(self, room_id: str) -> None:
        """Give up a seat."""
        revision = await self.link.ask(protocol.Leave(room_id), int)
        self._take(protocol.Removed(room_id, revision, LeaveReason.LEFT))
        self.do_chores()  # The list of rooms is wanted again.

    async def act(self, room_id: str, action: protocol.Action) -> None:
        """Do something to a room."""
        self._take(protocol.Changed(await self.link.ask(protocol.Act(room_id, action), RoomState)))

    async def say(self, channel: str, text: str) -> protocol.NumberedLine:
        """Say a line, and show it here without waiting for its notice."""
        line = await self.link.ask(
            protocol.Say(channel, self.name, text, self._revision), protocol.NumberedLine
        )
        if channel.startswith("direct.") and channel not in self.feeds:
            self.sent_directly.append(sent := to_chat_line(line))
            self._announce_line(sent)
        else:
            self._take(line)
        return line

    def audible(self, lines: Iterable[ChatLine]) -> list[ChatLine]:
        """`lines` without those of muted players."""
        return [line for line in lines if line.sender.id not in self.muted]

    def do_chores(self) -> None:
        """Do whatever is due. Each player's own timer calls this, which spreads a call to resync."""
        now = time.monotonic()
        if self.room:
            self.room._traffic.review_senders()
        connection = connection_of(self.nats)
        if connection != self._connection:
            self._connection = connection
            self._take(protocol.Resync())
        if (self._chores and not self._chores.done) or not (connection and self.link.welcomed):
            return
        is_behind = now >= self._sync_at or self._has_overdue_gaps()
        chores: list[Chore] = [self._sync_in_background] if is_behind else []
        if self.browser.is_wanted(now, in_room=self.room is not None):
            chores.append(self.browser.refresh)
        if chores:
            self._chores = self.nats.spawn(self._work_through(chores))

    async def _log_in(self) -> None:
        # A private server may have a login of its own, which all its players share.
        is_shared = has_login(self.nats.settings)
        while True:
            try:
                await self.nats.connect(
                    credentials=None if is_shared else self._identity.credentials,
                    inbox_prefix=subjects.inbox(self.me.id),
                    auto_create=False,
                    timeout=max(self.link.time_left, 0.001),
                )
                return
            except NatsError as error:
                if error.code in (ErrorCode.NOT_CONNECTED, ErrorCode.TIMEOUT):
                    raise _unreachable(error) from error
                # The server says this too while no service is there to judge the login.
                if error.code is not ErrorCode.AUTHENTICATION_FAILED or is_shared:
                    raise
                if not self.link.time_left:
                    raise _not_logged_in(error) from error
            await self.nats.sleep(min(0.1, self.link.time_left))

    def _log_out(self, error: LobbyError) -> None:
        self._end(LeaveReason.BANNED if error.refusal is Refusal.BANNED else LeaveReason.TIMED_OUT)
        self.nats.disconnect(error.message)

    def _take_limits(self, limits: LobbySettings) -> None:
        """A service that has restarted may have others."""
        if limits.heartbeat != self.limits.heartbeat or not self.link.welcomed:
            self._heartbeat.close()
            self._heartbeat = self._handles.add(self.nats.scope())
            self._heartbeat.add(self.nats.publish_every(limits.heartbeat, subjects.heartbeats(self.me.id)))
        self.limits = limits
        for feed in self._all_feeds().values():
            feed.lines = deque(feed.lines, maxlen=limits.chat_history)
        if self.room:
            self.room._traffic.set_rate(limits.match_messages_per_second)

    def _begin(self) -> None:
        self.link.welcomed = True
        self._connection = connection_of(self.nats)
        for channel in (protocol.GLOBAL_CHANNEL, protocol.direct_channel(self.me.id)):
            self.feeds.setdefault(
                channel, ChatFeed(self.limits.chat_history, to_chat_line, self._announce_line)
            )
        keep = self._handles.add
        keep(self.nats.subscribe(subjects.notices(self.me.id), self._on_notice))
        keep(self.nats.subscribe(subjects.EVERYONE, self._on_notice))
        keep(self.nats.call_every(_CHORES_EVERY, self.do_chores))

    def _end(self, reason: LeaveReason | None) -> None:
        self.link.welcomed = False
        if self._chores:  # Or closing the subsystem would wait for an answer that nobody wants.
            self._chores.cancel()
        self._handles.close()
        self._handles = self.nats.scope()
        self._drop_room(reason)

    def _on_notice(self, message: Message) -> None:
        if notice := protocol.decode(message.data, protocol.Notice):  # type: ignore[arg-type]
            self._take(notice)

    def _take(self, notice: protocol.Notice) -> None:
        room = self.room
        match notice:
            case protocol.NumberedLine():
                self._take_line(notice)
            case protocol.Changed(state):
                if room and room.id == state.id and state.seat_of(self.me.id) and state.seat_of(state.host):
                    room._update(state)
                elif state.revision > self._revision:
                    self._sync_at = 0.0
                self._revision = max(self._revision, state.revision)
            case protocol.Removed(room_id, revision, reason):
                self._revision = max(self._revision, revision)
                if room and room.id == room_id and revision > room._state.revision:
                    self._drop_room(reason)
            case _:
                self._sync_at, self._interrupted = 0.0, True

    def _take_line(self, line: protocol.NumberedLine) -> None:
        channel, feed = line.channel, self._all_feeds().get(line.channel)
        if feed and feed.receive(line):
            if self._gaps.get(channel, 0) <= (feed.cursor or 0):
                self._gaps.pop(channel, None)
            return
        if not self._gaps:
            self._gaps_due_at = time.monotonic() + _GAP_PATIENCE
            self.nats.spawn(self._do_chores_when_gaps_are_due())
        self._gaps[channel] = max(self._gaps.get(channel, 0), line.sequence)

    async def _do_chores_when_gaps_are_due(self) -> None:
        await self.nats.sleep(_GAP_PATIENCE)
        if self._has_overdue_gaps():
            self.do_chores()

    def _has_overdue_gaps(self) -> bool:
        return bool(self._gaps) and time.monotonic() >= self._gaps_due_at

    async def _work_through(self, chores: list[Chore]) -> None:
        """A chore that fails is still due, and so is tried again."""
        try:
            for chore in chores:
                await chore()
        except NatsError as error:
            if isinstance(error, LobbyError) and error.refusal in _FINAL and self.link.welcomed:
                self._log_out(error)
                self._emit("on_refused", error)

    async def _sync_in_background(self) -> None:
        for _ in range(_SNAPSHOTS_IN_A_ROW):
            if self._apply(await self.link.look(self._sync_command(), protocol.Snapshot)):
                return

    async def _catch_up(self) -> None:
        while not self._apply(await self.link.ask(self._sync_command(), protocol.Snapshot)):
            await self.nats.sleep(0.05)

    def _sync_command(self) -> protocol.Sync:
        cursors = {name: feed.cursor for name, feed in self._all_feeds().items() if feed.cursor is not None}
        return protocol.Sync(self._epoch, self.room.id if self.room else None, cursors)

    def _apply(self, snapshot: protocol.Snapshot) -> bool:
        """Take what a snapshot has to give, and return whether it leaves nothing missing."""
        if not self.link.welcomed:
            return True
        if snapshot.limits != self.limits:
            self._take_limits(snapshot.limits)
        is_same_epoch = self._enter_epoch(snapshot.epoch)
        if snapshot.revision >= self._revision:
            if snapshot.room:
                self._adopt(snapshot.room)
            else:
                self._drop_room(snapshot.reason)
        if not is_same_epoch:
            return False
        feeds = self._all_feeds()
        for channel in feeds.keys() & snapshot.pages.keys():
            feeds[channel].catch_up(snapshot.pages[channel])
        has_more = any(page.more for page in snapshot.pages.values())
        self._gaps = {
            name: end
            for name, end in self._gaps.items()
            if name in feeds and end > max(snapshot.sequence, feeds[name].cursor or 0)
        }
        if has_more or self._gaps or snapshot.revision < self._revision:
            self._sync_at = 0.0
            return False
        self._sync_at = time.monotonic() + (_SECOND_LOOK_AFTER if self._interrupted else _SYNC_EVERY)
        self._interrupted = False
        return True

    def _enter_epoch(self, epoch: str) -> bool:
        """Start counting again if the server has lost its data. Returns whether it has not."""
        if epoch == self._epoch:
            return True
        self._epoch, self._revision, self._gaps, self._sync_at = epoch, 0, {}, 0.0
        for feed in self.feeds.values():
            feed.rewind()
        self._drop_room(LeaveReason.TIMED_OUT)
        return False

    def _adopt(self, state: RoomState) -> Room:
        self._revision = max(self._revision, state.revision)
        if self.room and self.room.id == state.id:
            self.room._update(state)
        else:
            self._drop_room(LeaveReason.LEFT)
            self.room, self._sync_at = Room(self, state), 0.0
        return self.room

    def _drop_room(self, reason: LeaveReason | None) -> None:
        room, self.room = self.room, None
        if room:
            room._close(reason)

    def _all_feeds(self) -> dict[str, ChatFeed]:
        return self.feeds | ({protocol.room_channel(self.room.id): self.room._feed} if self.room else {})

    def _announce_line(self, line: ChatLine) -> None:
        if line.sender.id not in self.muted:
            self._emit("on_chat", line)


def _unreachable(cause: NatsError) -> LobbyError:
    """The subsystem goes on trying, but only another `connect` enters the lobby."""
    error = LobbyError(Refusal.UNAVAILABLE, f"{cause.message} Then connect again.", code=cause.code)
    error.details = {**cause.details, **error.details}
    return error


def _not_logged_in(cause: NatsError) -> LobbyError:
    has_reached_a_server = "url" in cause.details
    why = "Its service may be down" if has_reached_a_server else "The game's ticket function gave no ticket"
    message = f"The lobby could not log you in. {why}: try again soon."
    return LobbyError(Refusal.UNAVAILABLE, message, code=cause.code)


async def _quietly(step: Awaitable[None]) -> None:
    """Run a step that the chores will repeat if it fails."""
    with suppress(NatsError):
        await step
