"""A player's way into the lobby."""

from collections.abc import Callable, Mapping
from itertools import chain
from operator import attrgetter
from typing import Any
from weakref import WeakSet

from natsgame import (
    Callback,
    Duration,
    ErrorCode,
    EventSource,
    InvalidParameterError,
    Message,
    NatsError,
    Operation,
    Payload,
    Subsystem,
    check_subject,
    encode_payload,
    parse_duration,
)
from natsgame.lobby import protocol, subjects
from natsgame.lobby.client import arguments
from natsgame.lobby.client.feed import to_chat_line
from natsgame.lobby.client.identity import Account, Guest
from natsgame.lobby.client.room import Room
from natsgame.lobby.client.session import Session
from natsgame.lobby.records import ChatLine, Player, RoomListing
from natsgame.lobby.refusals import LobbyError, Refusal
from natsgame.lobby.settings import LobbySettings

_taken: WeakSet[Subsystem] = WeakSet()


class LobbyClient(EventSource):
    """One player, on a subsystem of their own.

    By default they are a guest, whose identity is kept on this machine under `profile`. A second window
    with the same profile is a second player. With `account` and `ticket`, the service's `authenticate`
    decides. A function given as `ticket` is called before each login, off the game thread.

    Operations but `request` take effect in the order called. Each is retried until its timeout, and applies
    once.
    A refusal is a `LobbyError`.
    """

    def __init__(
        self,
        nats: Subsystem,
        *,
        name: str,
        profile: str = "default",
        account: str | None = None,
        ticket: str | Callable[[], str] | None = None,
    ) -> None:
        super().__init__(arguments.typed(nats, Subsystem, "nats"))
        if nats in _taken:
            raise InvalidParameterError(
                "This subsystem already has a LobbyClient, and a connection is one player's. Give the other "
                "player a Subsystem(nats.settings) of their own, or close() the first."
            )
        name = arguments.text(name, "name")
        if account and ticket:
            identity: Account | Guest = Account(arguments.typed(account, str, "account"), ticket)
        elif account is None and ticket is None:
            identity = Guest(nats, arguments.typed(profile, str, "profile"), name)
        else:
            raise InvalidParameterError("Give both account and ticket, or neither to play as a guest.")
        self._session = Session(nats, identity, name, self.dispatch_event)
        self._closed = False
        _taken.add(nats)

    @property
    def player(self) -> Player:
        """This player. The id is known before `connect`."""
        return self._session.me

    @property
    def name(self) -> str:
        """The name that others see. A new one counts from the next `connect`, seat or line."""
        return self._session.name

    @name.setter
    def name(self, name: str) -> None:
        self._session.name = arguments.text(name, "name")

    @property
    def room(self) -> Room | None:
        """The room that this player is in. After `connect`, it may be a seat kept from before a restart."""
        return self._session.room

    @property
    def rooms(self) -> list[RoomListing]:
        """The public rooms, joinable ones first, and no more than `listed_rooms` of them.

        The list is refreshed each second: always outside a room, and inside one while the game reads it.
        """
        return self._session.browser.read()

    @property
    def chat(self) -> list[ChatLine]:
        """The recent global and direct lines, oldest first, without those of muted players."""
        session = self._session
        lines = chain(session.sent_directly, *(feed.lines for feed in session.feeds.values()))
        return sorted(session.audible(lines), key=attrgetter("timestamp", "sequence"))

    @property
    def muted(self) -> frozenset[str]:
        """The ids of the muted players."""
        return frozenset(self._session.muted)

    @property
    def limits(self) -> LobbySettings:
        """The service's limits, such as `line_length`. Before `connect`, the defaults."""
        return self._session.limits

    def connect(
        self, callback: Callback[Player] | None = None, *, timeout: Duration | None = None
    ) -> Operation[Player]:
        """Connect the subsystem as this player, and load the kept seat, the chat and the rooms.

        It tries until its timeout, and after a failure must be called again. After one success the lobby
        comes back by itself from any outage.
        """
        if self._closed:
            raise InvalidParameterError("This LobbyClient is closed. Make a new one.")
        return self._session.link.run(self._session.connect, callback, timeout)

    def close(self) -> None:
        """Free the profile, and stop once started operations have ended. A seat is kept, as after a crash."""
        if not self._closed:
            self._closed = True
            _taken.discard(self._session.nats)
            self._session.close()

    def filter_rooms(self, *, properties: Mapping[str, Any] | None = None, joinable: bool = False) -> None:
        """From the next refresh, list only the rooms with these properties, or only those with space."""
        wanted = arguments.properties(properties)
        if self._session.browser.set_filter(wanted, arguments.typed(joinable, bool, "joinable")):
            self._session.do_chores()

    def create_room(
        self,
        name: str,
        callback: Callback[Room] | None = None,
        *,
        capacity: int | None = None,
        private: bool = False,
        properties: Mapping[str, Any] | None = None,
        timeout: Duration | None = None,
    ) -> Operation[Room]:
        """Make a room and be its host. A private one is found only by its code."""
        command = protocol.Create(
            name=self.name,
            room_name=arguments.text(name, "A room's name"),
            capacity=arguments.capacity(capacity),
            private=arguments.typed(private, bool, "private"),
            properties=arguments.properties(properties),
        )
        return self._take_seat(command, callback, timeout)

    def join(
        self, id_or_code: str, callback: Callback[Room] | None = None, *, timeout: Duration | None = None
    ) -> Operation[Room]:
        """Take a seat in a room, then give up any other. A code's case, spaces and dashes are ignored."""
        room = arguments.text(id_or_code, "A room's id or code").upper().replace(" ", "").replace("-", "")
        return self._take_seat(protocol.Join(self.name, room), callback, timeout)

    def quick_match(
        self,
        callback: Callback[Room] | None = None,
        *,
        properties: Mapping[str, Any] | None = None,
        capacity: int | None = None,
        timeout: Duration | None = None,
    ) -> Operation[Room]:
        """Join the fullest public room with these properties (and capacity, if given), or make one.

        A player who is in such a room already stays there, even if it is locked or playing.
        """
        command = protocol.QuickMatch(
            self.name, arguments.capacity(capacity), arguments.properties(properties)
        )
        return self._take_seat(command, callback, timeout)

    def say(
        self,
        text: str,
        callback: Callback[ChatLine] | None = None,
        *,
        to: str | None = None,
        timeout: Duration | None = None,
    ) -> Operation[ChatLine]:
        """Chat to everyone in the lobby, or `to` one player's id. The line also comes back to `on_chat`."""
        channel = protocol.GLOBAL_CHANNEL if to is None else protocol.direct_channel(arguments.player_id(to))
        cleaned = arguments.text(text, "A line")

        async def say() -> ChatLine:
            return to_chat_line(await self._session.say(channel, cleaned))

        return self._session.link.run(say, callback, timeout)

    def mute(self, player_id: str) -> None:
        """Hide a player's lines everywhere, past ones too, for as long as this client lives."""
        self._session.muted.add(arguments.player_id(player_id))

    def unmute(self, player_id: str) -> None:
        """Show a player's lines again."""
        self._session.muted.discard(arguments.player_id(player_id))

    def request(
        self,
        subject: str,
        data: Payload | Callback[Message] = b"",
        callback: Callback[Message] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[Message]:
        """Call the game's own backend on one of its `player_subjects`, such as `"save.{player}"`.

        `{player}` becomes this player's id. Unlike the lobby's commands, it is sent only once, and at once:
        a save must not wait behind a command that is being retried.
        """
        if callable(data):
            return self.request(subject, b"", data, timeout=timeout)
        nats, payload = self._session.nats, encode_payload(data)
        filled_in = subjects.fill_in(check_subject(subject), self.player.id)
        seconds = None if timeout is None else parse_duration(timeout)

        async def request() -> Message:
            if self._session.link.welcomed and not self.limits.lets_call(self.player.id, filled_in):
                raise _not_a_player_subject(subject)
            reply = await nats.request(filled_in, payload, timeout=seconds)
            if subjects.REFUSAL_HEADER in reply.headers:
                raise LobbyError(Refusal.TOO_FAST)
            return reply

        return nats.spawn(request(), callback, outlives_scope=True)

    def on_rooms_changed(self) -> None:
        """`rooms` has changed."""

    def on_chat(self, line: ChatLine) -> None:
        """A new global or direct line was said."""

    def on_refused(self, error: LobbyError) -> None:
        """The player has been banned, or their login no longer works. The subsystem has disconnected."""

    def _take_seat(
        self,
        command: protocol.SeatCommand,
        callback: Callback[Room] | None,
        timeout: Duration | None,
    ) -> Operation[Room]:
        return self._session.link.run(lambda: self._session.take_seat(command), callback, timeout)


def _not_a_player_subject(subject: str) -> NatsError:
    """An open server would let it through, and the mistake would show only once the game was public."""
    return NatsError(
        ErrorCode.PERMISSION_DENIED,
        f"Players may not call {subject!r}. Add its pattern to player_subjects under [lobby], as in "
        '["save.{player}"], and restart the lobby service.',
        details={"subject": subject},
    )
