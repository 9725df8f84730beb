"""Reading one stored message. It runs under the I/O thread's lock.

Reads go to the stream's leader, never through direct get: a replica may not have the write that was just
acknowledged, and 2.9 leaves a direct get unanswered if the bucket is missing or does not allow it.
"""

from datetime import datetime
from typing import Generic, TypeVar

import msgspec

from natsgame.errors import ErrorCode, NatsError
from natsgame.jetstream.calls import Call
from natsgame.jetstream.refusals import Refusal

T = TypeVar("T")


class Stored(msgspec.Struct, gc=False):
    """A message as the server's JSON has it."""

    subject: str
    seq: int
    time: datetime
    hdrs: bytes = b""
    data: bytes = b""


class StoredReply(msgspec.Struct, gc=False):
    """The reply to `STREAM.MSG.GET`."""

    message: Stored | None = None
    error: Refusal | None = None


_decode = msgspec.json.Decoder(StoredReply).decode


def get_subject(stream: str) -> bytes:
    """Where to ask for one of `stream`'s messages."""
    return f"$JS.API.STREAM.MSG.GET.{stream}".encode()


class Read(Call[T], Generic[T]):
    """A `STREAM.MSG.GET`."""

    __slots__ = ()

    def _found(self, stored: Stored) -> None:
        raise NotImplementedError

    def _refused(self, error: NatsError) -> None:
        self._fail(error)

    def _on_reply(self, headers: bytes, payload: bytes) -> None:
        try:
            reply = _decode(payload)
        except (msgspec.DecodeError, ValueError):
            if headers:
                self._bounce()
            else:
                self._refuse(ErrorCode.SERVER_ERROR, "was answered by something other than JetStream.")
            return
        if reply.message is not None:
            self._found(reply.message)
        elif reply.error is None or reply.error.is_passing:
            self._bounce()
        else:
            self._refused(reply.error.to_error(self._describe(), self._line.stream))

    async def _has_a_stream(self) -> bool:
        return True  # If it had none, the API would have said so.
