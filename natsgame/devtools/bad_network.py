"""A TCP proxy that behaves like bad Wi-Fi. Its connections belong to its own thread."""

import asyncio
import math
import random
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Literal, Self, cast
from urllib.parse import urlsplit

from natsgame.devtools.ports import check_port, listen, local_url
from natsgame.errors import InvalidParameterError
from natsgame.units import parse_duration, parse_size

Direction = Literal["to_server", "to_client", "both"]

_DIRECTIONS = {"to_server": {"to_server"}, "to_client": {"to_client"}, "both": {"to_server", "to_client"}}
# Past this many held bytes we stop reading, so the sender feels a full network.
_MAX_HELD = 1 << 20
# What holding a chunk costs beyond its bytes, so that a trickle of tiny ones is bounded too.
_CHUNK_OVERHEAD = 128
# Under a bandwidth cap, data leaves in slices of this many seconds' worth.
_SLICE = 0.01


class BadNetwork:
    """Stands between clients and the server at the URL `target`. Clients connect to `url` instead.

    In each direction, data waits `delay` plus a random part of `jitter`, and each connection carries at
    most `bandwidth` bytes a second. As on real TCP, bytes keep their order and none go missing while a
    connection lasts. Once a client has sent the bytes `exempt`, its connection has no delay or jitter.
    `with` starts and closes it, and its methods are safe from any thread.
    """

    def __init__(
        self,
        target: str,
        *,
        delay: float | str | timedelta = 0,
        jitter: float | str | timedelta = 0,
        bandwidth: int | str | None = None,
        host: str = "127.0.0.1",
        port: int | None = None,
        seed: int | None = None,
        exempt: bytes = b"",
    ) -> None:
        self._scheme, self._target = _parse_target(target)
        self.set_conditions(delay=delay, jitter=jitter, bandwidth=bandwidth)
        self._random = random.Random(seed)
        self._exempt = exempt
        self._ends: set[_End] = set()
        self._dialling: set[asyncio.Task[None]] = set()
        self._stalled: set[str] = set()
        self._down = False
        self._thread: threading.Thread | None = None

        self._listener = listen(host, 0 if port is None else check_port(port))
        self.port: int = self._listener.getsockname()[1]
        self.url = local_url(host, self.port, self._scheme)

    def start(self) -> Self:
        """Begin carrying connections."""
        if self._listener.fileno() < 0:
            raise InvalidParameterError("This BadNetwork is closed. Make a new one.")
        if self._thread is None:
            self._loop = asyncio.new_event_loop()
            self._closing = asyncio.Event()
            self._thread = threading.Thread(target=self._run, name="natsgame-bad-network", daemon=True)
            self._thread.start()
        return self

    def set_conditions(
        self,
        *,
        delay: float | str | timedelta = 0,
        jitter: float | str | timedelta = 0,
        bandwidth: int | str | None = None,
    ) -> None:
        """Replace all three conditions for data sent from now on. With no arguments the link is perfect."""
        rate = None if bandwidth is None else parse_size(bandwidth, "The bandwidth")
        if rate is not None and rate <= 0:
            raise InvalidParameterError("The bandwidth must be above 0. To carry nothing, use stall().")
        self._delay, self._jitter = parse_duration(delay, "The delay"), parse_duration(jitter, "The jitter")
        self._bandwidth = rate

    def stall(self, direction: Direction = "both") -> None:
        """Go silent until `resume()`, leaving connections open. "to_client" holds back only the replies."""
        if direction not in _DIRECTIONS:
            raise InvalidParameterError(
                f"The direction is one of {', '.join(_DIRECTIONS)}, not {direction!r}."
            )
        self._call(lambda: self._stalled.update(_DIRECTIONS[direction]))

    def cut(self, *, stay_down: bool = False) -> None:
        """Break every connection, losing what was on its way. A stall lasts until `resume()` even so.

        Clients can connect again at once, or with `stay_down` only after `resume()`.
        """

        def cut() -> None:
            self._down |= stay_down
            self._abort_all()

        self._call(cut)

    def resume(self) -> None:
        """End a stall, delivering what it held, and let clients in again after a cut."""

        def resume() -> None:
            self._down = False
            self._stalled.clear()
            for end in list(self._ends):
                end.forward()
                if end.peer is not None:  # It may have closed during the stall, with data still held.
                    end.peer.forward()

        self._call(resume)

    def close(self) -> None:
        """Break every connection, and stop listening."""
        thread, self._thread = self._thread, None
        if thread is not None:
            self._loop.call_soon_threadsafe(self._closing.set)
            thread.join()
        self._listener.close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _call(self, action: Callable[[], None]) -> None:
        """Run `action` on the proxy's thread and wait, so that the caller's next send meets its effect."""
        if self._thread is None:
            raise InvalidParameterError("This BadNetwork is not running. Use it in `with`, or call start().")

        async def act() -> None:
            action()

        asyncio.run_coroutine_threadsafe(act(), self._loop).result()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        server = await self._loop.create_server(lambda: _End(self, "to_server"), sock=self._listener)
        await self._closing.wait()
        self._down = True
        server.close()
        self._abort_all()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()}, return_exceptions=True)

    def _abort_all(self) -> None:
        for task in self._dialling:
            task.cancel()
        for end in list(self._ends):
            end.transport.abort()

    def _admit(self, end: "_End") -> None:
        if self._down:
            end.transport.abort()
        elif end.peer is None:
            task = self._loop.create_task(self._dial(end))
            self._dialling.add(task)
            task.add_done_callback(self._dialling.discard)

    async def _dial(self, client: "_End") -> None:
        try:
            await self._loop.create_connection(lambda: _End(self, "to_client", client), *self._target)
        except OSError:
            client.transport.abort()


