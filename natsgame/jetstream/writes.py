"""An acknowledged write, to a stream or a bucket. It runs under the I/O thread's lock."""

import re
from typing import Generic, TypeVar

import msgspec

from natsgame.core.operation import ignore
from natsgame.core.subjects import quoted
from natsgame.errors import ErrorCode, NatsError
from natsgame.jetstream.calls import Call
from natsgame.jetstream.jobs import timeout_error
from natsgame.jetstream.reads import StoredReply
from natsgame.jetstream.refusals import refusal_in

T = TypeVar("T")

WRITE_ID = b"Write-Id"
"""Marks a conditional KV write, so that its author can tell afterwards whether it was the one that won."""

_IDENTITY = re.compile(rb"\r\n(?:Nats-Msg-Id|%b): [^\r]+\r\n" % WRITE_ID)


class PubAck(msgspec.Struct, frozen=True, gc=False):
    """The server's word that a message is stored. It is a `duplicate` if its `msg_id` was stored before."""

    stream: str = ""
    sequence: int = msgspec.field(default=0, name="seq")
    duplicate: bool = False
    domain: str | None = None


_decode_ack = msgspec.json.Decoder(PubAck).decode


class Write(Call[T], Generic[T]):
    """A write. It is sent again after a lost connection if a header identifies it."""

    __slots__ = ()

    def _stored(self, ack: PubAck, /) -> None:
        raise NotImplementedError

    def _on_reply(self, headers: bytes, payload: bytes) -> None:
        try:
            ack = _decode_ack(payload)
        except (msgspec.DecodeError, ValueError, RecursionError):
            ack = PubAck()
        if ack.sequence:
            self._stored(ack)
            return
        refusal = refusal_in(payload)
        if (headers and not payload) or ack.duplicate or (refusal is not None and refusal.is_passing):
            self._bounce()
        elif refusal is None:  # A core subscriber answered. The stream's own reply may still come.
            self._requests.waiting[self._reply] = self
        else:
            error = refusal.to_error(self._describe())
            error.details = {"subject": self._subject.decode()}
            if error.code is ErrorCode.CONFLICT and self._in_doubt:
                time_left = self._time_left()
                self._runtime.background(
                    self._settle_doubt(ack.stream or self._line.stream), ignore, time_left
                )
            else:
                error.maybe_applied = self._in_doubt
                self._fail(error)

    async def _settle_doubt(self, stream: str) -> None:
        """The conflict may be with this write's own first attempt, so look at what is stored."""
        identity = _IDENTITY.search(self._headers)
        assert identity is not None
        try:
            body = {"last_by_subj": self._subject.decode()}
            reply = await self._line.api.call(self._describe(), "STREAM.MSG.GET", stream, body)
            latest = msgspec.convert(reply, StoredReply).message
        except NatsError:
            latest = None
        if latest is not None and identity[0] in latest.hdrs:
            self._stored(PubAck(stream, latest.seq))
        else:
            problem = "was interrupted, and another write has followed. Read to learn whether it was applied."
            self._fail(self._error(ErrorCode.NOT_CONNECTED, problem))

    def _is_repeatable(self) -> bool:
        return _IDENTITY.search(self._headers) is not None

    def _timeout_error(self) -> NatsError:
        hint = (
            " If the server is well, then either a plain subscriber listens on the subject and nothing "
            "stores it, or the stream has no_ack set."
        )
        return timeout_error(self._line.api, self, self._has_left(), hint)


class Publish(Write[PubAck]):
    """A write whose result is the whole acknowledgement."""

    __slots__ = ()

    _stored = Write._succeed

    def _describe(self) -> str:
        return f"Publishing to {quoted(self._subject.decode())}"


class Put(Write[int]):
    """A write to a key, whose result is the revision."""

    __slots__ = ()

    def _stored(self, ack: PubAck) -> None:
        self._succeed(ack.sequence)

    def _describe(self) -> str:
        _, bucket, key = self._subject.decode().split(".", 2)
        return f"Writing {quoted(key)} in the bucket {bucket!r}"
