"""The game's subscriptions. Their state is guarded by the I/O thread's lock."""

from collections.abc import Callable, Hashable
from time import perf_counter
from types import BuiltinMethodType, MethodType

from natsgame.core.interests import Interest, Interests
from natsgame.core.mailbox import Mailbox
from natsgame.core.message import Message
from natsgame.core.runtime import Runtime
from natsgame.core.subjects import quoted
from natsgame.core.task import stop_handlers
from natsgame.errors import ErrorCode, NatsError

_SECONDS_BETWEEN_COMPLAINTS = 1.0


class Subscription:
    """Delivers the messages on `subject` to a handler, through reconnects, until it is cancelled."""

    def __init__(
        self,
        owner: "Subscriptions",
        subject: str,
        queue: str | None,
        handler: Callable[[Message], object],
        *,
        latest_only: bool,
        max_pending: int,
    ) -> None:
        self.subject = subject
        self.queue = queue
        self._owner = owner
        self._key = _identity(subject, queue, handler)
        self._dropped = self._reported = 0
        self._quiet_until = 0.0
        self._is_complaining = False
        name = f"The handler for {subject!r}"
        self._mailbox = Mailbox(
            name, handler, limit=max_pending, latest_only=latest_only, on_dropped=self._drop
        )
        self._sid = owner.interests.add(Interest(subject, queue, owner.runtime.report), self._mailbox)

    @property
    def pending(self) -> int:
        """How many messages are waiting for a tick."""
        return len(self._mailbox.waiting)

    @property
    def dropped(self) -> int:
        """How many messages were dropped because too many were waiting."""
        return self._dropped

    @property
    def superseded(self) -> int:
        """With `latest_only`: how many messages gave way to a newer one on their subject."""
        return self._mailbox.superseded

    def cancel(self, *, let_finish: bool = False) -> None:
        """Stop. The handler is not called again, even for messages that have arrived.

        An `async` one that has begun stops at its `await`, unless it made this call, or with `let_finish`.
        """
        with self._owner.runtime.lock:
            if self._owner.active.get(self._key) is self:
                del self._owner.active[self._key]
                self._owner.interests.remove(self._sid)
                self._mailbox.close()
                self._key = None  # It can hold the handler, and with that a whole scene.
        if not let_finish:
            stop_handlers(self._mailbox.unfinished)

    def __repr__(self) -> str:
        return f"<Subscription to {self.subject!r}, {self.pending} pending>"

    def _drop(self, count: int) -> None:
        self._dropped += count
        self._owner.dropped += count
        if not self._is_complaining:
            self._is_complaining = True
            runtime, delay = self._owner.runtime, self._quiet_until - perf_counter()
            if delay > 0:
                runtime.pause(delay, lambda _: runtime.game.post(self._complain))
            else:
                runtime.game.post(self._complain)

    def _complain(self) -> None:
        with self._owner.runtime.lock:
            count, self._reported = self._dropped - self._reported, self._dropped
            self._quiet_until = perf_counter() + _SECONDS_BETWEEN_COMPLAINTS
            self._is_complaining = False
        problem = (
            f"The subscription to {quoted(self.subject)} dropped its {count:,} oldest messages, which came "
            "faster than ticks took them. Use latest_only, or raise tick_budget or max_pending."
        )
        details = {"subject": self.subject, "dropped": count}
        self._owner.runtime.announce(NatsError(ErrorCode.SLOW_CONSUMER, problem, details=details))


class Subscriptions:
    """All of a subsystem's subscriptions, so that asking for the same one twice gives one."""

    def __init__(self, runtime: Runtime, interests: Interests) -> None:
        self.runtime = runtime
        self.interests = interests
        self.active: dict[Hashable, Subscription] = {}
        self.dropped = 0

    def subscribe(
        self,
        subject: str,
        queue: str | None,
        handler: Callable[[Message], object],
        *,
        latest_only: bool,
        max_pending: int,
    ) -> Subscription:
        key = _identity(subject, queue, handler)
        with self.runtime.lock:
            if key not in self.active:
                self.active[key] = Subscription(
                    self, subject, queue, handler, latest_only=latest_only, max_pending=max_pending
                )
            return self.active[key]


def _identity(subject: str, queue: str | None, handler: object) -> Hashable:
    # Each mention of a method makes a new object, but equal ones. Other callables need not be hashable.
    return subject, queue, handler if isinstance(handler, (MethodType, BuiltinMethodType)) else id(handler)
