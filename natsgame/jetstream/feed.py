"""A long-lived flow of stored messages to a handler, fetched no faster than ticks take them.

The fetching side runs on the I/O thread, under its lock. `_take` and what it calls run in ticks.
"""

import math
from collections import deque
from collections.abc import Callable
from functools import partial
from time import perf_counter
from types import CoroutineType
from typing import Any, TypeAlias

from natsgame.core.dispatch import Lane
from natsgame.core.operation import Result
from natsgame.core.runtime import check_handler
from natsgame.core.task import Unfinished, stop_handlers
from natsgame.core.timers import Signal
from natsgame.errors import ErrorCode, NatsError
from natsgame.jetstream.api import Api
from natsgame.jetstream.jobs import Job
from natsgame.jetstream.ordering import Turns
from natsgame.jetstream.puller import Outcome

ErrorHandler: TypeAlias = Callable[[NatsError], object]

MAX_BATCH = 2048
LONG_POLL = 15.0

_QUICK_BATCH = 0.25
_SLOW_BATCH = 1.0
_LONGEST_PAUSE = 1.0


class Feed:
    """The base of `consume`, `replay`, `watch` and `view`. It goes on through failures until cancelled."""

    def __init__(
        self,
        api: Api,
        action: str,
        handler: Callable[[Any], object],
        on_error: ErrorHandler | None,
        *,
        max_in_flight: int = 1,
        batch: int = 1,
    ) -> None:
        if on_error is not None:
            check_handler(on_error, "on_error", "error")
        self._api = api
        self._runtime = api.runtime
        self._arrivals = api.runtime.game.arrivals
        self._action = action
        self._handler = handler
        self._on_error = on_error
        self._waiting: deque[Any] = deque()
        self._lane = Lane(f"{action}: the handler", self._waiting, self._take, max_in_flight)
        self._in_flight = 0
        self._unfinished: Unfinished = {}
        """The `async` handlers that hold up no message."""
        self._batch = batch
        self._max_batch = MAX_BATCH
        self._wake_at: float = -1
        self._has_room = Signal(api.runtime)
        self._job: Job[None] | None = None
        self._last_error: ErrorCode | None = None
        self._is_cancelled = False

    @property
    def pending(self) -> int:
        """How many messages have been fetched, and wait for a tick."""
        return len(self._waiting)

    def cancel(self, *, let_finish: bool = False) -> None:
        """Stop. No handler is called afterwards.

        An `async` one that has begun stops at its `await`, unless it made this call, or with `let_finish`.
        """
        with self._runtime.lock:
            if not self._is_cancelled:
                self._is_cancelled = True
                self._api.feeds.pop(self, None)
                self._stop(hand_back=True)
                self._lane.close()
            if not let_finish:
                self._handlers_stopped(stop_handlers(self._lane.unfinished | self._unfinished))

    def __repr__(self) -> str:
        return f"<{self._action}, {self.pending} pending>"

    # The fetching side

    def _start(self, turns: Turns) -> None:
        with self._runtime.lock:
            self._api.feeds[self] = None
            self._job = Job(self._api, self._runtime.io, self._ended, math.inf, self._run(), self._action)
            self._job.submit(turns)

    def _stop(self, *, hand_back: bool) -> None:
        if self._job is not None:
            self._job.cancel()

    def _suspend(self, *, hand_back: bool) -> None:
        """The subsystem is leaving the server. Carry on with the next connection."""
        self._stop(hand_back=hand_back)
        self._start(())

    async def _fetch(self) -> None:
        """Fetch until something disturbs it. Call `_established` once it is under way."""
        raise NotImplementedError

    async def _run(self) -> None:
        api, pause = self._api, 0.0
        while True:
            began = perf_counter()
            try:
                while not api.is_open or api.connection.interests.is_draining:
                    if api.why_unavailable and (error := api.obstacle(self._action)) is not None:
                        self._failed(error)
                    elif api.requests.refusal:  # The calls behind it should fail now, not at their timeout.
                        self._make_way()
                    await api.changed.wait()
                await self._fetch()
            except NatsError as error:
                if error.code is ErrorCode.INVALID_PARAMETER:
                    raise
                if error.code not in (ErrorCode.NOT_CONNECTED, ErrorCode.TIMEOUT):
                    self._failed(error)
                if error.code is ErrorCode.PERMISSION_DENIED:  # Only another login can change that.
                    await api.changed.wait()
                pause = max(pause, 0.25)
            if perf_counter() - began > _LONGEST_PAUSE:
                pause = 0.0
            await api.changed.wait(pause)
            pause = min(2 * pause + 0.05, _LONGEST_PAUSE)

    def _established(self) -> None:
        self._last_error = None
        self._make_way()

    def _make_way(self) -> None:
        if self._job is not None:
            self._job.make_way()

    def _failed(self, error: NatsError) -> None:
        self._make_way()
        if error.code is not self._last_error:
            self._last_error = error.code
            self._runtime.game.post(partial(self._tell, error))

    def _ended(self, result: Result[None]) -> None:
        if result.error is not None and not self._runtime.io.is_stopped:
            self._api.feeds.pop(self, None)
            self._failed(result.error)

    def _offer(self, item: object) -> None:
        """Queue a message, or a `partial` to call in its place. Outside a read, follow with `_announce`."""
        self._waiting.append(item)
        self._arrivals.append(self._lane)

    def _announce(self) -> None:
        self._runtime.game.arrived(len(self._arrivals))

    async def _pace(self, outcome: Outcome, received: int, asked_at: float) -> None:
        """After a pull: wait until the game has taken half of it, and size the next one by how it went.

        A slow worker thus holds no job that another could be doing, and a fast one is never kept waiting.
        """
        if outcome is Outcome.FULL_OF_BYTES:
            self._batch = max(received, 1)
        arrived_at = perf_counter()
        await self._room()
        now = perf_counter()
        if now - arrived_at > _SLOW_BATCH:
            self._batch = max(self._batch // 2, 1)
        elif outcome is Outcome.FILLED and now - asked_at < _QUICK_BATCH + 2 * (
            self._api.connection.rtt or 0
        ):
            self._batch *= 2
        self._batch = min(self._batch, self._max_batch)

    async def _room(self) -> None:
        most = self._lane.max_unfinished - 1 + self._batch // 2
        self._wake_at = most  # Set before looking, so that a tick in between cannot miss it.
        while len(self._waiting) + self._in_flight > most:
            await self._has_room.wait()
            self._wake_at = most
        self._wake_at = -1

    # The game's side

    def _take(self, item: Any) -> None:
        self._in_flight += 1
        returned = None
        try:
            returned = item() if type(item) is partial else self._handler(item)
        except BaseException:
            self._handler_failed(item)
            raise
        finally:
            if type(returned) is CoroutineType:
                self._runtime.game.follow(self._lane, returned, partial(self._finished, item), item)
            else:
                self._in_flight -= 1
                if len(self._waiting) <= self._wake_at:
                    self._wake_if_there_is_room()

    def _finished(self, item: Any, result: Result[Any]) -> None:
        if result.error is not None:
            self._handler_failed(item)
        self._in_flight -= 1
        self._wake_if_there_is_room()

    def _wake_if_there_is_room(self) -> None:
        if len(self._waiting) + self._in_flight <= self._wake_at:
            with self._runtime.lock:
                self._wake_at = -1
                self._has_room.notify()

    def _handler_failed(self, item: Any) -> None:
        pass

    def _handlers_stopped(self, items: list[object]) -> None:
        pass

    def _tell(self, error: NatsError) -> None:
        if not self._is_cancelled:
            tell = self._on_error or self._runtime.announce
            self._runtime.call(f"{self._action}: on_error", tell, error, among=self._unfinished)
