"""Cutting off connections on a public server. The server's own list of them is all the state there is."""

import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable

import msgspec
from msgspec import Struct

from natsgame import Message, Subsystem
from natsgame.lobby import subjects
from natsgame.lobby.service.bans import Bans
from natsgame.lobby.service.presence import Presence
from natsgame.lobby.settings import LobbySettings

log = logging.getLogger("natsgame.lobby")

KICK = "$SYS.REQ.SERVER.{server}.KICK"
_LIST_CONNECTIONS = "$SYS.REQ.ACCOUNT.PING.CONNZ"
# More than one, because the server may not yet know that a player's last connection is dead.
_CONNECTIONS_PER_PLAYER = 3


class _Connection(Struct, gc=False):
    cid: int
    ip: str = ""
    authorized_user: str = ""
    in_msgs: int = 0


class _Server(Struct):
    id: str


class _Connections(Struct):
    connections: list[_Connection] | None = None


class _Report(Struct):
    server: _Server
    data: _Connections | None = None


class Patrol:
    """Each server of a cluster answers for its own clients."""

    def __init__(
        self,
        nats: Subsystem,
        limits: LobbySettings,
        bans: Bans,
        presence: Presence,
        on_flood: Callable[[str], None],
    ) -> None:
        self.reports = f"_INBOX.patrol-{secrets.token_hex(8)}"
        self._nats = nats
        self._limits = limits
        self._bans = bans
        self._presence = presence
        self._on_flood = on_flood
        # Twice what a player may send to the rest of the largest room. Only the server sees this traffic.
        self._most_per_second = 2 * limits.match_messages_per_second * limits.max_capacity
        self._last_round: dict[str, tuple[float, dict[int, int]]] = {}

    def inspect(self, player: str | None = None) -> None:
        """Look at one player's connections, or at everyone's."""
        query = msgspec.json.encode({"auth": True, "limit": 100_000, "user": player or ""})
        self._nats.publish(_LIST_CONNECTIONS, query, reply=f"{self.reports}.{player or 'all'}", hold=False)

    def on_report(self, message: Message) -> None:
        """Cut off those in a server's list who should not be there."""
        if not message.data:  # A bare status: no server answered.
            return
        report = message.json(_Report)
        listed = report.data.connections if report.data else None
        players = [each for each in listed or () if subjects.is_player_id(each.authorized_user)]
        _, seen_before = self._last_round.get(report.server.id, (0.0, {}))
        if message.subject.endswith(".all"):
            self._find_floods(report.server.id, players)
        seen: Counter[str] = Counter()
        for connection in sorted(players, key=lambda each: -each.cid):
            seen[connection.authorized_user] += 1
            if reason := self._objection(
                connection, seen[connection.authorized_user], connection.cid in seen_before
            ):
                log.warning(
                    "Cutting off player %s at %s: %s.", connection.authorized_user, connection.ip, reason
                )
                kick = KICK.format(server=report.server.id)
                # The answer does not matter: a connection that is still there is in the next list.
                self._nats.request(kick, msgspec.json.encode({"cid": connection.cid}), lambda _: None)

    def _find_floods(self, server: str, players: list[_Connection]) -> None:
        now = time.monotonic()
        if server in self._last_round:
            then, sent_by_then = self._last_round[server]
            most = self._most_per_second * max(now - then, self._limits.away_after)
            for connection in players:
                if connection.in_msgs - sent_by_then.get(connection.cid, 0) > most:
                    self._on_flood(connection.authorized_user)
        self._last_round[server] = now, {connection.cid: connection.in_msgs for connection in players}

    def _objection(self, connection: _Connection, newest_first: int, has_had_time: bool) -> str | None:
        player = connection.authorized_user
        if player in self._bans.banned or connection.ip in self._bans.banned:
            return "banned"
        if self._bans.is_paused(player):
            return "flooding"
        if newest_first > _CONNECTIONS_PER_PLAYER:
            return "too many connections"
        # Players are counted by their heartbeats, so a silent connection would escape max_players.
        if has_had_time and self._presence.silence(player) > self._limits.seat_kept:
            return "no heartbeat"
        return None
