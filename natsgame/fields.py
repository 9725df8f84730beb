"""Frozen records whose fields check and tidy what they are given: the configs and the settings.

A rule is a function of the given value and the field's name. It returns the value to keep, or raises
`InvalidParameterError`. Code and files go through the same rules.
"""

import dataclasses
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeAlias, TypeVar

from natsgame.core.subjects import check_subject, plain, quoted
from natsgame.errors import InvalidParameterError
from natsgame.units import format_duration, format_size, parse_duration, parse_size

Given = TypeVar("Given")
_Item = TypeVar("_Item")
Kept = TypeVar("Kept")
Rule: TypeAlias = Callable[[Any, str], Kept]

REQUIRED: Any = object()
# The server counts in 64 bits, and adds durations to the present time in nanoseconds.
LARGEST_NUMBER = 2**63 - 1
LONGEST_DURATION = 100 * 365 * 86400.0


class Field(Generic[Given, Kept]):
    """A dataclass field that takes a `Given` and reads back as a `Kept`. None stands for the default.

    `show` gives a value's text in the record's `repr`.
    """

    def __init__(self, rule: Rule[Kept], default: Any = None, *, show: Callable[[Any], str] = repr) -> None:
        self.rule = rule
        self.default = default
        self.show = show

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, record: object, value: Given) -> None:
        if value is not None and value is not self:
            vars(record)[self.name] = self.rule(value, self.name)
        elif self.default is REQUIRED:
            raise InvalidParameterError(f"A {type(record).__name__} needs a {self.name}.")
        else:
            vars(record)[self.name] = self.default

    if TYPE_CHECKING:
        # With no __get__ at run time, a read is a plain attribute's, straight from the instance.
        def __get__(self, record: object, owner: type) -> Kept: ...

    def __repr__(self) -> str:
        return "<required>" if self.default is REQUIRED else repr(self.default)


class Record:
    """The base of a frozen dataclass made of `Field`s."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    @classmethod
    def _fields(cls) -> list[Field[Any, Any]]:
        return [field.default for field in dataclasses.fields(cls) if isinstance(field.default, Field)]

    def replace(self, **changes: Any) -> Self:
        """A copy with the given fields changed, checked like a new one."""
        check_keys(changes, self.__dataclass_fields__)
        return dataclasses.replace(self, **changes)

    def __repr__(self) -> str:
        values = [(field, getattr(self, field.name)) for field in self._fields()]
        shown = [f"{field.name}={field.show(value)}" for field, value in values if value != field.default]
        return f"{type(self).__name__}({', '.join(shown)})"


AnyRecord = TypeVar("AnyRecord", bound=Record)


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of the message of an `InvalidParameterError` raised inside."""
    try:
        yield
    except InvalidParameterError as error:
        raise InvalidParameterError(f"{place}: {error.message}", details=error.details) from None


def wrong_type(value: object, what: str, accepted: str) -> InvalidParameterError:
    """The error for a value of the wrong type. It names only the type, as the value may be a secret."""
    return InvalidParameterError(f"{what} must be {accepted}, not {type(value).__name__}.")


def check_keys(given: Iterable[object], accepted: Collection[str]) -> None:
    """Refuse the first of `given` that is not `accepted`, suggesting what was probably meant."""
    for key in given:
        if key not in accepted:
            import difflib  # Slow to import, and only needed here.

            close = difflib.get_close_matches(str(key).lower(), accepted, n=1)
            hint = f"Did you mean {close[0]}? " if close else ""
            raise InvalidParameterError(
                f"There is no key {quoted(key)}. {hint}The keys are {', '.join(accepted)}."
            )


def record(kind: type[AnyRecord], value: object, what: str) -> AnyRecord:
    """`value` if it is a `kind`, or one made from a table of its fields."""
    if isinstance(value, kind):
        return value
    if not isinstance(value, Mapping):
        raise wrong_type(value, what, f"a table or a {kind.__name__}")
    with located(what):
        check_keys(value, kind.__dataclass_fields__)
        return kind(**value)


def items(value: object, what: str) -> list[Any]:
    """The items of a list. A single value, such as one string or one table, is a list of one."""
    if isinstance(value, bytes | bytearray):
        raise wrong_type(value, what, "a list")
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def flag(value: object, what: str) -> bool:
    """The rule for true or false."""
    if not isinstance(value, bool):
        raise InvalidParameterError(f"{what} must be true or false (without quotes), not {quoted(value)}.")
    return value


def text(value: object, what: str) -> str:
    """The rule for any text that can be sent."""
    if not isinstance(value, str):
        raise wrong_type(value, what, "text in quotes")
    if value.encode(errors="replace").decode() != value:
        raise InvalidParameterError(f"{what} holds a character that cannot be sent as UTF-8.")
    return plain(value)


def file(value: object, what: str) -> Path | None:
    """The rule for the path of a file, which need not exist yet. Empty text is no file."""
    if not isinstance(value, str | os.PathLike):
        raise wrong_type(value, what, "the path of a file")
    path = os.fsdecode(value)
    # What is not a path may be the key itself, so it is not shown.
    if any(character < " " for character in path):
        raise InvalidParameterError(
            f"{what} must be the path of a file, but holds a line break or another control character. "
            "In a Windows path, write / for each backslash."
        )
    return Path(os.path.expanduser(path)) if path else None


class FrozenList(tuple[_Item, ...]):
    """What a list reads back as. It cannot change, and still equals the list that was given."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return super().__eq__(tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other


def patterns(value: object, what: str) -> tuple[str, ...]:
    """The rule for subjects that may hold wildcards. One given twice counts once."""
    with located(what):
        return FrozenList(dict.fromkeys(check_subject(item, wildcards=True) for item in items(value, "It")))


def whole_number(lowest: int, highest: int = LARGEST_NUMBER, *, or_else: str = "") -> Rule[int]:
    """A rule for an int within bounds. `or_else` tells of values that the caller accepts as well."""

    def rule(value: object, what: str) -> int:
        if isinstance(value, int) and not isinstance(value, bool) and lowest <= value <= highest:
            return int(value)
        unquoted = " (without quotes)" if isinstance(value, str) else ""
        upwards = "up" if highest == LARGEST_NUMBER else f"to {highest:,}"
        raise InvalidParameterError(
            f"{what} must be a whole number{unquoted} from {lowest} {upwards}{or_else}, not {quoted(value)}."
        )

    return rule


def size(highest: int = LARGEST_NUMBER) -> Rule[int]:
    """A rule for a positive size, as `parse_size` reads it."""

    def rule(value: Any, what: str) -> int:
        if not 0 < (count := parse_size(value, what)) <= highest:
            raise InvalidParameterError(
                f"{what} must be above 0 and under {format_size(highest + 1)}, not {quoted(value)}."
            )
        return count

    return rule


def duration(shortest: float, *, zero: str = "") -> Rule[float]:
    """A rule for a duration, as `parse_duration` reads it. If 0 is allowed too, `zero` is its meaning."""

    def rule(value: Any, what: str) -> float:
        length = parse_duration(value, what)
        if shortest <= length <= LONGEST_DURATION or (zero and length == 0):
            return length
        or_zero = f", or 0 for {zero}" if zero else ""
        raise InvalidParameterError(
            f"{what} must be from {format_duration(shortest)} to 100 years{or_zero}, not {quoted(value)}."
        )

    return rule
