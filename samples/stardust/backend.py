"""The game's own server side: a leaderboard.

The lobby service announces each result, a stream keeps it, and a durable consumer adds it to a bucket. Run
any number of these:

    python -m samples.stardust.backend

Only one stream can capture RESULTS_SUBJECT, and that is left for your game, which then also gets the
matches that end while no backend runs. Stardust copies its own results to a subject of its own.
"""

import contextlib
import heapq
from dataclasses import dataclass
from functools import partial

from natsgame import Entry, Message, NatsError, StreamMessage, Subsystem
from natsgame.lobby import RESULTS_SUBJECT, MatchResult, load_settings

from .client import GAME
from .match import read_result

TOP = 8


@dataclass
class Standing:
    """One player's totals, as of the result at stream position `sequence`."""

    player_id: str
    name: str = ""
    wins: int = 0
    points: int = 0
    matches: int = 0
    sequence: int = 0


class Backend:
    """Counts results, and answers `stardust.top.<player>` with the best players."""

    def __init__(self, nats: Subsystem) -> None:
        self._bucket = nats.jetstream.kv.bucket("STARDUST_LEADERBOARD")
        self._publisher = nats.jetstream.publisher
        self._top: list[Standing] | None = None
        self.standings = self._bucket.view(on_change=self._forget_top)
        nats.jetstream.consumers.consume("STARDUST_RESULTS", "leaderboard", self._count)
        nats.subscribe(RESULTS_SUBJECT, self._keep)
        nats.subscribe("stardust.top.*", self._answer, queue="backends")

    def top(self) -> list[Standing]:
        """The players with the most wins, and then the most points."""
        if self._top is None:
            standings = (entry.unpack(Standing) for entry in self.standings.values())
            self._top = heapq.nlargest(TOP, standings, key=lambda standing: (standing.wins, standing.points))
        return self._top

    def _forget_top(self, changed: Entry) -> None:
        self._top = None

    def _answer(self, request: Message) -> None:
        request.respond(self.top())

    def _keep(self, message: Message) -> None:
        match = message.unpack(MatchResult)
        if GAME.items() <= match.properties.items():
            # Every backend does this, and by the id the stream keeps one copy.
            self._publisher.publish("stardust.results", message.data, msg_id=match.id)

    async def _count(self, message: StreamMessage) -> None:
        try:
            match = message.unpack(MatchResult)
        except NatsError:
            message.term()  # or it would come back for ever, and hold up the results behind it
            raise
        # The service vouches for who played, and the host only for the points.
        if world := read_result(match.result):
            for player_id in match.players.keys() & world.pilots.keys():
                won, points = player_id in world.winners(), world.pilots[player_id].points
                gain = Standing(player_id, match.players[player_id], int(won), points, 1, message.sequence)
                await self._bucket.modify(player_id, partial(_add, gain))
        message.ack()


def _add(gain: Standing, entry: Entry | None) -> Standing:
    if entry is None:
        return gain
    before = entry.unpack(Standing)
    # A backend that dies before `ack` gets the result again. Totals and sequence are written as one, so the
    # sequence tells whether this player has had it.
    if before.sequence >= gain.sequence:
        return before
    wins, points, matches = before.wins + gain.wins, before.points + gain.points, before.matches + 1
    return Standing(gain.player_id, gain.name, wins, points, matches, gain.sequence)


if __name__ == "__main__":
    with Subsystem(load_settings("backend")) as nats, contextlib.suppress(KeyboardInterrupt):
        nats.connect()
        Backend(nats)
        nats.run()
