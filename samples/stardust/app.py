"""The window. It shows the screen that fits the player's state, and passes input to it."""

import argparse

import pyglet
from pyglet.event import EVENT_HANDLED
from pyglet.window import key, mouse

from natsgame import Settings, Subsystem
from natsgame.devtools import Overlay

from .screens.arena import ArenaScreen
from .screens.base import Screen
from .screens.browser import BrowserScreen
from .screens.result import ResultScreen
from .screens.room import RoomScreen
from .screens.title import TitleScreen
from .session import Session
from .ui import theme
from .ui.canvas import HEIGHT, WIDTH, Canvas
from .ui.widgets import Widgets


class App:
    """One player's game. It runs on pyglet's clock, from `pyglet.app.run()` until `close`."""

    def __init__(self, settings: Settings, name: str = "") -> None:
        scale = min(1, 0.85 * pyglet.display.get_display().get_default_screen().height / HEIGHT)
        self.window = pyglet.window.Window(
            int(WIDTH * scale), int(HEIGHT * scale), "Stardust", resizable=True
        )
        self.window.set_minimum_size(WIDTH * 4 // 7, HEIGHT * 4 // 7)
        red, green, blue = (channel / 255 for channel in theme.SPACE)
        # The first is how pyglet 3 does it.
        set_clear_color = getattr(self.window.context, "set_clear_color", None) or pyglet.gl.glClearColor
        set_clear_color(red, green, blue, 1)
        self.canvas = Canvas(self.window.width, self.window.height)
        self.widgets = Widgets(self.canvas)
        self.session = Session(Subsystem(settings), name)
        self.screen: Screen = TitleScreen(self.session, self.widgets)
        self.window.push_handlers(self)
        self.window.push_handlers(self.widgets.keys)
        self.overlay = Overlay(self.window, self.session.nats, visible=False)
        self.session.nats.attach()

    def close(self) -> None:
        """Close the window, leave the room, and disconnect."""
        self.window.close()
        self.session.close()

    def update(self, dt: float) -> None:
        """Play a frame, and describe it to the canvas."""
        self.session.update(dt, self.screen.thrust())
        if not isinstance(self.screen, wanted := self._wanted_screen()):
            self.widgets.reset()
            self.screen = wanted(self.session, self.widgets)
        self.widgets.begin_frame()
        self.screen.show(dt)

    def _wanted_screen(self) -> type[Screen]:
        session = self.session
        if not session.has_entered:
            return TitleScreen
        if session.match:
            return ArenaScreen
        if session.result:
            return ResultScreen
        return RoomScreen if session.lobby.room else BrowserScreen

    def on_refresh(self, dt: float) -> None:
        """Pyglet's call for each frame."""
        self.update(dt)
        self.window.clear()
        self.canvas.draw()

    def on_resize(self, width: int, height: int) -> None:
        """Scale the game to the window."""
        self.canvas.resize(width, height)

    def on_key_press(self, symbol: int, modifiers: int) -> bool | None:
        """Escape goes back, where pyglet would close the window."""
        if symbol == key.ESCAPE:
            self.screen.back()
            return EVENT_HANDLED
        self.widgets.press(symbol, modifiers)
        return None

    def on_text(self, text: str) -> None:
        """Type."""
        if text.isprintable():
            self.widgets.type(text)

    def on_text_motion(self, motion: int) -> None:
        """Paste, delete, or move the cursor."""
        if motion == key.MOTION_PASTE:
            self.widgets.type(self.window.get_clipboard_text())
        elif field := self.widgets.focused_field():
            field.move(motion)

    def on_mouse_motion(self, x: int, y: int, *rest: int) -> None:
        """Follow the pointer."""
        self.widgets.pointer = self.canvas.from_window(x, y)

    on_mouse_drag = on_mouse_motion

    def on_mouse_press(self, x: int, y: int, button: int, modifiers: int) -> None:
        """Click, or start steering."""
        if button == mouse.LEFT:
            self.on_mouse_motion(x, y)
            self.widgets.is_mouse_down = True
            self.widgets.click()

    def on_mouse_release(self, x: int, y: int, button: int, modifiers: int) -> None:
        """Stop steering."""
        if button == mouse.LEFT:
            self.widgets.is_mouse_down = False

    def on_mouse_scroll(self, x: int, y: int, scroll_x: float, scroll_y: float) -> None:
        """Scroll the list under the pointer."""
        self.on_mouse_motion(x, y)
        self.widgets.scroll(scroll_y)


def main() -> None:
    """Play against a server and a lobby service that are already running."""
    parser = argparse.ArgumentParser(description="Stardust, the sample game of natsgame.")
    parser.add_argument("--name", default="", help="fill in the player's name")
    name = parser.parse_args().name
    app = App(Settings.load(), name)
    try:
        pyglet.app.run()
    finally:
        app.close()
