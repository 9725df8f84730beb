"""Connecting, draining and closing, as the game sees them.

Unless a method says otherwise, it is called under the I/O thread's lock.
"""

import contextlib
import logging
import math
from collections.abc import Callable
from functools import partial
from itertools import chain
from time import perf_counter
from typing import Any

from natsgame.core.connection import Connection, ConnectionState
from natsgame.core.operation import Callback, Operation, ignore
from natsgame.core.requests import Flush
from natsgame.core.task import LastingTask, Task, is_game_coroutine
from natsgame.core.ticker import Ticker
from natsgame.errors import ErrorCode, NatsError
from natsgame.jetstream.context import JetStream
from natsgame.settings import Settings
from natsgame.transport.server_info import ServerInfo

log = logging.getLogger("natsgame.core")

_GRACE = 1.0
_POLL = 0.002
_CLOSED = "the subsystem is closed."


class _Connect(Operation[ServerInfo]):
    __slots__ = ("_connection",)
    _connection: Connection
    _is_passive = True

    def _describe(self) -> str:
        return "connect()"

    def _timeout_error(self) -> NatsError:
        if self._connection.is_online:
            return self._error(ErrorCode.TIMEOUT, "reached the server, but JetStream has not answered yet.")
        # It does not say that the subsystem is still trying: whoever shows it may be about to give up.
        if cause := self._connection.last_error:
            return NatsError(cause.code, cause.message, details=cause.details)
        problem = self._connection.why_offline()
        return NatsError(ErrorCode.NOT_CONNECTED, problem, details={"cause": "timeout"})

    def _delays_closing(self, deadline: float, horizon: float) -> bool:
        return False


class _Drain(Task[None]):
    __slots__ = ("_leave",)
    _leave: Callable[[], None]

    def _release(self) -> None:
        # Not in a `finally` of the coroutine, which may be cancelled before its first step.
        if self._outcome is not None and self._outcome.error is not None:
            self._leave()
        super()._release()

    def _delays_closing(self, deadline: float, horizon: float) -> bool:
        return False


