"""The one coroutine driver. It runs the game's `async def` code in ticks, and ours on the I/O thread."""

from collections.abc import Coroutine
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, TypeVar

from natsgame.core.operation import Callback, Operation, Side
from natsgame.core.subjects import quoted
from natsgame.errors import ErrorCode, InvalidParameterError, NatsError

if TYPE_CHECKING:
    from natsgame.core.runtime import Runtime

T = TypeVar("T")

Unfinished: TypeAlias = "dict[Task[Any], object]"
"""The calls of one handle's `async` handlers that have begun, each with a note of its owner's."""


class _Interrupted(BaseException):
    """Unwinds a coroutine whose task has ended. Like asyncio's, it passes through `except Exception`."""


class Task(Operation[T]):
    """An operation that is a coroutine. Its steps run on `runs_on`, once `_start` has been called."""

    __slots__ = ("_awaited", "_coroutine", "_name", "_runs_on", "_unwinding")

    def __init__(
        self,
        runtime: "Runtime",
        side: Side,
        callback: Callback[T] | None,
        timeout: float,
        coroutine: Coroutine[Any, Any, T],
        runs_on: Side,
        name: str,
    ) -> None:
        try:
            super().__init__(runtime, side, callback, timeout)
        except InvalidParameterError:
            coroutine.close()
            raise
        self._coroutine = coroutine
        self._runs_on = runs_on
        self._name = name
        self._awaited: Operation[Any] | None = None
        self._unwinding = False

    def _start(self) -> None:
        if self._runs_on is self._runtime.io and self._runtime.io.is_stopped:
            self._abandon(self._error(ErrorCode.NOT_CONNECTED, "was not started: the subsystem is closed."))
        else:
            self._runs_on.post(self._step)

    def _abandon(self, error: NatsError) -> None:
        """Fail without having started."""
        self._coroutine.close()
        self._unwinding = True
        self._fail(error)

    def _step(self, thrown: BaseException | None = None) -> None:
        if self._outcome is not None and thrown is None and not self._unwinding:
            return
        try:
            awaited = self._coroutine.send(None) if thrown is None else self._coroutine.throw(thrown)
        except StopIteration as stop:
            with self._runtime.lock:
                self._unwinding = True
                self._succeed(stop.value)
        except _Interrupted:
            pass
        except Exception as error:
            self._raised(error)
        except BaseException:  # Such as sys.exit(), which is the game's to see.
            with self._runtime.lock:
                self._unwinding = True
                self.cancel()
            raise
        else:
            self._await(awaited)

    def _raised(self, exception: Exception) -> None:
        error = exception if isinstance(exception, NatsError) else self._runtime.blame(exception, self._name)
        with self._runtime.lock:
            if self._unwinding:  # A `finally` block failed, and the result has been given already.
                self._runtime.report(error)
            self._unwinding = True
            self._fail(error)

    def _await(self, awaited: object) -> None:
        if not isinstance(awaited, Operation):
            problem = f"{self._name} awaited {quoted(awaited)}, which is not a natsgame operation."
            self._step(InvalidParameterError(f"{problem} There is no asyncio loop here: use nats.sleep()."))
            return
        with awaited._runtime.lock:
            self._awaited = awaited
            awaited._add_waiter(self._resume)
        if awaited._result is not None:  # Another thread has ended it since `await` looked.
            with self._runtime.lock:
                self._runs_on.post(partial(self._continue, awaited))

    def _resume(self, awaited: Operation[Any]) -> None:
        if awaited._side is self._runs_on:
            self._continue(awaited)
        else:  # It belongs to another subsystem, whose tick this is.
            with self._runtime.lock:
                self._runs_on.post(partial(self._continue, awaited))

    def _continue(self, awaited: Operation[Any]) -> None:
        if self._awaited is awaited:
            self._sent = self._has_left()
            self._awaited = None
            self._step()

    def _stop_awaiting(self) -> Operation[Any] | None:
        """Returns what it was awaiting, if nobody else has a use for that."""
        awaited, self._awaited = self._awaited, None
        if awaited is None:
            return None
        if awaited._waiters:
            awaited._waiters.pop(self._resume, None)
        has_other_owner = awaited._waiters or awaited._callback or awaited._runtime is not self._runtime
        return None if has_other_owner else awaited

    def _cancel_awaited(self) -> None:
        if (orphan := self._stop_awaiting()) is not None:
            orphan.cancel()

    def _interrupt(self) -> None:
        with self._runtime.lock:
            if self._unwinding:
                return
            self._unwinding = True
            self._cancel_awaited()
        self._step(_Interrupted())

    def _release(self) -> None:
        if not self._unwinding:
            self._cancel_awaited()
            self._runs_on.post(self._interrupt)

    def _disown(self) -> None:
        if not is_game_coroutine(self):  # To the game it is one operation, however many steps it takes.
            super()._disown()
            return
        self._disown_awaited()
        self.cancel()

    def _disown_awaited(self) -> None:
        orphan = self._stop_awaiting()
        if orphan is not None and not is_game_coroutine(orphan):
            orphan._disown()

    def _describe(self) -> str:
        return self._name

    def _has_left(self) -> bool:
        return self._sent or (self._awaited is not None and self._awaited._has_left())

    def _timeout_error(self) -> NatsError:
        if self._awaited is not None and not self._sent:
            cause = self._awaited._timeout_error()
            if cause.code is not ErrorCode.TIMEOUT:
                return cause
        return super()._timeout_error()

    def _delays_closing(self, deadline: float, horizon: float) -> bool:
        # For the game's coroutines it is what they await that counts: one may well loop for ever.
        return not is_game_coroutine(self) and self._side is self._runtime.game


class LastingTask(Task[T]):
    """A coroutine that stands for one operation, so that a closing scope takes only its callback."""

    __slots__ = ()

    _disown = Operation._disown


def stop_handlers(unfinished: Unfinished) -> list[object]:
    """End each at its `await`, and return their notes. What they await lands.

    One that has cancelled its own handle goes on.
    """
    notes = []
    for task, note in list(unfinished.items()):
        with task._runtime.lock:
            if task._outcome is None and not task._coroutine.cr_running:  # type: ignore[attr-defined]
                task._disown_awaited()
                task._fail(task._error(ErrorCode.CANCELLED, "was cancelled."))
                notes.append(note)
    return notes


def is_game_coroutine(operation: Operation[Any]) -> TypeGuard[Task[Any]]:
    """Whether `operation` runs the game's code, and not ours."""
    return isinstance(operation, Task) and operation._runs_on is operation._runtime.game
