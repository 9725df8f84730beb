"""The game in real windows, by real keys and clicks."""

import pytest

from natsgame.devtools.ports import ReservedPort
from tests.samples.programs import GAME_SETTINGS

DEMO = ("-m", "natsgame", "demo")


def enter(window, name):
    window.sees("Your name")
    window.resize(800, 500)  # software rendering pays for every pixel
    window.type(name + "x")
    window.press("BackSpace", "Return")
    window.sees("Quick match")
    return window


def ranking(window):
    """The rows of the result, which are the names with a place to their left and points to their right."""
    texts = window.texts_within(right=460)
    return [texts[index - 1 : index + 2] for index, text in enumerate(texts) if text in ("Ada", "Bob")]


@pytest.mark.parametrize("lobby", ["open", pytest.param("public", marks=pytest.mark.slow)], indirect=True)
def test_two_players_go_from_name_entry_to_the_result_through_a_crash_of_the_server(lobby, open_window):
    server = lobby(GAME_SETTINGS)
    ada, bob = open_window(*DEMO), open_window(*DEMO)
    enter(ada, "Ada")
    enter(bob, "Bob")

    ada.press("Tab", "Return")  # New room
    bob.click("Ada's room")
    ada.sees("Waiting for 2 of 2")
    bob.sees("Waiting for 2 of 2")
    ada.say("hello {color red}<b>Bob</b>")
    bob.sees("hello {color red}<b>Bob</b>")
    bob.say("hi Ada")
    ada.sees("hi Ada")
    ada.press("Return")  # on an empty line: out of the chat
    ada.click("30 seconds")
    ada.click("60 seconds")
    bob.sees("10 seconds")
    bob.click("I'm ready")
    ada.press("Return")
    ada.sees("All ready")
    ada.press("Return")

    for window in ada, bob:
        window.sees("Arrows or WASD")
        window.find("You")
    server.kill()
    for window in ada, bob:
        window.sees("Reconnecting")
        window.sees("Paused")

    # While the match stands still there is no hurry: Bob holds the mouse button, and Ada a key.
    (ada_x, _), (_, bob_y) = bob.find("Ada"), ada.find("Bob")
    bob.point_at(400, 440)
    bob.xdotool("mousedown", 1)
    ada.xdotool("keydown", "Right")
    server.start()
    bob.wait_until(lambda: bob.find("Ada")[0] > ada_x + 300)
    ada.wait_until(lambda: ada.find("Bob")[1] > bob_y + 100)
    ada.xdotool("keyup", "Right")
    bob.xdotool("mouseup", 1)

    for window in ada, bob:
        window.sees("Back to the room")
        window.sees("Online")
    assert len(ranking(ada)) == 2
    assert ranking(ada) == ranking(bob)
    ada.wait_until(lambda: {"Ada", "Bob"} <= set(ada.texts_within(left=470, top=60, bottom=240)), "leaders")

    ada.press("Return")
    bob.click("Back to the room")
    for window in ada, bob:
        window.sees("Waiting for 2 of 2")
        window.sees("hi Ada")


@pytest.mark.slow
def test_two_demos_share_a_room_with_bots_and_the_second_outlives_the_first(open_window, monkeypatch):
    port = ReservedPort()
    monkeypatch.setenv("NATS_URL", f"nats://127.0.0.1:{port.number}")
    ada = enter(open_window(*DEMO), "Ada")
    bob = enter(open_window(*DEMO), "Bob")
    assert "Started a server" in ada.program.output
    assert "Using the server" in bob.program.output
    for window in ada, bob:
        window.press("Return")
        window.sees("room code")
    bob.sees("Waiting for 2 of 5")
    ada.click("I'm ready")
    bob.click("I'm ready")
    bob.sees("Collect the stars")

    assert "round trip" not in bob.texts
    bob.press("F3")
    bob.sees("round trip")

    # The server, the host and the other bots all go with the first demo.
    ada.program.process.terminate()
    ada.program.finish()
    bob.wait_until(lambda: bob.texts[bob.texts.index("reconnects") + 1] == "1", "one reconnect")
    assert bob.texts.count("away") == 4
    clock = bob.texts_within(left=350, right=450, bottom=45)
    bob.wait_until(lambda: bob.texts_within(left=350, right=450, bottom=45) != clock, "the clock to run")
    bob.press("F3", "Escape", "Escape")
    bob.sees("The Launch Pad")
    bob.click("Private room")
    bob.click("Add a bot")
    bob.sees("Waiting for 1 of 2")
    bob.click("Kick")
    bob.sees("has no seat here")
    bob.click("Add a bot")
    bob.sees("Waiting for 1 of 2")
    port.release()