class Lifecycle:
    """Turns the connection's changes into results and events, and winds it down in good order."""

    def __init__(
        self, connection: Connection, jetstream: JetStream, ticker: Ticker, emit: Callable[..., object]
    ) -> None:
        self.state = ConnectionState.DISCONNECTED
        """As of the last tick. It and `server_info` belong to the ticking thread."""
        self.server_info: ServerInfo | None = None
        self._connection = connection
        self._runtime = connection.runtime
        self._jetstream = jetstream
        self._ticker = ticker
        self._emit = emit
        self._connects: list[_Connect] = []
        self._drains: list[_Drain] = []
        self._round = 0
        """Counts calls to `connect`, so that a drain does not end a connection that was asked for later."""
        connection.observers.append(self._on_state)
        jetstream._on_prepared = self._finish_connects

    def connect(
        self, settings: Settings, callback: Callback[ServerInfo] | None, timeout: float
    ) -> Operation[ServerInfo]:
        operation = _Connect(self._runtime, self._runtime.game, callback, timeout)
        operation._connection = self._connection
        if not self._ticker.is_closing:
            if self._connection.interests.is_draining:
                self.disconnect("Drained.")
            self._round += 1
            self._connection.start(settings)
        elif not (self._connection.is_wanted and settings == self._connection.settings):
            # On the connection that there is, a save that begins with `await connect()` may still land.
            operation._fail(operation._error(ErrorCode.NOT_CONNECTED, f"came too late: {_CLOSED}"))
            return operation
        self._connects = [*(each for each in self._connects if each._outcome is None), operation]
        self._finish_connects()
        return operation

    def disconnect(self, reason: str) -> None:
        refusal = _CLOSED if self._ticker.is_closing else "disconnect() was called. Call connect() again."
        self._fail_connects(NatsError(ErrorCode.NOT_CONNECTED, f"connect() was given up: {refusal}"))
        self._jetstream._api.suspend_feeds(hand_back=True)
        self._connection.stop(reason, refusal)
        self._connection.interests.set_draining(False)

    def drain(self, callback: Callback[None] | None, timeout: float, reason: str) -> Operation[None]:
        runtime, round_ = self._runtime, self._round

        def leave() -> None:
            if round_ == self._round:
                self.disconnect(reason)

        coroutine = self._drain(round_, leave)
        task = _Drain(runtime, runtime.game, callback, timeout, coroutine, runtime.io, "drain()")
        task._leave = leave
        self._drains = [*(each for each in self._drains if not each.done), task]
        self._connection.interests.set_draining(True)
        self._jetstream._api.suspend_feeds(hand_back=False)
        task._start()
        return task

    def close(self, last: Callable[[], object]) -> None:
        """Without the lock, and outside any tick: finish what a second allows, and end the rest."""
        runtime, ticker = self._runtime, self._ticker
        try:
            with runtime.lock:
                self.drain(ignore, _GRACE * 0.95, "Closed.")
            ticker.run(self._is_drained, _GRACE, None)
        finally:
            with runtime.lock:
                self.disconnect("Closed.")
                self._connection.abort("Closed.")
                self._jetstream._api.cancel_feeds()
                self._cancel_operations(runtime.game)
                runtime.io.post(partial(self._cancel_operations, runtime.io))
            runtime.io.stop()
        mailboxes = list(self._connection.interests.mailboxes.values())
        if unhandled := sum(len(mailbox.waiting) for mailbox in mailboxes):
            log.warning("Closed with %d messages not handled: a second was too short for them.", unhandled)
        for mailbox in mailboxes:
            mailbox.close()
        if unsent := self._connection.outbox.unsent:
            log.warning("Closed with %d messages unsent. %s", unsent, self._connection.why_offline())
        # Nothing keeps time any more, so whatever is started from here on is ended by the next tick.
        ticker.after_tick = self._cancel_late_operations
        with runtime.lock:
            runtime.game.post(last)
        ticker.run(lambda: not runtime.game.has_calls, _GRACE / 4, None)
        runtime.is_closed = True

    def _is_drained(self) -> bool:
        """A drain of the game's own ends a moment before or after ours, and must not be cut short."""
        return self.state is ConnectionState.DISCONNECTED and all(each.done for each in self._drains)

    def _on_state(self, state: ConnectionState, reason: str) -> None:
        connection = self._connection
        self._runtime.game.post(partial(self._show, state, reason, connection.server))
        if state is ConnectionState.DISCONNECTED and (error := connection.final_error) is not None:
            connection.final_error = None
            if not self._fail_connects(error):
                self._runtime.report(error)

    def _show(self, state: ConnectionState, reason: str, server: ServerInfo | None) -> None:
        was_connected = self.state is ConnectionState.CONNECTED
        self.state, self.server_info = state, server
        if state is ConnectionState.CONNECTED:
            self._emit("on_connected")
        elif was_connected:
            self._emit("on_disconnected", reason)

    def _finish_connects(self) -> None:
        server = self._connection.server
        if server is not None and self._connection.is_online and self._jetstream._is_prepared:
            while self._connects:
                self._connects.pop(0)._succeed(server)

    def _fail_connects(self, error: NatsError) -> bool:
        waiting = [each for each in self._connects if each._outcome is None]
        self._connects = []
        for operation in waiting:
            if self._ticker.is_closing and operation._callback is None and not operation._waiters:
                operation.cancel()  # Quitting before the server answered is nothing to complain of.
            else:
                operation._fail(error)
        return bool(waiting)

    async def _drain(self, round_: int, leave: Callable[[], None]) -> None:
        connection, runtime = self._connection, self._runtime
        horizon = perf_counter() + _GRACE
        if connection.is_online:  # Once this is back, all that was on its way here has arrived.
            with contextlib.suppress(NatsError):
                await connection.requests.send(Flush(connection.requests, runtime.io, None, math.inf, b""))
        while round_ == self._round and (runtime.game.has_work or self._can_still_finish(horizon)):
            await runtime.pause(_POLL)
        leave()
        while round_ == self._round and connection.state is not ConnectionState.DISCONNECTED:
            await connection.changed.wait()
        if (unsent := connection.outbox.unsent) and not self._ticker.is_closing and round_ == self._round:
            problem = f"drain() left {unsent} messages unsent. {connection.why_offline()}"
            log.warning("%s", problem)
            raise NatsError(ErrorCode.NOT_CONNECTED, problem, details={"unsent": unsent})

    def _can_still_finish(self, horizon: float) -> bool:
        connection = self._connection
        if connection.is_online:
            runtime = self._runtime
            # For `close`, nothing beyond the horizon could finish anyway.
            operations = () if self._ticker.is_closing else runtime.deadlines.operations()
            lasting = (each for _, each in operations if type(each) is LastingTask)
            awaited = chain(list(runtime.game.unfinished_handlers), lasting)
            return runtime.is_busy(horizon) or not all(map(_awaits_drain, awaited))
        is_hopeful = connection.is_wanted and perf_counter() < horizon
        return is_hopeful and (connection.outbox.unsent > 0 or self._runtime.is_busy(horizon))

    def _cancel_operations(self, side: object) -> None:
        unfinished: list[Operation[Any]] = [
            operation for _, operation in self._runtime.deadlines.operations() if operation._side is side
        ]
        for coroutine in filter(is_game_coroutine, unfinished):
            awaited = coroutine._awaited
            if awaited is not None and not _loses_nothing(awaited):
                log.warning(
                    "%s was cut short by close(). %s had not finished.",
                    coroutine._describe(),
                    awaited._describe(),
                )
        # Coroutines go first, so that they are unwound rather than shown an error that they might retry.
        for operation in sorted(unfinished, key=lambda operation: not isinstance(operation, Task)):
            if side is self._runtime.io or (_loses_nothing(operation) and operation._callback is None):
                log.debug("%s was cancelled by close().", operation._describe())
                operation.cancel()
            else:
                operation._fail(operation._error(ErrorCode.CANCELLED, "was cut short by close()."))

    def _cancel_late_operations(self) -> None:
        with self._runtime.lock:
            self._cancel_operations(self._runtime.game)


def _awaits_drain(operation: Operation[Any] | None) -> bool:
    while operation is not None and is_game_coroutine(operation):
        operation = operation._awaited
    return isinstance(operation, _Drain)


def _loses_nothing(operation: Operation[Any]) -> bool:
    return operation._is_passive or is_game_coroutine(operation)
