"""Operations and their results.

An operation ends in two steps. It is *settled* under the I/O thread's lock, on whichever thread learns
the outcome, and later *delivered* on its side: in a tick for the game's operations, on the I/O thread for
the steps of our own.
"""

from collections.abc import Callable, Generator
from time import perf_counter
from typing import TYPE_CHECKING, ClassVar, Generic, Protocol, TypeAlias, TypeVar

import msgspec

from natsgame.core.deadlines import SLOT_WIDTH
from natsgame.core.subjects import quoted
from natsgame.errors import ErrorCode, InvalidParameterError, NatsError

if TYPE_CHECKING:
    from natsgame.core.runtime import Runtime

T = TypeVar("T")


class Result(msgspec.Struct, Generic[T]):
    """How an operation ended. It is true on success; otherwise `error` says why not."""

    _value: T
    error: NatsError | None = None

    @property
    def is_success(self) -> bool:
        """Whether the operation succeeded."""
        return self.error is None

    @property
    def value(self) -> T:
        """What the operation gave. Raises `error` if it failed."""
        if self.error is not None:
            raise self.error
        return self._value

    def __bool__(self) -> bool:
        return self.error is None

    def __repr__(self) -> str:
        return f"Result({self._value!r})" if self.error is None else f"Result(error={self.error!r})"


Callback: TypeAlias = Callable[[Result[T]], object]
"""A function that takes an operation's `Result`. It may be `async`."""


class Side(Protocol):
    """Where an operation is delivered: the dispatcher, or the I/O thread."""

    def post(self, work: Callable[[], object]) -> None: ...


class Operation(Generic[T]):
    """Something that was started and ends exactly once. Inside `spawn`, `await` gives its value or raises."""

    __slots__ = (
        "_callback",
        "_outcome",
        "_result",
        "_runtime",
        "_sent",
        "_side",
        "_slot",
        "_started",
        "_waiters",
    )

    _is_passive: ClassVar[bool] = False
    """Whether it only waits, with nothing of its own for the server."""

    def __init__(self, runtime: "Runtime", side: Side, callback: Callback[T] | None, timeout: float) -> None:
        """The caller holds the lock."""
        if callback is not None and not callable(callback):
            raise InvalidParameterError(
                f"The callback must be a function that takes a Result, not {quoted(callback)}. "
                "Pass the function itself, without calling it."
            )
        self._runtime = runtime
        self._side = side
        self._callback = callback
        self._outcome: Result[T] | None = None
        self._result: Result[T] | None = None
        self._waiters: dict[Callable[[Operation[T]], object], None] | None = None
        self._sent = False
        self._started = now = perf_counter()
        self._slot = slot = runtime.deadlines[(now + timeout) // SLOT_WIDTH]
        slot[self] = None

    @property
    def done(self) -> bool:
        """Whether it has ended. This changes in `tick`, just before the callback runs."""
        return self._result is not None

    @property
    def result(self) -> Result[T] | None:
        """The result, or `None` until it is done."""
        return self._result

    def cancel(self) -> None:
        """End it as `CANCELLED`, without calling the callback. What has not been sent yet never is."""
        with self._runtime.lock:
            if self._result is not None:
                return
            self._callback = None
            error = self._error(ErrorCode.CANCELLED, "was cancelled.")
            self._result = Result(None, error)  # type: ignore[arg-type]
            if self._outcome is None:
                self._fail(error)
            else:
                self._discard(self._outcome)

    def __await__(self) -> Generator["Operation[T]", None, T]:
        if self._result is None:
            yield self
        assert self._result is not None
        return self._result.value

    def __repr__(self) -> str:
        return f"<Operation: {self._describe()}, {'pending' if self._result is None else self._result!r}>"

    def _succeed(self, value: T) -> None:
        if self._outcome is None:
            self._outcome = Result(value)
            del self._slot[self]
            self._side.post(self._deliver)
            self._release()

    def _fail(self, error: NatsError) -> None:
        if self._outcome is None:
            if self._runtime.is_closed and self._result is None:  # No tick may come to deliver it.
                self._runtime.report(error)
            self._outcome = Result(None, error)  # type: ignore[arg-type]
            del self._slot[self]
            self._side.post(self._deliver)
            self._release()

    def _deliver(self) -> object:
        result = self._result
        if result is None:
            result = self._result = self._outcome
            assert result is not None
            callback = self._callback
            if callback is not None:
                self._callback = None
                if not self._waiters:
                    return callback(result)
                self._runtime.call("A callback", callback, result)
            elif result.error is not None and not self._waiters:
                self._runtime.announce(result.error)
        waiters, self._waiters = self._waiters, None
        for waiter in waiters or ():
            waiter(self)
        return None

    def _add_waiter(self, waiter: "Callable[[Operation[T]], object]") -> None:
        if self._waiters is None:
            self._waiters = {}
        self._waiters[waiter] = None

    def _error(self, code: ErrorCode, predicate: str) -> NatsError:
        return NatsError(code, f"{self._describe()} {predicate}", maybe_applied=self._has_left())

    def _set_deadline(self, timeout: float) -> None:
        del self._slot[self]
        self._slot = self._runtime.deadlines[(perf_counter() + timeout) // SLOT_WIDTH]
        self._slot[self] = None

    # What follows is for subclasses to refine. All of it runs under the lock.

    def _describe(self) -> str:
        return "The operation"

    def _has_left(self) -> bool:
        """Whether the server may have seen it."""
        return self._sent

    def _expire(self) -> None:
        self._fail(self._timeout_error())

    def _timeout_error(self) -> NatsError:
        return self._error(ErrorCode.TIMEOUT, "timed out.")

    def _release(self) -> None:
        """Let go of whatever it holds, now that it has settled."""

    def _discard(self, outcome: Result[T]) -> None:
        """It was cancelled between settling and delivery, so the game will never see `outcome`."""

    def _disown(self) -> None:
        """Its scope has closed: run no more game code for it."""
        self._callback = None

    def _delays_closing(self, deadline: float, horizon: float) -> bool:
        """Whether `close` and `drain`, which look as far ahead as `horizon`, wait for it."""
        return self._side is self._runtime.game


def ignore(_: object) -> None:
    """A callback for an outcome that does not matter."""
