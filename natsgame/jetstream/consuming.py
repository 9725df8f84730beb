"""Taking messages from a consumer: one batch with `pull`, or continuously with `consume`."""

import contextlib
import logging
import math
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from natsgame.core.frames import publish_frame
from natsgame.core.headers import Headers, parse_status
from natsgame.core.interests import Interest
from natsgame.core.operation import Callback, Operation, Result
from natsgame.core.timers import Repeater, Signal
from natsgame.errors import ErrorCode, InvalidParameterError, NatsError
from natsgame.jetstream.api import RETRY_PAUSE, Api, Json
from natsgame.jetstream.feed import LONG_POLL, MAX_BATCH, ErrorHandler, Feed
from natsgame.jetstream.jobs import Job
from natsgame.jetstream.message import ACK_PREFIX, StreamMessage, delivered_message
from natsgame.jetstream.puller import Outcome, Puller
from natsgame.jetstream.resources import Resource

log = logging.getLogger("natsgame.jetstream")

_PUSH_CHECK_INTERVAL = 2.0
# A `pull` asks over and over, so that a drain need not wait long for the server to end a request. Ending it
# ourselves, by unsubscribing, drops a message that the server is just sending.
_SHORT_POLL = 0.25


class LatePull(Operation[list[StreamMessage]]):
    """A `pull` made during a drain. It takes nothing, and slowly, so that a worker's loop lets that end."""

    __slots__ = ()
    _is_passive = True

    def __init__(self, api: Api, callback: Callback[list[StreamMessage]] | None, timeout: float) -> None:
        super().__init__(api.runtime, api.runtime.game, callback, min(timeout, _SHORT_POLL))

    def _expire(self) -> None:
        self._succeed([])

    def _describe(self) -> str:
        return "The pull"

    def _delays_closing(self, deadline: float, horizon: float) -> bool:
        return False


class PullJob(Job[list[StreamMessage]]):
    """One `pull`. It runs on the I/O thread."""

    __slots__ = ("_is_healthy", "_messages", "_puller")

    def __init__(
        self, consumer: Resource, batch: int, callback: Callback[list[StreamMessage]] | None, timeout: float
    ) -> None:
        api = consumer.api
        self._messages: list[StreamMessage] = []
        self._puller: Puller | None = None
        self._is_healthy = False
        coroutine = self._pull(consumer, batch, perf_counter() + timeout)
        super().__init__(api, api.runtime.game, callback, timeout, coroutine, f"Pulling from {consumer}")

    async def _pull(self, consumer: Resource, batch: int, deadline: float) -> list[StreamMessage]:
        api = self._api
        await api.ready(self._name)
        if api.server_version < (2, 10, 0):  # It does not answer a pull on a consumer that is missing.
            await consumer.info()
        self._puller = Puller(consumer, self._collect, lasts_through_drain=True)
        self.make_way()
        while not self._messages:
            # The server gives up a little before we do, so that nothing is on its way here by then.
            left = deadline - perf_counter() - (api.connection.rtt or 0)
            self._is_healthy = True
            if left < 0.01 and self._sent:
                await api.runtime.pause(LONG_POLL)
            outcome = await self._puller.pull(
                batch, wait=min(max(left - 0.005, 0.001), _SHORT_POLL), until_full=False, max_bytes=None
            )
            if outcome is Outcome.DISTURBED and not self._messages:
                self._is_healthy = False
                await consumer.info()
            elif api.connection.interests.is_draining:
                break
            if outcome in (Outcome.DISTURBED, Outcome.CONTENDED) and not self._messages:
                await api.runtime.pause(RETRY_PAUSE / 5)
        return self._messages

    def _collect(self, subject: bytes, reply: bytes, headers: bytes, payload: bytes) -> None:
        self._messages.append(delivered_message(self._api, subject, reply, headers, payload))

    def _expire(self) -> None:
        if self._messages or self._is_healthy:
            self._succeed(self._messages)
        else:
            super()._expire()

    def _release(self) -> None:
        if self._puller is not None:
            self._puller.close(partial(_hand_back, self._api))
        super()._release()
        if self._outcome is not None and self._outcome.error is not None:
            self._discard(self._outcome)

    def _discard(self, outcome: Result[list[StreamMessage]]) -> None:
        for message in self._messages:
            message._hand_back()

    def _disown(self) -> None:
        self.cancel()  # With nobody to take them, its messages are better off with another worker.


