"""Cuts the bytes from the server into frames, and puts each message where it belongs. No I/O.

Its state is guarded by the I/O thread's lock.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from io import BytesIO
from typing import TypeAlias

from natsgame.core.dispatch import Lane
from natsgame.core.mailbox import LIGHT_MESSAGE, Mailbox
from natsgame.core.message import Message, Responder

Sink: TypeAlias = Callable[[bytes, bytes, bytes, bytes], None]
"""Takes a message's subject, reply subject, header block and payload."""

_MOST_KNOWN_LINES = 32_768
_LONGEST_LINE = 1024 * 1024
_LARGEST_PART = 2**31  # The server keeps max_payload in 32 bits.


class _Sizes(dict[bytes, int]):
    """A size in a control line as a number. Looking it up takes a quarter of the time of `int`."""

    __missing__ = staticmethod(int)


_SIZES = _Sizes({b"%d%b" % (size, end): size for size in range(1024) for end in (b"", b"\r\n")})


class ProtocolError(Exception):
    """The server sent something that is not NATS."""


class Framer:
    """Reads one connection.

    A message goes by its subscription id to one of `mailboxes`, which then gets an entry in `arrivals`,
    or else to one of `sinks`. Every other line goes to `on_control`.
    """

    def __init__(
        self,
        mailboxes: Mapping[bytes, Mailbox],
        sinks: Mapping[bytes, Sink],
        arrivals: list[Lane],
        responder: Responder,
        on_control: Callable[[bytes], None],
    ) -> None:
        self._mailboxes = mailboxes
        self._sinks = sinks
        self._arrivals = arrivals
        self._responder = weakref.ref(responder)
        self._on_control = on_control
        self._known: dict[bytes, tuple[str, int, Callable[[Message], None], Mailbox]] = {}
        self._partial_line = b""
        self._partial_frame: _PartialFrame | None = None

    def forget_if_full(self) -> None:
        """Make room for the subjects that are in use now."""
        if len(self._known) >= _MOST_KNOWN_LINES:
            self._known.clear()

    def feed(self, chunk: bytes) -> int:
        """Deliver every frame that `chunk` completes, and return how many were messages."""
        stream = BytesIO(self._partial_line + chunk)
        self._partial_line = b""
        if (frame := self._partial_frame) is None:
            return self._deliver(stream)
        if not frame.fill_from(stream):
            return 0
        self._partial_frame = None
        return self._deliver(frame) + self._deliver(stream)

    def _deliver(self, stream: "BytesIO | _PartialFrame") -> int:
        # This is the hot loop. A control line that was seen before is looked up instead of parsed, which
        # takes a third of the time, and BytesIO slices faster than `split` and never scans a payload.
        read, known, arrivals = stream.read, self._known, self._arrivals
        sinks, sizes = self._sinks, _SIZES
        messages = 0
        for line in stream:
            route = known.get(line)
            if route is not None:
                subject, size, put, mailbox = route
                payload = read(size)
                if (end := read(2)) != b"\r\n":
                    self._keep_partial(line, (payload, size), (end, 2))
                    break
                put(Message(payload, subject))
                arrivals.append(mailbox)
                messages += 1
                continue

            # Only a space separates fields: peers may put any other whitespace inside a subject.
            fields = line.split(b" ")
            try:
                if fields[0] == b"MSG":
                    if len(fields) == 4:
                        reply, size = b"", sizes[fields[3]]
                    else:
                        reply, size = fields[3], sizes[fields[4]]
                    headers, payload = b"", read(size)
                elif fields[0] == b"HMSG":
                    size, header_size = sizes[fields[-1]], sizes[fields[-2]]
                    reply = fields[3] if len(fields) == 6 else b""
                    headers, payload = read(header_size), read(size - header_size)
                else:
                    self._control(line)
                    continue
                sid = fields[2]
            except (ValueError, IndexError, OverflowError):
                self._keep_partial_line(line)
                break
            if (end := read(2)) != b"\r\n":
                if fields[0] == b"MSG":
                    self._keep_partial(line, (payload, size), (end, 2))
                else:
                    self._keep_partial(line, (headers, header_size), (payload, size - header_size), (end, 2))
                break

            messages += 1
            if (sink := sinks.get(sid)) is not None:
                sink(fields[1], reply, headers, payload)
            elif (receiver := self._mailboxes.get(sid)) is not None:
                subject = fields[1].decode("utf-8", "replace")
                weight = size + len(line)
                put = receiver.put if weight <= LIGHT_MESSAGE else partial(receiver.put_heavy, weight)
                if reply or headers:
                    put(
                        Message(
                            payload,
                            subject,
                            reply.decode("utf-8", "replace") or None,
                            headers,
                            self._responder,
                        )
                    )
                else:
                    put(Message(payload, subject))
                    if len(known) < _MOST_KNOWN_LINES and len(line) < 256:
                        known[line] = subject, size, put, receiver
                arrivals.append(receiver)
        return messages

    def _control(self, line: bytes) -> None:
        if line.endswith(b"\n"):
            self._on_control(line.rstrip(b"\r\n"))
        else:
            self._keep_partial_line(line)

    def _keep_partial_line(self, line: bytes) -> None:
        if line.endswith(b"\n") or len(line) > _LONGEST_LINE:
            raise ProtocolError(line[:80])
        self._partial_line = line

    def _keep_partial(self, line: bytes, *parts: tuple[bytes, int]) -> None:
        """`parts` are what was read of each part of the frame, and how long that part is."""
        if not line.endswith(b"\n"):
            self._keep_partial_line(line)
        elif len(parts[-1][0]) == 2 or not all(0 <= size <= _LARGEST_PART for _, size in parts):
            raise ProtocolError(line[:80])
        else:
            self._partial_frame = _PartialFrame(line, parts)


class _PartialFrame:
    """A message that spans reads. Once whole it reads like a `BytesIO`, a part at a time.

    Each part is filled in place. Joining pieces would need twice the memory for a moment, which the allocator
    would fetch from the system and give back for every large message.
    """

    def __init__(self, line: bytes, parts: Iterable[tuple[bytes, int]]) -> None:
        self._line = line
        self._parts: list[tuple[BytesIO, int]] = []
        for start, size in parts:
            self._parts.append((part := BytesIO(bytes(size)), size))
            part.write(start)

    def fill_from(self, stream: BytesIO) -> bool:
        """Take what it lacks, and return whether it is whole."""
        for part, size in self._parts:
            part.write(stream.read(size - part.tell()))
            if part.tell() < size:
                return False
        return True

    def __iter__(self) -> Iterator[bytes]:
        yield self._line

    def read(self, size: int) -> bytes:
        return self._parts.pop(0)[0].getvalue()
