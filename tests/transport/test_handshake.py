"""TCP, TLS and WebSocket: each carries everything, and each failure to connect names its cause."""

import random
import socket
import sys
import threading

import pytest

from natsgame import Credentials, ErrorCode, TlsSettings
from tests.core.helpers import Events, assert_round_trip, connected, failure, listen, warnings
from tests.support.certificates import Certificates

TRANSPORTS = ["tcp", "tls", "tls if asked", "mutual tls", "tls first", "ws", "wss"]


@pytest.fixture
def set_up(serve, free_port, certificates):
    """`set_up(transport)` gives a server that speaks it, and the settings for a client."""

    def set_up(transport, *, issued=None, extra=""):
        first, mutual = transport == "tls first", transport == "mutual tls"
        if first and serve().version < (2, 10, 4):
            pytest.skip("TLS-first came with nats-server 2.10.4.")
        config = certificates.server_config(verify=mutual, handshake_first=first, issued=issued)
        tls = TlsSettings(ca_file=certificates.ca, handshake_first=first)
        if mutual:
            tls = tls.replace(cert_file=certificates.client_cert, key_file=certificates.client_key)
        if transport == "tls if asked":
            config += "allow_non_tls: true\n"
        if transport in ("tcp", "ws"):
            config, tls = "", None
        url = None
        if transport.startswith("ws"):
            url = f"{transport}://127.0.0.1:{(port := free_port())}"
            config = f'websocket {{\nlisten: "127.0.0.1:{port}"\n{config or "no_tls: true"}\n}}\n'
        server = serve(config + extra)
        return server, {"servers": url or server.url, "tls": tls}

    return set_up


@pytest.fixture
def first_failure(make_subsystem):
    """The error of one attempt to connect."""

    def attempt(**settings):
        nats = make_subsystem(auto_reconnect=False, **settings)
        error = failure(nats, nats.connect(timeout=60))
        nats.close()
        return error

    return attempt


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.settimeout(15)
        yield listening


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_transport_carries_a_login_bursts_and_large_messages_through_a_restart(
    set_up, make_subsystem, pump, transport, caplog
):
    server, settings = set_up(transport, extra="authorization { token: s3cret }")
    nats = connected(make_subsystem(credentials=Credentials(token="s3cret"), **settings))
    events, received, chance = Events(nats), listen(nats, "a"), random.Random(1)
    assert nats.server_info.tls == (transport not in ("tcp", "ws"))

    sent = [b"%d" % number for number in range(30_000)]
    sent[::3000] = [chance.randbytes(1024**2) for _ in range(10)]
    assert all(nats.publish("a", data) for data in sent)
    pump(lambda: len(received) == len(sent), 60)
    assert all(message.data == data for message, data in zip(received, sent, strict=True))

    server.kill()
    pump(lambda: not nats.is_connected)
    nats.publish("a", "held")
    server.start()
    pump(lambda: received[-1].data == b"held", 15)

    other = listen(connected(make_subsystem(credentials=Credentials(token="s3cret"), **settings)), "bye")
    for _ in range(3):
        nats.publish("bye", sent[0])
    nats.disconnect()
    pump(lambda: len(other) == 3)
    assert events.errors == []
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


@pytest.mark.parametrize("transport", ["tcp", "tls"])
def test_a_lone_message_leaves_without_the_io_thread(set_up, make_subsystem, transport):
    _, settings = set_up(transport)
    sender, receiver = connected(make_subsystem(**settings)), connected(make_subsystem(**settings))
    received, is_held, released = listen(receiver, "a"), threading.Event(), threading.Event()
    sender.wait(sender.flush())
    sender._runtime.io.loop.call_soon_threadsafe(lambda: (is_held.set(), released.wait(15)))
    assert is_held.wait(5)
    sender.tick()
    sender.publish("a", "now")
    arrived = receiver.run(lambda: received, 5)
    released.set()
    assert arrived


def test_a_damaged_tls_record_costs_only_a_reconnect(set_up, make_subsystem, pump):
    _, settings = set_up("tls")
    nats = connected(make_subsystem(**settings))
    reasons = []
    nats.push_handlers(on_disconnected=reasons.append)
    record = b"\x17\x03\x03\x00\x20" + bytes(32)
    nats._runtime.io.loop.call_soon_threadsafe(nats._connection._link.data_received, record)
    pump(lambda: reasons and nats.is_connected)
    assert "The connection broke: [SSL" in reasons[0]
    nats.wait(nats.flush())


