"""Payloads: what a game may send, and the readers that messages and KV entries share."""

from collections import deque
from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, TypeAlias, TypeVar, overload

import msgpack
import msgspec

from natsgame.errors import ErrorCode, InvalidParameterError, NatsError

T = TypeVar("T")


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


Payload: TypeAlias = (
    bytes | bytearray | memoryview | str | Mapping[Any, Any] | list[Any] | tuple[Any, ...] | _Dataclass
) | msgspec.Struct
"""What can be sent: bytes as they are, a str as UTF-8, and the rest as MessagePack."""


def _as_builtin(value: object) -> object:
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers, and `array.array`.
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, deque):
        return list(value)
    raise TypeError(f"it holds an object of type {type(value).__name__}. Turn that into a dict or a list.")


# msgspec writes the same MessagePack as msgpack does, but takes dataclasses and is safe from any thread.
_pack = msgspec.msgpack.Encoder(enc_hook=_as_builtin).encode
_MAP_OR_ARRAY = frozenset(bytes([first]) for first in [*range(0x80, 0xA0), *range(0xDC, 0xE0)])


def encode_payload(data: Payload) -> bytes:
    """The bytes that `publish` would send for `data`: encode once what goes to many subjects."""
    try:
        if isinstance(data, str):
            return data.encode()
        if isinstance(data, (dict, list, tuple, msgspec.Struct)):
            return _pack(data)
        if isinstance(data, (bytes, bytearray, memoryview)):
            return bytes(data)
        if is_dataclass(type(data)) or isinstance(data, Mapping):
            return _pack(data)
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError) as error:
        raise InvalidParameterError(f"This {type(data).__name__} cannot be sent: {error}") from None
    raise InvalidParameterError(
        f"A payload is bytes, a str, a dict, a list, a tuple or a dataclass, not {type(data).__name__}. "
        "Put a lone value in a dict or a list."
    )


class Readable(msgspec.Struct, gc=False):
    """Bytes that a peer sent, and the ways to read them.

    These are structs outside the garbage collector: a queue of 300,000 ordinary objects costs a frame
    each time the collector walks it.
    """

    data: bytes

    def _describe(self) -> str:
        raise NotImplementedError

    @property
    def text(self) -> str:
        """The payload as UTF-8 text. Raises `NatsError(SERIALIZATION_ERROR)` if it is not."""
        try:
            return self.data.decode()
        except UnicodeDecodeError as error:
            raise self._unreadable("UTF-8 text", self._hint() or error) from None

    @overload
    def json(self, /) -> Any: ...
    @overload
    def json(self, kind: type[T], /) -> T: ...
    def json(self, kind: Any = Any, /) -> Any:
        """The payload read as JSON, and checked against a type if one is given.

        Raises `NatsError(SERIALIZATION_ERROR)`, naming the field that does not fit.
        """
        try:
            return msgspec.json.decode(self.data, type=kind)
        except msgspec.ValidationError as error:
            raise self._unreadable(_a(kind), error) from None
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise self._unreadable("JSON", self._hint() or error) from None
        except (TypeError, NameError) as error:
            _check_supported(kind)
            raise self._unreadable(_a(kind), error) from None

    @overload
    def unpack(self, /) -> Any: ...
    @overload
    def unpack(self, kind: type[T], /) -> T: ...
    def unpack(self, kind: Any = Any, /) -> Any:
        """The dict or list that was sent, or that as a `kind`, such as a dataclass.

        Unknown fields are ignored. Raises `NatsError(SERIALIZATION_ERROR)`, naming the field that does
        not fit.
        """
        data = self.data
        if data[:1] not in _MAP_OR_ARRAY:
            raise self._unreadable("a MessagePack map or array", "text is read with .text or .json()")
        try:
            value = _unpack(data)
        except (ValueError, TypeError, OverflowError, RecursionError) as error:
            raise self._unreadable("MessagePack", str(error) or type(error).__name__) from None
        if kind is Any:
            return value
        try:
            return msgspec.convert(value, kind)
        except (msgspec.ValidationError, RecursionError) as error:
            raise self._unreadable(_a(kind), error) from None
        except (TypeError, NameError) as error:
            _check_supported(kind)
            raise self._unreadable(_a(kind), error) from None

    def _hint(self) -> str:
        return (
            "a dict, a list or a dataclass is read with .unpack()" if self.data[:1] in _MAP_OR_ARRAY else ""
        )

    def _unreadable(self, expected: str, why: object) -> NatsError:
        return NatsError(ErrorCode.SERIALIZATION_ERROR, f"{self._describe()} is not {expected}: {why}.")


def _unpack(data: bytes) -> Any:
    try:
        return msgpack.unpackb(data, strict_map_key=False, timestamp=3)
    except TypeError:
        # Keys such as (x, y) went out as arrays or maps. The hook for them is too slow to use always.
        return msgpack.unpackb(data, strict_map_key=False, timestamp=3, object_pairs_hook=_with_any_keys)


def _with_any_keys(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    return {_hashable(key): value for key, value in pairs}


class _MapKey(dict[Any, Any]):
    """A key that was a frozen dataclass."""

    @cached_property
    def _hash(self) -> int:
        """Kept, or keys inside keys would be walked once for each level."""
        return hash(frozenset(self.items()))

    def __hash__(self) -> int:  # type: ignore[override]
        return self._hash


def _hashable(key: Any) -> Any:
    if isinstance(key, dict):
        return _MapKey({name: _hashable(value) for name, value in key.items()})
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _check_supported(kind: Any) -> None:
    """Tells the game's mistake from a peer's, such as a list inside what is to be a set."""
    try:
        msgspec.msgpack.Decoder(kind)
    except (TypeError, NameError) as error:
        problem = f"No payload can be read as {_a(kind)}: {error}. Read it without a type."
        raise InvalidParameterError(problem) from None


def _a(kind: Any) -> str:
    return f"a valid {kind.__name__ if isinstance(kind, type) else kind}"
