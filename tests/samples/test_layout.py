"""Every screen, as full as it can be, at three sizes."""

import os
import subprocess

from samples.stardust import rules
from samples.stardust.client import Client
from tests.samples.programs import GAME_SETTINGS, PATIENCE

NAMES = ["W" * 24, "Zoë Ångström-Đurđević II", "M" * 24, "ÉÀÇÑ gjpqy " * 2, "<b>{bold True}</b>"]
LINES = ["W" * 300, "déjà vu, " * 33, "{color (255,0,0,255)}<h1>plain</h1> 🚀 星 שלום x\u0301\u0302\u0303"]
SIZES = [(1400, 520), (1120, 700), (640, 400)]


def check(window, screen, sizes=SIZES):
    """Set $SCREENSHOTS to a folder to look at the screens too."""
    for width, height in sizes:
        window.resize(width, height)
        window.wait_until(lambda: not window.untidiness(), f"a tidy {screen}: {window.untidiness()}")
        if folder := os.environ.get("SCREENSHOTS"):
            picture = f"{folder}/{screen}-{width}.png"
            subprocess.run(["import", "-window", str(window.id), picture], check=True)


def test_no_text_overlaps_or_leaves_the_window(lobby, launch, open_window, make_subsystem):
    lobby(GAME_SETTINGS)
    launch("-m", "samples.stardust.backend")
    window = open_window("-m", "samples.stardust", "--name", "Ŵ" * 30)
    others = [Client(make_subsystem(), name) for name in NAMES]

    for client in others:
        client.nats.wait(client.lobby.connect(timeout=PATIENCE))
        client.nats.wait(client.nats.spawn(client.create_room("W" * 40)))
        for line in LINES:
            client.nats.wait(client.lobby.say(line))
    window.sees("Play")
    check(window, "title")
    window.press("Return")
    window.sees("Hosted by")
    window.type("W" * 80)
    check(window, "browser")

    window.click("Private room")
    window.sees("private code")
    code = next(text for text in window.texts if len(text) == 6 and text == text.upper())
    rooms = [client.nats.wait(client.lobby.join(code)) for client in others]
    for client, room in zip(others, rooms, strict=True):
        client.nats.wait(room.set_ready())
        for line in reversed(LINES):
            client.nats.wait(room.say(line))
    window.sees("Waiting for 1 of 6")
    check(window, "room")
    window.point_at(500, 200)
    window.xdotool("click", "--repeat", 2, 4)  # the wheel
    window.sees("2 newer below")
    window.press("ctrl+v")  # with nothing to paste

    # Leaving and coming back makes another the host, who can then dictate the match.
    window.press("Escape")
    window.click("Room code")
    window.say(code.lower())
    window.click("I'm ready")
    window.sees("All ready")
    host, room = others[0], rooms[0]
    host.nats.wait(room.start())
    world = rules.World.new({player.id: player.name for player in room.players}, 600)
    for pilot in world.pilots.values():
        pilot.points = 9999 - 1999 * pilot.seat
    window.wait_until(lambda: room.send("world", world) and "9999" in window.texts)
    check(window, "arena")

    host.nats.wait(room.finish(world))
    window.sees("9,999")
    check(window, "result")