@pytest.mark.parametrize("transport", ["tcp", "tls", "wss"])
def test_a_frozen_server_is_noticed_on_any_transport(set_up, make_subsystem, pump, transport):
    server, settings = set_up(transport)
    nats = connected(make_subsystem(ping_interval=0.1, **settings))
    server.freeze()
    for _ in range(20):
        nats.publish("a", bytes(1_000_000))
    pump(lambda: not nats.is_connected)
    server.thaw()
    pump(lambda: nats.is_connected, 15)


@pytest.mark.parametrize("transport", ["tls", "mutual tls", "tls first", "ws", "wss"])
def test_a_wrong_login_is_told_as_such_on_any_transport(set_up, first_failure, transport, caplog):
    _, settings = set_up(transport, extra="authorization { token: s3cret }")
    assert first_failure(**settings).code is ErrorCode.AUTHENTICATION_FAILED
    assert warnings(caplog) == ""


@pytest.mark.parametrize("transport", ["tls", "tls first", "wss"])
@pytest.mark.parametrize("flaw", ["by default", "another authority", "another host", "expired"])
def test_certificates_are_verified(set_up, first_failure, certificates, tmp_path, transport, flaw):
    issued = {
        "another authority": lambda: Certificates(tmp_path).issue("server"),
        "another host": lambda: certificates.issue("elsewhere", hosts=["game.test"]),
        "expired": lambda: certificates.issue("old", expired=True),
    }.get(flaw, lambda: None)()
    _, settings = set_up(transport, issued=issued)
    if flaw == "by default":
        settings["tls"] = TlsSettings(handshake_first=True) if transport == "tls first" else None
    error = first_failure(**settings)
    assert error.details["cause"] == "tls"
    assert "certificate was not accepted" in error.message


@pytest.mark.parametrize("transport", ["tls", "wss"])
def test_server_name_is_the_name_that_is_verified(
    set_up, make_subsystem, first_failure, certificates, transport
):
    _, settings = set_up(transport, issued=certificates.issue("named", hosts=["game.test"]))
    tls = TlsSettings(ca_pem=certificates.ca.read_text(), server_name="game.test")
    assert_round_trip(connected(make_subsystem(**settings | {"tls": tls})))
    _, settings = set_up(transport)
    assert first_failure(**settings | {"tls": tls}).details["cause"] == "tls"


def test_asking_for_tls_never_falls_back_to_plain_text(set_up, first_failure, certificates):
    server, _ = set_up("tcp")
    assert "does not offer" in first_failure(servers=f"tls://127.0.0.1:{server.port}").message
    assert "does not offer" in first_failure(servers=server.url, tls={"ca_file": certificates.ca}).message
    assert first_failure(servers=server.url, tls={"handshake_first": True}).details["cause"] == "tls"
    _, settings = set_up("ws")
    assert first_failure(servers=settings["servers"], tls=TlsSettings()).details["cause"] == "tls"


def test_a_missing_or_untrusted_client_certificate_is_named(set_up, first_failure, tmp_path):
    (_, settings), stranger = set_up("mutual tls"), Certificates(tmp_path)
    for cert, key in [(None, None), (stranger.client_cert, stranger.client_key)]:
        error = first_failure(**settings | {"tls": settings["tls"].replace(cert_file=cert, key_file=key)})
        assert error.details["cause"] == "tls"
        assert "client certificate" in error.message


def test_a_tls_file_that_cannot_be_used_is_named_at_once(serve, make_subsystem, certificates, tmp_path):
    server, junk = serve(), tmp_path / "junk.pem"
    junk.write_text("junk")
    for tls, named in [
        (TlsSettings(ca_file=tmp_path / "missing.pem"), "missing.pem"),
        (TlsSettings(ca_file=junk), "junk.pem"),
        (TlsSettings(ca_pem="-----BEGIN CERTIFICATE-----\n…"), "ca_pem"),
        (TlsSettings(ca_pem="-----BEGIN CERTIFICATE-----\nAAAA"), "ca_pem"),
        (TlsSettings(cert_file=certificates.client_cert), "client.pem"),
        (TlsSettings(cert_file=certificates.client_cert, key_file=certificates.server_key), "server-key.pem"),
    ]:
        nats = make_subsystem(servers=server.url, tls=tls)
        error = failure(nats, nats.connect(timeout=600))
        assert named in error.message
        assert error.details["cause"] == "file"


