"""A message as a handler receives it."""

import weakref
from typing import Protocol

from natsgame.core.headers import NO_HEADERS, Headers, HeadersLike
from natsgame.core.payload import Payload, Readable
from natsgame.core.subjects import quoted


class Responder(Protocol):
    """The way back to whoever sent a message."""

    def respond(self, reply: str | None, data: Payload, headers: HeadersLike | None) -> bool: ...


class Message(Readable, gc=False):
    """A message: its `subject`, its payload as `data`, and the `reply` subject if it is a request."""

    subject: str
    reply: str | None = None
    _headers: bytes | Headers = NO_HEADERS
    # Weak, since the collector cannot see a cycle that runs through a message.
    _responder: "weakref.ref[Responder] | None" = None

    @property
    def headers(self) -> Headers:
        """The headers, empty if there are none."""
        if isinstance(self._headers, bytes):
            self._headers = Headers(self._headers) if self._headers else NO_HEADERS
        return self._headers

    def respond(self, data: Payload = b"", *, headers: HeadersLike | None = None) -> bool:
        """Answer a request. `False` if the sender gave no usable reply subject, or as for `publish`."""
        responder = None if self._responder is None else self._responder()
        return responder is not None and responder.respond(self.reply, data, headers)

    def _describe(self) -> str:
        return f"The message on {quoted(self.subject)}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.subject!r}, {quoted(self.data)})"