class _End(asyncio.Protocol):
    """One socket of a connection. It holds what it reads until that is due at its `peer`."""

    transport: asyncio.Transport

    def __init__(self, network: BadNetwork, direction: str, peer: "_End | None" = None) -> None:
        self.peer = peer
        self.congested = self.is_exempt = False
        self._network = network
        self._direction = direction
        # When each chunk is due, and its bytes. An empty one stands for the end of the connection.
        self._held: deque[tuple[float, memoryview]] = deque()
        self._held_bytes = 0
        self._busy_until = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        # asyncio skips this for accepted sockets, and Nagle's algorithm would add 40 ms unasked.
        with suppress(OSError):  # macOS refuses it for a connection that is already broken.
            transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._network._ends.add(self)
        self._network._admit(self)
        if self.peer is not None:
            self.peer.peer = self
            self.peer.forward()

    def data_received(self, data: bytes) -> None:
        network = self._network
        due = network._loop.time()
        if network._exempt and self._direction == "to_server" and network._exempt in data:
            self.is_exempt = True
        if not (self.is_exempt or (self.peer is not None and self.peer.is_exempt)):
            due += network._delay + network._random.uniform(0, network._jitter)
        self._held.append((due, memoryview(data)))
        self._held_bytes += len(data) + _CHUNK_OVERHEAD
        if self._held_bytes > _MAX_HELD:
            self.transport.pause_reading()
        self.forward()

    def connection_lost(self, error: Exception | None) -> None:
        self._network._ends.discard(self)
        self.data_received(b"")

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.congested = False
        if self.peer is not None:
            # Not at once: it may close this transport, which asyncio would then close a second time.
            self._network._loop.call_soon(self.peer.forward)

    def forward(self) -> None:
        """Pass on all that is due, and come back when more is."""
        network, peer = self._network, self.peer
        if self._timer is not None:
            self._timer.cancel()
        if peer is None or self._direction in network._stalled:
            return
        while self._held and not peer.congested and not peer.transport.is_closing():
            due, chunk = self._held[0]
            due = max(due, self._busy_until)
            now = network._loop.time()
            if due > now:
                self._timer = network._loop.call_at(due, self.forward)
                break
            if not chunk:
                peer.transport.close()
                break
            size = len(chunk)
            if bandwidth := network._bandwidth:
                size = min(size, math.ceil(bandwidth * _SLICE))
                # Counting from `due` makes up for a late timer, but not for a whole stall.
                self._busy_until = max(due, now - 2 * _SLICE) + size / bandwidth
            peer.transport.write(chunk[:size])
            self._release(size)
        if self._held_bytes <= _MAX_HELD:
            self.transport.resume_reading()

    def _release(self, size: int) -> None:
        due, chunk = self._held.popleft()
        self._held_bytes -= size
        if size < len(chunk):
            self._held.appendleft((due, chunk[size:]))
        else:
            self._held_bytes -= _CHUNK_OVERHEAD


def _parse_target(target: str) -> tuple[str, tuple[str, int]]:
    try:
        parts = urlsplit(target if "://" in target else f"nats://{target}")
        if parts.hostname and parts.port:
            return parts.scheme, (parts.hostname, parts.port)
    except (TypeError, ValueError):
        pass
    raise InvalidParameterError(
        'The target is a URL with a host and a port, such as "nats://127.0.0.1:4222".'
    )
