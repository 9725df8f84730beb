import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from natsgame import ConnectionState
from natsgame.devtools import Pump
from natsgame.lobby import LobbyClient


def test_subsystems_start_unconnected_and_meet_on_the_tests_server(make_subsystem, pump, nats_server):
    one, two = make_subsystem(), make_subsystem(name="two")
    assert list(two.settings.servers) == [nats_server.url]
    assert two.settings.name == "two"
    assert one.state is ConnectionState.DISCONNECTED
    one.subscribe("ping", lambda message: message.respond("pong"))
    one.wait(one.connect())
    one.wait(one.flush())
    two.connect()
    asked = two.request("ping")
    assert pump(lambda: asked.result).value.text == "pong"


def test_no_server_is_started_when_servers_are_given(make_subsystem, request):
    make_subsystem(servers=["nats://127.0.0.1:1"])
    assert "nats_server" not in request.fixturenames


@pytest.mark.parametrize("kind", ["function", "coroutine"])
def test_pump_raises_what_a_handler_raised_even_if_the_test_handles_errors(make_subsystem, pump, kind):
    def function(message):
        raise KeyError(message.text)

    async def coroutine(message):
        function(message)

    nats = make_subsystem()
    errors = []
    nats.set_handler("on_error", lambda error: errors.append(error) or True)
    nats.subscribe("boom", function if kind == "function" else coroutine)
    nats.connect()
    nats.publish("boom", "mine")
    with pytest.raises(KeyError, match="mine"):
        pump(lambda: errors)
    assert len(pump(lambda: errors)) == 1


def test_pump_rests_while_it_waits_and_explains_a_timeout(make_subsystem, pump):
    make_subsystem()
    make_subsystem().close()
    asked = []
    started = time.monotonic()
    with pytest.raises(AssertionError, match=r"still None after 0.1 s.*disconnected, closed.*connect\(\)"):
        pump(lambda: asked.append(1), timeout=0.1)
    assert len(asked) <= 2 + (time.monotonic() - started) * 1100


def test_pump_refuses_a_condition_that_was_already_evaluated(pump):
    with pytest.raises(TypeError, match="lambda"):
        pump(False)


def test_the_type_of_pump_is_public(pump):
    assert isinstance(pump, Pump)


@pytest.mark.parametrize("is_chosen", [False, True])
def test_guest_keys_stay_out_of_the_users_data(is_chosen, request, monkeypatch, tmp_path, tmp_path_factory):
    if is_chosen:
        monkeypatch.setenv("NATSGAME_DATA_DIR", str(tmp_path))
    make_subsystem = request.getfixturevalue("make_subsystem")
    folder = Path(os.environ["NATSGAME_DATA_DIR"])
    assert folder.is_relative_to(tmp_path_factory.getbasetemp())
    assert (folder == tmp_path) == is_chosen
    LobbyClient(make_subsystem(), name="Ada").close()
    assert list(folder.rglob("*.json"))


USERS_TESTS = """
import sys

made = []

def test_nothing_is_imported_before_a_fixture_is_used():
    ours = {name for name in sys.modules if name.split(".")[0] in ("natsgame", "nats", "pyglet", "msgspec")}
    assert ours == {"natsgame", "natsgame.devtools", "natsgame.devtools.pytest_plugin"}

def test_use(make_subsystem, request):
    nats = make_subsystem()
    nats.wait(nats.connect())
    made.extend([nats, request.getfixturevalue("nats_server")])

def test_all_was_closed():
    nats, server = made
    assert nats.is_closed and not server.is_running
"""


def test_another_project_gets_the_fixtures_and_pays_only_when_it_uses_them(tmp_path):
    (tmp_path / "test_game.py").write_text(USERS_TESTS)
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "3 passed" in done.stdout, done.stdout
