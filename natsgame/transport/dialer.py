"""Finds a server that answers, again and again: the order to try them in, the pauses, when to give up.

Its state is guarded by the I/O thread's lock.
"""

import asyncio
import logging
import random
import time
from collections.abc import Iterable
from typing import Protocol
from urllib.parse import urlsplit

from natsgame.errors import NatsError
from natsgame.settings import Settings
from natsgame.transport.handshake import Address, Greeting, shake_hands
from natsgame.transport.io_thread import IoThread

log = logging.getLogger("natsgame.transport")

_FIRST_PAUSE = 0.05
_STABLE_AFTER = 3.0  # A connection that is lost sooner counts as a failed attempt, so that nothing spins.

_random = random.Random()  # Games seed the shared generator, and count on what it gives next.


class DialListener(Protocol):
    """Hears how each attempt went, on the I/O thread."""

    def on_greeted(self, greeting: Greeting) -> None: ...

    def on_refused(self, error: NatsError, final: bool) -> None: ...


class Dialer:
    """Dials the servers of one `Settings`, and those that they tell of."""

    def __init__(self, io: IoThread, settings: Settings, listener: DialListener) -> None:
        self.settings = settings
        self.has_connected = False
        self._io = io
        self._listener = listener
        self._configured = [Address(url) for url in settings.servers]
        self._discovered: list[Address] = []
        self._current: Address | None = None
        self._connected_at = 0.0
        self._pause = 0.0
        self._task: asyncio.Task[None] | None = None
        self._stopped = False

    @property
    def has_alternative(self) -> bool:
        """Whether another server is known than the one last reached."""
        return len(self._configured) > 1 or bool(self._discovered)

    def dial(self) -> None:
        """Keep trying until a server answers. The listener hears of every attempt."""
        if time.monotonic() - self._connected_at > _STABLE_AFTER:
            self._pause = 0.0
        self._io.post(self._start)

    def stop(self) -> None:
        """Give up for good, without a word to the listener."""
        self._stopped = True
        self._io.post(self._cancel)

    def discover(self, hosts: Iterable[str], *, encrypted: bool) -> None:
        """Take the cluster's `host:port` list. They inherit the login and the need for TLS."""
        assert self._current is not None
        current = urlsplit(self._current.url)
        scheme = (
            {"nats": "tls", "ws": "wss"}.get(current.scheme, current.scheme) if encrypted else current.scheme
        )
        login = "".join(current.netloc.rpartition("@")[:2])
        tls_name = self._current.tls_name or current.hostname
        found = {Address(f"{scheme}://{login}{host}", tls_name) for host in hosts}
        self._discovered = _random.sample(list(found), len(found)) if len(found) > 1 else []

    def _start(self) -> None:
        if not self._stopped:
            self._task = self._io.loop.create_task(self._dial())

    def _cancel(self) -> None:
        # On Python 3.11, nats-py's `wait_for` swallows a cancellation that meets the end of its wait.
        if self._task is not None and self._task.cancel():
            self._io.call_later(_FIRST_PAUSE, self._cancel)

    async def _dial(self) -> None:
        last = self._current and _host(self._current)
        addresses = {_host(address): address for address in self._configured}
        for address in self._discovered:
            addresses.setdefault(_host(address), address)
        # The server that was just lost is the least likely to answer.
        candidates = sorted(addresses.values(), key=lambda address: _host(address) == last)
        while True:
            # Jitter spreads out the players of a server that has come back.
            await asyncio.sleep(self._pause * _random.uniform(0.4, 0.9))
            self._pause = min(max(self._pause * 2, _FIRST_PAUSE), self.settings.reconnect_wait)
            for address in candidates:
                try:
                    greeting = await shake_hands(self._io, address, self.settings)
                except NatsError as error:
                    out_of_servers = address is candidates[-1] and not self.settings.auto_reconnect
                    final = out_of_servers or self._is_hopeless(error)
                    self._io.run(self._refused, error, final)
                    if final or self._stopped:
                        return
                else:
                    self._io.run(self._greeted, address, greeting)
                    return

    def _is_hopeless(self, error: NatsError) -> bool:
        # A login service that is down looks just like a wrong password, so a login that has worked, or
        # that a function may yet renew, is tried again.
        if self.has_connected:
            return False
        cause = error.details["cause"]
        return cause == "file" or (cause == "login" and not callable(self.settings.credentials))

    def _refused(self, error: NatsError, final: bool) -> None:
        if not self._stopped:
            self._listener.on_refused(error, final)

    def _greeted(self, address: Address, greeting: Greeting) -> None:
        if self._stopped:
            greeting.link.abort()
            return
        log.info("Connected to %s.", greeting.url)
        self._current, self._connected_at, self.has_connected = address, time.monotonic(), True
        self._listener.on_greeted(greeting)


def _host(address: Address) -> str:
    return urlsplit(address.url).netloc.rpartition("@")[2]
