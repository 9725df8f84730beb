"""The ways to tick: once, from a clock, or in a loop. One thread at a time does so."""

import math
import threading
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING, TypeVar

from natsgame.core.operation import Operation, ignore
from natsgame.core.outbox import Outbox
from natsgame.core.runtime import Runtime
from natsgame.errors import InvalidParameterError

if TYPE_CHECKING:
    from pyglet.clock import Clock

T = TypeVar("T")

_LONGEST_SLEEP = 0.05


class Ticker:
    """Runs the dispatcher, and makes sure that ticks never overlap."""

    def __init__(self, runtime: Runtime, outbox: Outbox, budget: float) -> None:
        self.budget = budget
        self.last_cost = 0.0
        self.has_ticked = self.is_attached = False
        self.is_closing = False
        self.after_tick: Callable[[], None] | None = None
        """Runs when the tick under way is over, on its thread."""
        self._runtime = runtime
        self._game = runtime.game
        self._outbox = outbox
        self._turn = threading.Lock()
        self._thread: int | None = None

    @property
    def is_inside_tick(self) -> bool:
        return self._thread == threading.get_ident()

    def tick(self, budget: float) -> int:
        if not self._turn.acquire(False):
            return self._refuse()
        try:
            self.has_ticked = self._outbox.may_write_directly = True
            if not self._game.has_work:
                return 0
            self._thread = threading.get_ident()
            self._runtime.io.game_is_catching_up = self._game.is_behind
            start = perf_counter()
            ran = self._game.run(start + budget)
            if self._outbox.frames:
                # What handlers sent leaves now. The I/O thread might not get the GIL until the frame is over.
                with self._runtime.lock:
                    self._outbox.flush()
            self.last_cost = perf_counter() - start
            return ran
        finally:
            self._thread = None
            self._runtime.io.game_is_catching_up = False
            self._turn.release()
            if self.after_tick is not None:
                self.after_tick()

    def wait(self, operation: Operation[T]) -> T:
        self._refuse_inside_tick("wait()")
        with self._runtime.lock:
            operation._add_waiter(ignore)  # A failure is raised here, so it need not go to on_error.
        while operation._result is None:
            self._game.sleep(_LONGEST_SLEEP)
            self.tick(self.budget)
        return operation._result.value

    def run(self, until: Callable[[], object], timeout: float, clock: "Clock | None") -> bool:
        """Tick until `until()` is true, which is returned; or until `timeout`, or the subsystem closes."""
        self._refuse_inside_tick("run()")
        was_closing = self.is_closing
        deadline = perf_counter() + timeout
        while True:
            self.tick(self.budget)
            if clock is not None:
                clock.tick()
            if until():
                return True
            left = deadline - perf_counter()
            if left <= 0 or self.is_closing != was_closing:
                return False
            scheduled = None if clock is None else clock.get_sleep_time(True)
            self._game.sleep(min(left, _LONGEST_SLEEP, math.inf if scheduled is None else scheduled))

    def _refuse_inside_tick(self, call: str) -> None:
        if self.is_inside_tick:
            raise InvalidParameterError(
                f"{call} was called from inside a tick, where handlers and callbacks run. "
                "Pass a callback instead, or make the handler `async def` and await the operation."
            )

    def _refuse(self) -> int:
        self._refuse_inside_tick("tick()")
        if self.is_closing:  # Another thread is closing it, and has every right to.
            return 0
        raise InvalidParameterError("tick() was called from two threads at once. Tick from one thread only.")
