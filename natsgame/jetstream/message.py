"""A stored message, and acknowledging it."""

import math
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec

from natsgame.core.frames import Perishable
from natsgame.core.headers import HeadersLike
from natsgame.core.message import Message
from natsgame.core.operation import Callback, Operation
from natsgame.core.payload import Payload
from natsgame.errors import ErrorCode, InvalidParameterError, NatsError
from natsgame.jetstream.api import RETRY_PAUSE, Api, RawRequest
from natsgame.jetstream.resources import Resource
from natsgame.units import Duration, seconds

ACK_PREFIX = b"$JS.ACK."

_EPOCH = datetime.fromtimestamp(0, UTC)
_FIRST_BACKOFF = 0.1
_LONGEST_BACKOFF = 30.0
_LONGEST_DELAY = 2**62


class Origin(NamedTuple):
    """Where a message comes from."""

    stream: str
    consumer: str
    num_delivered: int
    sequence: int
    time: datetime | int
    num_pending: int


def ack_fields(reply: bytes) -> list[bytes]:
    """Stream, consumer, deliveries, stream sequence, consumer sequence, nanoseconds and pending count."""
    tokens = reply.split(b".")
    return tokens[2:] if len(tokens) == 9 else tokens[4:11]  # The long form starts with domain and account.


def as_datetime(time: datetime | int | bytes) -> datetime:
    """A time that may still be in the server's nanoseconds, or its text. Few are ever looked at."""
    if isinstance(time, bytes):
        return msgspec.convert(time.decode(), datetime)
    return _EPOCH + timedelta(microseconds=(time + 500) // 1000) if isinstance(time, int) else time


class StreamMessage(Message, gc=False):
    """A message from a stream. One from `pull` or `consume` comes again unless it is acknowledged.

    Only the first of `ack`, `nak` and `term` counts. They are safe from any thread, and do nothing on a
    message from `replay` or `get_message`.
    """

    _api: Callable[[], Api | None] = lambda: None
    _ack_subject: bytes = b""
    _is_open: bool = False
    _origin: Origin | None = None

    @property
    def stream(self) -> str:
        """The stream's name."""
        return self._read_origin().stream

    @property
    def consumer(self) -> str:
        """The consumer's name, which is empty for `get_message`."""
        return self._read_origin().consumer

    @property
    def sequence(self) -> int:
        """Its place in the stream, from 1."""
        return self._read_origin().sequence

    @property
    def timestamp(self) -> datetime:
        """When the server stored it."""
        return as_datetime(self._read_origin().time)

    @property
    def num_delivered(self) -> int:
        """How often it has been delivered, this time included."""
        return self._read_origin().num_delivered

    @property
    def num_pending(self) -> int:
        """How many messages the consumer had left after this one."""
        return self._read_origin().num_pending

    def ack(self) -> None:
        """Tell the server that it is done. If that gets lost, it comes again: see `ack_confirmed`."""
        if self._is_open and (api := self._api()) is not None:
            self._is_open = False
            if (error := api.outbox.put(b"PUB %b 0\r\n\r\n" % self._ack_subject)) is not None:
                api.outbox.count_refused(error)

    def nak(self, delay: Duration | None = None) -> None:
        """Have it delivered again after `delay`: by default 0.1 s, doubling with each delivery up to 30 s."""
        if delay is None:
            delay = min(_FIRST_BACKOFF * 2 ** min(self.num_delivered - 1, 16), _LONGEST_BACKOFF)
        nanoseconds = int(min(seconds(delay, "delay") * 1e9, _LONGEST_DELAY))
        self._close(b'-NAK {"delay":%d}' % nanoseconds if nanoseconds else b"-NAK")

    def term(self) -> None:
        """Give up on it: it is not delivered again."""
        self._close(b"+TERM")

    def in_progress(self) -> None:
        """Start its `ack_wait` over, during long work."""
        if self._is_open and (api := self._api()) is not None and api.outbox.link is not None:
            api.outbox.put(Perishable(self._frame(b"+WPI")))

    def ack_confirmed(
        self, callback: Callback[None] | None = None, *, timeout: Duration | None = None
    ) -> Operation[None]:
        """`ack`, and succeed once the server has recorded it."""
        if (api := self._api()) is None:
            raise InvalidParameterError("This message's subsystem has been closed.")
        self._is_open = False
        action = f"Acknowledging message {self.sequence} of the stream {self.stream!r}"
        return api.start(action, self._confirm(api, action), (), callback, timeout)

    def respond(self, data: Payload = b"", *, headers: HeadersLike | None = None) -> bool:
        """Raises: a stream does not keep the sender's reply subject."""
        raise InvalidParameterError(
            "A stored message cannot be answered. To say that it is done, call ack()."
        )

    async def _confirm(self, api: Api, action: str) -> None:
        while self.reply is not None:
            await api.ready(action)
            timeout = api.patience if api.may_drop_requests or api.server_version < (2, 10, 0) else math.inf
            try:
                await api.requests.send(
                    RawRequest(api.requests, api.runtime.io, None, timeout, self._ack_subject, b"", b"+ACK")
                )
            except NatsError as error:
                if error.code is ErrorCode.PERMISSION_DENIED:
                    raise
                await Resource(api, self.stream, self.consumer).info()  # Raises if the consumer is gone.
                await api.runtime.pause(RETRY_PAUSE)
            else:
                return

    def _hand_back(self) -> None:
        """The game never saw it, so it may go to another worker at once."""
        if self._is_open and (api := self._api()) is not None:
            self._is_open = False
            api.outbox.put_even_if_leaving(self._frame(b"-NAK"))

    def _close(self, word: bytes) -> None:
        if self._is_open and (api := self._api()) is not None:
            self._is_open = False
            api.outbox.publish(self._frame(word))

    def _frame(self, word: bytes) -> bytes:
        return b"PUB %b %d\r\n%b\r\n" % (self._ack_subject, len(word), word)

    def _read_origin(self) -> Origin:
        if self._origin is None:
            stream, consumer, delivered, sequence, _, time, pending = ack_fields(self._ack_subject)
            names = stream.decode(errors="replace"), consumer.decode(errors="replace")
            self._origin = Origin(*names, int(delivered), int(sequence), int(time), int(pending))
        return self._origin


def delivered_message(
    api: Api, subject: bytes, reply: bytes, headers: bytes, payload: bytes
) -> StreamMessage:
    """A message that a consumer has delivered, and that awaits its acknowledgement."""
    text = subject.decode("utf-8", "replace")
    return StreamMessage(payload, text, reply.decode("utf-8", "replace"), headers, None, api.ref, reply, True)
