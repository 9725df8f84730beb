"""A person's visit: all that the screens show, and what their buttons do. There is no drawing in here."""

import time
from collections.abc import Coroutine
from typing import Any

from natsgame import Message, NatsError, Operation, Result, Subsystem
from natsgame.lobby import LeaveReason, LobbyError, Refusal, Room, RoomListing

from . import bots
from .backend import Standing
from .bots import Bot
from .client import GAME, Client
from .match import read_result
from .rules import Point, World

NOTICE_SECONDS = 6
GOODBYES = {
    LeaveReason.KICKED: "The host removed you from the room.",
    LeaveReason.TIMED_OUT: "You were away for too long, and lost your seat.",
    LeaveReason.BANNED: "You are banned from this server.",
}


class Session(Client):
    """A client with a person behind it."""

    def __init__(self, nats: Subsystem, name: str) -> None:
        super().__init__(nats, name or "Pilot")
        self.suggested_name = name
        self.has_entered = False
        self.result: World | None = None
        self.leaderboard: list[Standing] | None = None
        self.awaited_room: str | None = None
        self._room: Room | None = None
        self._bots: list[Bot] = []
        self._used_names: set[str] = set()
        self._notice = ("", 0.0)
        self._entering: Operation[None] | None = None
        self._asking: Operation[Message] | None = None
        self._ask_at = 0.0
        self.lobby.filter_rooms(properties=GAME)
        self.lobby.push_handlers(on_refused=lambda error: self.notify(error.message))

    @property
    def notice(self) -> str:
        """What went wrong in the last few seconds, if anything did."""
        text, until = self._notice
        return text if time.monotonic() < until else ""

    @property
    def is_entering(self) -> bool:
        """Whether `enter` is still trying."""
        return self._entering is not None and not self._entering.done

    def notify(self, text: str) -> None:
        """Tell the player something."""
        self._notice = text, time.monotonic() + NOTICE_SECONDS

    def report(self, result: Result[Any]) -> None:
        """The callback for what the player does: a refusal is shown to them."""
        if result.error:
            self.notify(result.error.message)

    def do(self, steps: Coroutine[Any, Any, object]) -> None:
        """Run a coroutine on the player's behalf."""
        self.nats.spawn(steps, self.report)

    def enter(self, name: str) -> None:
        """Go into the lobby under `name`, waiting for the server as long as it takes."""
        if not self.is_entering:
            self.lobby.name = name
            self._entering = self.nats.spawn(self._enter(), self.report)

    def join(self, listing: RoomListing) -> None:
        """Take a seat in a listed room: now, or as soon as it has one."""
        self.awaited_room = None if self.awaited_room == listing.id else listing.id

    def add_bot(self, room: Room) -> None:
        """Bring a bot into the room. It stays for as long as we do."""
        # A name is never used twice in a room: it is also the bot's identity, which may have been kicked.
        self._used_names |= {player.name for player in room.players}
        name = next((name for name in bots.NAMES if name not in self._used_names), None)
        if name is None:
            self.notify("There are no more bots for this room.")
        else:
            self._used_names.add(name)
            self._bots.append(Bot(self.nats.settings, name, lambda bot: bot.lobby.join(room.code)))

    def refresh_leaderboard(self) -> None:
        """Ask the backend again, if it is time to. Call it in every frame that shows the answer."""
        if time.monotonic() > self._ask_at and (self._asking is None or self._asking.done):
            self._ask_at = time.monotonic() + 2
            self._asking = self.lobby.request("stardust.top.{player}", b"", self._on_leaderboard)

    def update(self, dt: float, thrust: Point) -> None:
        """Keep up with the lobby, and play `dt` seconds of the match."""
        super().update(dt, thrust)
        if self.lobby.room is not self._room:
            self._change_room(self.lobby.room)
        if self.match:
            self.result = None
        if self.awaited_room:
            self._join_awaited_room()
        for bot in list(self._bots):
            if bot.last_error and not bot.lobby.room:
                self.notify(f"{bot.lobby.name} has no seat here.")
                self._dismiss(bot)

    def close(self) -> None:
        """Leave, and take our bots along."""
        for bot in self._bots:
            bot.close()
        super().close()

    async def _enter(self) -> None:
        while not self.has_entered:
            try:
                await self.lobby.connect()
                self.has_entered = True
                self.notify("")
            except NatsError as error:
                if isinstance(error, LobbyError) and error.refusal is not Refusal.UNAVAILABLE:
                    raise
                self.notify(error.message)
                await self.nats.sleep(0.5)

    def _join_awaited_room(self) -> None:
        listing = next((room for room in self.lobby.rooms if room.id == self.awaited_room), None)
        if listing is None or listing.joinable:
            self.awaited_room = None
            if listing:
                self.lobby.join(listing.id, self.report)

    def _change_room(self, room: Room | None) -> None:
        self._room, self.result, self.awaited_room = room, None, None
        self._used_names.clear()
        for bot in list(self._bots):
            self._dismiss(bot)
        if room:
            room.push_handlers(on_finished=self._on_finished, on_closed=self._on_closed)

    def _dismiss(self, bot: Bot) -> None:
        self._bots.remove(bot)
        bot.dismiss()

    def _on_finished(self, result: object) -> None:
        self.result = read_result(result)
        self._ask_at = time.monotonic() + 0.3  # by then the backend has usually counted it

    def _on_closed(self, reason: LeaveReason) -> None:
        self.notify(GOODBYES.get(reason, ""))

    def _on_leaderboard(self, reply: Result[Message]) -> None:
        # The game is playable without a backend, so this failure gets no notice.
        if reply:
            self.leaderboard = reply.value.unpack(list[Standing])
