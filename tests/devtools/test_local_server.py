import gc
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from natsgame.devtools import LocalServer
from natsgame.errors import InvalidParameterError, NatsError
from tests.devtools.helpers import RawClient, is_listening, posix_only, python, save_something, saved_count
from tests.support.waiting import wait_for


def test_serves_jetstream_on_loopback_and_leaves_nothing_behind():
    server = LocalServer()
    assert server.url == f"nats://127.0.0.1:{server.port}"
    assert not is_listening(server.port)
    with server, RawClient(server.port) as client:
        assert client.info["jetstream"]
        assert client.info["host"] == "127.0.0.1"
        assert client.info["version"].startswith(".".join(map(str, server.version)))
    assert not is_listening(server.port)
    assert not server.data_dir.parent.exists()
    with pytest.raises(InvalidParameterError, match="closed"):
        server.start()


@pytest.mark.parametrize("first", ["stop", "kill", "freeze", "start"])
def test_restart_keeps_port_and_data(nats_server, first):
    port, pid = nats_server.port, nats_server.pid
    save_something(port)
    getattr(nats_server, first)()
    nats_server.restart()
    assert nats_server.pid != pid
    assert saved_count(port) == 1
    assert nats_server.log().count("Server is ready") == 2


def test_a_given_data_folder_is_kept_whatever_its_name(tmp_path):
    folder = tmp_path / "Zoë's $games #1"
    with LocalServer(data_dir=folder) as server:
        save_something(server.port)
    with LocalServer(data_dir=str(folder)) as server:
        assert saved_count(server.port) == 1


def test_a_frozen_server_answers_only_once_thawed(nats_server):
    nats_server.freeze()
    with socket.create_connection(("127.0.0.1", nats_server.port), 0.1) as connection:
        with pytest.raises(TimeoutError):
            connection.recv(4)
        nats_server.thaw()
        connection.settimeout(10)
        assert connection.recv(4) == b"INFO"


def test_config_applies_but_cannot_move_the_server(tmp_path):
    text = 'max_payload: 1234\nlisten: "127.0.0.1:-1"'
    file = tmp_path / "server.conf"
    file.write_text(text)
    for options in ({"config": text}, {"config_file": file}):
        with LocalServer(jetstream=False, **options) as server, RawClient(server.port) as client:
            assert client.info["max_payload"] == 1234
            assert not client.info.get("jetstream")


def test_a_bad_config_is_reported_in_the_servers_words():
    with pytest.raises(NatsError, match='unknown field "max_paylod"'):
        LocalServer(config="max_paylod: 1").start()


def test_a_busy_port_is_not_mistaken_for_our_server(nats_server):
    with pytest.raises(NatsError, match=f"Port {nats_server.port} .* in use.*another port") as raised:
        LocalServer(port=nats_server.port).start()
    assert raised.value.details["cause"] == "port_in_use"


def test_two_servers_never_share_data(nats_server):
    second = LocalServer(data_dir=nats_server.data_dir)
    with pytest.raises(NatsError, match="Another server is using the data") as raised:
        second.start()
    assert raised.value.details["cause"] == "data_in_use"
    nats_server.kill()
    with second:
        assert second.is_running


def test_a_data_folder_that_is_a_file_is_refused(tmp_path):
    (tmp_path / "file").write_text("precious")
    with pytest.raises(NatsError, match="Cannot keep data in"):
        LocalServer(data_dir=tmp_path / "file").start()
    assert (tmp_path / "file").read_text() == "precious"


@pytest.mark.parametrize(
    "options",
    [{"port": 0}, {"port": 70000}, {"port": "4222"}, {"host": ""}, {"config": "a", "config_file": "b"}],
)
def test_bad_options_raise_at_once(options):
    with pytest.raises(InvalidParameterError):
        LocalServer(**options)


def test_it_outlives_the_thread_that_started_it():
    with ThreadPoolExecutor(1) as pool:
        server = pool.submit(lambda: LocalServer().start()).result()
    gc.collect()
    with server:
        save_something(server.port)
        assert server.log().count("Server is ready") == 1


OWNER = """
import os, sys, threading
from natsgame.devtools import LocalServer
server = LocalServer()
{start}
print(server.port, flush=True)
sys.stdin.readline()
"""
STARTS = {
    "plainly": "server.start()",
    "frozen": "server.start().freeze()",
    "from a thread": "thread = threading.Thread(target=server.start); thread.start(); thread.join()",
    "before a fork": "server.start()\nif not os.fork(): sys.stdin.read(); os._exit(0)",
}


@pytest.mark.parametrize("start", [*list(STARTS)[:3], pytest.param("before a fork", marks=posix_only)])
def test_it_dies_with_a_killed_owner(start, tmp_path):
    with python(
        "-c", OWNER.format(start=STARTS[start]), env={**os.environ, "TMPDIR": str(tmp_path)}
    ) as owner:
        port = int(owner.stdout.readline())
        assert is_listening(port)
        owner.kill()
        wait_for(lambda: not is_listening(port))


def test_an_owner_that_forgets_to_close_leaves_nothing(tmp_path):
    script = OWNER.format(start="server.start()")
    with python("-X", "dev", "-c", script, env={**os.environ, "TMPDIR": str(tmp_path)}) as owner:
        port = int(owner.stdout.readline())
        assert owner.communicate("\n")[0] == ""
    assert not is_listening(port)
    assert list(tmp_path.iterdir()) == []


@posix_only
def test_it_can_start_again_after_dying_by_itself(nats_server):
    os.kill(nats_server.pid, signal.SIGKILL)
    wait_for(lambda: not nats_server.is_running)
    nats_server.start()
    save_something(nats_server.port)
