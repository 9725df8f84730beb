"""Ways for coroutines that run in ticks to wait for each other."""

import heapq
from collections import deque
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from itertools import count

from natsgame import ErrorCode, NatsError, Promise, Subsystem
from natsgame.lobby.refusals import LobbyError, Refusal


def connection_of(nats: Subsystem) -> tuple[str, int] | None:
    """A value that is different for each connection, and `None` while there is none.

    The lobby polls this, because a game's own handlers can replace or pop any that it pushed.
    """
    info = nats.server_info
    return (info.server_id, info.client_id) if info and nats.is_connected else None


async def _in_time(nats: Subsystem, promise: Promise[None]) -> None:
    try:
        await promise
    except NatsError as error:
        if error.code is not ErrorCode.TIMEOUT:
            raise
        raise LobbyError(
            Refusal.UNAVAILABLE, code=None if nats.is_connected else ErrorCode.NOT_CONNECTED
        ) from None


class KeyedLock:
    """A first-come lock for each key."""

    def __init__(self, nats: Subsystem) -> None:
        self._nats = nats
        self._queues: dict[Hashable, deque[Promise[None]]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._queues

    @asynccontextmanager
    async def take(self, key: Hashable, *, timeout: float | None = 5.0) -> AsyncIterator[None]:
        """Run a block once those that asked earlier for `key` have ended."""
        if key in self._queues:
            await self._wait(key, timeout)
        else:
            self._queues[key] = deque()
        try:
            yield
        finally:
            self._pass_on(key)

    async def _wait(self, key: Hashable, timeout: float | None) -> None:
        turn: Promise[None] = self._nats.promise(timeout=timeout)
        self._queues[key].append(turn)
        try:
            await _in_time(self._nats, turn)
        except BaseException:
            if turn in self._queues[key]:
                self._queues[key].remove(turn)
            else:  # It was our turn already.
                self._pass_on(key)
            raise

    def _pass_on(self, key: Hashable) -> None:
        if self._queues[key]:
            self._queues[key].popleft().succeed(None)
        else:
            del self._queues[key]


class Progress:
    """How far a reader has got through a stream."""

    def __init__(self, nats: Subsystem) -> None:
        self.position = 0
        self._nats = nats
        self._waiting: list[tuple[int, int, Promise[None]]] = []
        self._arrivals = count()

    def advance(self, position: int) -> None:
        """Move on, waking those who waited for it."""
        if position < self.position:
            raise NatsError(
                ErrorCode.STREAM_NOT_FOUND, "One of the lobby's streams was deleted and made again."
            )
        self.position = position
        while self._waiting and self._waiting[0][0] <= position:
            heapq.heappop(self._waiting)[2].succeed(None)

    async def reach(self, position: int, timeout: float = 3.0) -> None:
        """Return once the reader has got this far."""
        if position <= self.position:
            return
        reached: Promise[None] = self._nats.promise(timeout=timeout)
        heapq.heappush(self._waiting, entry := (position, next(self._arrivals), reached))
        try:
            await _in_time(self._nats, reached)
        finally:
            if position > self.position:  # A player can name a position that never comes.
                self._waiting.remove(entry)
                heapq.heapify(self._waiting)
