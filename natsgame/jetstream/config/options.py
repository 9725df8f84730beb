"""The kinds of field in a config: how each is checked, written to the server, read back and compared."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, date, datetime, time
from enum import StrEnum
from typing import Any, TypeVar

from natsgame import fields
from natsgame.core.subjects import check_subject, quoted
from natsgame.errors import InvalidParameterError
from natsgame.fields import Field, Given, Kept, Rule
from natsgame.units import Duration, format_duration, format_size, parse_size

Policy = TypeVar("Policy", bound=StrEnum)

NO_LIMIT = -1
MAX_DESCRIPTION_BYTES = 4096


def tightened(wanted: float, found: float | None) -> bool:
    """Whether `wanted` is a lower limit than `found`. A limit that is not positive is none."""
    return wanted > 0 and (found is None or found <= 0 or wanted < found)


class Option(Field[Given | None, Kept | None]):
    """A field that may be unset, and is stored in the server's JSON as it is.

    `key` is its name there, if that differs, and `omitted` what the server means by leaving it out.
    `discards(wanted, found)` says whether that change can cost messages.
    """

    def __init__(
        self,
        rule: Rule[Kept],
        *,
        key: str = "",
        omitted: Any = None,
        discards: Callable[[Any, Any], bool] = lambda wanted, found: False,
    ) -> None:
        super().__init__(rule)
        self.key = key
        self.omitted = omitted
        self.discards = discards

    def __set_name__(self, owner: type, name: str) -> None:
        super().__set_name__(owner, name)
        self.key = self.key or name

    def write(self, value: Any, json: dict[str, Any]) -> None:
        """Put `value` into the server's JSON."""
        json[self.key] = value

    def read(self, json: Mapping[str, Any]) -> Any:
        """The value in the server's JSON."""
        return json.get(self.key) or self.omitted

    def holds(self, found: Any) -> bool:
        """Whether a config can hold what `read` found."""
        return True

    def agree(self, wanted: Any, found: Any) -> bool:
        """Whether two values mean the same to the server."""
        return bool(wanted == found)

    def describe(self, value: Any) -> str:
        """`value` for people to read."""
        return str(value).lower() if value is None or isinstance(value, bool) else quoted(value)


class Choice(Option[Policy | str, Policy]):
    """A policy. "WorkQueue", "work-queue" and "WORK_QUEUE" are all the same one."""

    def __init__(self, omitted: Policy, **options: Any) -> None:
        super().__init__(self._check, omitted=omitted, **options)
        self._choices = {choice.replace("_", ""): choice for choice in type(omitted)}

    def _check(self, value: object, what: str) -> Policy:
        spelling = re.sub(r"[-_\s]", "", value).lower() if isinstance(value, str) else ""
        if spelling not in self._choices:
            accepted = ", ".join(f'"{choice}"' for choice in self._choices.values())
            raise InvalidParameterError(f"{what} must be one of {accepted}, not {quoted(value)}.")
        return self._choices[spelling]

    def write(self, value: Any, json: dict[str, Any]) -> None:
        json[self.key] = "workqueue" if value == "work_queue" else str(value)

    def read(self, json: Mapping[str, Any]) -> Any:
        found = super().read(json)
        return self._choices.get(found.replace("_", ""), found)

    def holds(self, found: Any) -> bool:
        return isinstance(found, StrEnum)

    def describe(self, value: Any) -> str:
        return str(value) if self.holds(value) else quoted(value)


class Limit(Option[Given, int]):
    """The most messages or deliveries. -1 is no limit, and so is 0."""

    def __init__(self, **options: Any) -> None:
        super().__init__(self._check, omitted=NO_LIMIT, **options)

    def _check(self, value: Any, what: str) -> int:
        if type(value) is int and value in (0, NO_LIMIT):
            return value
        return fields.whole_number(1, or_else=", or -1 for no limit")(value, what)

    def write(self, value: Any, json: dict[str, Any]) -> None:
        json[self.key] = value or NO_LIMIT

    def read(self, json: Mapping[str, Any]) -> Any:
        return max(super().read(json), NO_LIMIT)

    def agree(self, wanted: Any, found: Any) -> bool:
        return bool(max(wanted, 0) == max(found, 0))

    def describe(self, value: Any) -> str:
        return str(value) if value > 0 else "unlimited"


class SizeLimit(Limit[int | str]):
    """The most bytes, also as text such as "64MB"."""

    def __init__(self, highest: int = fields.LARGEST_NUMBER, **options: Any) -> None:
        super().__init__(**options)
        self._check_size = fields.size(highest)

    def _check(self, value: Any, what: str) -> int:
        if type(value) is int and value == NO_LIMIT:
            return value
        return parse_size(value, what) and self._check_size(value, what)

    def describe(self, value: Any) -> str:
        return format_size(value) if value > 0 else "unlimited"


