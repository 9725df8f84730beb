"""Waiting: for a time, for something to happen, or over and over."""

import math
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING, TypeVar

from natsgame.core.operation import Callback, Operation, Side
from natsgame.core.subjects import quoted
from natsgame.core.task import Unfinished, stop_handlers
from natsgame.errors import InvalidParameterError, NatsError

if TYPE_CHECKING:
    from natsgame.core.runtime import Runtime

T = TypeVar("T")


class Sleep(Operation[None]):
    """Succeeds when its time is up."""

    __slots__ = ()
    _is_passive = True

    def _expire(self) -> None:
        self._succeed(None)

    def _describe(self) -> str:
        return "The sleep"

    def _disown(self) -> None:
        self.cancel()

    def _delays_closing(self, deadline: float, horizon: float) -> bool:
        return deadline < horizon and super()._delays_closing(deadline, horizon)


class Promise(Operation[T]):
    """An operation that the game ends itself, such as a coroutine's wait for a key press.

    Only the first `succeed` or `fail` counts, and both are safe from any thread.
    """

    __slots__ = ()
    _is_passive = True

    def succeed(self, value: T) -> None:
        """End it with `value`."""
        with self._runtime.lock:
            self._succeed(value)

    def fail(self, error: NatsError) -> None:
        """End it with `error`."""
        check_error(error, "fail()")
        with self._runtime.lock:
            self._fail(error)

    def _disown(self) -> None:
        if self._waiters:
            super()._disown()
        else:
            self.cancel()

    def _delays_closing(self, deadline: float, horizon: float) -> bool:
        return deadline < math.inf


def check_error(error: object, call: str) -> None:
    """Refuse what is not a `NatsError` now, rather than in the tick that would deliver it."""
    if not isinstance(error, NatsError):
        raise InvalidParameterError(f"{call} takes a NatsError, not {quoted(error)}.")


class Repeater:
    """Does something at an interval until it is cancelled. Turns that were missed are not made up."""

    def __init__(self, runtime: "Runtime", side: Side, interval: float, work: Callable[[], object]) -> None:
        self._runtime = runtime
        self._side = side
        self._interval = interval
        self._work: Callable[[], object] | None = work
        self._unfinished: Unfinished = {}
        self._due = perf_counter()
        self._schedule()

    def cancel(self) -> None:
        """Stop."""
        with self._runtime.lock:
            self._work = None
            self._timer.cancel()
        stop_handlers(self._unfinished)

    def _schedule(self) -> None:
        now = perf_counter()
        self._due += self._interval
        if self._due < now:
            self._due = now + self._interval
        with self._runtime.lock:
            self._timer = self._runtime.pause(self._due - now, lambda _: self._side.post(self._run))

    def _run(self) -> None:
        if (work := self._work) is not None:
            self._schedule()
            self._runtime.follow(work(), "A callback", self._unfinished)


class Signal:
    """Wakes coroutines on the I/O thread. It is used under that thread's lock."""

    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._waiting: dict[_Wait, None] = {}

    def wait(self, at_most: float = math.inf) -> Operation[None]:
        """Ends at the next `notify`, or after `at_most` seconds."""
        return _Wait(self._runtime, self._runtime.io, None, at_most, self._waiting)

    def notify(self, error: NatsError | None = None) -> None:
        """End every wait, in the order they began; by raising `error`, if there is one."""
        for wait in list(self._waiting):
            if error is None:
                wait._succeed(None)
            else:
                wait._fail(error)


class _Wait(Sleep):
    __slots__ = ("_waiting",)

    def __init__(
        self,
        runtime: "Runtime",
        side: Side,
        callback: Callback[None] | None,
        timeout: float,
        waiting: dict["_Wait", None],
    ) -> None:
        super().__init__(runtime, side, callback, timeout)
        self._waiting = waiting
        waiting[self] = None

    def _release(self) -> None:
        del self._waiting[self]
