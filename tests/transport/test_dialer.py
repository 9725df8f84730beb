"""Finding a server: at the start, after an outage, and in a cluster."""

import asyncio
import json
import os
import random
import signal
import time
from contextlib import suppress
from itertools import pairwise

import pytest

from natsgame import ConnectionState, Credentials, ErrorCode, NatsError, TlsSettings
from natsgame.devtools import BadNetwork
from tests.core.helpers import Events, assert_round_trip, connected, failure, listen, texts, warnings
from tests.support.waiting import wait_for


def test_the_server_may_start_after_the_game(serve, make_subsystem, pump, caplog):
    server = serve()
    server.kill()
    nats = make_subsystem(servers=server.url)
    received = listen(nats, "a")
    nats.publish("a", "early")
    pump(lambda: nats.connect(lambda _: None) and warnings(caplog))
    error = failure(nats, nats.connect(timeout=0.3))
    assert (error.code, error.details["cause"]) == (ErrorCode.NOT_CONNECTED, "refused")
    assert nats.state is ConnectionState.CONNECTING
    server.start()
    assert texts(pump(lambda: received, 15)) == ["early"]
    assert warnings(caplog).count("nothing is listening") == 1


def test_attempts_back_off_with_jitter_up_to_reconnect_wait(free_port, make_subsystem):
    attempts, state = [], random.getstate()

    def note_attempt():
        attempts.append(time.monotonic())
        return Credentials(token="a")

    make_subsystem(servers=f"127.0.0.1:{free_port()}", credentials=note_attempt, reconnect_wait=0.1).connect()
    wait_for(lambda: len(attempts) > 12)  # With no cap, that would take 80 s or more.
    pauses = [later - earlier for earlier, later in pairwise(attempts)][1:]
    assert min(pauses) > 0.035
    assert max(pauses) - min(pauses) > 0.01
    assert random.getstate() == state


def test_a_link_that_keeps_breaking_is_not_dialled_in_a_tight_loop(serve, make_subsystem, pump):
    with BadNetwork(serve().url) as network:
        nats, started = connected(make_subsystem(servers=network.url)), time.monotonic()
        for count in range(1, 5):
            network.cut()
            pump(lambda count=count: nats.stats.reconnects == count, 15)
        assert time.monotonic() - started > 0.4 * (0.05 + 0.1 + 0.2 + 0.4)


def test_the_next_configured_server_takes_over(serve, free_port, make_subsystem, pump):
    first, second = serve(), serve()
    nats = connected(make_subsystem(servers=[f"127.0.0.1:{free_port()}", first.url, second.url]))
    assert nats.server_info.url == first.url
    first.kill()
    pump(lambda: nats.server_info.url == second.url)
    assert_round_trip(nats)


def test_without_auto_reconnect_a_lost_connection_stays_lost_until_connect(serve, make_subsystem, pump):
    server = serve()
    nats = connected(make_subsystem(servers=server.url, auto_reconnect=False))
    events = Events(nats)
    server.restart()
    assert pump(lambda: events.changes) == [("on_disconnected", "disconnected")]
    assert "auto_reconnect" in failure(nats, nats.request("a", timeout=600)).message
    assert_round_trip(connected(nats))


@pytest.fixture
def three_nodes(serve, free_port, make_subsystem):
    """`three_nodes(config)` gives a cluster without JetStream, which needs no election, by node name."""

    def start(config=lambda _: ""):
        ports = [free_port() for _ in range(3)]
        routes = json.dumps([f"nats://127.0.0.1:{port}" for port in ports])
        nodes = {
            f"n{port}": serve(
                f'server_name: n{port}\nlame_duck_grace_period: "20s"\n{config(port)}\n'
                f'cluster {{ name: test, listen: "127.0.0.1:{port}", routes: {routes} }}'
            )
            for port in ports
        }
        return nodes

    return start


def meshed(make_subsystem, pump, urls, **settings):
    """One client on each node, once each hears all the others, which means that the nodes have met."""
    clients = [connected(make_subsystem(servers=url, **settings)) for url in urls]
    heard = set()
    for number, client in enumerate(clients):
        client.subscribe("mesh", lambda message, number=number: heard.add((number, message.text)))
    beats = [client.publish_every(0.02, "mesh", str(number)) for number, client in enumerate(clients)]
    pump(lambda: len(heard) == len(clients) ** 2, 30)
    for beat in beats:
        beat.cancel()
    return clients


