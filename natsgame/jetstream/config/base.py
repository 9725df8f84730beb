"""What the three configs share: writing, comparing and merging the server's JSON, and building."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from dataclasses import field as dataclass_field
from typing import Any, Generic, Self, TypeVar

from natsgame.errors import ErrorCode, InvalidParameterError, NatsError
from natsgame.fields import Record
from natsgame.jetstream.config.options import Option


@dataclass(frozen=True)
class Difference:
    """A field that is set in a config, and has another value on the server.

    `can_discard` says whether changing it can cost messages, and `is_fixed` that no server allows that.
    """

    field: str
    wanted: Any
    found: Any
    can_discard: bool = False
    is_fixed: bool = False
    _describe: Callable[[Any], str] = dataclass_field(default=repr, repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.field}={self._describe(self.found)} (wanted {self._describe(self.wanted)})"


class Config(Record):
    """The base of `StreamConfig`, `ConsumerConfig` and `BucketConfig`.

    Each `existing` below is the `config` object of the server's JSON. It is never changed.
    """

    @property
    def label(self) -> str:
        """What this configures, to start a sentence with: `Stream "ORDERS"`."""
        kind, name = type(self).__name__.removesuffix("Config"), vars(self)["name"]
        return f'{kind} "{name}"' if name else f"An unnamed {kind.lower()}"

    @classmethod
    def from_server(cls, existing: Mapping[str, Any]) -> Self:
        """The config that the server holds. What has no spelling here, such as a newer policy, is unset."""
        # The rules are skipped: other clients may store what they would refuse.
        config = object.__new__(cls)
        vars(config)["name"] = cls._name_in(existing)
        for option in cls._options():
            found = option.read(existing)
            vars(config)[option.name] = found if option.holds(found) else None
        return config

    def for_creation(self) -> dict[str, Any]:
        """The server's JSON for a new one, with the defaults in place of unset fields."""
        json = self._defaults()
        for option, value in self._set_options():
            option.write(value, json)
        return json

    def differences(self, existing: Mapping[str, Any]) -> list[Difference]:
        """The fields that are set here and mean something else in `existing`."""
        differences = []
        for option, wanted in self._set_options():
            if not option.agree(wanted, found := option.read(existing)):
                can_discard = option.discards(wanted, found)
                is_fixed = self._is_fixed(option.name, wanted, found)
                differences.append(
                    Difference(option.name, wanted, found, can_discard, is_fixed, option.describe)
                )
        return differences

    def merged_into(self, existing: Mapping[str, Any]) -> dict[str, Any]:
        """`existing` with the set fields changed and all others kept, unknown ones too.

        Raises a `NatsError` for a change that no server allows.
        """
        differences = self.differences(existing)
        if fixed := [difference for difference in differences if difference.is_fixed]:
            raise NatsError(
                ErrorCode.INVALID_PARAMETER,
                f"{self.label} has {', '.join(map(str, fixed))}, which cannot be changed. "
                "Delete it and create it again, or ask for what it has.",
                details={"fields": [difference.field for difference in fixed]},
            )
        json = dict(existing)
        options = {option.name: option for option in self._options()}
        for difference in differences:
            options[difference.field].write(difference.wanted, json)
        self._adjust(json, existing)
        return json

    def check_supported(
        self, server_version: tuple[int, int, int], existing: Mapping[str, Any] | None = None
    ) -> None:
        """Raise `UNSUPPORTED` if a server of this version would ignore a field, or get it wrong.

        Give `existing` before an update: an old server gets some changes wrong, too.
        """
        if server_version >= (2, 10, 0):
            return
        changes = {difference.field: difference for difference in self.differences(existing or {})}
        if problem := self._problem_before_2_10(changes if existing else {}):
            raise NatsError(
                ErrorCode.UNSUPPORTED,
                f"{self.label}: nats-server {'.'.join(map(str, server_version))} {problem}.",
            )

    @classmethod
    def _options(cls) -> list[Option[Any, Any]]:
        return [field for field in cls._fields() if isinstance(field, Option)]

    def _set_options(self) -> list[tuple[Option[Any, Any], Any]]:
        values = vars(self)
        return [(option, value) for option in self._options() if (value := values[option.name]) is not None]

    @staticmethod
    def _name_in(existing: Mapping[str, Any]) -> str | None:
        return existing.get("name")

    def _defaults(self) -> dict[str, Any]:
        raise NotImplementedError

    def _is_fixed(self, field: str, wanted: Any, found: Any) -> bool:
        raise NotImplementedError

    def _problem_before_2_10(self, changes: Mapping[str, Difference]) -> str | None:
        """What such a server does wrong, and then what to do about it."""
        raise NotImplementedError

    def _adjust(self, merged: dict[str, Any], existing: Mapping[str, Any]) -> None:
        """Make the unset fields of `merged` fit the changed ones."""


Built = TypeVar("Built", bound=Config)


class Builder(Generic[Built]):
    """The base of the builders. Each `with_` method changes the builder and returns it."""

    _builds: type[Built]

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}

    def validate(self) -> str | None:
        """The first problem, as text, or None if `build` would succeed."""
        try:
            self.build()
        except InvalidParameterError as error:
            return error.message
        return None

    def build(self) -> Built:
        """The config, ready to create. Raises the first problem as `InvalidParameterError`."""
        config = self._builds(**self._values)
        config.for_creation()
        return config

    def _with(self, **values: Any) -> Self:
        self._values.update(values)
        return self