class Consuming(Feed):
    """A running `consume`."""

    def __init__(
        self,
        consumer: Resource,
        handler: Callable[[StreamMessage], object],
        on_error: ErrorHandler | None,
        max_in_flight: int,
    ) -> None:
        super().__init__(
            consumer.api, f"Consuming from {consumer}", handler, on_error, max_in_flight=max_in_flight
        )
        self._consumer = consumer
        self._unsubscribe: Callable[[], None] | None = None
        self._keeper: Repeater | None = None
        self._push_trouble = Signal(self._runtime)
        self._last_delivery = math.inf
        """The `num_delivered` from which a message cannot go back, as the server would not send it again."""
        self._lost = 0

    async def _fetch(self) -> None:
        config = (await self._consumer.info())["config"]
        most = 1 if config["ack_policy"] == "none" else config.get("max_deliver", 0)
        self._last_delivery = most if most > 0 else math.inf
        self._keep_held_messages(config)
        try:
            await (
                self._fetch_pushed(config) if config.get("deliver_subject") else self._fetch_pulled(config)
            )
        finally:
            self._stop_receiving()

    async def _fetch_pulled(self, config: Json) -> None:
        # A message that may be delivered only once could not be handed back, so none is fetched ahead.
        self._max_batch = (
            1 if config.get("max_deliver") == 1 else min(config.get("max_batch") or MAX_BATCH, MAX_BATCH)
        )
        self._batch = min(self._batch, self._max_batch)
        wait = min(config.get("max_expires", 0) / 1e9 * 0.9 or LONG_POLL, LONG_POLL)
        max_bytes = config.get("max_bytes") or 0
        puller = Puller(self._consumer, self._receive, lasts_through_drain=False)
        self._unsubscribe = partial(puller.close, self._receive_straggler)
        self._make_way()
        await self._room()
        while True:
            asked_at, before = perf_counter(), puller.received
            outcome = await puller.pull(self._batch, wait=wait, until_full=True, max_bytes=max_bytes)
            if outcome is Outcome.DISTURBED:
                return
            self._established()
            if outcome is Outcome.FULL_OF_BYTES and puller.received == before:
                raise InvalidParameterError(f"{self._action} cannot go on: a message exceeds its max_bytes.")
            await self._pace(outcome, puller.received - before, asked_at)

    async def _fetch_pushed(self, config: Json) -> None:
        has_ack_limit = config["ack_policy"] != "none" and config.get("max_ack_pending", 0) > 0
        if not has_ack_limit and not config.get("flow_control"):
            raise InvalidParameterError(
                f"{self._action} was refused: it pushes with no limit on unacknowledged messages and no flow "
                "control, so nothing could slow it down. Use a pull consumer, or replay()."
            )
        if config["ack_policy"] != "none" and (2, 10, 0) <= self._api.server_version < (2, 15, 1):
            log.warning(
                "%s: this nats-server can lose what it pushes while a connection breaks. Use a pull "
                "consumer, which has no deliver_subject.",
                self._action,
            )
        interests = self._api.connection.interests
        interest = Interest(config["deliver_subject"], config.get("deliver_group"), self._push_trouble.notify)
        sid = interests.add(interest, self._receive_pushed)
        self._unsubscribe = partial(interests.remove, sid, stragglers=self._receive_straggler)
        self._established()
        while True:  # Nothing tells a subscriber that its consumer was deleted.
            await self._push_trouble.wait(_PUSH_CHECK_INTERVAL)
            if (await self._consumer.info())["config"] != config:
                return

    def _receive(self, subject: bytes, reply: bytes, headers: bytes, payload: bytes) -> None:
        # `_offer` in line: the call would cost a twentieth of consuming a message.
        self._waiting.append(delivered_message(self._api, subject, reply, headers, payload))
        self._arrivals.append(self._lane)

    def _receive_pushed(self, subject: bytes, reply: bytes, headers: bytes, payload: bytes) -> None:
        if reply.startswith(ACK_PREFIX):
            self._receive(subject, reply, headers, payload)
        elif parse_status(headers)[0] == 100:
            # The answer to flow control waits its turn, so the server sends more only once the game is there.
            address = reply or (
                b"" if self._waiting else Headers(headers).get("Nats-Consumer-Stalled", "").encode()
            )
            if address.startswith(b"$JS.FC.") and len(address.split()) == 1:
                self._offer(partial(self._api.outbox.put, publish_frame(address, b"", b"")))

    def _keep_held_messages(self, config: Json) -> None:
        """Tell the server that what waits here is being worked on, or it would be delivered again."""
        if self._keeper is not None:
            self._keeper.cancel()
        if config["ack_policy"] != "none":
            interval = min(config.get("backoff") or [config["ack_wait"]]) / 1e9 / 4
            self._keeper = Repeater(self._runtime, self._runtime.io, interval, self._extend_held)

    def _held(self) -> list[StreamMessage]:
        return [item for item in list(self._waiting) if type(item) is StreamMessage]

    def _extend_held(self) -> None:
        for message in self._held():
            message.in_progress()

    def _stop_receiving(self) -> None:
        if self._unsubscribe is not None:
            self._unsubscribe()
            self._unsubscribe = None

    def _stop(self, *, hand_back: bool) -> None:
        super()._stop(hand_back=hand_back)
        self._stop_receiving()  # First, or what is handed back would come straight here again.
        if not hand_back:
            return
        if self._keeper is not None:
            self._keeper.cancel()
        if self._api.is_open and self._api.server_version < (2, 10, 0):
            # This makes 2.9 drop our abandoned pull. A returned message that met it would be shelved until
            # its ack_wait, and another one repeated.
            self._api.tell("CONSUMER.INFO", self._consumer.target)
        held = []
        with contextlib.suppress(IndexError):  # A tick on another thread may be taking them too.
            while True:
                held.append(self._waiting.popleft())
        for item in held:
            if type(item) is StreamMessage:
                self._give_up(item)
        self._announce()
        self._report_lost()

    def _receive_straggler(self, subject: bytes, reply: bytes, headers: bytes, payload: bytes) -> None:
        if reply.startswith(ACK_PREFIX):
            self._give_up(delivered_message(self._api, subject, reply, headers, payload))
            if self._lost == 1:  # One report covers all that came in this read.
                self._runtime.io.post(self._report_lost)

    def _give_up(self, message: StreamMessage) -> None:
        """Hand back a message that was not dealt with. One that cannot go back is kept, or counted."""
        if message.num_delivered < self._last_delivery:
            message._hand_back()
        elif not self._is_cancelled:
            self._offer(message)
        else:
            self._lost += 1

    def _report_lost(self) -> None:
        lost, self._lost = self._lost, 0
        if lost:
            problem = (
                f"{self._action} ended with {lost:,} messages unhandled that will not come again: they need "
                "no ack, or have reached max_deliver. drain() handles what has been fetched."
            )
            self._runtime.report(NatsError(ErrorCode.CANCELLED, problem, details={"dropped": lost}))

    def _handler_failed(self, item: Any) -> None:
        if type(item) is StreamMessage:
            item.nak()

    def _handlers_stopped(self, items: list[object]) -> None:
        for item in items:
            if type(item) is StreamMessage and item._is_open:
                self._give_up(item)
                item._is_open = False
        self._report_lost()


def _hand_back(api: Api, subject: bytes, reply: bytes, headers: bytes, payload: bytes) -> None:
    if reply.startswith(ACK_PREFIX):
        delivered_message(api, subject, reply, headers, payload)._hand_back()
