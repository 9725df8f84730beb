"""A room, as one of its members sees it."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from natsgame import Callback, Duration, EventSource, Operation, Payload
from natsgame.lobby import protocol
from natsgame.lobby.client import arguments
from natsgame.lobby.client.feed import ChatFeed, to_chat_line
from natsgame.lobby.client.traffic import Handler, Receiver, Traffic
from natsgame.lobby.records import ChatLine, LeaveReason, Phase, Player
from natsgame.lobby.state import RoomState

if TYPE_CHECKING:
    from natsgame.lobby.client.session import Session


class Room(EventSource):
    """Get one from `LobbyClient`. It stays current until `on_closed`.

    Operations take effect in the order called, and the room shows a change by the time its operation
    ends. A refusal is a `LobbyError`.
    """

    def __init__(self, session: "Session", state: RoomState) -> None:
        super().__init__(session.nats)
        self._session = session
        self._state = state
        self._closed = False
        self._me = session.me
        self._players = {session.me.id: session.me}
        self._feed = ChatFeed(session.limits.chat_history, self._to_chat_line, self._announce_line)
        self._traffic = Traffic(session.nats, self._me.id, state.id, session.limits.match_messages_per_second)
        self._seat_players()

    def __repr__(self) -> str:
        return f"<Room {self.name!r} {len(self._players)}/{self.capacity} {self.phase}>"

    @property
    def id(self) -> str:
        """Unique to this room, even after it has gone."""
        return self._state.id

    @property
    def code(self) -> str:
        """Six characters for a friend to pass to `join`."""
        return self._state.code

    @property
    def name(self) -> str:
        """What the room is called in the list."""
        return self._state.name

    @property
    def capacity(self) -> int:
        """How many seats it has."""
        return self._state.capacity

    @property
    def private(self) -> bool:
        """Whether it is kept out of the list and of quick match."""
        return self._state.private

    @property
    def locked(self) -> bool:
        """Whether newcomers are refused."""
        return self._state.locked

    @property
    def phase(self) -> Phase:
        """Waiting, playing, or closed to this player."""
        return Phase.CLOSED if self._closed else self._state.phase

    @property
    def players(self) -> list[Player]:
        """Everyone with a seat, the longest-present first."""
        return list(self._players.values())

    @property
    def me(self) -> Player:
        """This player."""
        return self._me

    @property
    def host(self) -> Player:
        """Who may kick, lock, start and finish. A host who leaves or is away is replaced."""
        return self._players[self._state.host]

    @property
    def is_host(self) -> bool:
        """Whether this player is the host."""
        return not self._closed and self._state.host == self._me.id

    @property
    def properties(self) -> Mapping[str, Any]:
        """The game's own facts about the room, such as the map."""
        return MappingProxyType(self._state.properties)

    @property
    def match(self) -> int:
        """How many matches have been started here."""
        return self._state.started

    @property
    def result(self) -> Any:
        """What the host passed to the last `finish`, or `None`."""
        return self._state.result

    @property
    def chat(self) -> list[ChatLine]:
        """The recent lines, oldest first, without those of muted players."""
        return self._session.audible(self._feed.lines)

    def set_ready(
        self, ready: bool = True, callback: Callback[None] | None = None, *, timeout: Duration | None = None
    ) -> Operation[None]:
        """Say whether this player is ready. The end of a match clears it."""
        return self._act(protocol.SetReady(arguments.typed(ready, bool, "ready")), callback, timeout)

    def set_properties(
        self,
        properties: Mapping[str, Any],
        callback: Callback[None] | None = None,
        *,
        expect: Mapping[str, Any] | None = None,
        timeout: Duration | None = None,
    ) -> Operation[None]:
        """Change these properties of the room and keep the rest. `None` deletes one. Any member may.

        With `expect`, it is refused as `CHANGED` unless those properties still have those values, where
        `None` means absent. Of two moves made from the same position, one then succeeds.
        """
        action = protocol.SetProperties(arguments.properties(properties), arguments.properties(expect))
        return self._act(action, callback, timeout)

    def set_player_properties(
        self,
        properties: Mapping[str, Any],
        callback: Callback[None] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[None]:
        """Change these properties of this player and keep the rest. `None` deletes one."""
        return self._act(protocol.SetPlayerProperties(arguments.properties(properties)), callback, timeout)

    def kick(
        self, player_id: str, callback: Callback[None] | None = None, *, timeout: Duration | None = None
    ) -> Operation[None]:
        """As the host, remove a player, who cannot come back."""
        return self._act(protocol.Kick(arguments.player_id(player_id)), callback, timeout)

    def lock(
        self, locked: bool = True, callback: Callback[None] | None = None, *, timeout: Duration | None = None
    ) -> Operation[None]:
        """As the host, refuse newcomers, or admit them again."""
        return self._act(protocol.Lock(arguments.typed(locked, bool, "locked")), callback, timeout)

    def start(
        self, callback: Callback[None] | None = None, *, timeout: Duration | None = None
    ) -> Operation[None]:
        """As the host, begin a match. Everyone must be ready, the host too."""
        return self._act(protocol.Start(), callback, timeout)

    def finish(
        self,
        result: object = None,
        callback: Callback[None] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[None]:
        """As the host, end the match. `result` is plain data, or a dataclass, which arrives as a dict."""
        return self._act(protocol.Finish(arguments.data(result, "The result")), callback, timeout)

    def say(
        self, text: str, callback: Callback[ChatLine] | None = None, *, timeout: Duration | None = None
    ) -> Operation[ChatLine]:
        """Chat to the room. On success the line is stored, and every member gets it once, this one too."""
        channel, cleaned = protocol.room_channel(self.id), arguments.text(text, "A line")

        async def say() -> ChatLine:
            return self._to_chat_line(await self._session.say(channel, cleaned))

        return self._session.link.run(say, callback, timeout)

    def leave(
        self, callback: Callback[None] | None = None, *, timeout: Duration | None = None
    ) -> Operation[None]:
        """Give up the seat. Leaving a room that has closed is harmless."""

        async def leave() -> None:
            if not self._closed:
                await self._session.leave(self.id)

        return self._session.link.run(leave, callback, timeout)

    def send(self, channel: str, data: Payload = b"", *, to: str | None = None, hold: bool = False) -> bool:
        """Send match traffic to the other members, or `to` one. `True` if it was queued.

        It arrives at most once. While offline it is dropped, unless `hold` keeps it for the reconnect.
        """
        recipient = None if to is None else arguments.player_id(to)
        return self._traffic.send(channel, data, recipient, hold) and not self._closed

    def receive(self, channel: str, handler: Handler, *, latest_only: bool = False) -> Receiver:
        """Call `handler(player, message)` for what the other members send on `channel`.

        `latest_only` keeps each sender's newest waiting message. A message that the handler fails to
        `unpack` is ignored.
        """
        return self._traffic.receive(channel, handler, latest_only)

    def on_changed(self) -> None:
        """Anything but the chat has changed. It follows the more particular events."""

    def on_player_joined(self, player: Player) -> None:
        """Somebody has taken a seat."""

    def on_player_left(self, player: Player, reason: LeaveReason) -> None:
        """Somebody else has lost or given up their seat."""

    def on_started(self) -> None:
        """A match has begun."""

    def on_finished(self, result: Any) -> None:
        """The match has ended, and the room is waiting again."""

    def on_chat(self, line: ChatLine) -> None:
        """A new line was said in the room."""

    def on_closed(self, reason: LeaveReason) -> None:
        """This player is no longer in the room. It is the last event."""

    def _act(
        self, action: protocol.Action, callback: Callback[None] | None, timeout: Duration | None
    ) -> Operation[None]:
        return self._session.link.run(lambda: self._session.act(self.id, action), callback, timeout)

    def _update(self, state: RoomState) -> None:
        """Move to a later state, which need not be the next, with an event for each difference."""
        before, players_before = self._state, self._players
        if state.revision <= before.revision:
            return
        self._state = state
        self._seat_players()
        for player in players_before.values():
            if player.id not in self._players:
                self.dispatch_event("on_player_left", player, state.why_gone(player.id))
        for player in self._players.values():
            if player.id not in players_before:
                self.dispatch_event("on_player_joined", player)
        if before.phase is Phase.PLAYING and state.finished > before.finished:
            self.dispatch_event("on_finished", state.result if state.finished == before.started else None)
        if state.started > before.started:
            self.dispatch_event("on_started")
            if state.phase is Phase.WAITING:
                self.dispatch_event("on_finished", state.result)
        self.dispatch_event("on_changed")

    def _seat_players(self) -> None:
        known, self._players = self._players, {}
        for seat in self._state.seats:
            player = self._players[seat.player] = known.get(seat.player) or Player(seat.player, seat.name)
            player.name, player.ready, player.away = seat.name, seat.ready, seat.away
            player.properties = MappingProxyType(seat.properties)
        self._traffic.set_members(self._players.values())

    def _close(self, reason: LeaveReason | None) -> None:
        """Without a reason the seat is kept, and the game is told nothing: it is quitting."""
        self._closed = True
        self._traffic.set_members([])
        self._me.ready, self._me.away, self._me.properties = False, False, {}
        if reason:
            self.dispatch_event("on_closed", reason)

    def _to_chat_line(self, line: protocol.NumberedLine) -> ChatLine:
        return to_chat_line(line, self._players.get(line.sender))

    def _announce_line(self, line: ChatLine) -> None:
        if line.sender.id not in self._session.muted:
            self.dispatch_event("on_chat", line)
