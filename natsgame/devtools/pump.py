"""The game loop of a test. It needs no pytest, so a game that imports `natsgame.devtools` ships none."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from natsgame import ErrorCode, Subsystem

T = TypeVar("T")


class Pump:
    """The `pump` fixture: the game loop of a test."""

    def __init__(self) -> None:
        self._subsystems: list[Subsystem] = []
        self._raised: list[BaseException] = []

    def add(self, nats: Subsystem) -> Subsystem:
        """Tick `nats` too, and return it. `make_subsystem` does this for those that it makes."""
        dispatch = nats.dispatch_event

        # An on_error handler would not do: the test's own can replace it, or stop the event before it.
        def dispatch_and_record(event: str, *args: Any) -> Any:
            if event == "on_error" and args[0].code is ErrorCode.HANDLER_FAILED:
                self._raised.append(args[0].__cause__ or args[0])
            return dispatch(event, *args)

        vars(nats)["dispatch_event"] = dispatch_and_record
        self._subsystems.append(nats)
        return nats

    def __call__(self, until: Callable[[], T], timeout: float = 5) -> T:
        """Tick every subsystem until `until()` is true, and return what it gave.

        Raises what a handler raised, or `AssertionError` after `timeout` seconds.
        """
        __tracebackhide__ = True
        if not callable(until):
            raise TypeError(f"pump needs a function to ask, as in pump(lambda: received), not {until!r}.")
        deadline = time.monotonic() + timeout
        while True:
            ran = sum(nats.tick() for nats in self._subsystems if not nats.is_closed)
            if self._raised:
                raise self._raised.pop(0)
            if outcome := until():
                return outcome
            if time.monotonic() > deadline:
                raise AssertionError(
                    f"The condition was still {outcome!r} after {timeout} s. {self._states()}"
                )
            if not ran:
                time.sleep(0.001)

    def _states(self) -> str:
        states = ["closed" if nats.is_closed else nats.state.name.lower() for nats in self._subsystems]
        advice = " Was connect() called?" if "disconnected" in states else ""
        return f"Subsystems: {', '.join(states) or 'none made with make_subsystem'}.{advice}"
