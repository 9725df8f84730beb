"""Asks a pull consumer for messages, one request at a time. It is used under the I/O thread's lock."""

import math
from enum import Enum, auto

import msgspec

from natsgame.core.framer import Sink
from natsgame.core.headers import parse_status
from natsgame.core.interests import Interest
from natsgame.core.requests import Request, reply_subjects, unique_inbox
from natsgame.errors import ErrorCode, NatsError
from natsgame.jetstream.api import Json
from natsgame.jetstream.resources import Resource

HEARTBEAT = 1.0
MAX_BATCH_BYTES = 8 * 1024 * 1024


class Outcome(Enum):
    """How a pull ended."""

    FILLED = auto()
    FULL_OF_BYTES = auto()
    NO_MORE = auto()
    """The consumer has nothing else just now, or had nothing for as long as the pull waited."""
    CONTENDED = auto()
    """What there is has been promised to other pulls."""
    DISTURBED = auto()
    """The connection, the consumer or its leader went away, and messages may have gone with it."""


_STATUSES = {
    "No Messages": Outcome.NO_MORE,
    "Request Timeout": Outcome.NO_MORE,
    "Requests Pending": Outcome.CONTENDED,
    "Batch Completed": Outcome.FILLED,
    "Message Size Exceeds MaxBytes": Outcome.FULL_OF_BYTES,
    "Consumer Deleted": Outcome.DISTURBED,
    "Interest Expired": Outcome.DISTURBED,
    "Leadership Change": Outcome.DISTURBED,
    "Server Shutdown": Outcome.DISTURBED,
    "": Outcome.DISTURBED,
}


class Puller:
    """An inbox for one consumer's messages. Each goes to `on_message` as it arrives."""

    def __init__(self, consumer: Resource, on_message: Sink, *, lasts_through_drain: bool) -> None:
        self.consumer = consumer
        self.received = 0
        self._on_message = on_message
        self._filled_at = 0
        self._pull: _Pull | None = None
        self._denial: NatsError | None = None
        connection = consumer.api.connection
        inbox = f"{unique_inbox(connection.settings.inbox_prefix)}."
        self._replies = reply_subjects(inbox.encode())
        interest = Interest(f"{inbox}*", None, self._denied, lasts_through_drain)
        self._sid = connection.interests.add(interest, self._receive)

    async def pull(self, batch: int, *, wait: float, until_full: bool, max_bytes: int | None = 0) -> Outcome:
        """Ask for up to `batch` messages, and `wait` that many seconds for the first, or `until_full`.

        `max_bytes` can only lower our own limit, which `None` lifts.
        """
        api = self.consumer.api
        if self._denial is not None:
            raise self._denial
        if not api.is_open:
            return Outcome.DISTURBED
        body: Json = {"batch": batch, "no_wait": not until_full}
        if max_bytes is not None and api.connection.server is not None:
            limit = max(MAX_BATCH_BYTES, 2 * api.connection.server.max_payload)
            body["max_bytes"] = min(max_bytes or limit, limit)
        if wait:
            body["expires"] = int(wait * 1e9)
        if wait > 2 * HEARTBEAT:
            body["idle_heartbeat"] = int(HEARTBEAT * 1e9)
        self._filled_at = self.received + batch
        self._pull = _Pull(self, msgspec.json.encode(body), min(wait, 2 * HEARTBEAT))
        self._pull._transmit(self._replies)
        return await self._pull

    def interrupt(self) -> None:
        """End the pull that is under way as `DISTURBED`."""
        if self._pull is not None:
            self._pull._succeed(Outcome.DISTURBED)

    def close(self, stragglers: Sink | None = None) -> None:
        """Unsubscribe, which also ends the pull. Messages that are on their way go to `stragglers`."""
        self.consumer.api.connection.interests.remove(self._sid, stragglers=stragglers)

    def _receive(self, subject: bytes, reply: bytes, headers: bytes, payload: bytes) -> None:
        # Anyone can store a message that looks like a status, but only a stored one has a reply subject.
        if reply:
            self._on_message(subject, reply, headers, payload)
            self.received += 1
            if self.received == self._filled_at and self._pull is not None:
                self._pull._succeed(Outcome.FILLED)
        elif self._pull is not None and subject == self._pull._reply:
            self._pull._on_reply(headers, payload)

    def _denied(self, error: NatsError) -> None:
        self._denial = error
        if self._pull is not None:
            self._pull._fail(error)


class _Pull(Request[Outcome]):
    """Listed among the waiting requests, so that it hears of a lost connection or a denied subject."""

    __slots__ = ("_heard", "_is_suspect", "_puller", "_quiet_for")

    def __init__(self, puller: Puller, body: bytes, quiet_for: float) -> None:
        consumer = puller.consumer
        api = consumer.api
        subject = f"$JS.API.CONSUMER.MSG.NEXT.{consumer.stream}.{consumer.consumer}".encode()
        self._quiet_for = quiet_for + api.patience / 2
        super().__init__(api.requests, api.runtime.io, None, self._quiet_for, subject, b"", body)
        self._puller = puller
        self._requests.long_polls += 1
        self._heard = self._puller.received

    def _on_reply(self, headers: bytes, payload: bytes) -> None:
        status, text = parse_status(headers)
        if status == 100:
            self._keep_waiting()
        elif (outcome := _STATUSES.get(text)) is not None:
            self._succeed(outcome)
        else:
            code = ErrorCode.SERVER_ERROR
            if "Exceeded" in text:
                code = ErrorCode.LIMIT_EXCEEDED
            elif "push based" in text:
                code, text = ErrorCode.INVALID_PARAMETER, f"{text}, so use consume()"
            self._fail(NatsError(code, f"Pulling from {self._puller.consumer} failed: {status} {text}."))

    def _on_lost(self, reason: str) -> None:
        self._succeed(Outcome.DISTURBED)

    def _expire(self) -> None:
        # Silence may be a large message on a slow link, so it is believed only once a PONG has come.
        self._is_suspect = True
        self._set_deadline(math.inf)
        self._requests.outbox.ping(self._judge_silence)

    def _judge_silence(self) -> None:
        if self._is_suspect and self._heard == self._puller.received:
            self._succeed(Outcome.DISTURBED)
        else:
            self._keep_waiting()

    def _keep_waiting(self) -> None:
        self._is_suspect = False
        if self._outcome is None:
            self._heard = self._puller.received
            self._set_deadline(self._quiet_for)

    def _release(self) -> None:
        self._requests.long_polls -= 1
        self._requests.forget(self)
