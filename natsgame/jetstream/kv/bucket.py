"""Reading and writing one bucket."""

from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from natsgame.core.frames import SubjectCache
from natsgame.core.headers import header_block
from natsgame.core.operation import Callback, Operation
from natsgame.core.payload import Payload, encode_payload
from natsgame.core.runtime import check_count, check_handler
from natsgame.core.subjects import check_key, plain, quoted
from natsgame.jetstream.calls import Lines
from natsgame.jetstream.feed import ErrorHandler, Feed
from natsgame.jetstream.kv.direct import CROWD, DirectGet, may_go_direct
from natsgame.jetstream.kv.entry import Entry
from natsgame.jetstream.kv.steps import DELETE, Change, Get, KeySteps, only_after
from natsgame.jetstream.kv.view import View
from natsgame.jetstream.kv.watching import Collector, Watching, key_filter
from natsgame.jetstream.ordering import ALONE, READ, WRITE
from natsgame.jetstream.reads import get_subject
from natsgame.jetstream.resources import Resource
from natsgame.jetstream.writes import Put
from natsgame.units import Duration

T = TypeVar("T")

_keys = SubjectCache(check_key)


class Bucket:
    """A bucket's keys. Calls on one key take effect in the order made, without waiting between them.

    A key is ASCII letters, digits and `- / _ =`, in tokens joined by dots; `escape_token` makes any text
    into one. Every call fails with `BUCKET_NOT_FOUND` if the bucket does not exist.
    """

    def __init__(self, stream: Resource, lines: Lines) -> None:
        self.name = stream.stream.removeprefix("KV_")
        self._stream = stream
        self._runtime = stream.api.runtime
        self._line = lines[stream.stream]
        self._read_turns = lines.to_read(stream.stream)
        self._prefix = key_filter(stream, "").encode()
        self._get_subject = get_subject(stream.stream)
        self._direct_subject = b"$JS.API.DIRECT.GET." + self._line.encoded_stream

    def put(
        self,
        key: str,
        data: Payload,
        callback: Callback[int] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[int]:
        """Set a key, whatever it held. Gives the new revision."""
        runtime, subject = self._runtime, self._subject(key)
        payload = data if type(data) is bytes else encode_payload(data)
        limit = runtime.default_timeout if timeout is None else runtime.timeout(timeout)
        with runtime.lock:
            return Put(self._line, runtime.game, callback, limit, subject, b"", payload).submit(subject)

    def create(
        self,
        key: str,
        data: Payload,
        callback: Callback[int] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[int]:
        """Set a key that has no value, or fail with `CONFLICT`. Gives the new revision."""
        payload = encode_payload(data)
        return self._alone("Creating", key, lambda steps: steps.create(payload), callback, timeout)

    def update(
        self,
        key: str,
        data: Payload,
        callback: Callback[int] | None = None,
        *,
        revision: int,
        timeout: Duration | None = None,
    ) -> Operation[int]:
        """Set a key that is still at `revision`, or fail with `CONFLICT`. Gives the new revision."""
        runtime, subject, payload = self._runtime, self._subject(key), encode_payload(data)
        headers = header_block(only_after(check_count(revision, "revision", least=0)))
        with runtime.lock:
            put = Put(self._line, runtime.game, callback, runtime.timeout(timeout), subject, headers, payload)
            return put.submit(subject, ALONE)

    def modify(
        self,
        key: str,
        change: Change,
        callback: Callback[Entry] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[Entry]:
        """Set a key to `change(entry)`, or to `change(None)` if it has no value, losing nobody's update.

        `change` runs in a tick, and again if another writer got in between, so it should only compute.
        If it raises, nothing is written, and a `NatsError` becomes the result as it is.
        """
        check_handler(change, "modify's change", "entry")
        return self._alone("Modifying", key, lambda steps: steps.modify(change), callback, timeout)

    def get(
        self,
        key: str,
        callback: Callback[Entry] | None = None,
        *,
        revision: int | None = None,
        timeout: Duration | None = None,
    ) -> Operation[Entry]:
        """A key's entry, now or at `revision`. `KEY_NOT_FOUND` if it is absent, deleted or expired."""
        runtime, line, subject = self._runtime, self._line, self._subject(key)
        if revision is None:
            body = b'{"last_by_subj":"%b"}' % subject  # No character of a key needs escaping in JSON.
        else:
            body = b'{"seq":%d}' % check_count(revision, "revision")
        limit = runtime.default_timeout if timeout is None else runtime.timeout(timeout)
        with runtime.lock:
            get: Get
            if revision is None and line.gate.running >= CROWD and may_go_direct(line, limit):
                get = DirectGet(line, runtime.game, callback, limit, self._direct_subject, b"", body)
            else:
                get = Get(line, runtime.game, callback, limit, self._get_subject, b"", body)
            get._key = key
            return get.submit(subject, READ)

    def delete(
        self,
        key: str,
        callback: Callback[None] | None = None,
        *,
        revision: int | None = None,
        timeout: Duration | None = None,
    ) -> Operation[None]:
        """Delete a key, and keep its history. With `revision`, it is a `CONFLICT` if the key has moved on."""
        if revision is not None:
            check_count(revision, "revision")
        return self._alone("Deleting", key, lambda steps: steps.remove(DELETE, revision), callback, timeout)

    def purge(
        self, key: str, callback: Callback[None] | None = None, *, timeout: Duration | None = None
    ) -> Operation[None]:
        """Delete a key, and its history too."""
        return self._alone("Purging", key, KeySteps.purge, callback, timeout)

    def keys(
        self,
        pattern: str | Callback[list[str]] = ">",
        callback: Callback[list[str]] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[list[str]]:
        """The keys that have a value and match `pattern`, sorted."""
        if callable(pattern):
            return self.keys(">", pattern, timeout=timeout)
        keys = Collector(self._stream, check_key(pattern, wildcards=True), keys_only=True).keys()
        return self._stream.api.start(
            f"Listing the keys of {self._stream}", keys, self._read_turns, callback, timeout
        )

    def history(
        self, key: str, callback: Callback[list[Entry]] | None = None, *, timeout: Duration | None = None
    ) -> Operation[list[Entry]]:
        """The kept revisions of a key, oldest first, with deletions. `[]` if there are none."""
        entries = Collector(self._stream, check_key(key), keys_only=False).entries()
        action = f"Reading the history of {quoted(key)} in {self._stream}"
        return self._stream.api.start(action, entries, self._read_turns, callback, timeout)

    def watch(
        self,
        pattern: str,
        handler: Callable[[Entry], object],
        *,
        updates_only: bool = False,
        on_caught_up: Callable[[], object] | None = None,
        on_error: ErrorHandler | None = None,
    ) -> Feed:
        """Call `handler(entry)` for the current value of each key that matches, and then for each change.

        `on_caught_up()` comes between the two. It goes on through reconnects. A key that merely expires
        is no change; `view` notices that too.
        """
        pattern = check_key(pattern, wildcards=True)
        check_handler(handler, "watch's handler", "entry")
        feed = Watching(self._stream, pattern, handler, updates_only, on_caught_up, on_error)
        feed._start(self._read_turns)
        return feed

    def view(
        self,
        pattern: str = ">",
        *,
        on_change: Callable[[Entry], object] | None = None,
        on_error: ErrorHandler | None = None,
    ) -> View:
        """A read-only mapping of the keys that match, kept current in `tick`.

        `on_change(entry)` follows each change to it. For a key that has left, `entry.deleted` is true.
        """
        if on_change is not None:
            check_handler(on_change, "on_change", "entry")
        return View(self._stream, check_key(pattern, wildcards=True), on_change, on_error, self._read_turns)

    def __repr__(self) -> str:
        return f"<Bucket {self.name!r}>"

    def _subject(self, key: str) -> bytes:
        return self._prefix + (_keys[key] if type(key) is str else check_key(key).encode())

    def _alone(
        self,
        doing: str,
        key: str,
        step: Callable[[KeySteps], Coroutine[Any, Any, T]],
        callback: Callback[T] | None,
        timeout: Duration | None,
    ) -> Operation[T]:
        line, subject, key = self._line, self._subject(key), plain(key)
        with self._runtime.lock:
            turns = (line.gate, WRITE), (line.key_gates[subject], ALONE)
            coroutine = step(KeySteps(line, key, subject))
            return line.api.start(f"{doing} {key!r} in {self._stream}", coroutine, turns, callback, timeout)
