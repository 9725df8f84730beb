"""The one request primitive: a reply inbox, and a table of the operations that wait on it.

Requests, the JetStream API, acknowledged publishes and KV all travel this way. Its state is guarded by
the I/O thread's lock.
"""

import os
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, TypeVar

from natsgame.core.frames import PERISHABLE, publish_frame
from natsgame.core.headers import parse_status
from natsgame.core.message import Message
from natsgame.core.operation import Callback, Operation, Side
from natsgame.core.outbox import Outbox
from natsgame.core.runtime import Runtime
from natsgame.core.subjects import quoted
from natsgame.errors import ErrorCode, NatsError

T = TypeVar("T")

MAX_WAITING = 250_000


class Request(Operation[T]):
    """A message that expects one reply. A subclass says what the reply means."""

    __slots__ = ("_headers", "_payload", "_reply", "_requests", "_subject")

    def __init__(
        self,
        requests: "Requests",
        side: Side,
        callback: Callback[T] | None,
        timeout: float,
        subject: bytes,
        headers: bytes = b"",
        payload: bytes = b"",
    ) -> None:
        Operation.__init__(self, requests.runtime, side, callback, timeout)
        self._requests = requests
        self._subject = subject
        self._headers = headers
        self._payload = payload
        self._reply = b""

    def _on_reply(self, headers: bytes, payload: bytes) -> None:
        raise NotImplementedError

    def _on_lost(self, reason: str) -> None:
        """The connection went while the reply was due."""
        self._fail(self._error(ErrorCode.NOT_CONNECTED, f"lost its connection before the reply. {reason}"))

    def _transmit(self, replies: Iterator[bytes] | None = None) -> None:
        requests = self._requests
        self._reply = reply = next(replies or requests.replies)
        frame = publish_frame(self._subject, self._headers, self._payload, reply, PERISHABLE)
        requests.waiting[reply] = self
        if requests.inbox_denied:
            requests.deny_inbox()
        elif (error := requests.outbox.put(frame)) is None:
            self._sent = True
        else:
            self._fail(error)

    def _repeat(self) -> None:
        """Send it again with the same reply subject, so that a slow reply to either attempt counts."""
        frame = publish_frame(self._subject, self._headers, self._payload, self._reply, PERISHABLE)
        self._requests.outbox.put(frame)

    def _fail(self, error: NatsError) -> None:
        self._requests.forget(self)
        super()._fail(error)

    def _release(self) -> None:
        self._payload = b""

    def _describe(self) -> str:
        return f"The request to {quoted(self._subject.decode())}"

    def _error(self, code: ErrorCode, predicate: str) -> NatsError:
        error = super()._error(code, predicate)
        error.details = {"subject": self._subject.decode()}
        return error

    def _refuse(self, code: ErrorCode, predicate: str) -> None:
        """Fail, knowing that this attempt took no effect."""
        self._sent = False
        self._fail(self._error(code, predicate))

    def _timeout_error(self) -> NatsError:
        if not self._sent:
            return self._error(ErrorCode.NOT_CONNECTED, f"was never sent. {self._requests.why_offline()}")
        return self._error(ErrorCode.TIMEOUT, "got no reply in time.")


class MessageRequest(Request[Message]):
    """A request whose reply is a plain message."""

    __slots__ = ()

    def _on_reply(self, headers: bytes, payload: bytes) -> None:
        if headers and not payload and parse_status(headers)[0] == 503:
            self._refuse(ErrorCode.NO_RESPONDERS, "has no responder: nothing subscribes to that subject.")
        else:
            self._succeed(Message(payload, self._reply.decode(), None, headers))


class Flush(Request[None]):
    """A PING, which keeps its place among held messages and is answered by a PONG."""

    __slots__ = ()

    def _transmit(self, replies: Iterator[bytes] | None = None) -> None:
        self._sent = True
        self._requests.flushes[self] = None
        self._requests.outbox.ping(lambda: self._succeed(None))

    def _release(self) -> None:
        self._requests.flushes.pop(self, None)
        super()._release()

    def _describe(self) -> str:
        return "The flush"


