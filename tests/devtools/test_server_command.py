"""`natsgame server`, and the command line around it."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

from natsgame import Settings, Subsystem
from natsgame.cli import COMMANDS, main
from natsgame.devtools import find_server, server_version
from natsgame.devtools.ports import ReservedPort
from natsgame.lobby import LobbyClient, LobbyService
from tests.devtools.helpers import RawClient, is_listening, posix_only, python, save_something, saved_count
from tests.support.waiting import wait_for


@pytest.fixture
def port():
    reserved = ReservedPort()
    yield reserved.number
    reserved.release()


@pytest.fixture
def serve(port, tmp_path):
    @contextmanager
    def serving(*options):
        words = ["-m", "natsgame", "server", "--port", port, "--data", tmp_path / "data", *options]
        with python(*words, cwd=tmp_path, env={**os.environ, "TMPDIR": str(tmp_path)}) as command:
            command.banner = ""
            while "Ctrl-C" not in command.banner:
                line = command.stdout.readline()
                assert line, command.banner
                command.banner += line
            yield command

    return serving


@pytest.fixture
def refusal(port, tmp_path, capsys):
    """Run the command in this process, expecting `status`, and return what it complained of."""

    def run(*options, status=1):
        with pytest.raises(SystemExit) as ended:
            sys.exit(main(["server", *map(str, ["--port", port, "--data", tmp_path / "data", *options])]))
        assert ended.value.code == status
        return capsys.readouterr().err

    return run


@posix_only
def test_it_stops_cleanly_on_either_signal_and_keeps_its_data(serve, port, tmp_path):
    for use, stop in [(save_something, signal.SIGINT), (saved_count, signal.SIGTERM)]:
        with serve() as command:
            assert f"nats://127.0.0.1:{port}" in command.banner
            assert use(port) in (None, 1)
            command.send_signal(stop)
            assert command.wait(20) == 0
            assert "Traceback" not in command.stdout.read()
        assert not is_listening(port)
        assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_lag_slows_each_round_trip_and_a_killed_command_leaves_no_server(serve, port, tmp_path):
    with serve("--lag", "120ms", "--jitter", "30ms", "--host", "localhost") as command:
        with RawClient(port) as client:
            started = time.perf_counter()
            client.request("$JS.API.INFO")
            assert time.perf_counter() - started > 0.1
        command.kill()
        wait_for(lambda: not is_listening(client.info["port"]))


def test_lag_spares_the_lobby_service(serve, port, pump, tmp_path, monkeypatch):
    monkeypatch.setenv("NATSGAME_DATA_DIR", str(tmp_path / "players"))
    settings = Settings(servers=[f"nats://127.0.0.1:{port}"])
    with serve("--lag", "400ms"), Subsystem(settings) as serving, Subsystem(settings) as playing:
        pump.add(serving)
        pump.add(playing)
        service, ada = LobbyService(serving), LobbyClient(playing, name="Ada")
        for step in service.start, ada.connect, ada.quick_match:
            operation = step(timeout=10)
            assert pump(lambda operation=operation: operation.done, 15)
            assert operation.result.is_success
        service.stop()


@posix_only
def test_it_fails_when_the_server_dies(serve, tmp_path):
    with serve() as command:
        (log,) = tmp_path.glob("*/server.log")
        os.kill(int(re.match(r"\[(\d+)\]", log.read_text())[1]), signal.SIGKILL)
        assert command.wait(20) == 1
        assert "nats-server stopped" in command.stdout.read()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "*"])
def test_only_loopback_is_allowed_without_public(refusal, host, tmp_path, monkeypatch):
    # With no server to run, nothing could listen even if the check were lost.
    monkeypatch.setenv("NATS_SERVER_BIN", str(tmp_path / "absent"))
    assert "Add --public" in refusal("--host", host)


@pytest.mark.parametrize("lag", ["0", "10ms"])
def test_a_busy_port_names_the_option(refusal, nats_server, lag):
    assert re.search(
        f"Port {nats_server.port} .* in use.*--port", refusal("--port", nats_server.port, "--lag", lag)
    )


def test_data_in_use_names_the_option(refusal, nats_server):
    assert re.search("Another server is using .*--data", refusal("--data", nats_server.data_dir))


def test_an_option_of_public_is_not_ignored_without_it(refusal):
    assert "--tls-cert has no effect without --public" in refusal("--tls-cert", "cert.pem")


def test_public_asks_for_a_login_over_tls_also_behind_lag(serve, refusal, port, tmp_path):
    public = ["--public", "--host", "127.0.0.1"]
    if server_version(find_server()) < (2, 10):
        assert "needs 2.10 or later" in refusal(*public)
        return
    with serve(*public, "--lag", "2ms") as command, RawClient(port) as client:
        assert client.info["tls_required"]
        assert client.info["auth_required"]
        assert "[nats]" in command.banner
        written = {path: path.stat().st_mtime_ns for path in (tmp_path / "data" / "public").iterdir()}
        assert "in use" in refusal(*public)
        assert {path: path.stat().st_mtime_ns for path in written} == written


def test_a_missing_server_names_the_variable(refusal, tmp_path, monkeypatch):
    monkeypatch.setenv("NATS_SERVER_BIN", str(tmp_path / "absent"))
    assert re.search("absent .* no such file.*NATS_SERVER_BIN", refusal())


@pytest.mark.parametrize(
    ("option", "value", "advice"),
    [
        ("--port", "0", "1 to 65535"),
        ("--port", "http", "1 to 65535"),
        ("--lag", "120", "120ms"),
        ("--jitter", "x", "250ms"),
    ],
)
def test_wrong_usage_exits_with_2(refusal, option, value, advice):
    assert advice in refusal(option, value, status=2)


def test_no_command_lists_them_all_without_importing_any():
    script = "import sys, natsgame.cli as c; print(c.main([]), [m for m in sys.modules if '.cli.' in m])"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "2 []\n"
    assert all(name in done.stderr for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name, capsys):
    with pytest.raises(SystemExit) as ended:
        main([name, "--help"])
    assert ended.value.code == 0
    assert f"natsgame {name}" in capsys.readouterr().out
