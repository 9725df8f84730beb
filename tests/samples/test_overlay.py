GAME = """
import pyglet, natsgame
from natsgame.devtools import Overlay

window = pyglet.window.Window(400, 300)
Overlay(window)

nats = natsgame.get_subsystem()
nats.attach()
nats.wait(nats.connect())
nats.subscribe("echo", lambda message: None)
nats.publish_every(0.01, "echo")
camera = window.view = pyglet.math.Mat4.from_translation(pyglet.math.Vec3(5000, 0, 0))

@window.event
def on_draw():
    assert window.view == camera
    window.clear()

@window.event
def on_key_press(symbol, modifiers):
    print("the game got", pyglet.window.key.symbol_string(symbol))

pyglet.app.run()
"""


def test_one_line_shows_the_figures_and_leaves_the_games_camera_and_keys_alone(server, open_window, tmp_path):
    script = tmp_path / "game.py"
    script.write_text(GAME)
    window = open_window(script, cwd=tmp_path)

    def figures():
        texts = window.texts
        return dict(zip(texts[:16:2], texts[1:16:2], strict=False))

    window.wait_until(lambda: figures().get("round trip", "").endswith("ms") and figures()["in"][0] != "0")
    shown = figures()
    assert (shown["state"], shown["dropped"], shown["reconnects"]) == ("connected", "0", "0")
    assert not window.untidiness()

    window.press("F3")
    window.program.prints("the game got F3")
    window.wait_until(lambda: not window.texts)
    window.press("F3")
    server.kill()
    window.sees("reconnecting")
