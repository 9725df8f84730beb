"""The object that a game holds. It checks each call, and hands it to the part that does the work."""

import atexit
import inspect
import math
import os
import threading
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Self, TypeVar

import pyglet.clock

from natsgame.addresses import have_logins, parse_servers
from natsgame.core.connection import Connection, ConnectionState
from natsgame.core.events import EventSource
from natsgame.core.frames import LASTING, PERISHABLE, publish_frame, subjects
from natsgame.core.headers import HeadersLike, header_block, header_lines
from natsgame.core.message import Message
from natsgame.core.operation import Callback, Operation
from natsgame.core.payload import Payload, encode_payload
from natsgame.core.requests import Flush, MessageRequest
from natsgame.core.runtime import Runtime, check_count, check_handler
from natsgame.core.scope import Handle, Scope
from natsgame.core.subjects import check_subject, check_word, quoted
from natsgame.core.subscription import Subscription, Subscriptions
from natsgame.core.task import LastingTask, Task
from natsgame.core.ticker import Ticker
from natsgame.core.timers import Promise, Repeater, Sleep
from natsgame.errors import InvalidParameterError, NatsError
from natsgame.jetstream.context import JetStream
from natsgame.lifecycle import Lifecycle
from natsgame.reminders import Reminders
from natsgame.settings import Login, Settings
from natsgame.stats import Stats
from natsgame.transport.server_info import ServerInfo
from natsgame.units import Duration, seconds

T = TypeVar("T")

# Twice the usual frame rate: 1/60 would beat against the frame, and every loop would burn a core.
_TICK_INTERVAL = 1 / 120


