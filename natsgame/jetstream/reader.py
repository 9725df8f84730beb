"""The one ordered reader, which carries `replay`, `watch`, `view`, `keys` and `history`.

It reads through a throwaway consumer, and replaces that whenever anything is amiss, starting after the
last message that it passed on. It runs on the I/O thread, under its lock.
"""

import contextlib
import math
import os
import re
from datetime import datetime
from time import perf_counter
from typing import Protocol

from natsgame.core.operation import Operation, ignore
from natsgame.errors import ErrorCode, InvalidParameterError, NatsError
from natsgame.jetstream.api import Json
from natsgame.jetstream.feed import LONG_POLL
from natsgame.jetstream.last_read import LastRead
from natsgame.jetstream.message import ack_fields
from natsgame.jetstream.puller import Outcome, Puller
from natsgame.jetstream.resources import Resource

# How long the server keeps the consumer of a game that crashed, or that has stopped ticking.
_INACTIVE_THRESHOLD = 10.0
_NAME = re.compile("natsgame-[0-9a-f]{16}")
_DRY_SPELL = 0.01
_MOST_DRY_SPELLS = 30
_ROLLUP = b"\r\nNats-Rollup:"


class Listener(Protocol):
    """Whom a reader reads for."""

    _batch: int

    def _on_reading(self, stream: Json, consumer: Json) -> None:
        """A new consumer is about to deliver."""

    def _on_stored(self, subject: bytes, reply: bytes, headers: bytes, payload: bytes) -> None:
        """The next message. The reader's `position` and `stamp` are its sequence and time."""

    def _on_caught_up(self) -> bool:
        """All that was stored has been passed on. Returns whether to go on with what comes."""

    async def _pace(self, outcome: Outcome, received: int, asked_at: float) -> None: ...


