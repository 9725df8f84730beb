"""The pytest fixtures that come with natsgame.

pytest loads this module in every project that has natsgame installed, so only a fixture in use imports
the library.
"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any, TypeVar

import pytest

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from natsgame import Subsystem
    from natsgame.devtools import LocalServer

T = TypeVar("T")


class Pump:
    """The `pump` fixture: the game loop of a test."""

    def __init__(self) -> None:
        self._subsystems: list[Subsystem] = []
        self._raised: list[BaseException] = []

    def add(self, nats: Subsystem) -> Subsystem:
        """Tick `nats` too, and return it. `make_subsystem` does this for those that it makes."""
        from natsgame.errors import ErrorCode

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


@pytest.fixture
def nats_server() -> Iterator[LocalServer]:
    """A real nats-server with JetStream, empty and for this test alone: `url`, `kill()`, `restart()`."""
    from natsgame.devtools.local_server import LocalServer

    with LocalServer() as server:
        yield server


@pytest.fixture
def pump() -> Pump:
    """`pump(until, timeout=5)` ticks the test's subsystems until `until()`, raising what handlers raise."""
    return Pump()


@pytest.fixture
def make_subsystem(request: pytest.FixtureRequest, pump: Pump) -> Callable[..., Subsystem]:
    """`make_subsystem(**settings)` gives an unconnected `Subsystem`, by default for `nats_server`."""
    from natsgame import Settings, Subsystem

    def make(**settings: Any) -> Subsystem:
        if "servers" not in settings:
            settings["servers"] = [request.getfixturevalue("nats_server").url]
        nats = pump.add(Subsystem(Settings(**settings)))
        # On the test and not on this fixture, so that it closes before a server that was started later.
        request.node.addfinalizer(nats.close)
        return nats

    return make