@pytest.mark.parametrize("transport", ["nats", "tls", "wss"])
def test_a_client_moves_to_discovered_nodes_with_its_login_and_tls_name(
    three_nodes, free_port, certificates, make_subsystem, pump, transport
):
    # The certificate is for the name alone, and the nodes tell of each other by address.
    tls = certificates.server_config(issued=certificates.issue("by-name", hosts=["localhost"]))
    websocket_ports = []

    def config(_):
        websocket_ports.append(free_port())
        websocket = f'websocket {{\nlisten: "127.0.0.1:{websocket_ports[-1]}"\n{tls}}}'
        return "authorization { token: s3cret }\n" + {"nats": "", "tls": tls, "wss": websocket}[transport]

    nodes = three_nodes(config)
    ports = websocket_ports if transport == "wss" else [node.port for node in nodes.values()]
    urls = [f"{transport}://s3cret@localhost:{port}" for port in ports]
    settings = {} if transport == "nats" else {"tls": TlsSettings(ca_file=certificates.ca)}
    nats, *others = meshed(make_subsystem, pump, urls, **settings)
    for other in others:
        other.close()
    received = listen(nats, "a")
    for moves in (1, 2):
        nodes.pop(nats.server_info.name).kill()
        pump(lambda: nats.server_info.name in nodes and nats.is_connected, 15)
        nats.publish("a")
        pump(lambda moves=moves: len(received) == moves)
        assert (nats.server_info.tls, nats.server_info.cluster) == (transport != "nats", "test")


def test_a_client_leaves_a_frozen_node_for_another(cluster, make_subsystem, pump):
    nats = connected(make_subsystem(servers=cluster.urls[0], ping_interval=0.2, connect_timeout=60))
    cluster.nodes[0].freeze()
    pump(lambda: nats.server_info.url != cluster.urls[0], 15)
    assert_round_trip(nats)
    cluster.nodes[0].thaw()


needs_signals = pytest.mark.skipif(
    not hasattr(signal, "SIGUSR2"), reason="Lame duck mode starts on a signal."
)


@needs_signals
def test_a_client_leaves_a_lame_duck_early_and_loses_nothing_that_it_sends(three_nodes, make_subsystem, pump):
    nodes = list(three_nodes().values())
    nats, other, _ = meshed(make_subsystem, pump, [node.url for node in nodes])
    received, questions, news = listen(other, "a"), listen(other, "ask"), listen(nats, "news")
    pump(lambda: nats.publish("ask") and questions)
    events, sent, asked = Events(nats), [], nats.request("ask", timeout=30)
    pump(lambda: questions[-1].reply)

    def send():
        sent.append(str(len(sent)))
        return nats.publish("a", sent[-1])

    os.kill(nodes[0].pid, signal.SIGUSR2)
    pump(lambda: send() and nats.stats.unsent > 20)  # It has stopped sending there, and awaits its reply.
    other.publish("news")
    questions[-1].respond()
    pump(lambda: send() and events.connects)
    pump(lambda: len(received) == len(sent))
    assert texts(received) == sent
    assert asked.result.is_success
    assert len(news) == 1
    assert (events.reasons, events.errors) == (["The server is shutting down."], [])


@needs_signals
def test_a_lame_duck_that_is_the_only_server_is_used_to_the_end(serve, make_subsystem):
    server = serve()
    nats = connected(make_subsystem(servers=server.url))
    before = nats.stats.bytes_in
    os.kill(server.pid, signal.SIGUSR2)
    wait_for(lambda: nats.stats.bytes_in > before + 100)
    assert_round_trip(nats)


@pytest.mark.parametrize("then", ["fails", "hangs"])
@pytest.mark.parametrize("how", ["disconnect", "close"])
def test_leaving_ends_an_attempt_that_swallows_its_cancellation(make_subsystem, monkeypatch, how, then):
    attempts = []

    async def shake_hands(*_):
        attempts.append(asyncio.current_task())
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
        await asyncio.sleep(60 if then == "hangs" else 0)
        raise NatsError(ErrorCode.NOT_CONNECTED, "It hung up.", details={"cause": "other"})

    monkeypatch.setattr("natsgame.transport.dialer.shake_hands", shake_hands)
    nats = make_subsystem()
    nats.connect(lambda _: None)
    wait_for(lambda: attempts)
    getattr(nats, how)()
    wait_for(attempts[0].done)
    assert len(attempts) == 1
