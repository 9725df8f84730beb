"""A room between matches."""

from functools import partial

from natsgame.lobby import Player, Room

from .. import rules
from ..bots import is_bot
from ..match import match_seconds
from ..session import Session
from ..ui import theme
from ..ui.canvas import Box, Layer
from ..ui.widgets import Widgets
from .base import LEFT, RIGHT, InRoomScreen
from .panels import ChatPanel

NEXT_LENGTH = {30.0: 60, 60.0: 10}


class RoomScreen(InRoomScreen):
    """The seats, the ready marks and the room's chat."""

    hints = "Tab: next   ·   Enter: choose   ·   Esc: leave   ·   F3: network overlay"

    def __init__(self, session: Session, widgets: Widgets) -> None:
        super().__init__(session, widgets)
        self._chat = ChatPanel(session, widgets, in_room=True)

    def show(self, dt: float) -> None:
        """The room on the left, and its chat on the right."""
        super().show(dt)
        canvas, room, x = self.canvas, self.room, LEFT.x + 20
        canvas.panel(LEFT, theme.PANEL, radius=14)
        canvas.text(room.name, x, LEFT.y + 34, 22, bold=True, width=440)
        canvas.text(self._status(room), x, LEFT.y + 64, 14, theme.GREY, width=440)
        canvas.text(room.code, LEFT.right - 20, LEFT.y + 34, 22, theme.GOLD, bold=True, align="right")
        kind = "private code" if room.private else "room code"
        canvas.text(kind, LEFT.right - 20, LEFT.y + 64, 13, theme.FAINT, align="right")

        for seat in range(min(room.capacity, rules.SEATS)):
            box = Box(x, LEFT.y + 90 + 60 * seat, 580, 52)
            canvas.panel(box, theme.WELL, Layer.INSET, radius=8)
            if seat < len(room.players):
                self._show_player(room.players[seat], seat, box)
            else:
                canvas.text("Free seat", box.x + 60, box.center_y, 15, theme.FAINT)
        self._show_buttons(room, x)
        self._chat.show(RIGHT, "ROOM CHAT", room.chat, [player.id for player in room.players])

    def back(self) -> None:
        """Leave the room."""
        self.room.leave(self.session.report)

    def _status(self, room: Room) -> str:
        if len(room.players) == 1:
            return "Share the code with a friend, or add a bot."
        if waiting := sum(not player.ready for player in room.players):
            return f"Waiting for {waiting} of {len(room.players)} to be ready."
        return "All ready. Start when you like." if room.is_host else "All ready. Waiting for the host."

    def _show_player(self, player: Player, seat: int, box: Box) -> None:
        canvas, room, y = self.canvas, self.room, box.center_y
        is_me = player.id == room.me.id
        color = theme.FAINT if player.away else theme.seat_color(seat)
        canvas.picture("ship", box.x + 30, y, 28, color, rotation=-90)
        width = canvas.text(player.name, box.x + 60, y, 16, color, bold=True, width=250)
        tags = {"you": is_me, "bot": is_bot(player), "host": player.id == room.host.id}
        canvas.text(" · ".join(tag for tag in tags if tags[tag]), box.x + 70 + width, y + 1, 12, theme.GREY)

        right = box.right - 16
        if room.is_host:
            right -= 68
            if not is_me:
                kick = partial(room.kick, player.id, self.session.report)
                self.widgets.button("Kick", Box(box.right - 70, y - 16, 60, 32), kick, name=player.id)
        if player.ready and not player.away:
            width = canvas.text("Ready", right, y, 14, theme.GREEN, bold=True, align="right")
            canvas.picture("tick", right - width - 16, y, 18, theme.GREEN)
        else:
            canvas.text("Away" if player.away else "Not ready", right, y, 14, theme.FAINT, align="right")

    def _show_buttons(self, room: Room, x: float) -> None:
        session, widgets, report = self.session, self.widgets, self.session.report
        y, seconds = LEFT.bottom - 126, match_seconds(room)
        has_seat = len(room.players) < room.capacity and not room.locked
        widgets.button("Add a bot", Box(x, y, 136, 40), partial(session.add_bot, room) if has_seat else None)
        length = partial(room.set_properties, {"seconds": NEXT_LENGTH.get(seconds, 30)}, report)
        lock = partial(room.lock, not room.locked, report)
        for name, label, left, action in [
            ("length", f"{seconds:.0f} seconds", x + 148, length),
            ("lock", "Unlock" if room.locked else "Lock", x + 296, lock),
        ]:
            widgets.button(label, Box(left, y, 136, 40), action if room.is_host else None, name=name)
        widgets.button("Leave", Box(x + 444, y, 136, 40), self.back)

        box, is_ready = Box(x, LEFT.bottom - 72, 284 if room.is_host else 580, 56), room.me.ready
        toggle = partial(room.set_ready, not is_ready, report)
        widgets.button(
            "Wait, not yet" if is_ready else "I'm ready", box, toggle, primary=not is_ready, name="ready"
        )
        if room.is_host:
            start = partial(room.start, report) if all(player.ready for player in room.players) else None
            widgets.button("Start match", box._replace(x=x + 296), start, primary=True)
