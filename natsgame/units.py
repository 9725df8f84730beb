"""Durations and sizes, as code passes them and as people type them."""

import re
from datetime import timedelta
from decimal import Decimal
from typing import TypeAlias

from natsgame.core.subjects import quoted
from natsgame.errors import InvalidParameterError

Duration: TypeAlias = float | timedelta
"""Seconds, as an int or a float, or a timedelta."""

_SECONDS_IN = {
    spelling: Decimal(length)
    for length, spellings in {
        "1e-9": "ns",
        "1e-6": "us \N{GREEK SMALL LETTER MU}s",
        "1e-3": "ms msec millisecond milliseconds",
        "1": "s sec secs second seconds",
        "60": "m min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
        "604800": "w week weeks",
        "31536000": "y year years",
    }.items()
    for spelling in spellings.split()
}
_BYTES_IN = dict.fromkeys(["", "b", "byte", "bytes"], 1) | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmgt", 1) for suffix in ("", "b", "i", "ib")
}

_NUMBER = r"(?:[0-9]+(?:_[0-9]+)*(?:\.[0-9]+)?|\.[0-9]+)"
_AMOUNT = re.compile(rf"({_NUMBER})\s*([^\W\d_]*)\s*")
_AMOUNTS = re.compile(rf"(?:{_NUMBER}\s*[^\W\d_]+\s*)+|{_NUMBER}")
_LONGEST_TEXT = 100


def seconds(value: object, what: str) -> float:
    """A `Duration` as float seconds. Anything else raises `InvalidParameterError`, naming `what`."""
    number = value.total_seconds() if isinstance(value, timedelta) else value
    if isinstance(number, int | float) and not isinstance(number, bool) and number >= 0:
        try:
            return float(number)
        except OverflowError:
            raise InvalidParameterError(f"{what} is too large to be a number of seconds.") from None
    raise InvalidParameterError(f"{what} must be seconds (0 or more) or a timedelta, not {quoted(value)}.")


def parse_duration(value: Duration | str, what: str = "A duration") -> float:
    """Seconds from text such as "250ms", "2s" or "1d 12h", from a plain number, or from a timedelta.

    The units are ns, us, ms, s, m, h, d, w and y (365 days), or their English names.
    """
    if isinstance(value, str):
        text = value.strip().casefold()
        if len(text) <= _LONGEST_TEXT and _AMOUNTS.fullmatch(text):
            if re.fullmatch(rf"{_NUMBER}\s*M", value.strip()):
                raise InvalidParameterError(
                    f'{what} is {quoted(value)}, which could mean minutes or months. Write "m" or "d".'
                )
            parts = [(Decimal(number), unit or "s") for number, unit in _AMOUNT.findall(text)]
            if all(unit in _SECONDS_IN for _, unit in parts):
                return float(sum(number * _SECONDS_IN[unit] for number, unit in parts))
        raise InvalidParameterError(
            f'{what} must be seconds or text such as "250ms", "1.5s", "10m" or "1d 12h", not {quoted(value)}.'
        )
    return seconds(value, what)


def parse_size(value: int | str, what: str = "A size") -> int:
    """Bytes from text such as "512KB", "64 MiB" or "1.5GB", or from a plain number. A KB is 1,024 bytes."""
    if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        return value
    if isinstance(value, str) and len(value) <= _LONGEST_TEXT:
        found = _AMOUNT.fullmatch(value.strip().casefold())
        if found and found[2] in _BYTES_IN:
            size = Decimal(found[1]) * _BYTES_IN[found[2]]
            # Part of a byte is a slip, and must not round down to 0, which means no limit.
            if size == int(size) or (size > 1 and _BYTES_IN[found[2]] > 1):
                return int(size)
    raise InvalidParameterError(
        f'{what} must be a whole number of bytes or text such as "512KB" or "1.5GB", not {quoted(value)}.'
    )


def format_duration(length: float) -> str:
    """`length` seconds in the largest unit that divides it, as `parse_duration` reads it."""
    exact = Decimal(repr(length))
    unit = next((u for u in ("d", "h", "m") if exact and exact % _SECONDS_IN[u] == 0), "s")
    return f"{(exact / _SECONDS_IN[unit]).normalize():f}{unit}"


def format_size(size: int) -> str:
    """`size` bytes in the largest unit that divides it, as `parse_size` reads it."""
    unit = next((u for u in ("tb", "gb", "mb", "kb") if size and size % _BYTES_IN[u] == 0), "b")
    return f"{size // _BYTES_IN[unit]}{unit.upper()}"
