"""Reading many keys: once for `keys` and `history`, and continuously for `watch`."""

from collections.abc import Callable
from datetime import UTC, datetime

from natsgame.core.operation import Operation, ignore
from natsgame.errors import ErrorCode, NatsError
from natsgame.jetstream.api import RETRY_PAUSE, Json
from natsgame.jetstream.feed import ErrorHandler
from natsgame.jetstream.kv.entry import Entry, is_deletion
from natsgame.jetstream.puller import Outcome
from natsgame.jetstream.reader import Reader
from natsgame.jetstream.replaying import ReaderFeed
from natsgame.jetstream.resources import Resource

_ROOM_FOR_ANY_MARKER = 256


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
    """A running `watch`.

    A bucket with `max_bytes`, or with a tiny `max_value_size`, may refuse the marker of a deletion. There
    the watch keeps track of the keys, and looks for any that have vanished when its consumer is replaced.
    """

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
        self._subject = subject = key_filter(bucket, pattern)
        self._reader = Reader(
            bucket, subject, self, position=None if updates_only else 0, newest_only=not updates_only
        )
        self._live: dict[str, int] = {}
        """The revision of each key that has a value, or 0 if the watch has not seen it written."""
        self._lacks_earlier_keys = updates_only
        self._is_tracking = False
        self._search_at = 0
        """How many keys `_live` may hold before it is worth looking for those that have expired."""
        self._search: Operation[None] | None = None

    async def _fetch(self) -> None:
        try:
            await super()._fetch()
        finally:
            if self._search is not None:
                self._search.cancel()

    def _on_reading(self, stream: Json, consumer: Json) -> None:
        super()._on_reading(stream, consumer)
        config = stream["config"]
        self._is_tracking = (
            config["max_bytes"] > 0 or 0 < config.get("max_msg_size", 0) < _ROOM_FOR_ANY_MARKER
        )
        self._search_at = 2 * stream["state"]["messages"] + 1024
        if not self._is_tracking:
            self._live.clear()
        elif self._live or self._lacks_earlier_keys:
            self._search = self._runtime.background(self._report_vanished_keys(), ignore)

    def _on_stored(self, subject: bytes, reply: bytes, headers: bytes, payload: bytes) -> None:
        reader = self._reader
        entry = current_entry(reader, subject, headers, payload)
        # A key that was deleted before the watch began is no current value, and no change either.
        if not entry.deleted or reader.is_caught_up or entry.revision > (reader.began_at or 0):
            self._offer(entry)
        if self._is_tracking:
            self._keep_track(entry)

    def _keep_track(self, entry: Entry) -> None:
        if entry.deleted:
            self._live.pop(entry.key, None)
            return
        self._live[entry.key] = entry.revision
        if len(self._live) > self._search_at and (self._search is None or self._search.done):
            self._search = self._runtime.background(self._report_vanished_keys(), ignore)

    async def _report_vanished_keys(self) -> None:
        bucket, before = self._reader.stream, dict(self._live)
        prefix, body = key_filter(bucket, ""), {"subjects_filter": self._subject}
        subjects = await self._api.names(self._action, "STREAM.INFO", bucket.stream, "subjects", body)
        stored = {subject.removeprefix(prefix) for subject in subjects}
        self._search_at = 2 * len(stored) + 1024
        if self._lacks_earlier_keys:
            self._live, self._lacks_earlier_keys = dict.fromkeys(stored, 0) | self._live, False
        for key in before.keys() - stored:
            # The pages of a long list can shift, so being left out of it is not proof.
            if await _is_gone(bucket, prefix + key) and self._live.get(key) == before[key]:
                self._offer(Entry(b"", key, self._live.pop(key), datetime.now(UTC), True))
                self._announce()


async def _is_gone(bucket: Resource, subject: str) -> bool:
    try:
        await bucket.call("Reading", "MSG.GET", {"last_by_subj": subject})
    except NatsError as error:
        return error.code is ErrorCode.MESSAGE_NOT_FOUND
    return False
