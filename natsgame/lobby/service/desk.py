"""Where players' messages arrive. Any bytes may: each is checked, charged for, and answered or dropped."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec import Raw

from natsgame import ErrorCode, InvalidParameterError, Message, NatsError, Subsystem
from natsgame.lobby import protocol, subjects
from natsgame.lobby.refusals import LobbyError, Refusal
from natsgame.lobby.service.rates import RateLimit
from natsgame.lobby.settings import BURST_SECONDS, MAX_REQUEST_BYTES, LobbySettings

log = logging.getLogger("natsgame.lobby")

# Towards a flood, a message counts as one more for each time that it is this large.
_BYTES_PER_MESSAGE = 16 * 1024
# The player's retry is the cure for these, and the subsystem reports an outage by itself.
_PASSING = (ErrorCode.TIMEOUT, ErrorCode.NOT_CONNECTED, ErrorCode.NO_RESPONDERS, ErrorCode.CANCELLED)


class Desk:
    """`objection(player)` names why a player may not be served, and `on_flood(player)` deals with one."""

    def __init__(
        self,
        nats: Subsystem,
        limits: LobbySettings,
        objection: Callable[[str], Refusal | None],
        on_flood: Callable[[str], None],
    ) -> None:
        self._nats = nats
        self._objection = objection
        self._on_flood = on_flood
        self._requests = RateLimit(
            limits.requests_per_second, burst=limits.requests_per_second * BURST_SECONDS
        )
        flood = max(100, 5 * limits.requests_per_second) + 1 / limits.heartbeat
        self._messages = RateLimit(flood, burst=flood * BURST_SECONDS)

    def sender_of(self, message: Message, position: int = 2) -> str | None:
        """The player whose id is at this position of the subject, unless they are flooding."""
        player = message.subject.split(".")[position]
        if not subjects.is_player_id(player):
            return None
        if self._messages.allow(player, 1 + len(message.data) // _BYTES_PER_MESSAGE):
            return player
        self._on_flood(player)
        return None

    async def serve(
        self, execute: Callable[[str, protocol.Request], Awaitable[object]], message: Message
    ) -> None:
        """Carry out a command, and answer it."""
        player = self._caller(message)
        if player is None:
            return
        try:
            self._check(player)
            answer = protocol.Answer(Raw(protocol.encode(await execute(player, _read(message.data)))))
        except LobbyError as error:
            answer = protocol.Answer(refusal=error.refusal, message=error.message)
        except NatsError as error:
            if error.code not in _PASSING:
                self._nats.report(error)
            answer = protocol.Answer(refusal=Refusal.UNAVAILABLE)
        self._reply(message, protocol.encode(answer))

    def explain(self, reason: Callable[[str], Refusal], message: Message) -> None:
        """Tell a player why their login was turned away."""
        if player := self._caller(message):
            self._reply(message, protocol.encode(protocol.Answer(refusal=reason(player))))

    def relay_for(self, pattern: str) -> Callable[[Message], None]:
        """A handler that passes one of `player_subjects` on to the backend's account."""
        return partial(self._relay, pattern.split(".").index("{player}"))

    def _relay(self, position: int, message: Message) -> None:
        """The backend gets no headers, and no reply subject but the sender's: it can simply respond."""
        player = self.sender_of(message, position)
        if player is None or (message.reply and not subjects.is_in_inbox(message.reply, player)):
            return
        try:
            self._check(player)
            self._nats.publish(f"{subjects.BACKEND}.{message.subject}", message.data, reply=message.reply)
        except LobbyError as error:
            if message.reply:
                self._nats.publish(message.reply, headers={subjects.REFUSAL_HEADER: error.refusal.value})
        except InvalidParameterError:
            log.debug("Dropped a message from player %s whose subject cannot be passed on.", player)

    def _caller(self, message: Message) -> str | None:
        player = self.sender_of(message)
        return player if player and subjects.is_in_inbox(message.reply or "", player) else None

    def _check(self, player: str) -> None:
        if refusal := self._objection(player):
            raise LobbyError(refusal)
        if not self._requests.allow(player):
            raise LobbyError(Refusal.TOO_FAST)

    def _reply(self, message: Message, answer: bytes) -> None:
        if message.reply:
            self._nats.publish(message.reply, answer, hold=False)


def _read(data: bytes) -> protocol.Request:
    if len(data) > MAX_REQUEST_BYTES:
        raise LobbyError(Refusal.TOO_LARGE)
    request = protocol.decode(data, protocol.Request)
    versioned = request or protocol.decode(data, protocol.Versioned)
    if versioned and versioned.version != protocol.VERSION:
        raise LobbyError(Refusal.UNSUPPORTED)
    if request is None:
        raise LobbyError(Refusal.INVALID)
    return request
