"""What every screen has: a header with the connection's state, and a line of hints."""

import math
import random
import time

from natsgame import ConnectionState
from natsgame.lobby import Room

from ..rules import Point
from ..session import Session
from ..ui import theme
from ..ui.canvas import HEIGHT, WIDTH, Box, Layer
from ..ui.widgets import Widgets

LEFT = Box(24, 72, 620, 584)
RIGHT = Box(660, 72, 436, 584)

_chance = random.Random(7)
_SKY = [(_chance.random(), _chance.random(), _chance.uniform(2, 4.5)) for _ in range(70)]
_STATES = {
    ConnectionState.DISCONNECTED: ("Offline", theme.FAINT),
    ConnectionState.CONNECTING: ("Connecting…", theme.GOLD),
    ConnectionState.CONNECTED: ("Online", theme.GREEN),
    ConnectionState.RECONNECTING: ("Reconnecting…", theme.RED),
}


def pulse(speed: float, phase: float = 0) -> float:
    """A value that swings between -1 and 1 as time passes."""
    return math.sin(time.monotonic() * speed + phase)


class Screen:
    """One screen. It is made when the player arrives at it, and `show` is called for each frame."""

    hints = ""

    def __init__(self, session: Session, widgets: Widgets) -> None:
        self.session = session
        self.widgets = widgets
        self.canvas = widgets.canvas

    def show(self, dt: float) -> None:
        """Describe the frame. Subclasses add to this."""
        canvas, session = self.canvas, self.session
        if session.has_entered:
            canvas.picture("star", 40, 36, 30, theme.GOLD)
            canvas.text("STARDUST", 64, 36, 22, bold=True)
        if session.has_entered or session.is_entering:
            state, color = _STATES[session.nats.state]
            left = WIDTH - 24 - canvas.text(state, WIDTH - 24, 36, 14, color, align="right")
            canvas.picture("dot", left - 12, 36, 11, color)
            canvas.text(session.lobby.name, left - 34, 36, 14, bold=True, align="right", width=280)

        footer, color = (session.notice, theme.RED) if session.notice else (self.hints, theme.FAINT)
        canvas.text(footer, WIDTH / 2, HEIGHT - 22, 14, color, align="center", width=WIDTH - 48)

    def show_sky(self, box: Box, layer: Layer) -> None:
        """Faint, far stars all over `box`."""
        for across, down, size in _SKY:
            x, y = box.x + across * box.width, box.y + down * box.height
            self.canvas.picture("dot", x, y, size, theme.GREY, layer, opacity=size / 9)

    def thrust(self) -> Point:
        """Where the player is steering."""
        return 0, 0

    def back(self) -> None:
        """Escape was pressed."""


class InRoomScreen(Screen):
    """A screen that is shown only while the player has a seat."""

    @property
    def room(self) -> Room:
        """The player's room. Input can arrive just after they lost their seat, and then finds it closed."""
        self._room: Room = self.session.lobby.room or self._room
        return self._room