class Span(Option[Duration | str, float]):
    """A duration: seconds here, and nanoseconds to the server. `zero` is what 0 means, if it is allowed."""

    def __init__(self, shortest: float, *, zero: str = "", **options: Any) -> None:
        super().__init__(fields.duration(shortest, zero=zero), omitted=0, **options)
        self._zero = zero

    def write(self, value: Any, json: dict[str, Any]) -> None:
        json[self.key] = round(value * 1e9)

    def read(self, json: Mapping[str, Any]) -> Any:
        return super().read(json) / 1e9

    def holds(self, found: Any) -> bool:
        return bool(found > 0 or (self._zero and found == 0))

    def agree(self, wanted: Any, found: Any) -> bool:
        return math.isclose(wanted, found, rel_tol=1e-14, abs_tol=1e-9)

    def describe(self, value: Any) -> str:
        return format_duration(value) if value else "unlimited"


class Moment(Option[datetime | str, datetime]):
    """A point in time, kept in UTC. One without a time zone is local, as everywhere in Python."""

    def __init__(self, **options: Any) -> None:
        super().__init__(self._check, **options)

    def _check(self, value: object, what: str) -> datetime:
        try:
            moment = datetime.fromisoformat(value) if isinstance(value, str) else value
            if isinstance(moment, datetime):
                return moment.astimezone(UTC)
            if isinstance(moment, date):
                return datetime.combine(moment, time()).astimezone(UTC)
        except (ValueError, OverflowError, OSError):
            pass
        raise InvalidParameterError(
            f"{what} must be a datetime, such as 2030-01-31T18:00:00Z, not {quoted(value)}."
        )

    def write(self, value: Any, json: dict[str, Any]) -> None:
        json[self.key] = value.isoformat().replace("+00:00", "Z")

    def read(self, json: Mapping[str, Any]) -> Any:
        found = super().read(json)
        try:
            return found and datetime.fromisoformat(found)
        except ValueError:  # Go has a year 0, and Python has not.
            return found

    def holds(self, found: Any) -> bool:
        return isinstance(found, datetime)

    def describe(self, value: Any) -> str:
        return value.isoformat() if isinstance(value, datetime) else super().describe(value)


class Subjects(Option[Iterable[str], tuple[str, ...]]):
    """The subjects that a stream stores, in any order."""

    def __init__(self) -> None:
        super().__init__(self._check, omitted=(), discards=_narrowed)

    def _check(self, value: object, what: str) -> tuple[str, ...]:
        if not (subjects := fields.patterns(value, what)):
            raise InvalidParameterError(f'{what} cannot be empty. Give at least one, such as "scores.>".')
        return subjects

    def write(self, value: Any, json: dict[str, Any]) -> None:
        json[self.key] = list(value)

    def read(self, json: Mapping[str, Any]) -> Any:
        return fields.FrozenList(super().read(json))

    def holds(self, found: Any) -> bool:
        return bool(found)

    def agree(self, wanted: Any, found: Any) -> bool:
        return set(wanted) == set(found)

    def describe(self, value: Any) -> str:
        return f"[{', '.join(map(quoted, value))}]"


class Filter(Option[str, str]):
    """A consumer's one filter. The server may hold none, which is `>`, or a list of them."""

    def __init__(self) -> None:
        super().__init__(
            lambda value, what: check_subject(value, wildcards=True, what=what),
            discards=lambda wanted, found: _narrowed(
                [wanted], found if isinstance(found, list) else [found or ">"]
            ),
        )

    def write(self, value: Any, json: dict[str, Any]) -> None:
        json.pop("filter_subjects", None)
        super().write(value, json)

    def read(self, json: Mapping[str, Any]) -> Any:
        several = json.get("filter_subjects") or [super().read(json)]
        return several[0] if len(several) == 1 else list(several)

    def holds(self, found: Any) -> bool:
        return isinstance(found, str)

    def agree(self, wanted: Any, found: Any) -> bool:
        return bool(wanted == (found or ">"))


def description(value: object, what: str) -> str:
    """The rule for a description."""
    if len((text := fields.text(value, what)).encode()) > MAX_DESCRIPTION_BYTES:
        raise InvalidParameterError(f"{what} is longer than {MAX_DESCRIPTION_BYTES:,} bytes.")
    return text


def _narrowed(wanted: Iterable[str], found: Iterable[str]) -> bool:
    return not all(any(covers(new, old) for new in wanted) for old in found)


def covers(wide: str, narrow: str) -> bool:
    """Whether every subject that matches `narrow` also matches `wide`."""
    outer, inner = wide.split("."), narrow.split(".")
    for token, other in zip(outer, inner, strict=False):
        if token == ">":
            return True
        if other == ">" or token not in ("*", other):
            return False
    return len(outer) == len(inner)
