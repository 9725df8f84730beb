import subprocess
import sys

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


GAME_IN_3D = """
import pyglet
from pyglet import gl
from natsgame.devtools import Overlay

window = pyglet.window.Window(400, 300)
gl.glEnable(gl.GL_DEPTH_TEST)
gl.glEnable(gl.GL_BLEND)
gl.glBlendFunc(gl.GL_ONE, gl.GL_ONE)
brightest, heard = [], []

def flip():
    pixels = pyglet.image.get_buffer_manager().get_color_buffer().get_image_data().get_bytes("R", 400)
    brightest.append(max(pixels))

window.flip = flip
window.push_handlers(on_key_press=lambda *_: heard.append("menu"))
overlay = Overlay(window)
window.pop_handlers()
window.clear()
window.flip()
window.dispatch_event("on_key_press", pyglet.window.key.F3, 0)
window.dispatch_events()

gl.glGetIntegerv(gl.GL_BLEND_DST_RGB, factor := gl.GLint())
print("text shows:", brightest[-1] > 100)
switches = map(gl.glIsEnabled, (gl.GL_DEPTH_TEST, gl.GL_BLEND))
print("state kept:", all(switches) and factor.value == gl.GL_ONE)
print("menu gone:", not heard)
print("toggled:", not overlay.visible)
"""


def test_it_leaves_the_games_handlers_and_gl_state_alone(display, tmp_path):
    (tmp_path / "game.py").write_text(GAME_IN_3D)
    done = subprocess.run(
        [sys.executable, "game.py"], cwd=tmp_path, env=display.env, capture_output=True, text=True
    )
    expected = [f"{check}: True" for check in ("text shows", "state kept", "menu gone", "toggled")]
    assert done.stdout.splitlines() == expected, done.stderr
