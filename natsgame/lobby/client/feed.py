"""One channel of chat as a player sees it: every line once, in order."""

import logging
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime
from operator import attrgetter

from natsgame.lobby.protocol import NumberedLine, Page
from natsgame.lobby.records import ChatLine, Player

log = logging.getLogger("natsgame.lobby")

# Lines past this many are not lost: they are fetched in pages.
_MOST_EARLY = 5000


class ChatFeed:
    """Lines arrive singly as they are said, and in pages to fill a gap. History fires no event."""

    def __init__(
        self, keep: int, convert: Callable[[NumberedLine], ChatLine], on_line: Callable[[ChatLine], None]
    ) -> None:
        self.lines: deque[ChatLine] = deque(maxlen=keep)
        self.cursor: int | None = None
        self._convert = convert
        self._on_line = on_line
        self._has_history = False
        # Lines that have overtaken an earlier one, by the sequence that each waits for.
        self._early: dict[int, NumberedLine] = {}

    def receive(self, line: NumberedLine) -> bool:
        """Take a line as it is said. `False` means that lines before it are missing."""
        if not self._has_history:
            return False
        if line.previous > (self.cursor or 0):
            if len(self._early) < _MOST_EARLY:
                self._early[line.previous] = line
            return False
        self._add(line)
        self._release_early()
        return True

    def catch_up(self, page: Page) -> None:
        """Take the lines that follow the cursor."""
        self.cursor = self.cursor or 0
        end = page.lines[-1].sequence if page.lines else self.cursor
        # In a busy channel we may hold lines that the service has already let go.
        held = [self._early.pop(previous) for previous in list(self._early) if previous < end]
        for line in sorted(page.lines + held, key=attrgetter("sequence")):
            if self._has_history and line.previous > self.cursor:
                log.warning("Some chat was said too long ago to be caught up on.")
            self._add(line)
        self._release_early()
        self._has_history |= not page.more

    def rewind(self) -> None:
        """The server has lost its data, and counts lines from the start again."""
        self.cursor = 0 if self._has_history else None
        self._early.clear()

    def _release_early(self) -> None:
        while line := self._early.pop(self.cursor or 0, None):
            self._add(line)

    def _add(self, line: NumberedLine) -> None:
        if line.sequence > (self.cursor or 0):
            self.cursor = line.sequence
            self.lines.append(chat_line := self._convert(line))
            if self._has_history:
                self._on_line(chat_line)


def to_chat_line(line: NumberedLine, sender: Player | None = None) -> ChatLine:
    """A line as the game gets it. `sender` is the room's own `Player`, if they are still there."""
    kind, _, recipient = line.channel.partition(".")
    return ChatLine(
        sender=sender or Player(line.sender, line.name),
        text=line.text,
        sequence=line.sequence,
        timestamp=datetime.fromtimestamp(line.time, UTC),
        to=recipient if kind == "direct" else None,
    )
