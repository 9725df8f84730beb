"""A bucket as a dict that a frame can read."""

import contextlib
from collections import OrderedDict
from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from datetime import datetime
from time import perf_counter

from natsgame.core.operation import Operation, ignore
from natsgame.errors import ErrorCode, NatsError
from natsgame.jetstream.api import Json
from natsgame.jetstream.feed import ErrorHandler
from natsgame.jetstream.kv.entry import Entry
from natsgame.jetstream.kv.watching import current_entry, key_filter
from natsgame.jetstream.ordering import Turns
from natsgame.jetstream.reader import Reader
from natsgame.jetstream.replaying import ReaderFeed
from natsgame.jetstream.resources import Resource

_SOONEST_EXPIRY_CHECK = 0.1
_LATEST_EXPIRY_CHECK = 10.0


class View(Mapping[str, Entry]):
    """The keys of a bucket that match a pattern, and their entries. It changes only in `tick`."""

    def __init__(
        self,
        bucket: Resource,
        pattern: str,
        on_change: Callable[[Entry], object] | None,
        on_error: ErrorHandler | None,
        turns: Turns,
    ) -> None:
        self._entries: dict[str, Entry] = {}
        self._is_ready = False
        self._on_change = on_change
        self._runtime = bucket.api.runtime
        self._mirror = _Mirror(bucket, pattern, self._apply, self._become_ready, on_error)
        self._mirror._start(turns)

    @property
    def is_ready(self) -> bool:
        """Whether the keys that the bucket held at the start have all arrived."""
        return self._is_ready

    def cancel(self) -> None:
        """Stop following the bucket. The entries stay as they are."""
        self._mirror.cancel()

    def __getitem__(self, key: str) -> Entry:
        return self._entries[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def items(self) -> ItemsView[str, Entry]:
        """Each key with its entry."""
        return self._entries.items()

    def values(self) -> ValuesView[Entry]:
        """The entries."""
        return self._entries.values()

    def __repr__(self) -> str:
        return f"<View of {self._mirror._reader.stream}, {len(self)} keys>"

    def _apply(self, entry: Entry) -> None:
        if entry.deleted:
            del self._entries[entry.key]
        else:
            self._entries[entry.key] = entry
        if self._on_change is not None:
            self._runtime.call("The view's on_change", self._on_change, entry, among=self._mirror._unfinished)

    def _become_ready(self) -> None:
        self._is_ready = True


class _Mirror(ReaderFeed):
    """Works out a view's changes, on the I/O thread.

    Keys can vanish without a message: by expiry, by a purge of the stream, or with the bucket. So each new
    consumer reads everything again, and only what differs goes to the game.
    """

    def __init__(
        self,
        bucket: Resource,
        pattern: str,
        apply: Callable[[Entry], object],
        on_ready: Callable[[], object],
        on_error: ErrorHandler | None,
    ) -> None:
        super().__init__(bucket, "Viewing", apply, on_ready, on_error)
        self._reader = Reader(bucket, key_filter(bucket, pattern), self, newest_only=True)
        self._known: OrderedDict[str, tuple[int, int]] = OrderedDict()
        """The revision and the time of each key in the view, oldest first."""
        self._reread: dict[str, tuple[Entry, int]] | None = None
        """Held back until it is complete: a replica that lags gives old values before the new ones."""
        self._expiry: Operation[None] | None = None
        self._max_age = 0.0
        self._server_clock_offset = 0.0

    async def _fetch(self) -> None:
        self._reader.start_over()
        try:
            await self._reader.read()
        except NatsError as error:
            if error.code is ErrorCode.BUCKET_NOT_FOUND:
                self._drop(list(self._known))
            raise
        finally:
            if self._expiry is not None:
                self._expiry.cancel()

    def _on_reading(self, stream: Json, consumer: Json) -> None:
        super()._on_reading(stream, consumer)
        self._reread = {} if self._known or self._tell_caught_up is None else None
        self._max_age = stream["config"]["max_age"] / 1e9
        self._server_clock_offset = datetime.fromisoformat(consumer["created"]).timestamp() - perf_counter()
        self._expiry = self._runtime.background(self._drop_expired_keys(), ignore)

    def _on_stored(self, subject: bytes, reply: bytes, headers: bytes, payload: bytes) -> None:
        entry = current_entry(self._reader, subject, headers, payload)
        if self._reread is None:
            self._take_in(entry, self._reader.stamp)
        else:
            self._reread.pop(entry.key, None)
            self._reread[entry.key] = entry, self._reader.stamp

    def _on_caught_up(self) -> bool:
        reread, self._reread = self._reread, None
        if reread is not None:
            for entry, stamp in reread.values():
                self._take_in(entry, stamp)
            self._drop([key for key in self._known if key not in reread])
        return super()._on_caught_up()

    def _take_in(self, entry: Entry, stamp: int) -> None:
        version = entry.revision, stamp
        if entry.deleted:
            if self._known.pop(entry.key, None) is not None:
                self._offer(entry)
        elif self._known.get(entry.key) != version:
            self._known[entry.key] = version
            self._known.move_to_end(entry.key)
            self._offer(entry)

    async def _drop_expired_keys(self) -> None:
        """The clock says when to look, and the server's first sequence says what is really gone."""
        while True:
            oldest = next(iter(self._known.values()), None)
            due = (
                self._max_age - (0 if oldest is None else self._age(oldest[1]))
                if self._max_age
                else _LATEST_EXPIRY_CHECK
            )
            await self._runtime.pause(min(max(due + 0.02, _SOONEST_EXPIRY_CHECK), _LATEST_EXPIRY_CHECK))
            if not self._known:
                continue
            with contextlib.suppress(NatsError):  # The reader meets the same trouble, and reports it.
                info = await self._reader.stream.info()
                self._max_age = info["config"]["max_age"] / 1e9
                self._drop(list(self._expired(info["state"]["first_seq"])))
                await self._notice_purge(info["state"]["first_seq"])

    async def _notice_purge(self, first_sequence: int) -> None:
        """If the oldest key is gone and no newer value of it follows, read everything again."""
        oldest = next(iter(self._known.items()), None)
        if oldest is not None and oldest[1][0] < first_sequence:
            await self._runtime.pause(self._api.patience)
            if self._known.get(oldest[0]) == oldest[1] and not self._waiting and self._reread is None:
                self._reader.interrupt()

    def _expired(self, first_sequence: int) -> Iterator[str]:
        for key, (revision, stamp) in self._known.items():
            # Being gone is not enough: it may have been replaced by a value that is on its way.
            if revision >= first_sequence or not 0 < self._max_age <= self._age(stamp):
                return
            yield key

    def _age(self, stamp: int) -> float:
        return perf_counter() + self._server_clock_offset - stamp / 1e9

    def _drop(self, keys: list[str]) -> None:
        for key in keys:
            revision, stamp = self._known.pop(key)
            self._offer(Entry(b"", key, revision, stamp, True))
        self._announce()
