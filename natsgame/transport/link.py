"""An open connection to one server, after the handshake: bytes in, bytes out.

A link's methods are called under the I/O thread's lock.
"""

import asyncio
import contextlib
import socket
import ssl
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

from natsgame.transport.io_thread import IoThread

# One read is framed without letting go of the GIL, so this bounds how long a frame can be held up.
_READ_SIZE = 120 * 1024
_LARGEST_RECORD = 16 * 1024


class LinkListener(Protocol):
    """Hears from a link, on the I/O thread."""

    def on_data(self, chunk: bytes) -> None: ...

    def on_writable(self) -> None: ...

    def on_closed(self, reason: str) -> None: ...


class Link(ABC):
    """What TCP and WebSocket have in common."""

    _listener: LinkListener

    def __init__(self, io: IoThread) -> None:
        self._io = io
        self.is_shared = False
        """Whether other threads than the I/O thread can write."""
        self._congested = False
        self._reason = ""

    @property
    def is_writable(self) -> bool:
        """Whether the calling thread may `write` now, without data piling up in here."""
        return not self._congested and (self.is_shared or self._io.is_current)

    @abstractmethod
    def start(self, listener: LinkListener) -> None:
        """Begin to deliver what arrives."""

    @abstractmethod
    def write(self, data: bytes) -> None:
        """Send `data` without blocking. The I/O thread may always call this."""

    def close(self, reason: str) -> None:
        """Drop the connection at once. The listener hears `on_closed` with the first reason given."""
        self._reason = self._reason or reason
        self._io.post(self.abort)

    @abstractmethod
    def abort(self) -> None:
        """On the I/O thread: release the socket."""

    def _closed(self, error: BaseException | None) -> None:
        cause = f"The connection broke: {error}" if error else "The server closed the connection."
        self._listener.on_closed(self._reason or cause)

    def _uncongested(self) -> None:
        self._congested = False
        self._listener.on_writable()


class TcpLink(Link, asyncio.Protocol):
    """Plain TCP."""

    def __init__(self, io: IoThread, transport: Any, *, owner: object) -> None:
        super().__init__(io)
        self._transport = transport
        self._owner = owner  # It would close the transport on being collected.
        self._socket: socket.socket | None = None
        self._unsent = b""

    def start(self, listener: LinkListener) -> None:
        self._listener = listener
        if self._transport.is_closing():
            self._io.loop.call_soon(self.connection_lost, None)
        else:
            self._take_over()

    def _take_over(self) -> None:
        self._transport.set_protocol(self)
        # Other threads write to the socket themselves, which spares a lone message the wait for the I/O
        # thread. With a limit of 0, `_congested` says exactly when asyncio holds earlier bytes.
        self._socket = self._transport.get_extra_info("socket").dup()
        self.is_shared = True
        self._transport.set_write_buffer_limits(0)
        self._transport.max_size = _READ_SIZE

    def write(self, data: bytes) -> None:
        if self._io.is_current or self._socket is None:
            self._write_unsent()
            self._transport.write(data)
            return
        sent = 0
        try:  # noqa: SIM105 (suppress costs 0.3 µs on the path of every lone request)
            sent = self._socket.send(data)
        except OSError:  # Full or broken: either way it is asyncio's to deal with.
            pass
        if sent < len(data):
            self._unsent = data[sent:]
            self._congested = True
            self._io.post(self._write_unsent)

    def _write_unsent(self) -> None:
        if self._unsent:
            unsent, self._unsent, self._congested = self._unsent, b"", False
            self._transport.write(unsent)
            self._io.post(self._listener.on_writable)

    def abort(self) -> None:
        self._transport.abort()

    def data_received(self, data: bytes) -> None:
        self._io.run(self._receive, data)
        self._io.give_way(is_flooded=len(data) > _READ_SIZE // 2)

    def _receive(self, data: bytes) -> None:
        self._listener.on_data(data)

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._io.run(self._uncongested)

    def connection_lost(self, exc: Exception | None) -> None:
        self._io.run(self._closed, exc)

    def _closed(self, error: BaseException | None) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket, self.is_shared = None, False
        super()._closed(error)


class TlsSession(NamedTuple):
    """TLS with no I/O: the cipher, and the two buffers between it and the socket."""

    cipher: ssl.SSLObject
    incoming: ssl.MemoryBIO
    outgoing: ssl.MemoryBIO


class TlsLink(TcpLink):
    """TLS over TCP. It takes over the session that asyncio began, whose own TLS serves one thread only."""

    def __init__(self, io: IoThread, transport: Any, session: TlsSession, *, owner: object) -> None:
        super().__init__(io, transport, owner=owner)
        self._cipher, self._incoming, self._outgoing = session

    def write(self, data: bytes) -> None:
        try:
            self._cipher.write(data)
        except ssl.SSLError as error:
            self.close(f"The connection broke: {error}")
        else:
            super().write(self._outgoing.read())

    def _take_over(self) -> None:
        self._transport.get_protocol().connection_lost(None)  # Retires asyncio's TLS, and not the socket.
        super()._take_over()

    def _receive(self, data: bytes) -> None:
        self._incoming.write(data)
        records = []
        try:
            while self._incoming.pending and (record := self._cipher.read(_LARGEST_RECORD)):
                records.append(record)
        except (ssl.SSLWantReadError, ssl.SSLZeroReturnError):  # Half a record, or the server's goodbye.
            pass
        except ssl.SSLError as error:
            self.close(f"The connection broke: {error}")
        super()._receive(b"".join(records))


class WebSocketLink(Link):
    """WebSocket, on an aiohttp session and the socket that it opened."""

    def __init__(self, io: IoThread, session: Any, websocket: Any) -> None:
        super().__init__(io)
        self._session = session
        self._websocket = websocket
        self._outgoing: asyncio.Queue[bytes] = asyncio.Queue()
        self._task: asyncio.Task[None] | None = None

    def start(self, listener: LinkListener) -> None:
        self._listener = listener
        self._task = self._io.loop.create_task(self._receive())

    def write(self, data: bytes) -> None:
        self._congested = True
        self._outgoing.put_nowait(data)

    def abort(self) -> None:
        if self._task is None:
            self._task = self._io.loop.create_task(self._session.close())
        else:
            # A task that is cancelled before its first step would skip its clean-up.
            self._io.loop.call_soon(self._task.cancel)

    async def _receive(self) -> None:
        sending = asyncio.create_task(self._send())
        try:
            async for frame in self._websocket:
                if isinstance(frame.data, bytes):
                    self._io.run(self._listener.on_data, frame.data)
        finally:
            sending.cancel()
            self._io.run(self._closed, self._websocket.exception())
            await asyncio.shield(self._session.close())

    async def _send(self) -> None:
        with contextlib.suppress(OSError):  # The reader reports the broken connection.
            while True:
                await self._websocket.send_bytes(await self._outgoing.get())
                if self._outgoing.empty():
                    self._io.run(self._uncongested)
