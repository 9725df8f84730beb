"""docs/tutorial.md, put together as it tells its reader to."""

import re

import pytest

from tests.samples.programs import GAME_SETTINGS, ROOT

LAST_LINE = "pyglet.app.run()\n"


def write_game(folder, steps):
    text = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    first, *later = re.findall(r"```python\n(.*?)```", text, re.S)
    assert first.endswith(LAST_LINE)
    assert len(later) == 4
    game = folder / "game.py"
    game.write_text("".join([first.removesuffix(LAST_LINE), *later[: steps - 1], LAST_LINE]))
    return game


def start_a_match(open_window, game):
    ada = open_window(game, "Ada", cwd=game.parent)
    ada.sees("waiting: Ada")
    bob = open_window(game, "Bob", cwd=game.parent)
    for window in ada, bob:
        window.sees("waiting: Ada")
        window.sees("Bob")
        window.press("space")
    for window in ada, bob:
        window.sees("playing: Ada (ready), Bob (ready)")
    return ada, bob


def test_the_tutorial_leads_from_a_greeting_to_two_players_who_outlast_the_server(
    lobby, open_window, tmp_path
):
    server = lobby(GAME_SETTINGS)
    first_step = open_window(write_game(tmp_path, 1), "Ada", cwd=tmp_path)
    first_step.sees("Hello, Ada")
    first_step.program.kill()

    ada, bob = start_a_match(open_window, write_game(tmp_path, 5))
    ada.point_at(500, 100)
    bob.wait_until(lambda: abs(bob.find("Ada")[0] - 500) < 3)

    bob.press("F3")
    bob.sees("round trip")
    server.stop()
    bob.sees("reconnecting")
    server.start()
    bob.wait_until(lambda: ada.point_at(449, 100) or ada.point_at(450, 100) or bob.find("Ada")[0] < 460)
    bob.sees("playing: Ada (ready), Bob (ready)")


@pytest.mark.slow
def test_a_player_who_is_left_alone_in_a_match_can_be_joined_again(lobby, open_window, tmp_path):
    (tmp_path / "settings.toml").write_text("[nats]\n[lobby]\naway_after = 2\nseat_kept = 2")
    lobby(tmp_path / "settings.toml")
    ada, bob = start_a_match(open_window, write_game(tmp_path, 3))
    bob.program.kill()
    ada.sees("waiting: Ada")


@pytest.mark.slow
def test_a_game_that_starts_before_the_server_and_the_service_gets_a_room(
    server, lobby, open_window, tmp_path
):
    (tmp_path / "settings.toml").write_text("[nats]\nrequest_timeout = 0.5\nreconnect_wait = 0.1")
    server.stop()
    ada = open_window(write_game(tmp_path, 5), "Ada", cwd=tmp_path)
    ada.sees("nothing is listening")
    server.start()
    ada.sees("lobby service is not running")
    lobby(GAME_SETTINGS)
    ada.sees("waiting: Ada")
