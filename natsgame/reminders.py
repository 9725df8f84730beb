"""Says so when a step was forgotten, since nothing else would happen at all."""

import logging

from natsgame.core.connection import Connection
from natsgame.core.events import EventSource
from natsgame.core.message import Message
from natsgame.core.subjects import quoted
from natsgame.core.ticker import Ticker

log = logging.getLogger("natsgame.core")

_PATIENCE = 3.0
# Ticks at the start alone may be those of a wait(). A game that has a loop is free to pause it.
_LOOKS_THAT_PROVE_A_LOOP = 2
_LOOKS_FOR_A_CLOCK = 4

_NEVER_TICKED = (
    "The subsystem has not been ticked, so no handler or callback can run. Call attach() before "
    "pyglet.app.run(), or tick() each frame, or run() in a program without a window."
)
_NO_LONGER_TICKED = (
    "Handlers are waiting, but the ticks have stopped, and wait() ticks only until it returns. Call attach() "
    "before pyglet.app.run(), or tick() each frame, or run() in a program without a window."
)
_CLOCK_NOT_RUNNING = (
    "attach() was called, but its clock is not running, so no handler or callback can run. Call "
    "pyglet.app.run(); or, in a loop of your own, tick() each frame."
)
_NEVER_CONNECTED = "Messages or subscriptions are waiting, but connect() has not been called."


class Reminders:
    """Logs each reminder once at most. It looks from the I/O thread, and once more on closing."""

    def __init__(self, connection: Connection, ticker: Ticker) -> None:
        self._connection = connection
        self._ticker = ticker
        self._given: set[str] = set()
        self._looks = self._looks_with_ticks = 0
        with connection.runtime.lock:
            connection.runtime.pause(_PATIENCE, self._look_again)

    def check(self) -> None:
        """Give the reminders that are due."""
        connection = self._connection
        has_subscriptions = bool(connection.interests.mailboxes)
        if not connection.was_started and (has_subscriptions or connection.outbox.unsent):
            self._remind(_NEVER_CONNECTED)
        # A script that only sends something and exits needs no tick of its own.
        is_waiting = has_subscriptions if self._ticker.is_closing else connection.runtime.game.has_work
        if self._ticker.is_attached:
            # A game may take its time to load before its loop starts.
            has_run = self._ticker.has_ticked or self._looks_with_ticks >= _LOOKS_THAT_PROVE_A_LOOP
            ends_unticked = self._ticker.is_closing and is_waiting and not self._looks_with_ticks
            if not has_run and (self._looks == _LOOKS_FOR_A_CLOCK or ends_unticked):
                self._remind(_CLOCK_NOT_RUNNING)
        elif not self._ticker.has_ticked and is_waiting:
            if not self._looks_with_ticks:
                self._remind(_NEVER_TICKED)
            elif self._looks_with_ticks < _LOOKS_THAT_PROVE_A_LOOP and not self._ticker.is_closing:
                self._remind(_NO_LONGER_TICKED)

    def unheard(self, message: Message, source: EventSource) -> None:
        """`message` has reached the end of the line of `on_message` handlers, if there were any."""
        if "on_message" not in self._given and not any("on_message" in each for each in source._event_stack):
            self._given.add("on_message")
            log.warning(
                "A message on %s was ignored: give subscribe() a handler, or attach one to on_message.",
                quoted(message.subject),
            )

    def _look_again(self, _: object) -> None:
        self._looks += 1
        self.check()
        # It is cleared, so that it tells of the time since the last look.
        self._looks_with_ticks += self._ticker.has_ticked
        self._ticker.has_ticked = False
        if not self._connection.was_started or self._looks_with_ticks < _LOOKS_THAT_PROVE_A_LOOP:
            self._connection.runtime.pause(_PATIENCE, self._look_again)

    def _remind(self, reminder: str) -> None:
        if reminder not in self._given:
            self._given.add(reminder)
            log.warning("%s", reminder)
