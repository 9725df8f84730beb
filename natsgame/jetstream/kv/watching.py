"""Reading many keys: once for `keys` and `history`, and continuously for `watch`."""

from collections.abc import Callable

from natsgame.jetstream.api import RETRY_PAUSE, Json
from natsgame.jetstream.feed import ErrorHandler
from natsgame.jetstream.kv.entry import Entry, is_deletion
from natsgame.jetstream.puller import Outcome
from natsgame.jetstream.reader import Reader
from natsgame.jetstream.replaying import ReaderFeed
from natsgame.jetstream.resources import Resource


def key_filter(bucket: Resource, pattern: str) -> str:
    """The subject that stands for a key, or a pattern of keys."""
    return f"$KV.{bucket.stream.removeprefix('KV_')}.{pattern}"


def current_entry(reader: Reader, subject: bytes, headers: bytes, payload: bytes) -> Entry:
    """The entry for the message that `reader` is passing on."""
    key = subject[len(reader.stream.stream) + 2 :].decode("utf-8", "replace")  # "$KV.x." against "KV_x"
    return Entry(payload, key, reader.position, reader.stamp, bool(headers and is_deletion(headers)))


class Collector:
    """Gathers what is stored now, as fast as it comes. It runs on the I/O thread."""

    _batch = 8192

    def __init__(self, bucket: Resource, pattern: str, *, keys_only: bool) -> None:
        self._entries: list[Entry] = []
        subject = key_filter(bucket, pattern)
        self._reader = Reader(bucket, subject, self, newest_only=keys_only, headers_only=keys_only)

    async def entries(self) -> list[Entry]:
        while not await self._reader.read():
            await self._reader.stream.api.runtime.pause(RETRY_PAUSE)
        return self._entries

    async def keys(self) -> list[str]:
        # A key that was written during the read comes more than once, and its last word counts.
        deleted = {entry.key: entry.deleted for entry in await self.entries()}
        return sorted(key for key, is_deleted in deleted.items() if not is_deleted)

    def _on_reading(self, stream: Json, consumer: Json) -> None:
        if not self._reader.position:
            self._entries.clear()

    def _on_stored(self, subject: bytes, reply: bytes, headers: bytes, payload: bytes) -> None:
        self._entries.append(current_entry(self._reader, subject, headers, payload))

    def _on_caught_up(self) -> bool:
        return False

    async def _pace(self, outcome: Outcome, received: int, asked_at: float) -> None:
        pass


class Watching(ReaderFeed):
    """A running `watch`."""

    def __init__(
        self,
        bucket: Resource,
        pattern: str,
        handler: Callable[[Entry], object],
        updates_only: bool,
        on_caught_up: Callable[[], object] | None,
        on_error: ErrorHandler | None,
    ) -> None:
        super().__init__(bucket, "Watching", handler, on_caught_up, on_error)
        subject = key_filter(bucket, pattern)
        self._reader = Reader(
            bucket, subject, self, position=None if updates_only else 0, newest_only=not updates_only
        )

    def _on_stored(self, subject: bytes, reply: bytes, headers: bytes, payload: bytes) -> None:
        reader = self._reader
        entry = current_entry(reader, subject, headers, payload)
        # A key that was deleted before the watch began is no current value, and no change either.
        if not entry.deleted or reader.is_caught_up or entry.revision > (reader.began_at or 0):
            self._offer(entry)
