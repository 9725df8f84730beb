"""One player's side of a match.

Each player flies their own ship and tells the others where it is. The host alone decides who got a star and
what time it is. Both kinds of message are complete, so a lost one is made good by the next.
"""

from dataclasses import replace

import msgspec

from natsgame import Message, Operation
from natsgame.lobby import Player, Room

from . import rules
from .rules import Point, RemoteShip, Ship, World

SEND_EVERY = 1 / 20
# With no word from the host for this long, the match is shown as paused.
PATIENCE = 1.0
# After the clock runs out: time to let go of WASD, which on the next screen would type into the chat.
FINAL_WHISTLE = 1.2


def match_seconds(room: Room) -> float:
    """The length of the room's matches. Any member can set the property, to anything."""
    seconds = room.properties.get("seconds")
    return seconds if isinstance(seconds, int | float) and 1 <= seconds <= 600 else rules.MATCH_SECONDS


def read_result(result: object) -> World | None:
    """The final world that a host gave to `finish`, or `None` if they gave something else."""
    try:
        return msgspec.convert(result, World)
    except msgspec.ValidationError:
        return None


class Match:
    """The match that `room` is playing. Call `update` every frame, and `close` when it is over."""

    def __init__(self, room: Room) -> None:
        self.room = room
        self.number = room.match
        self.world: World | None = None
        self.ship = Ship.at_start(0)
        self.others: dict[str, RemoteShip] = {}
        self.is_paused = True
        self._since_sent = self._since_host = self._since_end = 0.0
        self._finishing: Operation[None] | None = None
        self._handles = [
            room.receive("ship", self._on_ship, latest_only=True),
            room.receive("world", self._on_world, latest_only=True),
        ]

    def close(self) -> None:
        """Stop listening."""
        for handle in self._handles:
            handle.cancel()

    def update(self, dt: float, thrust: Point, *, online: bool) -> None:
        """Play `dt` seconds. Nothing moves while we or the host are offline, so nobody gains by an outage."""
        room = self.room
        if self.world is None and room.is_host:
            self._enter(World.new({player.id: player.name for player in room.players}, match_seconds(room)))
        self._since_host = 0 if room.is_host else self._since_host + dt
        self.is_paused = self.world is None or not online or self._since_host > PATIENCE
        if self.world is None or self.is_paused:
            return

        start = self.ship.position
        if self.world.is_running:
            self.ship.fly(thrust, dt)
        else:
            self.ship.vx = self.ship.vy = 0.0
        for other in self.others.values():
            other.glide(dt)
        # Everyone runs the clock, so that it moves smoothly between the host's messages.
        self.world.pass_time(dt)
        if self.world.seconds_left == 0:
            self._since_end += dt
        if room.is_host:
            self.world.collect(room.me.id, start, self.ship.position)
            if self._since_end > FINAL_WHISTLE:
                self._finish(self.world)

        self._since_sent += dt
        if self._since_sent >= SEND_EVERY:
            self._since_sent %= SEND_EVERY
            room.send("ship", self.ship)
            if room.is_host:
                room.send("world", self.world)

    def _finish(self, world: World) -> None:
        # A failed attempt is not shown: the room is still playing, so the next frame tries again.
        if self._finishing is None or (self._finishing.done and not self._finishing.result):
            self._finishing = self.room.finish(replace(world, stars=[]), lambda result: None)

    def _enter(self, world: World) -> None:
        if self.world is None or self.world.id != world.id:
            ships = {player_id: Ship.at_start(pilot.seat) for player_id, pilot in world.pilots.items()}
            self.ship = ships.pop(self.room.me.id, self.ship)
            self.others = {player_id: RemoteShip(ship) for player_id, ship in ships.items()}
        self.world = world

    def _on_world(self, sender: Player, message: Message) -> None:
        if sender.id == self.room.host.id:
            self._enter(message.unpack(World))
            self._since_host = 0

    def _on_ship(self, sender: Player, message: Message) -> None:
        if self.world and (other := self.others.get(sender.id)):
            ship = message.unpack(Ship)
            if self.room.is_host:
                self.world.collect(sender.id, other.reported.position, ship.position)
            other.report(ship)
