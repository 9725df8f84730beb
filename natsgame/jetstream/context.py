"""The JetStream context: finds out whether there is JetStream, creates what the settings declare."""

import logging
import math
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from natsgame.core.connection import Connection, ConnectionState
from natsgame.core.events import EventSource, Host
from natsgame.core.operation import Operation, ignore
from natsgame.errors import ErrorCode, NatsError
from natsgame.jetstream.api import RETRY_PAUSE, Api, Json, RawRequest
from natsgame.jetstream.calls import Lines
from natsgame.jetstream.config import Config
from natsgame.jetstream.consumers import Consumers
from natsgame.jetstream.kv.manager import KeyValue
from natsgame.jetstream.publisher import Publisher
from natsgame.jetstream.refusals import refusal_in
from natsgame.jetstream.resources import Resource
from natsgame.jetstream.streams import Streams

log = logging.getLogger("natsgame.jetstream")


class JetStream(EventSource):
    """The four managers: `streams`, `publisher`, `consumers` and `kv`.

    A call made before JetStream is ready waits for it, up to its timeout. Calls that depend on each other
    take effect in the order made. A read or a publish that takes over a second lets later calls go ahead.
    """

    def __init__(self, subsystem: Host, connection: Connection) -> None:
        super().__init__(subsystem)
        self._api = api = Api(connection)
        lines = Lines(api)
        self.streams = Streams(api, lines)
        self.publisher = Publisher(api, lines)
        self.consumers = Consumers(api, lines)
        self.kv = KeyValue(api, lines)
        self._shown_available = False
        self._preparation: Operation[None] | None = None
        self._on_prepared: Callable[[], None] = lambda: None
        connection.observers.append(self._on_state)

    @property
    def is_available(self) -> bool:
        """Whether JetStream is ready, auto-creation included. This changes in `tick`, with the event."""
        return self._shown_available

    def on_availability_changed(self, available: bool) -> None:
        """`is_available` has changed."""

    def _show(self, available: bool) -> None:
        if available != self._shown_available:
            self._shown_available = available
            self.dispatch_event("on_availability_changed", available)

    # The rest runs on the I/O thread, or under its lock.

    @property
    def _is_prepared(self) -> bool:
        return self._api.is_available or bool(self._api.why_unavailable)

    def _on_state(self, state: ConnectionState, reason: str) -> None:
        if self._preparation is not None:
            self._preparation.cancel()
        self._settle(False, "")
        if state is ConnectionState.CONNECTED:
            self._preparation = self._runtime.background(self._prepare(), ignore)

    def _settle(self, available: bool, why_not: str) -> None:
        if available != self._api.is_available:
            self._runtime.game.post(partial(self._show, available))
        self._api.is_available, self._api.why_unavailable = available, why_not
        self._api.changed.notify()

    async def _prepare(self) -> None:
        settings = self._api.connection.settings
        declared: list[tuple[Config, str]] = []
        if settings.auto_create:
            declared += [(config, "") for config in (*settings.streams, *settings.buckets)]
            declared += [(consumer.config, consumer.stream) for consumer in settings.consumers]
        why_not = await self._probe()
        if why_not and declared:
            problem = f"{declared[0][0].label} and the rest of the settings' JetStream part were not created"
            self._runtime.report(NatsError(ErrorCode.JETSTREAM_UNAVAILABLE, f"{problem}: {why_not}"))
        if not why_not:
            await self._create_missing(declared)
        log.info("%s", why_not or "JetStream is ready.")
        self._settle(not why_not, why_not)
        self._on_prepared()

    async def _create_missing(self, declared: list[tuple[Config, str]]) -> None:
        """Look everything up at once, as this delays each reconnect. Then create in the order declared."""
        resources = [Resource.named_by(self._api, config, stream, early=True) for config, stream in declared]
        lookups = [
            self._runtime.background(_unless_leaderless(each, each.find), ignore) for each in resources
        ]
        try:
            for (config, _), resource, lookup in zip(declared, resources, lookups, strict=True):
                try:
                    await _unless_leaderless(resource, partial(resource.create_unless, await lookup, config))
                except NatsError as error:
                    self._report_not_created(config, error)
        finally:
            for lookup in lookups:
                lookup.cancel()

    def _report_not_created(self, config: Config, error: NatsError) -> None:
        if error.code is ErrorCode.TIMEOUT:
            log.warning("%s has no leader just now, so it was not compared with the settings.", config.label)
            return
        if config.label not in error.message:
            message = f"{config.label} of the settings was not created. {error.message}"
            error = NatsError(error.code, message, details=error.details, server_code=error.server_code)
        self._runtime.report(error)

    async def _probe(self) -> str:
        """Why this connection has no JetStream, or nothing if it has."""
        api = self._api
        server = api.connection.server
        assert server is not None
        while True:
            try:
                probe = RawRequest(api.requests, self._runtime.io, None, api.patience, b"$JS.API.INFO")
                refusal = refusal_in(await api.requests.send(probe))
            except NatsError as error:
                # A login may have the right to use streams without the right to ask this.
                if server.jetstream and error.code is not ErrorCode.NO_RESPONDERS:
                    return ""
                if not server.jetstream:
                    return "JetStream is off on this server. Start it with -js, or use `natsgame server`."
                if not api.may_drop_requests:
                    return "JetStream is off for this account."
                await self._runtime.pause(RETRY_PAUSE)
            else:
                is_off = refusal is not None and refusal.to_error("").code is ErrorCode.JETSTREAM_UNAVAILABLE
                return "JetStream is off for this account." if is_off else ""


async def _unless_leaderless(
    resource: Resource, step: Callable[[], Coroutine[Any, Any, Json | None]]
) -> Json | None:
    """Take `step`. Raises `TIMEOUT` if `resource` exists but is silent, so that the rest need not wait."""
    api = resource.api
    while True:
        try:
            limit = api.patience if api.may_drop_requests else math.inf
            return await api.runtime.background(step(), None, limit)
        except NatsError as error:
            if error.code is not ErrorCode.TIMEOUT or await resource.is_listed():
                raise
