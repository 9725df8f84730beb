import json
import os
import subprocess
import sys

import pytest

from natsgame import ErrorCode, InvalidParameterError, NatsError
from natsgame.lobby import LobbyClient

HOLD_A_PROFILE = """
import sys
from natsgame import Settings, Subsystem
from natsgame.lobby import LobbyClient
print(LobbyClient(Subsystem(Settings()), name="Ada").player.id, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def window(make_subsystem):
    def open_window(game=None, name="Ada", **options):
        nats = make_subsystem(servers=["nats://127.0.0.1:1"], name=game)
        client = LobbyClient(nats, name=name, **options)
        client.nats = nats
        return client

    return open_window


def stored_identity(tmp_path):
    (file,) = tmp_path.glob("user-data/players/*/*.json")
    return file


def test_two_windows_are_two_players_and_each_identity_lasts(window):
    first, second = window(), window()
    assert first.player.id != second.player.id
    second.close()
    assert window().player.id == second.player.id
    first.nats.close()
    assert window().player.id == first.player.id


def test_windows_restart_in_any_order_as_who_they_were(window):
    ada, bob = window(), window(name="Bob")
    ada.close()
    bob.close()
    assert window(name="Bob").player.id == bob.player.id
    assert window().player.id == ada.player.id


def test_a_guest_keeps_their_identity_under_a_new_name_which_is_then_remembered(world):
    ada, bob = (world.player(name, profile="shared") for name in ("Ada", "Bob"))
    bob.close()
    robert = world.player("Robert", profile="shared")
    ada.close()
    robert.close()
    assert world.client("Robert", profile="shared").player == robert.player == bob.player


def test_a_subsystem_is_one_players_at_a_time(window):
    ada = window()
    with pytest.raises(InvalidParameterError, match="already has a LobbyClient"):
        LobbyClient(ada.nats, name="Bob")
    ada.close()
    assert LobbyClient(ada.nats, name="Bob").name == "Bob"


def test_a_killed_process_frees_its_identity(window):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", HOLD_A_PROFILE], **pipes) as other:
        theirs = other.stdout.readline().strip()
        assert window().player.id != theirs
        other.kill()
    assert window().player.id == theirs


def test_one_game_does_not_take_the_identity_of_another(window):
    alone = window("chess")
    alone.close()
    assert window("go").player.id != alone.player.id
    assert window("chess").player.id == alone.player.id


def test_any_profile_stays_inside_the_folder_and_private(window, tmp_path):
    window("../game", profile="../../CON: é")
    if os.name == "posix":
        assert stored_identity(tmp_path).stat().st_mode & 0o077 == 0
    assert json.loads(stored_identity(tmp_path).read_bytes())["version"] == 1


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (b'{"version": 2}', ErrorCode.UNSUPPORTED),
        (b"\xff", ErrorCode.SERIALIZATION_ERROR),
        (b'{"version": 1, "seed": "SUAnonsense"}', ErrorCode.SERIALIZATION_ERROR),
    ],
)
def test_a_newer_or_damaged_identity_is_refused_and_kept(window, tmp_path, content, code):
    window().close()
    file = stored_identity(tmp_path)
    file.write_bytes(content)
    for _ in range(2):
        with pytest.raises(NatsError, match=file.name) as caught:
            window()
        assert caught.value.code is code
    assert file.read_bytes() == content


def test_an_account_needs_its_ticket(window):
    with pytest.raises(InvalidParameterError, match="both account and ticket"):
        window(account="ada")
