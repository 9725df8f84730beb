import http.server
import json
import socket
import threading

import pytest

from natsgame import StreamConfig
from natsgame.devtools import LocalServer
from natsgame.devtools.ports import ReservedPort
from natsgame.lobby import LobbyService
from tests.cli.command import finish, run, start

SCORES = '[[nats.streams]]\nname = "SCORES"\nsubjects = "scores.>"\nmax_age = "1d"\n'
USERS = """authorization { users: [
  {user: player, password: hunter2, permissions: {publish: "game.>", subscribe: ["game.>", "_INBOX.>"]}}
  {user: deaf, password: hunter2, permissions: {subscribe: "game.>"}}
  {user: reader, password: hunter2, permissions: {publish: {deny: "scores.>"}}}
  {user: looker, password: hunter2, permissions: {publish: ["$JS.API.INFO", "$JS.API.STREAM.INFO.*"]}}
]}"""


@pytest.fixture
def doctor(tmp_path):
    """Gives the failed checks, as "Check finding", and all the output."""

    def examine(url, text=""):
        status, output = run(tmp_path, url, text, "doctor")
        failures = [" ".join(line.split()[1:]) for line in output.splitlines() if line.startswith("FAIL")]
        assert status == bool(failures), output
        assert "hunter2" not in output
        return failures, output

    return examine


@pytest.fixture(scope="module")
def guarded():
    with LocalServer(config=USERS) as server:
        yield server


def login(user, password="hunter2"):
    return f'[nats.credentials]\nuser = "{user}"\npassword = "{password}"\n'


def test_a_healthy_server_is_left_untouched(doctor, nats_server, make_subsystem, monkeypatch):
    nats = make_subsystem()
    nats.wait(nats.connect())
    heard = []
    nats.subscribe("scores.>", heard.append)
    monkeypatch.setenv("NATS_URL", nats_server.url)
    failures, output = doctor(nats_server.url, SCORES)
    assert failures == []
    assert 'Stream "SCORES" is missing' in output
    assert "Overridden by NATS_URL" in output
    assert "note  Lobby" in output
    assert nats.wait(nats.jetstream.streams.list()) == heard == []


def test_a_bad_file(doctor, nats_server):
    (failure,), _ = doctor(nats_server.url, "ecko = true")
    assert failure.startswith("Settings")
    assert "Did you mean echo" in failure


def test_nothing_listening_on_one_of_two_servers(doctor, nats_server):
    unused = ReservedPort("127.0.0.1")
    (failure,), output = doctor(f"127.0.0.1:{unused.number},{nats_server.url}")
    assert f"{unused.number}: nothing is listening" in failure
    assert "Available" in output


def test_not_a_nats_server(doctor):
    def greet():
        with listener.accept()[0] as peer:
            peer.sendall(b"SSH-2.0-\x1b[2J\r\n")
            peer.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=greet, daemon=True).start()
        (failure,), output = doctor(f"127.0.0.1:{listener.getsockname()[1]}")
    assert "not a NATS server" in failure
    assert "\x1b" not in output


def test_a_web_server_is_not_a_nats_server(doctor):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as web:
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        (failure,), _ = doctor(f"127.0.0.1:{web.server_port}", "connect_timeout = 1.5")
        web.shutdown()
    assert "is not a NATS server" in failure
    assert "HTTP/1.0" in failure


@pytest.mark.slow
def test_a_server_that_wants_tls_first(doctor, certificates, guarded):
    if guarded.version < (2, 10, 4):
        pytest.skip("This server cannot start with TLS.")
    with LocalServer(config=certificates.server_config(handshake_first=True)) as server:
        (failure,), _ = doctor(server.url, "connect_timeout = 1.5")
    assert failure.startswith("TLS")
    assert "handshake_first = true" in failure


def test_tls_trouble(doctor, certificates):
    with LocalServer(config=certificates.server_config()) as server:
        (failure,), _ = doctor(server.url)
        assert failure.startswith("TLS")
        assert "ca_file" in failure
        failures, output = doctor(server.url, f"[nats.tls]\nca_file = {json.dumps(str(certificates.ca))}")
        assert failures == []
        assert ", encrypted" in output


def test_a_refused_login(doctor, guarded):
    (wrong,), _ = doctor(guarded.url, login("player", "hunter22"))
    (absent,), _ = doctor(guarded.url)
    assert wrong.startswith("Login")
    assert absent.startswith("Login")
    assert "[nats.credentials]" in absent
    assert "[nats.credentials]" not in wrong


