"""Outgoing frames of the NATS protocol."""

from collections.abc import Callable

from natsgame.core.subjects import check_subject


class Perishable(bytes):
    """A frame that must not be carried over to the next connection. Plain `bytes` frames are."""

    __slots__ = ()


PING = Perishable(b"PING\r\n")
PONG = Perishable(b"PONG\r\n")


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


def publish_frame(subject: bytes, headers: bytes, payload: bytes, reply: bytes = b"") -> bytes:
    """A `PUB` or an `HPUB`. The server reads the two spaces around an empty `reply` as one."""
    if not headers:
        return b"PUB %b %b %d\r\n%b\r\n" % (subject, reply, len(payload), payload)
    size = len(headers)
    return b"HPUB %b %b %d %d\r\n%b%b\r\n" % (subject, reply, size, size + len(payload), headers, payload)


def describe_publish(frame: bytes) -> tuple[bytes, int]:
    """The subject of a `publish_frame`, and its size as the server counts it."""
    fields = frame[: frame.index(b"\r\n")].split(b" ")
    return fields[1], int(fields[-1])