class Reader:
    """Passes on a stream's messages on `subject`, in order and each once."""

    def __init__(
        self,
        stream: Resource,
        subject: str | None,
        listener: Listener,
        *,
        position: int | None = 0,
        newest_only: bool = False,
        headers_only: bool = False,
    ) -> None:
        """It starts after `position`, or if that is `None` at the stream's end.

        With `newest_only`, it skips what had been superseded on its subject when it began.
        """
        self.stream = stream
        self.position = position or 0
        self.stamp = 0
        self.is_caught_up = False
        self.began_at: int | None = None
        """The stream's last sequence when the reader first saw it."""
        self._starts_at_end = position is None
        self._subject = subject
        self._listener = listener
        self._newest_only = newest_only
        self._headers_only = headers_only
        self._puller: Puller | None = None
        self._expected = 1
        self._goal = math.inf
        self._times_ignored = 0
        self._server_id: str | None = None
        self._rollups_harmless_until = math.inf

    def start_over(self) -> None:
        self.position = self.stamp = 0
        self.is_caught_up = False

    def interrupt(self) -> None:
        """Believe nothing more from the present consumer, so that `read` returns."""
        self._expected = 0
        if self._puller is not None:
            self._puller.interrupt()

    async def read(self) -> bool:
        """Read through one consumer. Returns `True` if the listener has had enough, `False` if disturbed."""
        api = self.stream.api
        try:
            info = await self.stream.info()
        except NatsError as error:
            if error.code is ErrorCode.BUCKET_NOT_FOUND:
                self._starts_at_end = False  # All that it will hold is new.
            raise
        connection, server = api.requests.inbox, api.connection.server
        server_id = None if server is None else server.server_id
        if self.stamp:
            last_read = LastRead(self.stream, self._subject or ">", self.position, self.stamp)
            if await last_read.is_from_another_history(info, same_server=server_id == self._server_id):
                self.position = self.stamp = self.began_at = 0
            elif info["state"]["last_seq"] < self.position:
                return False  # A new leader trails for a moment. If it has lost messages, the next one tells.
        self._find_place(info)
        self._server_id = server_id
        consumer = Resource(api, self.stream.stream, f"natsgame-{os.urandom(8).hex()}")
        body = {"stream_name": consumer.stream, "config": self._consumer_config(consumer.consumer, info)}
        creation = api.runtime.background(
            consumer.call("Reading through", "CREATE", body), ignore, self._creation_timeout()
        )
        api.throwaways.add(consumer.target)
        try:
            try:
                created = await creation
            except NatsError as error:
                if error.code not in (ErrorCode.TIMEOUT, ErrorCode.CONSUMER_NOT_FOUND):
                    raise
                self._times_ignored += 1
                return False
            self._times_ignored = 0
            if connection != api.requests.inbox:  # After a reconnect it may be another stream of that name.
                return False
            self._listener._on_reading(info, created)
            return await self._follow(consumer, info)
        finally:
            api.chore(_delete(consumer, creation))

    def _creation_timeout(self) -> float:
        """A cluster may place the consumer on a node that has just died. Another name gets another place."""
        api = self.stream.api
        if api.may_drop_requests:
            return api.patience * (1 + self._times_ignored // 4)  # Unless it is merely slow.
        return max(api.runtime.default_timeout, _INACTIVE_THRESHOLD)

    async def _follow(self, consumer: Resource, info: Json) -> bool:
        listener = self._listener
        self._expected, self._goal = 1, math.inf
        self._puller = puller = Puller(consumer, self._receive, lasts_through_drain=True)
        try:
            outcome, received, asked_at = Outcome.NO_MORE, 0, perf_counter()
            dry_spells = 0
            while self._expected:
                await listener._pace(outcome, received, asked_at)
                asked_at, before = perf_counter(), puller.received
                # While catching up it does not wait, so that the server itself says when that is done.
                live = self.is_caught_up
                outcome = await puller.pull(listener._batch, wait=LONG_POLL if live else 0, until_full=live)
                received = puller.received - before
                if outcome is Outcome.DISTURBED or not self._expected:
                    break
                if outcome is Outcome.NO_MORE and not self.is_caught_up:
                    if await self._has_more(info, received):
                        dry_spells = 0 if received else dry_spells + 1
                        if dry_spells > _MOST_DRY_SPELLS:
                            break
                        await consumer.api.runtime.pause(_DRY_SPELL)
                        continue
                    self.is_caught_up = True
                    if not listener._on_caught_up():
                        return True
            return False
        finally:
            puller.close()

    async def _has_more(self, info: Json, received: int) -> bool:
        """Whether the stream's leader has more, though the consumer has run dry.

        A pull that brings nothing may have been refused on a count of pending messages, which drops to
        zero for a moment while keys are overwritten. A replica's end may be short of the leader's. And
        where keys have a history, a consumer follows a list of the newest values, made at its creation, and
        runs dry at each one that has gone since.
        """
        config = info["config"]
        follows_a_list = self._newest_only and config["max_msgs_per_subject"] != 1
        is_level = config["num_replicas"] == 1 or self.position >= info["state"]["last_seq"]
        if received and is_level and not follows_a_list:
            return False
        if (last := await self.stream.find_message({"last_by_subj": self._subject or ">"})) is None:
            return False
        if not received:
            return bool(self.position < last["seq"])
        # The goal never moves away, or a busy stream could not be caught up with.
        self._goal = min(self._goal, last["seq"])
        return self.position < self._goal

    def _receive(self, subject: bytes, reply: bytes, headers: bytes, payload: bytes) -> None:
        _, _, _, sequence, count, stamp, _ = ack_fields(reply)
        if int(count) != self._expected:  # One went missing.
            self.interrupt()
            return
        self._expected += 1
        position = int(sequence)
        if position > self._rollups_harmless_until and position > self.position + 1 and _ROLLUP in headers:
            self.interrupt()
        elif position > self.position:
            self.position, self.stamp = position, int(stamp)
            self._listener._on_stored(subject, reply, headers, payload)

    def _find_place(self, info: Json) -> None:
        if info["config"]["retention"] == "workqueue":
            raise InvalidParameterError(
                f"Cannot replay {self.stream}: it is a work queue, which gives each message to one consumer "
                "and then deletes it. Use consume(), or a stream with retention 'limits'."
            )
        state = info["state"]
        # On 2.9, purging a key makes the consumers that exist jump to its marker, past other keys.
        is_old = self.stream.api.server_version < (2, 10, 0)
        self._rollups_harmless_until = state["last_seq"] if is_old else math.inf
        if self.began_at is None:
            self.began_at = state["last_seq"]
            if self._starts_at_end and state["last_seq"]:
                self.position = state["last_seq"]
                self.stamp = max(int(datetime.fromisoformat(state["last_ts"]).timestamp() * 1e9), 0) + 1000

    def _consumer_config(self, name: str, info: Json) -> Json:
        config: Json = {
            "name": name,
            "ack_policy": "none",
            "mem_storage": True,
            "inactive_threshold": int(_INACTIVE_THRESHOLD * 1e9),
            "headers_only": self._headers_only,
        }
        if info["config"]["retention"] == "limits":  # Other streams insist on their own number of replicas.
            config["num_replicas"] = 1
        if self._subject is not None:
            config["filter_subject"] = self._subject
        if self._newest_only and not self.is_caught_up:
            config["deliver_policy"] = "last_per_subject"
        else:
            config.update(deliver_policy="by_start_sequence", opt_start_seq=self.position + 1)
        return config


async def disturb_readers(stream: Resource) -> None:
    """Make every game that reads `stream` replace its consumer, and so look for what has vanished."""
    api = stream.api
    names = await api.names(f"Looking up {stream}", "CONSUMER.NAMES", stream.stream, "consumers")
    consumers = [Resource(api, stream.stream, name) for name in names if _NAME.fullmatch(name)]
    for deletion in [api.runtime.background(each.delete(), ignore, api.patience) for each in consumers]:
        with contextlib.suppress(NatsError):  # It may have gone by itself.
            await deletion


async def _delete(consumer: Resource, creation: Operation[Json]) -> None:
    try:
        with contextlib.suppress(NatsError):  # If it was cut short, the consumer may be there all the same.
            await creation
        await consumer.call("Deleting", "DELETE")
    finally:
        creation.cancel()
        consumer.api.throwaways.discard(consumer.target)