def test_missing_permissions(doctor, guarded):
    failures, _ = doctor(guarded.url, 'auto_subscribe = ["game.a", "admin.>"]\n' + login("player") + SCORES)
    assert [failure.split()[0] for failure in failures] == ["Permissions", "Permissions"]
    assert "admin.>" in failures[0]
    assert "$JS.API" in failures[1]


@pytest.mark.slow
def test_a_client_needs_no_jetstream_without_auto_create(doctor, guarded):
    assert doctor(guarded.url, "auto_create = false\n" + login("player") + SCORES)[0] == []


def test_a_login_that_cannot_hear_replies(doctor, guarded):
    (failure,), _ = doctor(guarded.url, "auto_create = false\n" + login("deaf"))
    assert failure.startswith("Permissions")
    assert "_INBOX" in failure


@pytest.mark.slow
def test_a_login_that_cannot_write_to_a_declared_stream(doctor, guarded):
    failures, output = doctor(guarded.url, login("reader") + SCORES)
    assert failures == []
    assert ("may not publish to scores.>" in output) == (guarded.version >= (2, 10, 0))


@pytest.mark.slow
def test_a_login_that_may_look_but_not_create(doctor, guarded):
    (failure,), _ = doctor(guarded.url, login("looker") + SCORES)
    assert failure.startswith('Permissions Stream "SCORES" is missing')


def test_jetstream_off(doctor):
    with LocalServer(jetstream=False) as server:
        (failure,), _ = doctor(server.url, SCORES)
    assert failure.startswith("JetStream")


def test_drift(doctor, nats_server, make_subsystem):
    nats = make_subsystem(
        streams=[StreamConfig(name="SCORES", subjects="scores.>", max_age="7d")],
        buckets=[{"name": "SAME"}, {"name": "MOVED", "storage": "memory"}],
    )
    nats.wait(nats.connect())
    buckets = '[[nats.buckets]]\nname = "SAME"\n[[nats.buckets]]\nname = "MOVED"\nstorage = "file"\n'
    consumer = '[[nats.consumers]]\nstream = "TYPO"\nname = "c"\n'
    (age, storage, orphan), output = doctor(nats_server.url, SCORES + buckets + consumer)
    assert age.startswith('Drift Stream "SCORES" has max_age=7d (wanted 1d). Run `natsgame apply`')
    assert "storage=memory (wanted file), which cannot be changed" in storage
    assert "TYPO" in orphan
    assert 'Bucket "SAME" agrees' in output
    assert nats.wait(nats.jetstream.streams.info("SCORES")).config.max_age == 7 * 86400


def test_a_lobby_table_needs_a_service(doctor, nats_server, make_subsystem, pump, tmp_path):
    (failure,), _ = doctor(nats_server.url, "[lobby]\nmax_rooms = 3")
    assert failure.startswith("Lobby No lobby service answers")

    nats = make_subsystem()
    nats.wait(LobbyService(nats).start())
    before = nats.wait(nats.jetstream.kv.bucket("LOBBY_ROOMS").keys())
    process = start(tmp_path, "doctor")
    pump(lambda: process.poll() is not None, 60)
    status, output = finish(process)
    assert (status, "ok    Lobby" in output) == (0, True)
    assert nats.wait(nats.jetstream.kv.bucket("LOBBY_ROOMS").keys()) == before


@pytest.mark.slow
def test_a_bad_lobby_table(doctor, nats_server):
    (failure,), _ = doctor(nats_server.url, "[lobby]\nmax_room = 3")
    assert "Did you mean max_rooms" in failure


def test_overlapping_subjects_name_the_other_stream(doctor, nats_server, make_subsystem):
    old = {"name": "OLD", "subjects": ["scores.*.high", "b.high"]}
    nats = make_subsystem(streams=[old, {"name": "GROWS", "subjects": "a"}])
    nats.wait(nats.connect())
    subjects = {"GROWS": ["a", "b.*"], "FIRST": "c", "SECOND": "c"}
    streams = [f'[[nats.streams]]\nname = "{name}"\nsubjects = {subjects[name]!r}\n' for name in subjects]
    consumer = '[[nats.consumers]]\nstream = "SCORES"\nname = "c"\n'
    (scores, grows, second, orphan), output = doctor(nats_server.url, SCORES + "".join(streams) + consumer)
    assert 'wants scores.>, which overlaps scores.*.high of the stream "OLD"' in scores
    assert '"GROWS" wants b.*, which overlaps b.high of the stream "OLD"' in grows
    assert '"SECOND" wants c, which overlaps c of the stream "FIRST"' in second
    assert orphan.startswith('Drift Consumer "c"')
    assert output.count("Connecting creates it") == 1
