"""The requests on one key, and the coroutines that combine them. They run under the I/O thread's lock."""

import contextlib
import inspect
import math
import os
import random
from collections.abc import Awaitable, Callable, Coroutine
from datetime import UTC, datetime
from typing import Any, TypeAlias

from natsgame.core.headers import header_block
from natsgame.core.operation import Operation
from natsgame.core.payload import Payload, encode_payload
from natsgame.core.subjects import quoted
from natsgame.core.task import Task
from natsgame.errors import ErrorCode, NatsError
from natsgame.jetstream.api import Json
from natsgame.jetstream.calls import Call, Line
from natsgame.jetstream.jobs import Job
from natsgame.jetstream.kv.entry import Entry, is_deletion
from natsgame.jetstream.ordering import READ, WRITE
from natsgame.jetstream.reader import disturb_readers
from natsgame.jetstream.reads import Read, Stored, get_subject
from natsgame.jetstream.resources import Resource
from natsgame.jetstream.writes import WRITE_ID, Put

Change: TypeAlias = Callable[[Entry | None], Payload | Awaitable[Payload]]

DELETE = b"KV-Operation: DEL\r\n"
_PURGE_MARKER = b"KV-Operation: PURGE\r\n"
_ROLLUP = b"Nats-Rollup: sub\r\n"

_LONGEST_BACKOFF = 0.1
_random = random.Random()  # Games seed the shared generator, and count on what it gives next.


def only_after(revision: int) -> bytes:
    """The header lines of a write that must follow `revision` directly; 0 stands for no revision at all."""
    return b"Nats-Expected-Last-Subject-Sequence: %d\r\n%b: %b\r\n" % (
        revision,
        WRITE_ID,
        os.urandom(8).hex().encode(),
    )


class Get(Read[Entry]):
    """Reads a key. The caller sets `_key` before it is sent."""

    __slots__ = ("_key",)
    _key: str

    def _found(self, stored: Stored) -> None:
        key = self._key
        # A revision is a place in the whole bucket, so it may be another key's.
        if (stored.hdrs and is_deletion(stored.hdrs)) or stored.subject[len(self._line.stream) + 2 :] != key:
            self._not_found()
        else:
            self._succeed(Entry(stored.data, key, stored.seq, stored.time))

    def _refused(self, error: NatsError) -> None:
        if error.code is ErrorCode.MESSAGE_NOT_FOUND:
            self._not_found()
        else:
            self._fail(error)

    def _not_found(self) -> None:
        problem = f"{self._describe()} failed: key not found."
        self._fail(NatsError(ErrorCode.KEY_NOT_FOUND, problem, details={"key": self._key}))

    def _describe(self) -> str:
        return f"Reading {quoted(self._key)} in the bucket {self._line.stream.removeprefix('KV_')!r}"


class _GetLatest(Get):
    """Also gives a deletion, and for a key that has nothing stored a deletion at revision 0."""

    __slots__ = ()

    def _found(self, stored: Stored) -> None:
        self._succeed(Entry(stored.data, self._key, stored.seq, stored.time, bool(is_deletion(stored.hdrs))))

    def _not_found(self) -> None:
        self._succeed(Entry(b"", self._key, 0, 0, True))

    def _has_left(self) -> bool:
        return False  # Until its write leaves, a job has surely changed nothing.


