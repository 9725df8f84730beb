"""The two sides of a subsystem, the game's ticks and the I/O thread, and how work and errors cross over."""

import inspect
import logging
import math
from collections.abc import Callable, Coroutine
from functools import partial
from types import FunctionType, MethodType
from typing import Any, TypeVar

from natsgame.core.deadlines import Deadlines
from natsgame.core.dispatch import Dispatcher
from natsgame.core.operation import Callback, Operation, Result
from natsgame.core.subjects import quoted
from natsgame.core.task import Task, Unfinished
from natsgame.core.timers import Sleep, check_error
from natsgame.errors import ErrorCode, InvalidParameterError, NatsError
from natsgame.transport.io_thread import IoThread
from natsgame.units import Duration, seconds

log = logging.getLogger("natsgame.core")

T = TypeVar("T")

MAX_WAITING_ERRORS = 1000


class Runtime:
    """What every part of one subsystem shares."""

    def __init__(self, default_timeout: float, on_error: Callable[[NatsError], object]) -> None:
        self.io = IoThread()
        self.lock = self.io.lock
        self.game = Dispatcher(self.lock, self.follow, self._raised)
        self.deadlines = Deadlines(self.io)
        self.default_timeout = default_timeout
        self.is_closed = False
        """Whether the last tick that can be counted on is over."""
        self._on_error = on_error
        self._announcing = False
        self._waiting_errors = 0
        self._skipped_errors = 0

    def timeout(self, timeout: Duration | None) -> float:
        """A call's `timeout` keyword, in seconds."""
        return self.default_timeout if timeout is None else seconds(timeout, "timeout")

    # The game's side

    def call(
        self, name: str, function: Callable[..., object], *args: Any, among: "Unfinished | None" = None
    ) -> object:
        """In a tick: run game code, spawn it if it is `async`, and report what it raises as `name`'s."""
        try:
            returned = function(*args)
        except Exception as error:
            self._raised(error, name)
            return None
        return None if self.follow(returned, name, among) else returned

    def follow(
        self, returned: object, name: str, among: "Unfinished | None", then: Callback[Any] | None = None
    ) -> Task[Any] | None:
        """In a tick: if a handler `returned` a coroutine, run it `among` others, `then` give its result."""
        if not inspect.iscoroutine(returned):
            return None
        from_on_error = self._announcing

        def ended(result: Result[Any]) -> None:
            if among is not None:
                del among[task]
            if (error := result.error) is not None and error.code is not ErrorCode.CANCELLED:
                failure = error if error.code is ErrorCode.HANDLER_FAILED else self.blame(error, name)
                if not from_on_error:
                    self.announce(failure)
            if then is not None:
                then(result)

        with self.lock:
            task = Task(self, self.game, ended, math.inf, returned, self.game, name)
            if among is not None:
                among[task] = None
        task._step()
        return task

    def blame(self, exception: Exception, name: str) -> NatsError:
        """Log an exception from game code with its traceback, and wrap it for `on_error`."""
        problem = f"{name} raised {type(exception).__name__}: {exception}{_advice_for(exception)}"
        error = NatsError(ErrorCode.HANDLER_FAILED, problem)
        error.__cause__ = exception
        log.error("%s", error.message, exc_info=exception)
        return error

    def announce(self, error: NatsError) -> None:
        """In a tick: send `error` to the log and to `on_error`."""
        if error.code is not ErrorCode.HANDLER_FAILED:
            _log(error)
        if self._announcing:  # An `on_error` that fails must not be told so, for ever.
            return
        self._announcing = True
        try:
            self._on_error(error)
        finally:
            self._announcing = False

    def report(self, error: NatsError) -> None:
        """From any thread: `announce` it in the next tick."""
        check_error(error, "report()")
        if self.is_closed:
            _log(error)
            return
        with self.lock:
            if self._waiting_errors >= MAX_WAITING_ERRORS:
                self._skipped_errors += 1
                return
            self._waiting_errors += 1
            self.game.post(partial(self._announce_reported, error))

    def _announce_reported(self, error: NatsError) -> None:
        with self.lock:
            self._waiting_errors -= 1
            skipped, self._skipped_errors = self._skipped_errors, 0
        self.announce(error)
        if skipped:
            problem = f"{skipped:,} more errors were left out, as {MAX_WAITING_ERRORS:,} awaited a tick."
            self.announce(NatsError(ErrorCode.LIMIT_EXCEEDED, problem, details={"dropped": skipped}))

    def _raised(self, exception: Exception, name: str) -> None:
        self.announce(self.blame(exception, name))

    # The I/O thread's side. The caller holds the lock.

    def background(
        self,
        coroutine: Coroutine[Any, Any, T],
        callback: Callback[T] | None = None,
        timeout: float = math.inf,
    ) -> Task[T]:
        """Run one of our own coroutines on the I/O thread. Await it, or give it a callback."""
        task = Task(self, self.io, callback, timeout, coroutine, self.io, "A background step")
        task._start()
        return task

    def pause(self, delay: float, callback: Callback[None] | None = None) -> Operation[None]:
        """A timer on the I/O thread. Await it, or give it a callback."""
        return Sleep(self, self.io, callback, delay)

    def is_busy(self, horizon: float) -> bool:
        """Whether something that the game started is unfinished. Sleeps count if they end by `horizon`."""
        return any(op._delays_closing(deadline, horizon) for deadline, op in self.deadlines.operations())


def _advice_for(exception: Exception) -> str:
    """For the beginner's mistakes that Python's own message does not explain."""
    misused = exception.obj if isinstance(exception, AttributeError) else None
    if isinstance(misused, Operation):
        return ". That is an operation, and not yet its value: `await` it, or give it a callback."
    if isinstance(misused, Result):
        return ". A callback is given a Result: what the operation gave is its `value`."
    if "no running event loop" in str(exception):
        return ". asyncio does not run here: use nats.sleep()."
    return ""


def _log(error: NatsError) -> None:
    log.warning("%s: %s", error.code.name, error.message)


def check_handler(handler: object, what: str, *parameters: str) -> None:
    """Refuse a handler that cannot take `parameters` now, rather than at the first message."""
    wanted = f"({', '.join(parameters)})"
    if not callable(handler):
        raise InvalidParameterError(
            f"{what} must be a function that takes {wanted}, not {quoted(handler)}. "
            "Pass the function itself, without calling it."
        )
    if _plainly_takes(handler, len(parameters)):
        return
    if inspect.isgeneratorfunction(handler) or inspect.isasyncgenfunction(handler):
        raise InvalidParameterError(
            f"{what} has a `yield`, so it would never run. Use `async def` and await."
        )
    try:
        signature = inspect.signature(handler)
    except ValueError:  # Some built-ins do not tell.
        return
    try:
        signature.bind(*parameters)
    except TypeError:
        name = getattr(handler, "__qualname__", "it")
        raise InvalidParameterError(f"{what} must take {wanted}, but {name} takes {signature}.") from None


def _plainly_takes(handler: object, count: int) -> bool:
    """The usual case, settled without `inspect.signature`, which would be most of the cost of subscribing."""
    if isinstance(handler, MethodType):
        handler, count = handler.__func__, count + 1
    if not isinstance(handler, FunctionType):
        return False
    code, yields = handler.__code__, inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
    return code.co_argcount == count and not code.co_kwonlyargcount and not code.co_flags & yields


def check_count(value: object, what: str, *, least: int = 1) -> int:
    """Return `value` if it is a whole number from `least` up that the server can hold."""
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value < 2**63:
        raise InvalidParameterError(f"{what} must be a whole number from {least} up, not {quoted(value)}.")
    return int(value)
