import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from natsgame.devtools import BadNetwork
from natsgame.errors import InvalidParameterError, NatsError
from tests.devtools.helpers import is_listening, save_something, saved_count


class Link:
    """A `BadNetwork` with a plain socket at each end."""

    def __init__(self, stack, **conditions):
        self._stack = stack
        self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.listener.settimeout(10)
        self.network = stack.enter_context(
            BadNetwork(f"127.0.0.1:{self.listener.getsockname()[1]}", **conditions)
        )
        self.connect()

    def dial(self):
        return self._stack.enter_context(socket.create_connection(("127.0.0.1", self.network.port), 10))

    def connect(self):
        self.client = self.dial()
        self.server = self._stack.enter_context(self.listener.accept()[0])
        self.server.settimeout(10)


@pytest.fixture
def make_link(caplog):
    with ExitStack() as stack:
        yield lambda **conditions: Link(stack, **conditions)
    assert caplog.get_records("call") + caplog.records == []


def read_to_end(connection):
    received = bytearray()
    with suppress(ConnectionError):
        while chunk := connection.recv(1 << 16):
            received += chunk
    return received


def is_silent(connection):
    connection.settimeout(0.05)
    try:
        connection.recv(1, socket.MSG_PEEK)
    except TimeoutError:
        return True
    finally:
        connection.settimeout(10)
    return False


def test_it_carries_nats(nats_server):
    with BadNetwork(nats_server.url, delay="2ms") as network:
        assert network.url == f"nats://127.0.0.1:{network.port}"
        save_something(network.port)
    assert saved_count(nats_server.port) == 1


@pytest.mark.parametrize(
    "conditions", [{}, {"delay": 0.005, "jitter": 0.02, "seed": 1}, {"bandwidth": "20MB"}]
)
def test_every_byte_arrives_in_order_before_the_close(make_link, conditions):
    link = make_link(**conditions)
    data = random.Random(1).randbytes(3_000_000)
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(read_to_end, link.server)
        for start in range(0, len(data), 7001):
            link.client.sendall(data[start : start + 7001])
        link.client.close()
        assert received.result() == data


def test_delay_applies_each_way_and_can_change(make_link):
    link = make_link()
    link.network.set_conditions(delay="40ms")
    for sender, receiver in [(link.client, link.server), (link.server, link.client)]:
        started = time.perf_counter()
        sender.sendall(b"x")
        assert receiver.recv(1) == b"x"
        assert time.perf_counter() - started > 0.02


def test_bandwidth_is_capped(make_link):
    link = make_link(bandwidth=100_000)
    started = time.perf_counter()
    link.server.sendall(bytes(20_000))
    link.server.close()
    assert len(read_to_end(link.client)) == 20_000
    assert time.perf_counter() - started > 0.17


@pytest.mark.parametrize("direction", ["to_server", "to_client", "both"])
def test_a_stall_holds_its_direction_until_resumed(make_link, direction):
    link = make_link()
    link.network.stall(direction)
    link.client.sendall(b"?")
    link.server.sendall(b"!")
    for end, towards in [(link.server, "to_server"), (link.client, "to_client")]:
        assert is_silent(end) if direction in (towards, "both") else end.recv(1, socket.MSG_PEEK)
    link.network.resume()
    assert (link.server.recv(1), link.client.recv(1)) == (b"?", b"!")


def test_a_stall_also_hides_a_close(make_link):
    link = make_link()
    link.network.stall()
    link.server.sendall(b"last words")
    link.server.close()
    assert is_silent(link.client)
    link.network.resume()
    assert read_to_end(link.client) == b"last words"


def test_a_cut_loses_what_was_held_and_lets_clients_return(make_link):
    link = make_link()
    link.network.stall("to_client")
    link.server.sendall(b"the reply")
    link.network.cut()
    link.network.resume()
    assert read_to_end(link.client) == read_to_end(link.server) == b""
    link.connect()
    link.server.sendall(b"x")
    assert link.client.recv(1) == b"x"


def test_it_can_stay_down(make_link):
    link = make_link()
    link.network.cut(stay_down=True)
    assert read_to_end(link.dial()) == b""
    link.network.resume()
    link.connect()
    link.client.sendall(b"x")
    assert link.server.recv(1) == b"x"


def test_a_missing_server_ends_the_connection(make_link):
    link = make_link()
    link.listener.close()
    assert read_to_end(link.dial()) == b""


@pytest.mark.parametrize("stalled", [True, False], ids=["stalled", "nobody reads"])
def test_a_sender_is_slowed_instead_of_buffered_without_bound(make_link, stalled):
    link = make_link()
    if stalled:
        link.network.stall()
    link.client.settimeout(0.2)
    sent = 0
    with suppress(TimeoutError):
        while sent < 100 << 20:
            sent += link.client.send(bytes(1 << 16))
    assert sent < 100 << 20
    link.network.resume()
    link.client.close()
    assert len(read_to_end(link.server)) == sent


def test_closing_leaves_no_thread_listener_or_connection(make_link):
    before = set(threading.enumerate())
    link = make_link(delay=60)
    link.client.sendall(b"never")
    link.network.close()
    assert read_to_end(link.server) == b""
    assert set(threading.enumerate()) <= before
    assert not is_listening(link.network.port)
    with pytest.raises(InvalidParameterError, match="not running"):
        link.network.cut()


@pytest.mark.parametrize(
    "options",
    [
        {"target": "nats://"},
        {"target": None},
        {"delay": -1},
        {"jitter": "soon"},
        {"bandwidth": 0},
        {"port": -1},
    ],
)
def test_bad_options_raise_at_once(nats_server, options):
    with pytest.raises(InvalidParameterError):
        BadNetwork(**{"target": nats_server.url, **options})


def test_a_busy_port_is_named(nats_server):
    with pytest.raises(NatsError, match=f"Port {nats_server.port} .* in use"):
        BadNetwork(nats_server.url, port=nats_server.port)
