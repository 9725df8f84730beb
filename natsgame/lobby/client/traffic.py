"""Match traffic: straight from one member of a room to another."""

import inspect
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from natsgame import (
    ErrorCode,
    InvalidParameterError,
    Message,
    NatsError,
    Payload,
    Subscription,
    Subsystem,
    check_handler,
    encode_payload,
)
from natsgame.lobby import subjects
from natsgame.lobby.client import arguments
from natsgame.lobby.records import Player
from natsgame.lobby.settings import BURST_SECONDS

log = logging.getLogger("natsgame.lobby")

Handler = Callable[[Player, Message], object]

# A message counts as one more for each time that it is this large.
_BYTES_PER_MESSAGE = 4096
_FLOODER_IGNORED_FOR = 10.0


class Receiver:
    """One `Room.receive`. It ends by itself when the room closes."""

    def __init__(self, traffic: "Traffic", channel: str, handler: Handler, latest_only: bool) -> None:
        self.channel = channel
        self.handler = handler
        self.latest_only = latest_only
        self._traffic = traffic
        self._unfinished: dict[object, Subscription] = {}

    def cancel(self) -> None:
        """Stop receiving. The handler does not run again, and an `async` one stops at its `await`."""
        self._traffic.remove(self)
        for subscription in set(self._unfinished.values()):
            subscription.cancel()

    async def _finish(self, sender: "_Sender", source: Subscription, handling: Awaitable[object]) -> None:
        self._unfinished[handling] = source  # It outlasts a sender who leaves, but not `cancel`.
        try:
            with sender.blamed_for_nonsense():
                await handling
        finally:
            del self._unfinished[handling]


class _Sender:
    """Another member, and how much more they may send."""

    def __init__(self, player: Player, rate: float) -> None:
        self.player = player
        self.subscriptions: dict[Receiver, Subscription] = {}
        self.ignored_until = 0.0
        self._has_sent_nonsense = False
        self.set_rate(rate)
        self._counted: dict[Subscription, int] = {}
        self._counted_at = time.monotonic()

    def set_rate(self, rate: float) -> None:
        """Start with a whole burst at this rate."""
        self._rate = rate
        self._allowance = rate * BURST_SECONDS

    def is_within_limit(self, size: int) -> bool:
        """Charge for a message that is about to be handled."""
        self._allowance -= 1 + size // _BYTES_PER_MESSAGE
        self.update_allowance()
        return self._allowance >= 0

    def update_allowance(self) -> None:
        """Credit the time that has passed, and charge for the messages that wait or were never handled."""
        now = time.monotonic()
        self._allowance += (now - self._counted_at) * self._rate
        self._counted_at = now
        for each in self.subscriptions.values():
            unhandled = each.pending + each.dropped + each.superseded
            self._allowance -= unhandled - self._counted.get(each, 0)
            self._counted[each] = unhandled
        # Sizes are known only on handling, so what a stall earned is kept until its backlog is paid for.
        if not any(each.pending for each in self.subscriptions.values()):
            self._allowance = min(self._allowance, self._rate * BURST_SECONDS)

    @contextmanager
    def blamed_for_nonsense(self) -> Iterator[None]:
        """A payload that the handler cannot read is this member's fault, and no error of the game's."""
        try:
            yield
        except NatsError as error:
            if error.code is not ErrorCode.SERIALIZATION_ERROR:
                raise
            if not self._has_sent_nonsense:
                log.warning("Ignoring what cannot be read from player %s: %r", self.player.id, error.message)
            self._has_sent_nonsense = True

    def unsubscribe(self, receivers: Iterable[Receiver]) -> None:
        """Have the server drop what this member sends to these receivers."""
        for receiver in list(receivers):
            if subscription := self.subscriptions.pop(receiver, None):
                subscription.cancel(let_finish=True)
                self._counted.pop(subscription, None)


