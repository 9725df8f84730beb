"""One revision of one key."""

import re
from datetime import datetime
from operator import attrgetter

from natsgame.core.payload import Readable
from natsgame.core.subjects import quoted
from natsgame.jetstream.message import as_datetime

# From 2.11, a server may leave a marker of its own when a value expires.
is_deletion = re.compile(rb"\r\n(?:KV-Operation: *(?:DEL|PURGE)|Nats-Marker-Reason:)").search


class Entry(Readable, gc=False, eq=False):
    """A `key` as of a `revision`, with its value as `data`. If it is `deleted`, the value is empty."""

    key: str
    revision: int
    _time: datetime | int | bytes
    deleted: bool = False

    @property
    def created(self) -> datetime:
        """When this revision was written."""
        return as_datetime(self._time)

    def __eq__(self, other: object) -> bool:
        """The same revision is equal to itself, whichever call gave it."""
        same = attrgetter("key", "revision", "deleted", "data")
        return same(self) == same(other) if isinstance(other, Entry) else NotImplemented

    def _describe(self) -> str:
        return f"The value of {quoted(self.key)}"

    def __repr__(self) -> str:
        value = "deleted" if self.deleted else quoted(self.data)
        return f"Entry({self.key!r}, revision={self.revision}, {value})"