class Subsystem(EventSource):
    """One connection to NATS, with its JetStream context, ticked from the game loop.

    No call blocks but `wait`, `run` and `close`, and game code runs only inside `tick`. A call that
    returns an `Operation` takes an optional callback for its `Result`, and a `timeout` that defaults to
    the `request_timeout` setting.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        """Without `settings`, it uses `Settings.load()`."""
        if not isinstance(settings, Settings | None):
            raise InvalidParameterError(f"Subsystem takes a Settings, not {quoted(settings)}.")
        self.settings = settings = Settings.load() if settings is None else settings
        self._runtime = Runtime(
            settings.request_timeout, lambda error: self.dispatch_event("on_error", error)
        )
        self._connection = Connection(self._runtime, settings)
        self._outbox = self._connection.outbox
        self._subscriptions = Subscriptions(self._runtime, self._connection.interests)
        self._ticker = Ticker(self._runtime, self._outbox, settings.tick_budget)
        self.jetstream = JetStream(self, self._connection)
        self._lifecycle = Lifecycle(self._connection, self.jetstream, self._ticker, self.dispatch_event)
        self._reminders = Reminders(self._connection, self._ticker)
        self._clock: pyglet.clock.Clock | None = None
        for subject in settings.auto_subscribe:
            self.subscribe(subject)
        atexit.register(self.close)

    # Events

    def on_connected(self) -> None:
        """The connection is up, for the first time or again."""

    def on_disconnected(self, reason: str) -> None:
        """The connection is down. `state` says whether the subsystem is reconnecting."""

    def on_error(self, error: NatsError) -> None:
        """Something failed, and no callback or `await` was there to take it. It has been logged too."""

    def on_closed(self) -> None:
        """`close` has finished. Nothing can be sent any more."""

    def on_message(self, message: Message) -> None:
        """A message for a subscription that has no handler of its own, such as an `auto_subscribe` one."""
        self._reminders.unheard(message, self)

    # The connection

    @property
    def state(self) -> ConnectionState:
        """Where it stands with the server. This changes in `tick`, in step with the events."""
        return self._lifecycle.state

    @property
    def is_connected(self) -> bool:
        """Whether `state` is `CONNECTED`."""
        return self._lifecycle.state is ConnectionState.CONNECTED

    @property
    def is_closed(self) -> bool:
        """Whether `close` has been called."""
        return self._ticker.is_closing

    @property
    def server_info(self) -> ServerInfo | None:
        """The server that it is, or was last, connected to."""
        return self._lifecycle.server_info

    @property
    def stats(self) -> Stats:
        """The counters, as they stand now."""
        connection, outbox = self._connection, self._outbox
        with self._runtime.lock:
            waiting = sum(len(mailbox.waiting) for mailbox in connection.interests.mailboxes.values())
            return Stats(
                messages_in=connection.received_messages,
                messages_out=outbox.sent_messages,
                bytes_in=connection.received_bytes,
                bytes_out=outbox.sent_bytes,
                queued=waiting + sum(feed.pending for feed in self.jetstream._api.feeds),
                unsent=outbox.unsent,
                dropped=self._subscriptions.dropped + outbox.dropped,
                reconnects=connection.reconnects,
                rtt=connection.rtt,
                tick_cost=self._ticker.last_cost,
            )

    def connect(
        self,
        callback: Callback[ServerInfo] | None = None,
        *,
        servers: str | Iterable[str] | None = None,
        credentials: Login | None = None,
        inbox_prefix: str | None = None,
        auto_create: bool | None = None,
        timeout: Duration | None = None,
    ) -> Operation[ServerInfo]:
        """Connect, and stay connected. Succeeds once what the settings declare has been created.

        The keywords override the settings, and a connection made with others is replaced. Past `timeout`
        it fails with the last cause, while the subsystem keeps trying. Calling it again is harmless.
        """
        if isinstance(callback, str) and ":" in callback:
            raise InvalidParameterError('Give the address by name, as in connect(servers="nats://...").')
        servers = None if servers is None else parse_servers(servers)
        given = {"servers": servers, "credentials": credentials, "inbox_prefix": inbox_prefix}
        overrides: dict[str, Any] = {
            key: value for key, value in {**given, "auto_create": auto_create}.items() if value is not None
        }
        if servers is not None and have_logins(servers):
            overrides["credentials"] = credentials
        connection = self._connection
        with self._runtime.lock:
            # Earlier overrides stay, unless they led nowhere.
            base = connection.settings if connection.is_wanted else connection.proven_settings
            settings = base.replace(**overrides) if overrides else base
            return self._lifecycle.connect(settings, callback, self._runtime.timeout(timeout))

    def disconnect(self, reason: str = "") -> None:
        """Send what is queued, and leave the server. Subscriptions are kept for the next `connect`."""
        with self._runtime.lock:
            self._lifecycle.disconnect(reason or "disconnect() was called.")

    def drain(
        self, callback: Callback[None] | None = None, *, timeout: Duration | None = None
    ) -> Operation[None]:
        """Stop receiving, deliver what has arrived, let started operations finish, then disconnect.

        It waits for `async` handlers, and for coroutines that outlive their scope. Any other coroutine may
        loop for ever, so its sleeps count only in the first second. It disconnects at its timeout too.
        """
        with self._runtime.lock:
            return self._lifecycle.drain(callback, self._runtime.timeout(timeout), "Drained.")

    def close(self) -> None:
        """End it for good. Blocks, ticking for 1 s at most, so that a save that was started lands.

        What is unfinished then ends with an error. From a handler, all this happens when the tick is over.
        It also runs at exit.
        """
        with self._runtime.lock:
            if self._ticker.is_closing:
                return
            self._ticker.is_closing = True
        self.detach()
        if self._ticker.is_inside_tick:
            self._ticker.after_tick = self._finish_closing
        else:
            self._finish_closing()

    def _finish_closing(self) -> None:
        self._ticker.after_tick = None
        atexit.unregister(self.close)
        self._reminders.check()
        self._lifecycle.close(lambda: self.dispatch_event("on_closed"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Messages

    def publish(
        self,
        subject: str,
        data: Payload = b"",
        *,
        headers: HeadersLike | None = None,
        reply: str | None = None,
        hold: bool = True,
    ) -> bool:
        """Send a message, from any thread, with no confirmation. `True` if it was queued.

        While (re)connecting it is held, in order; `hold=False` drops it instead, which suits positions.
        `False` if the buffer is full, it is too large, or after `disconnect`; `on_error` says which.
        """
        address = subjects[subject] if type(subject) is str else check_subject(subject).encode()
        if type(data) is not bytes:
            data = encode_payload(data)
        outbox = self._outbox
        if headers is None and reply is None and hold:
            # `publish_frame` and `Outbox.put` in line: the two calls would cost a third of a publish.
            frame = b"PUB %b %d\r\n%b\r\n" % (address, len(data), data)
            size = len(frame) + outbox.size
            if size > outbox.unchecked_until:
                return outbox.publish(frame)
            outbox.size = size
            outbox.frames.append(frame)
            if not outbox.is_awake:
                outbox.wake()
            return True
        block = b"" if headers is None else header_block(header_lines(headers))
        reply_to = b"" if reply is None else check_subject(reply, what="reply subject").encode()
        message = publish_frame(address, block, data, reply_to, LASTING if hold else PERISHABLE)
        if hold:
            return outbox.publish(message)
        with self._runtime.lock:
            if outbox.link is not None:
                return outbox.publish(message)
            outbox.dropped += 1
            return False

    def publish_every(self, interval: Duration, subject: str, data: Payload = b"") -> Handle:
        """A heartbeat: publish now and at each `interval` while connected, even when nothing ticks."""
        period, payload = _interval(interval), encode_payload(data)
        check_subject(subject)

        def beat() -> None:
            if self._connection.is_online:
                self.publish(subject, payload, hold=False)

        beat()
        return Repeater(self._runtime, self._runtime.io, period, beat)

    def subscribe(
        self,
        subject: str,
        handler: Callable[[Message], object] | None = None,
        *,
        queue: str | None = None,
        latest_only: bool = False,
        max_pending: int | None = None,
    ) -> Subscription:
        """Call `handler(message)`, or else `on_message`, for each message that matches `subject`.

        It works before `connect` and survives reconnects. The members of a `queue` group share the
        messages. `latest_only` keeps just the newest waiting message of each subject. Past `max_pending`
        waiting messages (default: the setting) the oldest go, with a `SLOW_CONSUMER` error. The same
        subject, queue and handler again return the same subscription.
        """
        subject = check_subject(subject, wildcards=True)
        if queue is not None:
            queue = check_word(queue, "queue group")
        if handler is not None:
            check_handler(handler, "A subscription's handler", "message")
        limit = self.settings.max_pending if max_pending is None else check_count(max_pending, "max_pending")
        return self._subscriptions.subscribe(
            subject,
            queue,
            self._to_on_message if handler is None else handler,
            latest_only=latest_only,
            max_pending=limit,
        )

    def _to_on_message(self, message: Message) -> None:
        self.dispatch_event("on_message", message)

    def request(
        self,
        subject: str,
        data: Payload | Callback[Message] = b"",
        callback: Callback[Message] | None = None,
        *,
        headers: HeadersLike | None = None,
        timeout: Duration | None = None,
    ) -> Operation[Message]:
        """Send a message and take the first reply. `NO_RESPONDERS` at once if nothing subscribes."""
        runtime, requests = self._runtime, self._connection.requests
        address = subjects[subject] if type(subject) is str else check_subject(subject).encode()
        if callable(data):
            return self.request(subject, b"", data, headers=headers, timeout=timeout)
        payload = data if type(data) is bytes else encode_payload(data)
        block = b"" if headers is None else header_block(header_lines(headers))
        limit = runtime.default_timeout if timeout is None else runtime.timeout(timeout)
        with runtime.lock:
            return requests.send(
                MessageRequest(requests, runtime.game, callback, limit, address, block, payload)
            )

    def flush(
        self, callback: Callback[None] | None = None, *, timeout: Duration | None = None
    ) -> Operation[None]:
        """Succeeds once the server has processed everything that was sent before it."""
        runtime, requests = self._runtime, self._connection.requests
        with runtime.lock:
            return requests.send(Flush(requests, runtime.game, callback, runtime.timeout(timeout), b""))

    # Ticking

    def tick(self, dt: float | None = None, *, budget: Duration | None = None) -> int:
        """Run waiting handlers, callbacks, events and coroutines, and return how many.

        It stops after `budget` (default: the `tick_budget` setting), but always runs one. What game code
        raises is logged and sent to `on_error`. `dt` is unused, and lets any scheduler call this.
        """
        ticker = self._ticker
        return ticker.tick(ticker.budget if budget is None else seconds(budget, "budget"))

    def attach(self, clock: pyglet.clock.Clock | None = None) -> None:
        """Tick 120 times a second from a pyglet clock; by default the one that `pyglet.app.run` drives."""
        if not hasattr(clock or pyglet.clock, "schedule_interval"):
            raise InvalidParameterError(f"attach() takes a pyglet Clock, or nothing, not {quoted(clock)}.")
        self.detach()
        self._clock = clock or pyglet.clock.get_default()
        self._clock.schedule_interval(self.tick, _TICK_INTERVAL)
        self._ticker.is_attached = True

    def detach(self) -> None:
        """Undo `attach`."""
        if self._clock is not None:
            self._clock.unschedule(self.tick)
            self._clock = None
            self._ticker.is_attached = self.is_closed  # For the reminders that closing gives.

    def wait(self, operation: Operation[T] | Coroutine[Any, Any, T]) -> T:
        """Block, ticking, until `operation` ends. Returns its value or raises. For scripts and tests."""
        if not isinstance(operation, Operation):
            if not inspect.iscoroutine(operation):
                raise InvalidParameterError(f"wait() takes an operation, not {quoted(operation)}.")
            operation = self.spawn(operation)
        if operation._runtime is not self._runtime:
            raise InvalidParameterError("That operation belongs to another subsystem. Use that one's wait().")
        return self._ticker.wait(operation)

    def run(
        self,
        until: Callable[[], object] | None = None,
        timeout: Duration | None = None,
        *,
        clock: pyglet.clock.Clock | None = None,
    ) -> bool:
        """Block, ticking itself and `clock`: the main loop of a program without a window.

        Returns `True` once `until()` is true, and `False` on `timeout` or `close`.
        """
        if until is not None and not callable(until):
            raise InvalidParameterError(f"until must be a function, such as a lambda, not {quoted(until)}.")
        until = until or bool
        if self.is_closed:
            return bool(until())
        return self._ticker.run(until, _unlimited(timeout), clock)

    # Game code

    def spawn(
        self,
        coroutine: Coroutine[Any, Any, T],
        callback: Callback[T] | None = None,
        *,
        timeout: Duration | None = None,
        outlives_scope: bool = False,
    ) -> Operation[T]:
        """Run `async def` code in ticks, where it can `await` operations. There is no default timeout.

        A `NatsError` that it raises is its result; any other exception is logged and is `HANDLER_FAILED`.
        Cancelling it cancels what it awaits, and its `finally` blocks run in the next tick. A closing
        scope stops it, unless it `outlives_scope`, as a save of several steps should.
        """
        if not inspect.iscoroutine(coroutine):
            raise InvalidParameterError(
                f"spawn() takes a call to an `async def`, as in spawn(play()), not {quoted(coroutine)}."
            )
        runtime, name = self._runtime, f"{coroutine.__qualname__}()"
        with runtime.lock:
            kind: type[Task[T]] = LastingTask if outlives_scope else Task
            task = kind(runtime, runtime.game, callback, _unlimited(timeout), coroutine, runtime.game, name)
            task._start()
        return task

    def sleep(
        self, seconds: Duration, callback: Callback[None] | None = None, *, timeout: Duration | None = None
    ) -> Operation[None]:
        """Succeeds after `seconds`. There is no default timeout."""
        runtime, delay = self._runtime, _unlimited(seconds, "seconds")
        if _unlimited(timeout) < delay:
            return self.promise(callback, timeout=timeout)
        with runtime.lock:
            return Sleep(runtime, runtime.game, callback, delay)

    def promise(self, callback: Callback[T] | None = None, *, timeout: Duration | None = None) -> Promise[T]:
        """An operation that the game ends itself, with `succeed` or `fail`. There is no default timeout."""
        with self._runtime.lock:
            return Promise(self._runtime, self._runtime.game, callback, _unlimited(timeout))

    def call_every(self, interval: Duration, function: Callable[[], object]) -> Handle:
        """Call `function()` in a tick at each `interval`, until the handle is cancelled."""
        check_handler(function, "call_every's function")
        return Repeater(self._runtime, self._runtime.game, _interval(interval), function)

    def scope(self) -> Scope:
        """A new `Scope`, which cancels everything in it when it closes, as when a scene ends."""
        return Scope()

    def report(self, error: NatsError) -> None:
        """From any thread: send `error` to the log and to `on_error`, in the next tick."""
        self._runtime.report(error)


def _unlimited(duration: Duration | None, what: str = "timeout") -> float:
    return math.inf if duration is None else seconds(duration, what)


def _interval(interval: Duration) -> float:
    if (period := seconds(interval, "interval")) == 0:
        raise InvalidParameterError("interval must be more than 0.")
    return period


_default: Subsystem | None = None
_default_lock = threading.Lock()


def _forget_default() -> None:
    global _default, _default_lock
    _default, _default_lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):  # A forked child has its parent's objects, but not the I/O thread.
    os.register_at_fork(after_in_child=_forget_default)


def get_subsystem() -> Subsystem:
    """The process's default `Subsystem`: made on first use from `Settings.load()`, and anew after `close`."""
    global _default
    with _default_lock:
        if _default is None or _default.is_closed:
            _default = Subsystem()
        return _default
