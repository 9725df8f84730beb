"""Outgoing frames of the NATS protocol."""

from collections.abc import Callable
from typing import TypeAlias

from natsgame.core.subjects import check_subject

Perishable: TypeAlias = bytearray
"""A frame that must not be carried over to the next connection, as a `bytes` frame is. A subclass of `bytes`
would say it more plainly, but could be made only by copying the whole frame."""

Frame: TypeAlias = bytes | Perishable

PING = b"PING\r\n"
PONG = b"PONG\r\n"

# The server reads the two spaces around an empty reply subject as one.
LASTING = b"PUB %b %b %d\r\n%b\r\n", b"HPUB %b %b %d %d\r\n%b%b\r\n"
PERISHABLE = Perishable(LASTING[0]), Perishable(LASTING[1])


class SubjectCache(dict[str, bytes]):
    """Checks and encodes a subject once, since games use the same few over and over.

    Looking up a bad one raises `InvalidParameterError`. Look up only a `str`: a list would be a `TypeError`.
    """

    _MOST = 32_768

    def __init__(self, check: Callable[[str], str]) -> None:
        self._check = check

    def __missing__(self, text: str) -> bytes:
        encoded = self._check(text).encode()
        if len(self) >= self._MOST:
            self.clear()
        if len(encoded) < 256:
            self[text] = encoded
        return encoded


subjects = SubjectCache(check_subject)


def publish_frame(
    subject: bytes, headers: bytes, payload: bytes, reply: bytes = b"", forms: tuple[Frame, Frame] = LASTING
) -> Frame:
    """A `PUB` or an `HPUB`, which is `LASTING` or `PERISHABLE`."""
    if not headers:
        return forms[0] % (subject, reply, len(payload), payload)
    size = len(headers)
    return forms[1] % (subject, reply, size, size + len(payload), headers, payload)


def describe_publish(frame: Frame) -> tuple[bytes, int]:
    """The subject of a `publish_frame`, and its size as the server counts it."""
    fields = bytes(frame[: frame.index(b"\r\n")]).split(b" ")
    return fields[1], int(fields[-1])
