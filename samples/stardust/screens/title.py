"""Name entry."""

import math
import time

from ..session import Session
from ..ui import theme
from ..ui.canvas import HEIGHT, WIDTH, Box, Layer
from ..ui.widgets import TextField, Widgets
from .base import Screen, pulse


class TitleScreen(Screen):
    """Asks for a name, and stays until the lobby has let the player in."""

    hints = "Enter: play   ·   F3: network overlay"

    def __init__(self, session: Session, widgets: Widgets) -> None:
        super().__init__(session, widgets)
        self._name = TextField("Your name", session.lobby.limits.name_length, session.enter)
        self._name.insert(session.suggested_name)

    def show(self, dt: float) -> None:
        """The logo, a field and a button."""
        super().show(dt)
        canvas, middle = self.canvas, WIDTH / 2
        self.show_sky(Box(0, 0, WIDTH, HEIGHT - 44), Layer.SKY)
        canvas.picture("glow", middle, 200, 620, theme.NEBULA, Layer.SKY, opacity=0.8)
        canvas.picture("glow", middle, 170, 230, theme.GOLD, Layer.GLOW, opacity=0.45 + 0.1 * pulse(2))
        canvas.picture("star", middle, 170, 96, theme.GOLD, rotation=6 * pulse(1))
        for seat, color in enumerate(theme.SEAT_COLORS):
            angle = time.monotonic() * 0.5 + math.tau * seat / len(theme.SEAT_COLORS)
            x, y = middle + 210 * math.cos(angle), 170 + 84 * math.sin(angle)
            heading = math.degrees(math.atan2(84 * math.cos(angle), -210 * math.sin(angle)))
            canvas.picture("ship", x, y, 32, color, rotation=heading)
        canvas.text("STARDUST", middle, 326, 68, bold=True, align="center")
        canvas.text(
            "Thirty seconds. Six ships. Never enough stars.", middle, 388, 18, theme.GREY, align="center"
        )

        name = self._name.text.strip()
        canvas.panel(Box(middle - 210, 436, 420, 160), theme.PANEL, radius=14)
        self.widgets.field(self._name, Box(middle - 190, 456, 380, 52), size=19, primary=True)
        label = "Connecting…" if self.session.is_entering else "Play"
        play = (lambda: self.session.enter(name)) if name and not self.session.is_entering else None
        self.widgets.button(label, Box(middle - 190, 524, 380, 52), play, primary=True)