class Requests:
    """Sends requests, holds them while offline, and matches replies to them."""

    def __init__(self, runtime: Runtime, outbox: Outbox, why_offline: Callable[[], str]) -> None:
        self.runtime = runtime
        self.outbox = outbox
        self.why_offline = why_offline
        self.waiting: dict[bytes, Request[Any]] = {}
        self.flushes: dict[Request[Any], None] = {}
        self.long_polls = 0
        """How many of those waiting expect no prompt reply."""
        self.inbox = b""
        self.replies = reply_subjects(self.inbox)
        self.inbox_denied = False
        self.refusal = ""
        """Why no request can be sent until the next `connect`, if that is so."""
        # They stay objects until they can leave, so that one that has ended is never sent. Each comes
        # with the number of held messages that were published before it.
        self._held: dict[Request[Any], int] = {}

    def send(self, request: Request[T]) -> Operation[T]:
        if self.refusal:
            request._refuse(ErrorCode.NOT_CONNECTED, f"was not sent: {self.refusal}")
        elif len(self.waiting) + len(self._held) >= MAX_WAITING:
            request._refuse(ErrorCode.LIMIT_EXCEEDED, f"was not sent: {MAX_WAITING:,} others are unanswered.")
        elif self.outbox.link is None:
            self._held[request] = len(self.outbox.frames)
        else:
            request._transmit()
        return request

    def on_reply(self, subject: bytes, _reply: bytes, headers: bytes, payload: bytes) -> None:
        request = self.waiting.pop(subject, None)
        if request is not None:
            request._on_reply(headers, payload)

    def forget(self, request: Request[Any]) -> None:
        self.waiting.pop(request._reply, None)
        self._held.pop(request, None)

    def new_inbox(self, prefix: str) -> str:
        """Take replies on a fresh inbox, and return the subject to subscribe to."""
        inbox = unique_inbox(prefix)
        self.inbox = f"{inbox}.".encode()
        self.replies = reply_subjects(self.inbox)
        self.inbox_denied = False
        return f"{inbox}.*"

    def resume(self, held_frames: list[bytes]) -> None:
        """Send what was held, messages and requests together, in the order of the calls."""
        held, self._held = self._held, {}
        position = 0
        for request, published_before in held.items():
            for frame in held_frames[position:published_before]:
                self.outbox.publish(frame)
            position = max(position, published_before)
            request._transmit()
        for frame in held_frames[position:]:
            self.outbox.publish(frame)
        self.outbox.opened()

    def lose(self, reason: str) -> None:
        """The connection is gone, and the replies with it."""
        lost = [*self.waiting.values(), *self.flushes]
        self.waiting.clear()
        for request in lost:
            request._on_lost(reason)

    def refuse(self, why: str) -> None:
        """Fail what is held and all that follows, because of `why`; or stop that, if it is empty."""
        self.refusal = why
        if why:
            for request in list(self._held):
                self.send(request)

    def deny(self, subject: bytes) -> bool:
        """The server refused a publish to `subject`. Returns whether that was a request."""
        request = next((each for each in self.waiting.values() if each._subject == subject), None)
        if request is not None:
            problem = f"was denied: this login may not publish to {subject.decode()}."
            request._refuse(ErrorCode.PERMISSION_DENIED, problem)
        return request is not None

    def deny_inbox(self) -> None:
        """The server refused the subscription that replies arrive on."""
        self.inbox_denied = True
        problem = (
            f"can get no reply: this login may not subscribe to {self.inbox.decode()}*. See inbox_prefix."
        )
        for request in list(self.waiting.values()):
            request._fail(request._error(ErrorCode.PERMISSION_DENIED, problem))


def reply_subjects(inbox: bytes) -> Iterator[bytes]:
    """`inbox` and a new number, for ever."""
    return map((inbox.replace(b"%", b"%%") + b"%d").__mod__, count(1))


def unique_inbox(prefix: str) -> str:
    """A subject under `prefix` that nobody can guess."""
    return f"{prefix}.{os.urandom(8).hex()}"
