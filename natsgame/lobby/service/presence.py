"""Who has been heard from, and how long ago. It does no I/O, and its clock only runs forward."""

import time
from collections.abc import Callable

from natsgame.lobby.settings import LobbySettings


class Presence:
    """Silence counts only while the service could have heard: it listens for its own pulse to know."""

    def __init__(self, limits: LobbySettings, clock: Callable[[], float] = time.monotonic) -> None:
        self._limits = limits
        self._clock = clock
        self._heard: dict[str, float] = {}
        self._online: set[str] = set()
        self._listening_since = self._now = clock()

    @property
    def has_space(self) -> bool:
        """Whether fewer than `max_players` are online."""
        return len(self._online) < self._limits.max_players

    def hear(self, player: str) -> None:
        """Note a sign of life."""
        self._heard[player] = self._clock()
        self._online.add(player)

    def is_online(self, player: str) -> bool:
        """Whether the player was heard within `away_after`."""
        return player in self._online

    def silence(self, player: str) -> float:
        """For how many seconds, up to the last pulse, the player could have been heard and was not."""
        return self._now - max(self._heard.get(player, 0.0), self._listening_since)

    def pulse(self) -> None:
        """The service has heard itself, and so every heartbeat that reached the server before."""
        before, now = self._now, self._clock()
        self._now = now
        if now - before > self._limits.away_after / 2:
            self._listening_since = now
        elif now - self._listening_since > self._limits.away_after:
            away_since, gone_since = now - self._limits.away_after, now - self._limits.seat_kept
            for player in [player for player, heard in self._heard.items() if heard < away_since]:
                self._online.discard(player)
                if self._heard[player] < gone_since:
                    del self._heard[player]
