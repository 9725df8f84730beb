"""Everything that a subsystem can be told before it connects."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self, TypeAlias, TypeVar

from natsgame import fields
from natsgame.addresses import login_in, parse_servers, public_url
from natsgame.core.subjects import check_name, check_subject, quoted
from natsgame.credentials import Credentials, TlsSettings
from natsgame.errors import InvalidParameterError
from natsgame.fields import REQUIRED, AnyRecord, Field, Record, Rule
from natsgame.jetstream.config import BucketConfig, ConsumerConfig, StreamConfig
from natsgame.units import Duration

__all__ = ["DeclaredConsumer", "Settings", "login_in", "parse_servers", "public_url"]

Table: TypeAlias = Mapping[str, Any]
Login: TypeAlias = Credentials | Callable[[], Credentials]

_NONE: tuple[Any, ...] = fields.FrozenList()
_Seconds: TypeAlias = Field[Duration | str, float]
_Declared = TypeVar("_Declared", StreamConfig, BucketConfig, "DeclaredConsumer")


@dataclass(frozen=True, repr=False)
class DeclaredConsumer(Record):
    """A consumer to create, and the stream to create it on. It needs a name."""

    stream: Field[str, str] = Field(lambda value, _: check_name(value, "stream name"), REQUIRED)
    config: Field[ConsumerConfig | Table, ConsumerConfig] = Field(
        partial(fields.record, ConsumerConfig), REQUIRED
    )

    def __post_init__(self) -> None:
        if self.config.name is None:
            raise InvalidParameterError("The consumer needs a name, or every connect would make another.")

    @property
    def label(self) -> str:
        """What this declares, to start a sentence with: `Consumer "mailer" of stream "ORDERS"`."""
        return f'{self.config.label} of stream "{self.stream}"'


def _stream(value: object, what: str) -> StreamConfig:
    config = fields.record(StreamConfig, value, what)
    config.for_creation()  # Raises without subjects.
    return config


def _consumer(value: object, what: str) -> DeclaredConsumer:
    if isinstance(value, DeclaredConsumer):
        return value
    with fields.located(what):
        if isinstance(value, Mapping):
            fields.check_keys(value, ["stream", *ConsumerConfig.__dataclass_fields__])
            if "stream" not in value:
                raise InvalidParameterError("The consumer needs a stream: the name of the one that it reads.")
            table = dict(value)
            return DeclaredConsumer(table.pop("stream"), ConsumerConfig(**table))
        if isinstance(value, tuple | list) and len(value) == 2:
            return DeclaredConsumer(*value)
    raise fields.wrong_type(value, what, "a table or a pair of a stream's name and a ConsumerConfig")


def _declared(rule: Rule[_Declared]) -> Rule[tuple[_Declared, ...]]:
    """A rule for a list of things to create, none of them twice."""

    def check(value: object, what: str) -> tuple[_Declared, ...]:
        by_label: dict[str, _Declared] = {}
        for number, item in enumerate(fields.items(value, what), 1):
            name = item.get("name") if isinstance(item, Mapping) else None
            declared = rule(item, f"{what} {quoted(name)}" if name else f"{what}, entry {number}")
            if declared.label in by_label:
                raise InvalidParameterError(f"{declared.label} is in {what} twice. Keep one of them.")
            by_label[declared.label] = declared
        return fields.FrozenList(by_label.values())

    return check


def _unless_empty(kind: type[AnyRecord], value: object, what: str) -> AnyRecord | None:
    """A table with nothing filled in is no table: a bare [nats.tls] does not ask for TLS."""
    made = fields.record(kind, value, what)
    return None if isinstance(value, Mapping) and made == kind() else made


def _login(value: Any, what: str) -> Login | None:
    return value if callable(value) else _unless_empty(Credentials, value, what)


def _read_only(value: object, what: str) -> Table:
    if not isinstance(value, Mapping):
        raise fields.wrong_type(value, what, "a table")
    return MappingProxyType(dict(value))


@dataclass(frozen=True, kw_only=True, repr=False)
class Settings(Record):
    """How a subsystem connects, and what it creates. `docs/settings.md` describes each key.

    The constructor reads no file and no variable; `Settings.load` does. A table may be given as a dict,
    and a duration or a size as text. Durations read back as float seconds, and lists as tuples. An invalid
    value raises `InvalidParameterError`. `path` is the file that was read, and is not compared.
    """

    servers: Field[str | Iterable[str], tuple[str, ...]] = Field(
        lambda value, _: parse_servers(value),
        ("nats://127.0.0.1:4222",),
        show=lambda urls: repr(tuple(map(public_url, urls))),
    )
    name: Field[str | None, str | None] = Field(fields.text)
    auto_reconnect: Field[bool, bool] = Field(fields.flag, True)
    reconnect_wait: _Seconds = Field(fields.duration(0.001), 2.0)
    echo: Field[bool, bool] = Field(fields.flag, True)
    auto_create: Field[bool, bool] = Field(fields.flag, True)
    request_timeout: _Seconds = Field(fields.duration(0.001), 5.0)
    tick_budget: _Seconds = Field(fields.duration(0), 0.002)
    auto_subscribe: Field[str | Iterable[str], tuple[str, ...]] = Field(fields.patterns, _NONE)
    inbox_prefix: Field[str, str] = Field(lambda value, what: check_subject(value, what=what), "_INBOX")
    connect_timeout: _Seconds = Field(fields.duration(0.001), 5.0)
    ping_interval: _Seconds = Field(fields.duration(0.001), 2.0)
    max_buffer: Field[int | str, int] = Field(fields.size(), 64 * 1024**2)
    max_pending: Field[int, int] = Field(fields.whole_number(1), 100_000)
    credentials: Field[Login | Table | None, Login | None] = Field(
        # A function's repr can show its arguments, as that of a partial does.
        _login,
        show=lambda login: "<function>" if callable(login) else repr(login),
    )
    tls: Field[TlsSettings | Table | None, TlsSettings | None] = Field(partial(_unless_empty, TlsSettings))
    streams: Field[Iterable[StreamConfig | Table], tuple[StreamConfig, ...]] = Field(
        _declared(_stream), _NONE
    )
    buckets: Field[Iterable[BucketConfig | Table], tuple[BucketConfig, ...]] = Field(
        _declared(partial(fields.record, BucketConfig)), _NONE
    )
    consumers: Field[
        Iterable[DeclaredConsumer | tuple[str, ConsumerConfig] | Table], tuple[DeclaredConsumer, ...]
    ] = Field(_declared(_consumer), _NONE)
    lobby: Field[Table, Table] = field(
        default=Field(_read_only, MappingProxyType({}), show=lambda table: f"<{', '.join(map(str, table))}>"),
        hash=False,
    )
    path: Field[str | os.PathLike[str] | None, Path | None] = field(default=Field(fields.file), compare=False)

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None) -> Self:
        """Read the settings file, then `settings.local.toml` beside it, then the `NATS_*` variables.

        The file is `path`, else `$NATSGAME_SETTINGS`, else the `settings.toml` beside the main script (or
        the executable, or bundled in it), else the one in the working directory. With none, the defaults
        apply. A bad file raises `InvalidParameterError`, naming the file and the key.
        """
        from natsgame.settings_file import load  # Settings made in code need no TOML parser.

        return load(cls, path)

    def __reduce__(self) -> tuple[Any, ...]:
        # For multiprocessing and deepcopy, neither of which can copy a read-only mapping.
        keys: dict[str, Any] = vars(self) | {"lobby": dict(self.lobby)}
        return partial(type(self), **keys), ()
