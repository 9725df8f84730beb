"""The `[lobby]` table of the settings file."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from difflib import get_close_matches
from itertools import combinations
from typing import Any, Self

from natsgame import InvalidParameterError, Settings, parse_duration, parse_size
from natsgame.lobby import subjects

# The largest message that a public server lets a player or the service send.
MAX_PAYLOAD = 512 * 1024
MAX_REQUEST_BYTES = 64 * 1024
# A burst may use this many seconds' worth of a rate at once.
BURST_SECONDS = 5


@dataclass(frozen=True, kw_only=True)
class LobbySettings:
    """The lobby's limits and timings, in seconds, characters and bytes. The service's copy counts."""

    away_after: float = 4.0
    seat_kept: float = 30.0
    default_capacity: int = 4
    max_capacity: int = 16
    max_players: int = 5000
    max_rooms: int = 2000
    listed_rooms: int = 100
    name_length: int = 24
    room_name_length: int = 40
    line_length: int = 300
    property_size: int = 1024
    result_size: int = 4096
    chat_history: int = 100
    lines_per_second: float = 2.0
    requests_per_second: float = 20.0
    match_messages_per_second: float = 300.0
    logins_per_second: float = 20.0
    flood_pause: float = 60.0
    replicas: int = 1
    player_subjects: tuple[str, ...] = ()
    signing_key_file: str = ""

    @property
    def heartbeat(self) -> float:
        """The seconds between a player's heartbeats."""
        return min(1.0, self.away_after / 4)

    def lets_call(self, player: str, subject: str) -> bool:
        """Whether `subject` is one of `player_subjects` for this player."""
        own = (subjects.fill_in(pattern, player) for pattern in self.player_subjects)
        return any(subjects.overlap(pattern, subject) for pattern in own)

    @classmethod
    def read(cls, settings: Settings) -> Self:
        """Check the `[lobby]` table of `settings`. A mistake raises `InvalidParameterError`."""
        where = f"{settings.path}: [lobby]" if settings.path else "[lobby]"
        kinds = {field.name: field.type for field in fields(cls)}
        values = {}
        for key, value in settings.lobby.items():
            if key not in kinds:
                accepted = ", ".join(get_close_matches(key, kinds, n=1) or kinds)
                raise InvalidParameterError(f"{where} has no setting {key!r}. Did you mean {accepted}?")
            try:
                values[key] = _READERS.get(key, _count if kinds[key] is int else _rate)(value)
            except InvalidParameterError as error:
                raise InvalidParameterError(f"{where} {key}: {error.message}") from None
        values.setdefault("default_capacity", min(cls.default_capacity, values.get("max_capacity", math.inf)))
        lobby = cls(**values)
        if problem := lobby._problem():
            raise InvalidParameterError(f"{where} {problem}")
        return lobby

    def _problem(self) -> str | None:
        for key, most in _CEILINGS.items():
            if getattr(self, key) > most:
                return f"{key} can be at most {most:,}."
        if self.seat_kept < self.away_after:
            return "seat_kept cannot be shorter than away_after: both count from the last heartbeat."
        if self.default_capacity > self.max_capacity:
            return "default_capacity cannot be more than max_capacity."
        if self.max_capacity * self.property_size > MAX_PAYLOAD // 2:
            return "max_capacity times property_size can be at most 256KB: a room travels as one message."
        return None


def _count(value: object) -> int:
    if type(value) is not int or value < 1:
        raise InvalidParameterError(f"{value!r} is not a whole number above 0.")
    return value


def _rate(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise InvalidParameterError(f"{value!r} is not a number above 0.")
    return float(value)


def _duration(value: Any) -> float:
    return _rate(parse_duration(value))


def _size(value: Any) -> int:
    return _count(parse_size(value))


def _player_subjects(value: object) -> tuple[str, ...]:
    patterns = tuple(value) if isinstance(value, list | tuple) else (value,)
    for pattern in patterns:
        if not isinstance(pattern, str) or not _PLAYER_SUBJECT.fullmatch(pattern):
            raise InvalidParameterError(
                f'{pattern!r} is not like "save.{{player}}" or "shop.{{player}}.*". Begin with a word of '
                'your own, other than "lobby", and make {player} one whole token.'
            )
    for first, second in combinations(patterns, 2):
        if subjects.overlap(subjects.fill_in(first, "*"), subjects.fill_in(second, "*")):
            raise InvalidParameterError(
                f"{first!r} and {second!r} can match the same subject, so its sender would be in doubt."
            )
    return patterns


_MORE_TOKENS = r"(\.([-\w]+|\*))*"
_PLAYER_SUBJECT = re.compile(
    rf"(?!lobby\.)[a-zA-Z0-9][-\w]*{_MORE_TOKENS}\.\{{player\}}{_MORE_TOKENS}(\.>)?", re.ASCII
)
_READERS: dict[str, Callable[[Any], Any]] = {
    "away_after": _duration,
    "seat_kept": _duration,
    "flood_pause": _duration,
    "property_size": _size,
    "result_size": _size,
    "player_subjects": _player_subjects,
    "signing_key_file": str,
}
# Together these keep every request and answer within its size.
_CEILINGS = {
    "max_capacity": 64,
    "name_length": 100,
    "room_name_length": 200,
    "line_length": 4000,
    "property_size": 32 * 1024,
    "result_size": 32 * 1024,
    "chat_history": 1000,
    "replicas": 5,
}