class KeySteps:
    """The multi-step calls on one key. Each runs as a job that has the key to itself."""

    def __init__(self, line: Line, key: str, subject: bytes) -> None:
        self._line = line
        self._runtime = line.api.runtime
        self._key = key
        self._subject = subject

    async def create(self, payload: bytes) -> int:
        revision = 0
        while True:
            try:
                return await self._write(only_after(revision), payload)
            except NatsError as error:
                if error.code is not ErrorCode.CONFLICT:
                    raise
                latest = await self._latest()
                if not latest.deleted:
                    problem = f"The key {quoted(self._key)} exists already, at revision {latest.revision}."
                    details = {"key": self._key, "revision": latest.revision}
                    raise NatsError(
                        error.code, problem, details=details, server_code=error.server_code
                    ) from None
                revision = latest.revision

    async def modify(self, change: Change) -> Entry:
        backoff = 0.002
        while True:
            latest = await self._latest()
            entry = None if latest.deleted else latest
            payload = await _Changing(self._line, self._key, self._subject, _apply(change, entry))
            try:
                revision = await self._write(only_after(latest.revision), payload)
            except NatsError as error:
                if error.code is not ErrorCode.CONFLICT:
                    raise
            else:
                return Entry(payload, self._key, revision, datetime.now(UTC))
            await self._runtime.pause(_random.uniform(0, backoff))
            backoff = min(2 * backoff, _LONGEST_BACKOFF)

    async def purge(self) -> None:
        api = self._line.api
        await api.ready(f"Purging {quoted(self._key)}")
        if api.server_version >= (2, 10, 0):
            await self.remove(_PURGE_MARKER + _ROLLUP, None)
            return
        # On 2.9 a rollup makes readers skip other keys, which they can tell only while its marker is kept.
        bucket, history = Resource(api, self._line.stream), None
        with contextlib.suppress(NatsError):  # The write meets the same trouble, if that concerns it.
            history = (await bucket.info())["config"]["max_msgs_per_subject"]
        if history == 1:  # The marker alone purges the key.
            await self.remove(_PURGE_MARKER, None)
            return
        await self.remove(_PURGE_MARKER + _ROLLUP, None)
        with contextlib.suppress(NatsError):  # Before our next writes can push the marker out.
            await disturb_readers(bucket)

    async def remove(self, marker: bytes, revision: int | None) -> None:
        try:
            await self._write(marker if revision is None else marker + only_after(revision), b"")
        except NatsError as error:
            if error.code is not ErrorCode.LIMIT_EXCEEDED or error.server_code is None:
                raise
            await self._remove_from_full_bucket(marker, revision)

    async def _remove_from_full_bucket(self, marker: bytes, revision: int | None) -> None:
        """The marker did not fit. Free the key's values, and then try it again, so that watchers learn."""
        body: Json = {"filter": self._subject.decode()}
        if revision is not None:
            if (await self._latest()).revision != revision:
                raise NatsError(
                    ErrorCode.CONFLICT, f"The key {quoted(self._key)} is not at revision {revision}."
                )
            body["seq"] = revision + 1
        bucket = Resource(self._line.api, self._line.stream)
        await bucket.purge(body)
        try:
            await self._write(marker if revision is None else marker + only_after(0), b"")
        except NatsError as error:
            # The marker is larger than the values were, or a rival took their room. The key is gone even so.
            if error.code is not ErrorCode.CONFLICT:
                bucket.api.chore(disturb_readers(bucket))

    def _write(self, header_lines: bytes, payload: bytes) -> Operation[int]:
        put = Put(
            self._line, self._runtime.io, None, math.inf, self._subject, header_block(header_lines), payload
        )
        put._begin()
        return put

    def _latest(self) -> Operation[Entry]:
        subject, body = get_subject(self._line.stream), b'{"last_by_subj":"%b"}' % self._subject
        get = _GetLatest(self._line, self._runtime.io, None, math.inf, subject, b"", body)
        get._key = self._key
        get._begin()
        return get


class _Changing(Task[bytes]):
    """The game's `change`, in ticks.

    A call on a key that it awaits goes ahead of those that wait for the `modify`, but still waits its turn at
    another key. A write to the key itself stays behind, or the `modify` would conflict with it for ever.
    """

    __slots__ = ("_bucket_gate", "_key_gate")

    def __init__(self, line: Line, key: str, subject: bytes, coroutine: Coroutine[Any, Any, bytes]) -> None:
        runtime, name = line.api.runtime, f"The change to {quoted(key)}"
        super().__init__(runtime, runtime.io, None, math.inf, coroutine, runtime.game, name)
        self._bucket_gate, self._key_gate = line.gate, line.key_gates[subject]
        self._start()

    def _await(self, awaited: object) -> None:
        super()._await(awaited)
        if isinstance(awaited, Call | Job):
            with self._runtime.lock:
                self._bucket_gate.let_ahead(awaited, WRITE)
                self._key_gate.let_ahead(awaited, READ)


async def _apply(change: Change, entry: Entry | None) -> bytes:
    value = change(entry)
    return encode_payload(await value if inspect.isawaitable(value) else value)
