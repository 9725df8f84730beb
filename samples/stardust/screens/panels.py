"""Parts that several screens show."""

import zlib
from collections.abc import Iterator, Sequence
from itertools import islice

from natsgame import Result
from natsgame.lobby import ChatLine

from ..session import Session
from ..ui import theme
from ..ui.canvas import Box, Canvas
from ..ui.widgets import TextField, Widgets

CHAT_SIZE, CHAT_ROW = 14, 21


def titled_panel(canvas: Canvas, box: Box, title: str) -> None:
    """A panel with a small heading."""
    canvas.panel(box, theme.PANEL, radius=14)
    canvas.text(title, box.x + 20, box.y + 26, 13, theme.GREY, bold=True)


def show_leaderboard(canvas: Canvas, session: Session, box: Box) -> None:
    """The best players, as many as fit."""
    session.refresh_leaderboard()
    titled_panel(canvas, box, "LEADERBOARD")
    if not session.leaderboard:
        text = "Waiting for the backend…" if session.leaderboard is None else "No match played yet."
        canvas.text(text, box.center_x, box.center_y + 10, 14, theme.FAINT, align="center")
        return
    wins_x, points_x = box.right - 96, box.right - 20
    canvas.text("WINS", wins_x, box.y + 26, 11, theme.FAINT, align="right")
    canvas.text("POINTS", points_x, box.y + 26, 11, theme.FAINT, align="right")
    for index, standing in enumerate(session.leaderboard[: int(box.height - 52) // 26]):
        y = box.y + 56 + 26 * index
        color = theme.GOLD if standing.player_id == session.lobby.player.id else theme.WHITE
        canvas.text(str(index + 1), box.x + 20, y, 14, theme.FAINT)
        canvas.text(standing.name, box.x + 44, y, 14, color, width=box.width - 196)
        canvas.text(f"{standing.wins:,}", wins_x, y, 14, color, bold=True, align="right", width=50)
        canvas.text(f"{standing.points:,}", points_x, y, 14, theme.GREY, align="right", width=68)


class ChatPanel:
    """Recent lines over a field to type in. Only the rows that show are laid out."""

    def __init__(self, session: Session, widgets: Widgets, *, in_room: bool) -> None:
        self._session = session
        self._widgets = widgets
        self._in_room = in_room
        self._field = TextField("Type to chat", session.lobby.limits.line_length, self._send)

    def show(self, box: Box, title: str, lines: Sequence[ChatLine], seats: Sequence[str] = ()) -> None:
        """Show `lines`. Those whose ids are in `seats` speak in the colour of their ship."""
        canvas = self._widgets.canvas
        titled_panel(canvas, box, title)
        log = Box(box.x + 20, box.y + 44, box.width - 40, box.height - 110)
        hidden = self._widgets.scroll_area(log, max(len(lines) - 1, 0))
        rows = self._rows_upward(lines[: len(lines) - hidden], log.width)
        for index, (line, is_first, indent, text) in enumerate(islice(rows, int(log.height // CHAT_ROW))):
            y = log.bottom - CHAT_ROW * (index + 0.5)
            if is_first:
                sender = line.sender
                seat = seats.index(sender.id) if sender.id in seats else zlib.crc32(sender.id.encode())
                color = theme.seat_color(seat)
                canvas.text(sender.name, log.x, y, CHAT_SIZE, color, bold=True, width=log.width / 2)
            canvas.text(text, log.x + indent, y, CHAT_SIZE)
        if hidden:
            canvas.text(f"{hidden} newer below", log.right, box.y + 26, 12, theme.GOLD, align="right")
        self._widgets.field(self._field, Box(box.x + 16, box.bottom - 56, box.width - 32, 40))

    def _rows_upward(
        self, lines: Sequence[ChatLine], width: float
    ) -> Iterator[tuple[ChatLine, bool, float, str]]:
        canvas = self._widgets.canvas
        for line in reversed(lines):
            indent = canvas.text_width(line.sender.name, CHAT_SIZE, bold=True, width=width / 2) + 8
            first, *others = canvas.wrap(line.text, CHAT_SIZE, width, indent)
            for text in reversed(others):
                yield line, False, 0, text
            yield line, True, indent, first

    def _send(self, text: str) -> None:
        def sent(result: Result[ChatLine]) -> None:
            self._session.report(result)
            if not result and not self._field.text:
                self._field.insert(text)  # so that Enter tries again

        lobby = self._session.lobby
        if audience := lobby.room if self._in_room else lobby:
            self._field.clear()
            audience.say(text, sent, timeout=30)  # long enough to outlast a restart of the server
