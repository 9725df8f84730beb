"""The Streams manager."""

import builtins
from functools import partial

import msgspec

from natsgame.core.operation import Callback, Operation
from natsgame.core.runtime import check_count
from natsgame.core.subjects import check_name, check_subject
from natsgame.errors import ErrorCode, NatsError
from natsgame.jetstream.api import Json
from natsgame.jetstream.config import StreamConfig
from natsgame.jetstream.config.options import covers
from natsgame.jetstream.info import StreamInfo
from natsgame.jetstream.manager import Manager
from natsgame.jetstream.message import Origin, StreamMessage
from natsgame.jetstream.ordering import READ
from natsgame.jetstream.reader import disturb_readers
from natsgame.jetstream.reads import Read, Stored, get_subject
from natsgame.jetstream.resources import Resource, check_config
from natsgame.units import Duration


class Streams(Manager):
    """Creates and looks after streams, which store the messages sent to their subjects."""

    def create(
        self,
        config: StreamConfig,
        callback: Callback[StreamInfo] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[StreamInfo]:
        """Create a stream. It also succeeds if one exists that agrees with every field that is set.

        Otherwise it fails with `STREAM_ALREADY_EXISTS`, naming the fields.
        """
        check_config(config, StreamConfig).for_creation()
        stream = Resource.named_by(self._api, config)
        return self._change(
            "Creating", stream, partial(stream.create, config), StreamInfo._parse, callback, timeout
        )

    def update(
        self,
        config: StreamConfig,
        callback: Callback[StreamInfo] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[StreamInfo]:
        """Change the fields that are set, and keep all others. `subjects` replaces the list.

        Storage cannot change, and retention only between limits and interest, from server 2.10. Going to
        interest deletes every message that no consumer is waiting for, and a lower limit deletes those
        beyond it.
        """
        stream = Resource.named_by(self._api, check_config(config, StreamConfig))
        return self._change(
            "Updating", stream, partial(stream.update, config), StreamInfo._parse, callback, timeout
        )

    def info(
        self, name: str, callback: Callback[StreamInfo] | None = None, *, timeout: Duration | None = None
    ) -> Operation[StreamInfo]:
        """A stream's config and state, or `STREAM_NOT_FOUND`."""
        return self._look_up(self._stream(name), StreamInfo._parse, callback, timeout)

    def list(
        self, callback: Callback[builtins.list[str]] | None = None, *, timeout: Duration | None = None
    ) -> Operation[builtins.list[str]]:
        """The names of all streams. A bucket is among them as `KV_<name>`."""
        action = "Listing the streams"
        names = self._api.names(action, "STREAM.NAMES", "", "streams")
        return self._api.start(action, names, self._lines.to_list(), callback, timeout)

    def delete(
        self, name: str, callback: Callback[None] | None = None, *, timeout: Duration | None = None
    ) -> Operation[None]:
        """Delete a stream, with its messages and its consumers."""
        return self._delete(self._stream(name), callback, timeout)

    def purge(
        self,
        name: str,
        callback: Callback[int] | None = None,
        *,
        subject: str | None = None,
        keep: int | None = None,
        timeout: Duration | None = None,
    ) -> Operation[int]:
        """Delete a stream's messages, or those on `subject`, but for the newest `keep`. Gives how many.

        On server 2.9, a `subject` is `UNSUPPORTED` while a consumer that reads more than it is behind.
        """
        stream = self._stream(name)
        body: Json = {}
        if subject is not None:
            body["filter"] = check_subject(subject, wildcards=True)
        if keep is not None:
            body["keep"] = check_count(keep, "keep", least=0)
        purge = partial(_purge, stream, body)
        return self._change("Purging", stream, purge, lambda reply: reply["purged"], callback, timeout)

    def get_message(
        self,
        name: str,
        sequence: int,
        callback: Callback[StreamMessage] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[StreamMessage]:
        """One stored message, or `MESSAGE_NOT_FOUND`."""
        subject = get_subject(check_name(name, "stream name"))
        body = msgspec.json.encode({"seq": check_count(sequence, "sequence")})
        runtime = self._api.runtime
        with runtime.lock:
            call = _GetMessage(
                self._lines[name], runtime.game, callback, runtime.timeout(timeout), subject, b"", body
            )
            return call.submit(mode=READ)

    def _stream(self, name: str) -> Resource:
        return Resource(self._api, check_name(name, "stream name"))


async def _purge(stream: Resource, body: Json) -> Json:
    api, action = stream.api, f"Purging {stream}"
    await api.ready(action)
    if (subject := body.get("filter")) and api.server_version < (2, 10, 0):
        for name in await api.names(action, "CONSUMER.NAMES", stream.stream, "consumers"):
            info = await Resource(api, stream.stream, name).find()
            if info is None or not (info["num_pending"] or info["num_ack_pending"]):
                continue
            reads = info["config"].get("filter_subject") or ">"
            if reads != subject and covers(reads, subject):
                raise NatsError(
                    ErrorCode.UNSUPPORTED,
                    f"{action} was refused: on nats-server 2.9, purging one subject would make the consumer "
                    f"{name!r} skip its other messages too. Let it catch up first, or use 2.10 or later.",
                )
    reply = await stream.purge(body)
    if stream.stream.startswith("KV_"):  # Its keys went without a marker, which views have to be told.
        api.chore(disturb_readers(stream))
    return reply


class _GetMessage(Read[StreamMessage]):
    __slots__ = ()

    @property
    def _stream(self) -> str:
        return self._subject.rpartition(b".")[2].decode()

    def _found(self, stored: Stored) -> None:
        origin = Origin(self._stream, "", 1, stored.seq, stored.time, 0)
        self._succeed(
            StreamMessage(
                stored.data, stored.subject, None, stored.hdrs, _api=self._line.api.ref, _origin=origin
            )
        )

    def _describe(self) -> str:
        return f"Reading a message of the stream {self._stream!r}"
