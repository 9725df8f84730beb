"""What a person's window and a bot have in common."""

import pyglet

from natsgame import Subsystem
from natsgame.lobby import LobbyClient, Phase, Room

from . import rules
from .match import Match
from .rules import Point

# Marks our rooms and results on a lobby that other games use too.
GAME = {"game": "stardust"}


class Client:
    """A player: their connection, their lobby, and the match that they are in."""

    def __init__(self, nats: Subsystem, name: str, profile: str = "default") -> None:
        self.nats = nats
        self.lobby = LobbyClient(nats, name=name, profile=profile)
        self.match: Match | None = None

    async def quick_match(self) -> Room:
        """Take a seat in an open room, or in a new one if there is none."""
        return await self.lobby.quick_match(properties=GAME, capacity=rules.SEATS)

    async def create_room(self, name: str, *, private: bool = False) -> Room:
        """Open a room, as its host."""
        return await self.lobby.create_room(name, capacity=rules.SEATS, private=private, properties=GAME)

    def update(self, dt: float, thrust: Point) -> None:
        """Play `dt` seconds of the room's match, if it has one.

        This follows the room's state and not its events, so it also resumes a match after a restart.
        """
        room = self.lobby.room
        if room and room.phase is not Phase.PLAYING:
            room = None
        if self.match and (room is not self.match.room or self.match.room.match != self.match.number):
            self.match.close()
            self.match = None
        if room:
            self.match = self.match or Match(room)
            self.match.update(dt, thrust, online=self.nats.is_connected)

    def close(self) -> None:
        """Give up the seat and disconnect. This blocks for a moment, so it is for quitting."""
        if self.lobby.room and self.nats.is_connected:
            leaving = self.lobby.room.leave(lambda result: None)
            # In the demo the lobby service runs on this clock too, and could not answer without it.
            self.nats.run(lambda: leaving.done, 1, clock=pyglet.clock.get_default())
        self.lobby.close()
        self.nats.close()
