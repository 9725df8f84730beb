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

    Look a text up with `[]`, and fall back to `learn`, which also explains what is wrong with it.
    """

    _MOST = 32_768

    def __init__(self, encode: Callable[[str], bytes]) -> None:
        self._encode = encode

    def learn(self, text: str) -> bytes:
        encoded = self._encode(text)
        if len(self) >= self._MOST:
            self.clear()
        if len(encoded) < 256:
            self[text] = encoded
        return encoded


subjects = SubjectCache(lambda subject: check_subject(subject).encode())


def encode_subject(subject: str) -> bytes:
    """`subject` as bytes. Raises `InvalidParameterError` if it cannot be published to."""
    try:
        return subjects[subject]
    except (KeyError, TypeError):
        pass
    return subjects.learn(subject)


def publish_frame(address: bytes, headers: bytes, payload: bytes) -> bytes:
    """`address` is the subject, and then a space and the reply subject if there is one."""
    if not headers:
        return b"PUB %b %d\r\n%b\r\n" % (address, len(payload), payload)
    size = len(headers)
    return b"HPUB %b %d %d\r\n%b%b\r\n" % (address, size, size + len(payload), headers, payload)


def describe_publish(frame: bytes) -> tuple[bytes, int]:
    """The subject of a `publish_frame`, and its size as the server counts it."""
    fields = frame[: frame.index(b"\r\n")].split(b" ")
    return fields[1], int(fields[-1])