class Traffic:
    """Subscribes to each member by name, so that the server drops what anybody else sends."""

    def __init__(self, nats: Subsystem, me: str, room: str, rate: float) -> None:
        self._nats = nats
        self._me = me
        self._room = room
        self._rate = rate
        self._senders: dict[str, _Sender] = {}
        self._receivers: list[Receiver] = []

    def send(self, channel: str, data: Payload, to: str | None, hold: bool) -> bool:
        """Send to one other member, or to all. `False` if any copy could not be queued."""
        channel = _check_channel(channel)
        payload = encode_payload(data)
        if to is not None and to not in self._senders:
            return False
        queued = [
            self._nats.publish(
                subjects.match_traffic(other, self._me, self._room, channel), payload, hold=hold
            )
            for other in ([to] if to else self._senders)
        ]
        return all(queued)

    def receive(self, channel: str, handler: Handler, latest_only: bool) -> Receiver:
        """Hear every other member on a channel. The same channel and handler again change nothing."""
        channel = _check_channel(channel)
        check_handler(handler, "receive's handler", "player", "message")
        for receiver in self._receivers:
            if (receiver.channel, receiver.handler) == (channel, handler):
                return receiver
        self._receivers.append(receiver := Receiver(self, channel, handler, latest_only))
        self._subscribe()
        return receiver

    def remove(self, receiver: Receiver) -> None:
        """Cancel a receiver."""
        self._receivers = [other for other in self._receivers if other is not receiver]
        for sender in self._senders.values():
            sender.unsubscribe([receiver])

    def set_members(self, players: Iterable[Player]) -> None:
        """Follow the room's membership."""
        others = {player.id: player for player in players if player.id != self._me}
        for gone in self._senders.keys() - others.keys():
            self._senders.pop(gone).unsubscribe(self._receivers)
        for new in others.keys() - self._senders.keys():
            self._senders[new] = _Sender(others[new], self._rate)
        self._subscribe()

    def set_rate(self, rate: float) -> None:
        """Follow a change of `match_messages_per_second`."""
        self._rate = rate
        for sender in self._senders.values():
            sender.set_rate(rate)

    def review_senders(self) -> None:
        """Keep the silent from saving up for a flood, and listen again to those ignored for long enough."""
        now = time.monotonic()
        for sender in list(self._senders.values()):
            sender.update_allowance()
            if 0 < sender.ignored_until <= now:
                self._senders[sender.player.id] = _Sender(sender.player, self._rate)
                self._subscribe()

    def _subscribe(self) -> None:
        for sender in self._senders.values():
            for receiver in self._receivers:
                if receiver not in sender.subscriptions and not sender.ignored_until:
                    sender.subscriptions[receiver] = self._nats.subscribe(
                        subjects.match_traffic(self._me, sender.player.id, self._room, receiver.channel),
                        partial(self._deliver, sender, receiver),
                        latest_only=receiver.latest_only,
                    )

    def _deliver(self, sender: _Sender, receiver: Receiver, message: Message) -> Awaitable[None] | None:
        if not sender.is_within_limit(len(message.data)):
            self._ignore(sender)
        # To answer a request would be to publish as this player, on a subject of the sender's choice.
        elif not message.reply:
            source = sender.subscriptions[receiver]
            with sender.blamed_for_nonsense():
                outcome = receiver.handler(sender.player, message)
                if inspect.iscoroutine(outcome):
                    # The subscription starts it now, and counts it.
                    return receiver._finish(sender, source, outcome)
        return None

    def _ignore(self, sender: _Sender) -> None:
        sender.unsubscribe(self._receivers)
        sender.ignored_until = time.monotonic() + _FLOODER_IGNORED_FOR
        message = (
            f"Player {sender.player.id} sent more than match_messages_per_second ({self._rate:g}), and is "
            f"ignored for {_FLOODER_IGNORED_FOR:g} s."
        )
        self._nats.report(NatsError(ErrorCode.LIMIT_EXCEEDED, message, details={"player": sender.player.id}))


def _check_channel(channel: str) -> str:
    if not subjects.is_plain_token(channel := arguments.typed(channel, str, "A channel")):
        raise InvalidParameterError(
            f'The channel {channel[:70]!r} must be like "move": up to 64 ASCII letters, digits, - or _.'
        )
    return channel