def test_the_wrong_way_to_greet_a_server_gets_a_hint(set_up, first_failure):
    server, settings = set_up("ws")
    as_tcp = settings["servers"].replace("ws:", "nats:")
    assert "ws://" in first_failure(servers=as_tcp, connect_timeout=1).message
    assert "use ws://" in first_failure(servers=settings["servers"].replace("ws:", "wss:")).message
    error = first_failure(servers=server.url.replace("nats:", "ws:"))
    assert error.details["cause"] == "not_nats"
    assert "nats://" in error.message
    server, _ = set_up("tls first")
    assert "handshake_first" in first_failure(servers=server.url, connect_timeout=1).message


@pytest.mark.parametrize("scheme", ["nats", "tls", "ws", "wss"])
def test_nothing_listening_is_told_as_such(first_failure, free_port, scheme):
    url = f"{scheme}://127.0.0.1:{free_port()}"
    error = first_failure(servers=url)
    assert (error.code, error.details) == (ErrorCode.NOT_CONNECTED, {"cause": "refused", "url": url})


@pytest.mark.parametrize("scheme", ["nats", "ws"])
def test_an_unknown_host_is_told_as_such(first_failure, monkeypatch, scheme):
    look_ups = []

    def unknown(host, *_, **__):
        look_ups.append(host)
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown)
    assert first_failure(servers=f"{scheme}://game.test").details["cause"] == "dns"
    assert look_ups == ["game.test"]


def test_websocket_without_aiohttp_says_what_to_install(first_failure, free_port, monkeypatch):
    monkeypatch.setattr(sys.modules["nats.aio.transport"], "aiohttp", None)
    assert "[websocket]" in first_failure(servers=f"ws://127.0.0.1:{free_port()}").message


def read_until_closed(peer):
    peer.settimeout(15)
    with peer, peer.makefile("rb") as stream:
        try:
            return stream.read()
        except ConnectionResetError:
            return b""


@pytest.mark.parametrize("scheme", ["nats", "tls", "ws", "wss"])
@pytest.mark.parametrize("ending", ["timeout", "close"])
def test_a_handshake_that_hangs_is_given_up_and_its_socket_closed(
    make_subsystem, listener, scheme, ending, caplog
):
    nats = make_subsystem(
        servers=f"{scheme}://127.0.0.1:{listener.getsockname()[1]}",
        tls={"handshake_first": scheme == "tls"},
        connect_timeout=1 if ending == "timeout" else 600,
        auto_reconnect=False,
    )
    operation = nats.connect(timeout=600)
    peer, _ = listener.accept()
    if ending == "timeout":
        assert failure(nats, operation).details["cause"] == "timeout"
    else:
        nats.close()
    read_until_closed(peer)
    assert warnings(caplog) == ""


@pytest.mark.parametrize(
    ("greeting", "cause"),
    [
        (b"SSH-2.0-OpenSSH_9\r\n", "not_nats"),
        (b"\xff\x00\n", "not_nats"),
        (b"INFO {oh\r\n", "other"),
        (b"", "other"),
    ],
)
def test_something_else_on_the_port_is_told_as_such(make_subsystem, listener, greeting, cause):
    nats = make_subsystem(servers=f"127.0.0.1:{listener.getsockname()[1]}", auto_reconnect=False)
    operation = nats.connect(timeout=60)
    peer, _ = listener.accept()
    peer.sendall(greeting)
    peer.shutdown(socket.SHUT_WR)
    assert failure(nats, operation).details["cause"] == cause
    assert read_until_closed(peer) == b""


def test_a_websocket_address_keeps_its_path_and_query_but_not_its_login(make_subsystem, listener):
    make_subsystem(servers=f"ws://s3cret@127.0.0.1:{listener.getsockname()[1]}/nats?key=1").connect()
    peer, _ = listener.accept()
    with peer:
        request = peer.recv(4096)
    assert request.startswith(b"GET /nats?key=1 ")
    assert b"Authorization" not in request


def test_a_full_server_says_so_and_is_tried_again(serve, make_subsystem, pump, caplog):
    server = serve("max_connections: 1")
    first, second = connected(make_subsystem(servers=server.url)), make_subsystem(servers=server.url)
    second.connect(timeout=60)
    pump(lambda: "maximum connections" in warnings(caplog))
    first.close()
    pump(lambda: second.is_connected, 15)
