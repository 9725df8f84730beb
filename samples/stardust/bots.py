"""Players with no window. They use the same client as people do, each on a connection of its own."""

import contextlib
import math
import random
from collections.abc import Awaitable, Callable

import pyglet

from natsgame import NatsError, Settings, Subsystem
from natsgame.lobby import Phase, Player, Room

from .client import Client
from .match import read_result
from .rules import Point, Star

NAMES = ("Nova", "Orion", "Vega", "Lyra", "Rigel", "Mira", "Atlas", "Sirius")
GREETINGS = ("Hi {}! Press Ready and we're off.", "Welcome aboard, {}. The big stars are worth three.")
AFTER_WINNING = ("Good game! Again?", "The stars were on my side.")
AFTER_LOSING = ("Well flown!", "Good game. Next one's mine.", "I want a rematch.")

FindRoom = Callable[["Bot"], Awaitable[object]]


def is_bot(player: Player) -> bool:
    """Whether the player says that it is a bot."""
    return player.properties.get("bot") is True


def has_a_person(room: Room) -> bool:
    """Whether someone other than bots is in the room."""
    return any(not is_bot(player) and not player.away for player in room.players)


class Bot(Client):
    """Takes a seat with `find_room`, is always ready, and chases stars. It runs on pyglet's clock.

    As host, it starts a match when all are ready and `wants_match(room)`.
    """

    def __init__(
        self,
        settings: Settings,
        name: str,
        find_room: FindRoom,
        wants_match: Callable[[Room], bool] = has_a_person,
    ) -> None:
        super().__init__(Subsystem(settings), name, profile=f"bot-{name.lower()}")
        self.last_error: NatsError | None = None
        self._find_room = find_room
        self._wants_match = wants_match
        self._pace = random.uniform(0.45, 0.6)  # of top speed, so that a newcomer can win
        self._target: Star | None = None
        self._greeted: set[str] = set()
        self._living = self.nats.spawn(self._live())
        pyglet.clock.schedule_interval(self._step, 1 / 30)

    def dismiss(self) -> None:
        """Leave, and disconnect afterwards. Unlike `close`, this does not hold up the frame."""
        self._living.cancel()
        if self.lobby.room:
            self.lobby.room.leave(lambda result: self.nats.close())
        else:
            self.nats.close()

    def close(self) -> None:
        """Leave now."""
        self._living.cancel()
        super().close()

    def _step(self, dt: float) -> None:
        if self.nats.is_closed:
            pyglet.clock.unschedule(self._step)
        else:
            self.update(dt, self._steer())
            self.nats.tick()

    def _steer(self) -> Point:
        if not (self.match and self.match.world and self.match.world.stars):
            return 0, 0
        ship, stars = self.match.ship, self.match.world.stars
        if self._target is None or self._target not in stars:
            by_distance = sorted(stars, key=lambda star: math.dist(ship.position, (star.x, star.y)))
            self._target = random.choice(by_distance[:2])
        x, y = self._target.x - ship.x, self._target.y - ship.y
        scale = self._pace / (math.hypot(x, y) or 1)
        return x * scale, y * scale

    async def _live(self) -> None:
        room = None
        while True:
            try:
                if room is None or room.phase is Phase.CLOSED:
                    room = await self._sit_down()
                elif room.phase is Phase.WAITING:
                    await self._wait_in(room)
            except NatsError as error:
                # The server is away, or the room changed under us. Look again in a moment.
                self.last_error = error
                await self.nats.sleep(1)
            await self.nats.sleep(0.2)

    async def _sit_down(self) -> Room | None:
        await self.lobby.connect()
        if self.lobby.room:
            await self.lobby.room.leave()  # a seat kept from a run that was killed
        await self._find_room(self)
        if room := self.lobby.room:
            await room.set_player_properties({"bot": True})
            room.push_handlers(on_finished=self._comment)
        return room

    async def _wait_in(self, room: Room) -> None:
        if not room.me.ready:
            await room.set_ready(True)
        elif room.is_host and all(player.ready for player in room.players) and self._wants_match(room):
            await room.start()
        elif next(filter(is_bot, room.players), None) == room.me:
            # One bot speaks for all. A bot that has only just sat down is known by its name alone.
            for player in room.players:
                if player.id not in self._greeted and not is_bot(player) and player.name not in NAMES:
                    self._greeted.add(player.id)
                    await room.say(random.choice(GREETINGS).format(player.name))

    async def _comment(self, result: object) -> None:
        if (world := read_result(result)) and self.lobby.room:
            lines = AFTER_WINNING if self.lobby.player.id in world.winners() else AFTER_LOSING
            with contextlib.suppress(NatsError):
                await self.lobby.room.say(random.choice(lines))
