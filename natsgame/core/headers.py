"""Message headers, to and from the wire."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias

from natsgame.core.subjects import plain, quoted
from natsgame.errors import InvalidParameterError

HeadersLike: TypeAlias = Mapping[str, str | Sequence[str]]

_NAME = re.compile(r"[!-9;-~]+")
_STATUS = re.compile(rb"NATS/1\.0 +(\d{3}) *([^\r\n]*)")


class Headers(Mapping[str, str]):
    """A message's headers: read-only, with case-sensitive names. A repeated name gives its first value."""

    __slots__ = ("_values",)

    def __init__(self, block: bytes = b"") -> None:
        # Peers can send any bytes here, so whatever is not a header is passed over.
        self._values: dict[str, list[str]] = {}
        for line in block.decode(errors="replace").split("\r\n")[1:]:
            name, colon, value = line.partition(":")
            if colon and _NAME.fullmatch(name) and "\r" not in value and "\n" not in value:
                self._values.setdefault(name, []).append(value.removeprefix(" "))

    def get_all(self, name: str) -> list[str]:
        """Every value sent under `name`, in order."""
        return list(self._values.get(name, ()))

    def __getitem__(self, name: str) -> str:
        return self._values[name][0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Headers({dict(self)})"


NO_HEADERS = Headers()


def header_lines(headers: HeadersLike) -> bytes:
    """`headers` as checked lines, to be wrapped by `header_block`. A list of values repeats its name."""
    if type(headers) is not dict:
        if not isinstance(headers, Mapping):
            raise InvalidParameterError(f"headers must be a dict, not {type(headers).__name__}.")
        if isinstance(headers, Headers):
            headers = headers._values
    lines: list[str] = []
    for name, values in headers.items():
        start = _line_start(name)
        for value in values if isinstance(values, (list, tuple)) else (values,):
            if not isinstance(value, str) or "\r" in value or "\n" in value:
                raise InvalidParameterError(
                    f"The header {name} must be a str without line breaks, not {quoted(value)}."
                )
            lines += start, value, "\r\n"
    try:
        return "".join(lines).encode()
    except UnicodeEncodeError as error:
        raise InvalidParameterError(f"A header is not valid text: {error.reason}.") from None


def header_block(lines: bytes) -> bytes:
    """The block that carries `lines`, or nothing if there are none."""
    return lines and b"NATS/1.0\r\n%b\r\n" % lines


def parse_status(block: bytes) -> tuple[int, str]:
    """The status code and text on the first line of `block`, or 0. Trust it only on our own inboxes."""
    found = _STATUS.match(block)
    return (int(found[1]), found[2].decode(errors="replace")) if found else (0, "")


@lru_cache(maxsize=256)
def _line_start(name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InvalidParameterError(
            f"The header name {quoted(name)} must be printable ASCII, without whitespace or a colon."
        )
    return f"{plain(name)}: "
