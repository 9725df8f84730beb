"""The Consumers manager."""

import builtins
from collections.abc import Callable
from functools import partial

from natsgame.core.operation import Callback, Operation
from natsgame.core.runtime import check_count, check_handler
from natsgame.core.subjects import check_name, check_subject
from natsgame.jetstream.config import ConsumerConfig
from natsgame.jetstream.consuming import Consuming, LatePull, PullJob
from natsgame.jetstream.feed import ErrorHandler, Feed
from natsgame.jetstream.info import ConsumerInfo
from natsgame.jetstream.manager import Manager
from natsgame.jetstream.message import StreamMessage
from natsgame.jetstream.replaying import Replaying
from natsgame.jetstream.resources import Resource, check_config
from natsgame.units import Duration


class Consumers(Manager):
    """Reads streams. A consumer is the server's bookmark of what has been delivered and acknowledged."""

    def create(
        self,
        stream: str,
        config: ConsumerConfig,
        callback: Callback[ConsumerInfo] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[ConsumerInfo]:
        """Create a consumer. It also succeeds if one exists that agrees with every field that is set.

        Otherwise it fails with `CONSUMER_ALREADY_EXISTS`, naming the fields. One without a name gets a
        random one, and is deleted after 10 minutes without use.
        """
        consumer = self._named_by(stream, config)
        create = partial(consumer.create, config)
        return self._change("Creating", consumer, create, ConsumerInfo._parse, callback, timeout)

    def create_or_update(
        self,
        stream: str,
        config: ConsumerConfig,
        callback: Callback[ConsumerInfo] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[ConsumerInfo]:
        """Create a consumer, or change the fields that are set and differ. Its policies cannot change."""
        consumer = self._named_by(stream, config)
        update = partial(consumer.update, config, or_create=True)
        return self._change("Updating", consumer, update, ConsumerInfo._parse, callback, timeout)

    def info(
        self,
        stream: str,
        name: str,
        callback: Callback[ConsumerInfo] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[ConsumerInfo]:
        """A consumer's config and progress, or `CONSUMER_NOT_FOUND`."""
        return self._look_up(self._consumer(stream, name), ConsumerInfo._parse, callback, timeout)

    def list(
        self,
        stream: str,
        callback: Callback[builtins.list[str]] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[builtins.list[str]]:
        """The names of a stream's consumers."""
        stream = check_name(stream, "stream name")
        action = f"Listing the consumers of the stream {stream!r}"
        names = self._api.names(action, "CONSUMER.NAMES", stream, "consumers")
        return self._api.start(action, names, self._lines.to_read(stream), callback, timeout)

    def delete(
        self,
        stream: str,
        name: str,
        callback: Callback[None] | None = None,
        *,
        timeout: Duration | None = None,
    ) -> Operation[None]:
        """Delete a consumer, and with it the record of what it has delivered."""
        return self._delete(self._consumer(stream, name), callback, timeout)

    def pull(
        self,
        stream: str,
        name: str,
        callback: Callback[builtins.list[StreamMessage]] | None = None,
        *,
        batch: int = 1,
        timeout: Duration | None = None,
    ) -> Operation[builtins.list[StreamMessage]]:
        """Up to `batch` messages, as soon as there are any. None by the timeout is a success, and `[]`.

        A `drain` or `close` ends the wait early in the same way, and a pull made during one gives `[]`.
        """
        consumer, runtime = self._consumer(stream, name), self._api.runtime
        batch = check_count(batch, "batch")
        with runtime.lock:
            if self._api.connection.interests.is_draining:
                return LatePull(self._api, callback, runtime.timeout(timeout))
            job = PullJob(consumer, batch, callback, runtime.timeout(timeout))
            # Publishes go ahead once it has left. A purge or a deletion would overtake it in the server.
            turns = self._lines.to_read(stream) + self._lines.to_list()
            return job.submit(turns, lingers_at=self._lines.catalogue)

    def consume(
        self,
        stream: str,
        name: str,
        handler: Callable[[StreamMessage], object],
        *,
        max_in_flight: int = 1,
        on_error: ErrorHandler | None = None,
    ) -> Feed:
        """Call `handler(message)` for each message of a pull or a push consumer, at the game's pace.

        The handler calls `message.ack()`; if it raises first, the message comes again. At most
        `max_in_flight` `async` handlers run at once. Trouble, such as a deleted consumer, goes once to
        `on_error` (default: the subsystem's), and delivery resumes if the cause goes away.
        """
        check_handler(handler, "consume's handler", "message")
        feed = Consuming(
            self._consumer(stream, name), handler, on_error, check_count(max_in_flight, "max_in_flight")
        )
        feed._start(self._lines.to_read(stream))
        return feed

    def replay(
        self,
        stream: str,
        handler: Callable[[StreamMessage], object],
        *,
        filter_subject: str | None = None,
        start_sequence: int | None = None,
        on_caught_up: Callable[[], object] | None = None,
        on_error: ErrorHandler | None = None,
    ) -> Feed:
        """Call `handler(message)` for a stream's stored messages and then its new ones: in order, each once.

        `on_caught_up()` comes between the two. It goes on through reconnects, and starts over if the
        stream is made again, or restored. An `async` handler finishes before the next message.
        """
        check_handler(handler, "replay's handler", "message")
        if filter_subject is not None:
            filter_subject = check_subject(filter_subject, wildcards=True)
        start = (
            1 if start_sequence is None else max(check_count(start_sequence, "start_sequence", least=0), 1)
        )
        resource = Resource(self._api, check_name(stream, "stream name"))
        feed = Replaying(resource, filter_subject, start, handler, on_caught_up, on_error)
        feed._start(self._lines.to_read(resource.stream))
        return feed

    def _consumer(self, stream: str, name: str) -> Resource:
        return Resource(self._api, check_name(stream, "stream name"), check_name(name, "consumer name"))

    def _named_by(self, stream: str, config: ConsumerConfig) -> Resource:
        return Resource.named_by(
            self._api, check_config(config, ConsumerConfig), check_name(stream, "stream name")
        )
