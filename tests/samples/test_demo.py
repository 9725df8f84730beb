"""`natsgame demo` without a window."""

import os
import re
import socket
import sys

import pytest

from natsgame.devtools.ports import ReservedPort
from tests.lobby.public import public_server
from tests.samples.programs import GAME_SETTINGS, PATIENCE

DEMO = ("-m", "natsgame", "demo")


@pytest.fixture
def empty(tmp_path):
    (tmp_path / "empty").mkdir()
    return tmp_path / "empty"


def assert_a_match_was_played(output):
    assert len(set(re.findall(r"^  <(\w+)> ", output.partition("has started")[0], re.M))) == 3, output
    result = dict(re.findall(r"^  \d\. (\w+) +(\d+) points$", output, re.M))
    assert len(result) == 3, output
    assert sum(map(int, result.values())) > 0, output
    assert dict(re.findall(r"^  (\w+) +won \d of 1, with (\d+) points$", output, re.M)) == result


def test_with_no_display_bots_play_a_match_and_nothing_is_left_behind(launch, empty, tmp_path):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    env = {**os.environ, "TMPDIR": str(temporary)}
    env.pop("DISPLAY", None)
    # Other systems always have a display.
    options = [] if sys.platform == "linux" else ["--headless"]
    output = launch(*DEMO, *options, cwd=empty, env=env).finish()
    assert options or output.startswith("There is no display")
    assert_a_match_was_played(output)
    assert [*empty.iterdir(), *temporary.iterdir()] == []
    port = int(re.search(r"Started a server at nats://127.0.0.1:(\d+)", output)[1])
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port)).close()


@pytest.mark.slow
@pytest.mark.parametrize("lobby", ["open", "public"], indirect=True)
def test_the_headless_match_runs_on_a_server_that_the_environment_names(lobby, launch, empty):
    lobby(GAME_SETTINGS)
    output = launch(*DEMO, "--headless", cwd=empty).finish()
    assert output.startswith("Using the server")
    assert_a_match_was_played(output)


@pytest.mark.slow
def test_the_demo_brings_a_service_to_a_public_server_that_has_none(launch, empty, tmp_path):
    with public_server(tmp_path / "server"):
        shipped = tmp_path / "server" / "public" / "player-settings.toml"
        env = {**os.environ, "NATSGAME_SETTINGS": str(shipped)}
        output = launch(*DEMO, "--headless", cwd=empty, env=env).finish()
    assert "No lobby service answers" in output
    assert_a_match_was_played(output)


@pytest.mark.slow
def test_a_named_server_that_is_down_is_reported_and_not_replaced(launch, empty, monkeypatch):
    port = ReservedPort()
    monkeypatch.setenv("NATS_URL", f"tls://127.0.0.1:{port.number}")
    demo = launch(*DEMO, "--headless", cwd=empty)
    assert demo.process.wait(PATIENCE) == 1
    assert "nothing is listening" in demo.output
    port.release()
