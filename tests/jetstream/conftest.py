"""Fixtures for the JetStream tests."""

import logging
from contextlib import ExitStack

import pytest

from natsgame import BucketConfig, StreamConfig
from natsgame.devtools import BadNetwork, LocalServer


@pytest.fixture
def make_game(make_subsystem, caplog):
    """Like `make_subsystem`, but quick to reconnect, and with what goes to on_error kept in `errors`."""

    def make(**settings):
        nats = make_subsystem(**{"reconnect_wait": 0.05, **settings})
        nats.errors = []
        nats.push_handlers(on_error=nats.errors.append)
        return nats

    yield make
    own_faults = [
        record.getMessage()
        for record in caplog.get_records("call") + caplog.records
        if record.levelno >= logging.ERROR and "on purpose" not in record.getMessage()
    ]
    assert not own_faults


@pytest.fixture
def connect(make_game):
    """`connect(**settings)` gives a subsystem that is connected."""

    def make(**settings):
        nats = make_game(**settings)
        nats.wait(nats.connect(timeout=20))
        return nats

    return make


@pytest.fixture
def nats(connect):
    return connect()


@pytest.fixture
def js(nats):
    return nats.jetstream


@pytest.fixture
def stream(nats):
    """The stream S, which stores `s.>`."""
    return nats.wait(nats.jetstream.streams.create(StreamConfig(name="S", subjects=["s.>"])))


@pytest.fixture
def bucket(nats):
    """The bucket B, which keeps five revisions of each key."""
    nats.wait(nats.jetstream.kv.create_bucket(BucketConfig(name="B", history=5)))
    return nats.jetstream.kv.bucket("B")


@pytest.fixture
def network(nats_server):
    with BadNetwork(nats_server.url) as proxy:
        yield proxy


@pytest.fixture
def remote(connect, network):
    """A second subsystem, which reaches the server through `network`."""
    return connect(servers=[network.url])


@pytest.fixture
def start_server():
    """`start_server(**options)` gives a running `LocalServer`."""
    with ExitStack() as servers:
        yield lambda **options: servers.enter_context(LocalServer(**options))


@pytest.fixture
def unconnected(make_game):
    """A JetStream context that needs no server, for mistakes that raise at once."""
    return make_game(servers=["nats://127.0.0.1:1"]).jetstream
