import signal
import socket
import sys

import pytest

from natsgame.devtools import LocalServer
from tests.cli.command import finish, run, start, write_settings


@pytest.fixture
def tail(tmp_path, nats_server, request):
    def listen(*words, text=""):
        write_settings(tmp_path, nats_server.url, text)
        process = start(tmp_path, "tail", "game.>", *words)
        request.addfinalizer(process.kill)
        assert process.stderr.readline().startswith("Listening to game.>")
        return process

    return listen


@pytest.fixture
def nats(make_subsystem):
    nats = make_subsystem()
    nats.wait(nats.connect())
    return nats


def lines_of(process):
    status, output = finish(process)
    assert status == 0
    return [line.split("  ", 1)[1] for line in output.removesuffix("\n").split("\n")]


def test_each_kind_of_payload_and_nothing_is_created(tail, nats):
    process = tail("--count", "5", text='[[nats.streams]]\nname = "S"\nsubjects = "s"')
    nats.publish("game.move", {"x": 3, "path": [1.5, None]})
    nats.publish("game.chat", "café", headers={"Lang": "fr"}, reply="answers")
    nats.publish("game.blob", b"\xff\x00")
    nats.publish("game.number", "7")
    nats.publish("game.ping")
    nats.publish("game.late", "past the count")
    assert lines_of(process) == [
        "game.move  {'x': 3, 'path': [1.5, None]}",
        "game.chat  café  [Lang: fr]  (reply to answers)",
        r"game.blob  b'\xff\x00'",
        "game.number  7",
        "game.ping  (empty)",
    ]
    assert nats.wait(nats.jetstream.streams.list()) == []


def test_control_characters_never_reach_the_terminal(tail, nats_server):
    odd = "\x1b[2J\x07\x9b\u202e".encode()
    headers = b"NATS/1.0\r\nA%b: %b\r\n\r\n" % (odd, odd)
    payloads = [odd + b"\r\nsecond line", b"\x91%c%b" % (0xA0 + len(odd), odd), b"\x91" * 1000 + b"\x00"]
    frames = [b"PUB game.a %d\r\n%b\r\n" % (len(payload), payload) for payload in payloads]
    frames.append(b"HPUB game.%b\xff %b %d %d\r\n%b\r\n" % (odd, odd, len(headers), len(headers), headers))
    process = tail("--count", "4")
    with socket.create_connection(("127.0.0.1", nats_server.port)) as peer:
        peer.sendall(b'CONNECT {"headers":true,"verbose":false}\r\n' + b"".join(frames))
        lines = lines_of(process)
    assert len(lines) == 4
    assert all(line.isprintable() for line in lines)
    assert lines[0] == r"game.a  \x1b[2J\x07\x9b\u202e\r\nsecond line"


def test_it_carries_on_after_a_restart_and_ends_with_its_reader(tail, nats_server, nats, pump):
    process = tail()
    nats_server.restart()
    assert any(line.startswith("Listening") for line in process.stderr)
    nats.publish_every(0.01, "game.beat", "again")
    assert process.stdout.readline().endswith("again\n")
    process.stdout.close()
    pump(lambda: process.poll() is not None, timeout=30)
    with process:
        assert (process.returncode, process.stderr.read()) == (0, "")


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_ctrl_c_is_a_success(tail):
    process = tail()
    process.send_signal(signal.SIGINT)
    assert finish(process) == (0, "")


def test_a_forbidden_subject_fails(tmp_path):
    user = 'authorization { users: [{user: a, password: b, permissions: {subscribe: {deny: "game.>"}}}] }'
    with LocalServer(config=user) as server:
        status, output = run(tmp_path, f"a:b@127.0.0.1:{server.port}", "", "tail", "game.>")
    assert (status, "may not subscribe" in output, "Listening" in output) == (1, True, False)


def test_a_bad_subject_is_wrong_usage(tmp_path, nats_server):
    status, output = run(tmp_path, nats_server.url, "", "tail", "game_*")
    assert (status, "whole token" in output) == (2, True)


def test_excluded_subjects_are_neither_shown_nor_counted(tail, nats):
    process = tail("--count", "2", "--exclude", "game.beat.*", "--exclude", "game.ping")
    for subject in "game.beat.ada", "game.beat", "game.ping", "game.move":
        nats.publish(subject, "x")
    assert lines_of(process) == ["game.beat  x", "game.move  x"]
