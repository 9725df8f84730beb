"""Who is kept out: for good by the operator, or for a while after a flood."""

import ipaddress
import time

from natsgame import Entry, InvalidParameterError, escape_token, unescape_token
from natsgame.lobby import subjects


def ban_key(who: str) -> str:
    """The key that bans a player's id or an IP address."""
    try:
        return f"ban.{who if subjects.is_player_id(who) else escape_token(str(ipaddress.ip_address(who)))}"
    except (ValueError, TypeError):
        raise InvalidParameterError(
            f"{who!r} is neither a player's id nor an IP address. `natsgame lobby --players` lists the ids."
        ) from None


def banned_by(key: str) -> str:
    """Whom a key bans."""
    return unescape_token(key.removeprefix("ban."))


class Bans:
    """The stored bans, which all services share, and this service's own pauses."""

    def __init__(self) -> None:
        self.banned: set[str] = set()
        self._paused_until: dict[str, float] = {}

    def follow(self, entry: Entry) -> None:
        """Take the next change to the stored bans."""
        if entry.deleted:
            self.banned.discard(banned_by(entry.key))
        else:
            self.banned.add(banned_by(entry.key))

    def pause(self, player: str, seconds: float) -> None:
        """Keep a player out for a while."""
        now = time.monotonic()
        self._paused_until = {other: until for other, until in self._paused_until.items() if until > now}
        self._paused_until[player] = now + seconds

    def is_paused(self, player: str) -> bool:
        """Whether a player is being kept out for a while."""
        return player in self._paused_until and self._paused_until[player] > time.monotonic()
