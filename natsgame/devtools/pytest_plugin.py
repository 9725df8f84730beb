"""The pytest fixtures that come with natsgame.

pytest loads this module in every project that has natsgame installed, so only a fixture in use imports
the library.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from natsgame import Subsystem
    from natsgame.devtools import LocalServer, Pump


@pytest.fixture
def nats_server() -> Iterator[LocalServer]:
    """A real nats-server with JetStream, empty and for this test alone: `url`, `kill()`, `restart()`."""
    from natsgame.devtools.local_server import LocalServer

    with LocalServer() as server:
        yield server


@pytest.fixture
def pump() -> Pump:
    """`pump(until, timeout=5)` ticks the test's subsystems until `until()`, raising what handlers raise."""
    from natsgame.devtools.pump import Pump

    return Pump()


@pytest.fixture
def make_subsystem(
    request: pytest.FixtureRequest,
    pump: Pump,
    monkeypatch: pytest.MonkeyPatch,
    tmp_path_factory: pytest.TempPathFactory,
) -> Callable[..., Subsystem]:
    """`make_subsystem(**settings)` gives an unconnected `Subsystem`, by default for `nats_server`.

    Unless `$NATSGAME_DATA_DIR` is set, it names a temporary folder during the test, for the guests' keys.
    """
    from natsgame import Settings, Subsystem

    if not os.environ.get("NATSGAME_DATA_DIR"):
        monkeypatch.setenv("NATSGAME_DATA_DIR", str(tmp_path_factory.mktemp("natsgame-data")))

    def make(**settings: Any) -> Subsystem:
        if "servers" not in settings:
            settings["servers"] = [request.getfixturevalue("nats_server").url]
        nats = pump.add(Subsystem(Settings(**settings)))
        # On the test and not on this fixture, so that it closes before a server that was started later.
        request.node.addfinalizer(nats.close)
        return nats

    return make
