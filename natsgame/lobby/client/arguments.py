"""Checks of what the game passes in. A wrong type is a mistake in the code, and raises at once."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

from natsgame import InvalidParameterError, encode_payload
from natsgame.lobby import protocol, subjects
from natsgame.lobby.records import Player
from natsgame.lobby.settings import MAX_REQUEST_BYTES
from natsgame.lobby.state import Properties
from natsgame.lobby.text import clean_text

T = TypeVar("T")


def typed(value: object, kind: type[T], what: str) -> T:
    """`value`, which must be a `kind`."""
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise InvalidParameterError(f"{what} must be of type {kind.__name__}, not {type(value).__name__}.")
    # In an f-string, a member of `class Channel(str, Enum)` would give its name.
    return cast(T, str.__str__(value)) if isinstance(value, str) else value


def text(value: object, what: str) -> str:
    """Something that a player typed, ready to send. What is far too long stays so, and is refused."""
    typed_text = typed(value, str, what)
    return "?" * MAX_REQUEST_BYTES if len(typed_text) > MAX_REQUEST_BYTES else clean_text(typed_text)


def player_id(value: object) -> str:
    """The id in a `Player`, or an id."""
    found = value.id if isinstance(value, Player) else typed(value, str, "A player's id")
    if not subjects.is_player_id(found):
        raise InvalidParameterError(f"{found[:40]!r} is not a player's id. Pass player.id, not their name.")
    return found


def capacity(value: object) -> int | None:
    """A room's capacity, or `None` for the lobby's default."""
    if value is not None and not 1 <= typed(value, int, "capacity") < 2**31:
        raise InvalidParameterError(f"capacity must be a number of players, 1 or more, not {value}.")
    return value  # type: ignore[return-value]


def data(value: object, what: str) -> Any:
    """A plain copy of `value`, which the game is then free to change."""
    try:
        copy = protocol.decode(encode_payload([value]), list)
    except InvalidParameterError as error:
        why = error.message.partition(": ")[2]
        raise InvalidParameterError(f"{what} cannot be sent as MessagePack: {why}") from None
    if copy is None:
        raise InvalidParameterError(f"{what} cannot be sent as MessagePack. Use text for the keys of a dict.")
    return copy[0]


def properties(value: object) -> Properties:
    """A plain copy of some properties, where `None` is none."""
    if value is None:
        return {}
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise InvalidParameterError('properties must be a dict with text for keys, such as {"mode": "duel"}.')
    copy: Properties = data(dict(value), "properties")
    return copy
