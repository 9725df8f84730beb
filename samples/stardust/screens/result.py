"""Who won."""

from ..rules import World
from ..session import Session
from ..ui import theme
from ..ui.canvas import Box, Layer
from ..ui.widgets import Widgets
from .base import LEFT, RIGHT, InRoomScreen, pulse
from .panels import ChatPanel, show_leaderboard


class ResultScreen(InRoomScreen):
    """The match's ranking, beside the leaderboard and the room's chat."""

    hints = "Enter: back to the room"

    def __init__(self, session: Session, widgets: Widgets) -> None:
        super().__init__(session, widgets)
        self._chat = ChatPanel(session, widgets, in_room=True)

    def back(self) -> None:
        """Return to the room."""
        self.session.result = None

    def show(self, dt: float) -> None:
        """The winner, and a bar for each player."""
        super().show(dt)
        canvas, world = self.canvas, self.session.result
        if world is None:
            return
        canvas.panel(LEFT, theme.PANEL, radius=14)
        x, y = LEFT.center_x, LEFT.y + 58
        canvas.picture("glow", x, y, 130, theme.GOLD, Layer.GLOW, opacity=0.5)
        canvas.picture("star", x, y, 60, theme.GOLD, rotation=8 * pulse(2))
        canvas.text(self._headline(world), x, y + 62, 30, bold=True, align="center")

        ranking = world.ranking()
        for index, (place, player_id, pilot) in enumerate(ranking):
            box, color = Box(LEFT.x + 20, LEFT.y + 160 + 57 * index, 580, 50), theme.seat_color(pilot.seat)
            canvas.panel(
                box, theme.RAISED if player_id == self.room.me.id else theme.WELL, Layer.INSET, radius=8
            )
            place_color = theme.GOLD if place == 1 else theme.GREY
            canvas.text(str(place), box.x + 26, box.center_y, 18, place_color, bold=True, align="center")
            canvas.text(pilot.name, box.x + 54, box.center_y, 16, color, bold=True, width=230)
            length = 4 + 200 * pilot.points / (ranking[0][2].points or 1)
            canvas.panel(Box(box.x + 300, box.center_y - 6, length, 12), color, Layer.ART)
            canvas.text(str(pilot.points), box.right - 16, box.center_y, 18, bold=True, align="right")
        box = Box(LEFT.x + 20, LEFT.bottom - 72, 580, 56)
        self.widgets.button("Back to the room", box, self.back, primary=True)

        show_leaderboard(canvas, self.session, RIGHT._replace(height=266))
        chat = RIGHT._replace(y=RIGHT.y + 282, height=RIGHT.height - 282)
        self._chat.show(chat, "ROOM CHAT", self.room.chat, list(world.pilots))

    def _headline(self, world: World) -> str:
        winners = world.winners()
        if len(winners) != 1:
            return "It's a draw!"
        if winners[0] == self.room.me.id:
            return "You win!"
        return f"{self.canvas.shorten(world.pilots[winners[0]].name, 30, bold=True, width=460)} wins!"
