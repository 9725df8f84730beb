from contextlib import ExitStack

import pytest

from natsgame.devtools import LocalServer
from natsgame.devtools.ports import ReservedPort


@pytest.fixture
def resources():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(resources):
    """`serve(config)` gives a running server without JetStream."""
    return lambda config="": resources.enter_context(LocalServer(config=config, jetstream=False))


@pytest.fixture
def free_port(resources):
    """`free_port()` gives a port on loopback that is this test's own, with nothing listening on it yet."""

    def reserve():
        port = ReservedPort()
        resources.callback(port.release)
        return port.number

    return reserve
