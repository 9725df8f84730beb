"""The list of rooms, with the leaderboard and the lobby's chat."""

from functools import partial

from natsgame.lobby import Phase, RoomListing

from ..session import Session
from ..ui import theme
from ..ui.canvas import Box
from ..ui.widgets import TextField, Widgets
from .base import LEFT, RIGHT, Screen
from .panels import ChatPanel, show_leaderboard, titled_panel

ROWS, ROW_HEIGHT = 6, 66


class BrowserScreen(Screen):
    """Where a player finds or makes a room."""

    hints = "Tab: next   ·   Enter: choose   ·   F3: network overlay"

    def __init__(self, session: Session, widgets: Widgets) -> None:
        super().__init__(session, widgets)
        self._code = TextField("Room code", 12, self._join_by_code)
        self._chat = ChatPanel(session, widgets, in_room=False)

    def show(self, dt: float) -> None:
        """Ways in at the top, and the rooms below."""
        super().show(dt)
        session, widgets, x = self.session, self.widgets, LEFT.x + 20
        titled_panel(self.canvas, LEFT, "ROOMS")
        top = LEFT.y + 48
        widgets.button(
            "Quick match", Box(x, top, 236, 52), lambda: session.do(session.quick_match()), primary=True
        )
        widgets.button("New room", Box(x + 248, top, 160, 52), partial(self._create, private=False))
        widgets.button("Private room", Box(x + 420, top, 160, 52), partial(self._create, private=True))
        self._show_rooms(Box(x, top + 68, 580, ROWS * ROW_HEIGHT))

        code = self._code.text.strip()
        widgets.field(self._code, Box(x, LEFT.bottom - 56, 236, 40))
        join = partial(self._join_by_code, code) if code else None
        widgets.button("Join by code", Box(x + 248, LEFT.bottom - 56, 160, 40), join)

        show_leaderboard(self.canvas, session, RIGHT._replace(height=188))
        chat = RIGHT._replace(y=RIGHT.y + 204, height=RIGHT.height - 204)
        self._chat.show(chat, "LOBBY CHAT", session.lobby.chat)

    def back(self) -> None:
        """Stop waiting for a seat."""
        self.session.awaited_room = None

    def _show_rooms(self, box: Box) -> None:
        canvas, rooms = self.canvas, self.session.lobby.rooms
        if not rooms:
            text = "No rooms yet. Quick match opens one."
            canvas.text(text, box.center_x, box.center_y, 15, theme.FAINT, align="center")
        first = self.widgets.scroll_area(box, min(ROWS - len(rooms), 0))
        for index, room in enumerate(rooms[first : first + ROWS]):
            self._show_room(room, box._replace(y=box.y + index * ROW_HEIGHT, height=ROW_HEIGHT - 8))
        if len(rooms) > ROWS:
            text = f"{first + 1} to {first + ROWS} of {len(rooms):,}: scroll for more"
            canvas.text(text, box.right, LEFT.y + 26, 12, theme.FAINT, align="right")

    def _show_room(self, room: RoomListing, box: Box) -> None:
        canvas = self.canvas
        self.widgets.surface(room.id, box, partial(self.session.join, room))
        canvas.text(room.name, box.x + 16, box.y + 20, 16, bold=True, width=390)
        canvas.text(f"Hosted by {room.host_name}", box.x + 16, box.y + 41, 13, theme.GREY, width=390)
        if room.id == self.session.awaited_room and not room.joinable:
            status, color = "Waiting for a seat…", theme.GOLD
        elif room.joinable:
            status, color = "Open", theme.GREEN
        else:
            status = "In a match" if room.phase is Phase.PLAYING else "Locked" if room.locked else "Full"
            color = theme.GREY
        canvas.text(f"{room.player_count} / {room.capacity}", box.right - 16, box.y + 20, 15, align="right")
        canvas.text(status, box.right - 16, box.y + 41, 13, color, align="right")

    def _create(self, *, private: bool) -> None:
        self.session.do(self.session.create_room(f"{self.session.lobby.name}'s room", private=private))

    def _join_by_code(self, code: str) -> None:
        self.session.lobby.join(code, self.session.report)
