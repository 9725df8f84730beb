"""What this client has asked the server to send it, kept so that every new connection asks again.

Its state is guarded by the I/O thread's lock.
"""

from collections.abc import Callable
from dataclasses import dataclass

from natsgame.core.framer import Sink
from natsgame.core.mailbox import Mailbox
from natsgame.core.outbox import Outbox
from natsgame.core.server_errors import Violation
from natsgame.errors import NatsError


@dataclass(slots=True)
class Interest:
    """One subscription on the server."""

    subject: str
    queue: str | None
    on_denied: Callable[[NatsError], object]
    lasts_through_drain: bool = False
    """Whether it carries the replies to operations, which a drain lets finish."""
    is_denied: bool = False
    """On the present connection."""


class Interests:
    """The table of subscription ids. Ids are never reused, so a late message cannot go astray."""

    def __init__(self, outbox: Outbox) -> None:
        self.mailboxes: dict[bytes, Mailbox] = {}
        self.sinks: dict[bytes, Sink] = {}
        self._outbox = outbox
        self._interests: dict[bytes, Interest] = {}
        self._by_subject: dict[str, dict[bytes, Interest]] = {}
        self._last_id = 0
        self.is_draining = False

    def add(self, interest: Interest, receiver: Mailbox | Sink) -> bytes:
        self._last_id += 1
        sid = b"%d" % self._last_id
        self._interests[sid] = self._by_subject.setdefault(interest.subject, {})[sid] = interest
        if isinstance(receiver, Mailbox):
            self.mailboxes[sid] = receiver
        else:
            self.sinks[sid] = receiver
        self._subscribe(sid, interest)
        return sid

    def remove(self, sid: bytes, *, stragglers: Sink | None = None) -> None:
        """Unsubscribe. Messages that are already on their way go to `stragglers`, if given."""
        if (interest := self._interests.pop(sid, None)) is None:
            return
        del self._by_subject[interest.subject][sid]
        if not self._by_subject[interest.subject]:
            del self._by_subject[interest.subject]
        self.mailboxes.pop(sid, None)
        self.sinks.pop(sid, None)
        self._outbox.control(b"UNSUB %b\r\n" % sid)
        if stragglers is not None and self._outbox.link is not None:
            self.sinks[sid] = stragglers
            self._outbox.ping(lambda: self.sinks.pop(sid, None))

    def restore(self) -> None:
        """Tell a new connection about everything."""
        for sid in self.sinks.keys() - self._interests.keys():
            del self.sinks[sid]
        for sid, interest in self._interests.items():
            self._subscribe(sid, interest)

    def set_draining(self, draining: bool) -> None:
        """While draining, ask for nothing but replies. Afterwards, the next connection asks for it all."""
        self.is_draining = draining
        if draining:
            self.withdraw()

    def withdraw(self, *, keep_broadcasts: bool = False) -> None:
        """Ask for nothing more on this connection, except replies, and perhaps what no queue group shares."""
        for sid, interest in self._interests.items():
            is_kept = keep_broadcasts and interest.queue is None and sid in self.mailboxes
            if not (interest.lasts_through_drain or is_kept):
                self._outbox.control(b"UNSUB %b\r\n" % sid)

    def deny(self, violation: Violation) -> None:
        """The server refused a subscription. It stays, since the next login may have the right."""
        for sid, interest in self._by_subject.get(violation.subject, {}).items():
            is_meant = sid == violation.sid if violation.sid else interest.queue == violation.queue
            if is_meant and not interest.is_denied:  # Each gets a refusal of its own.
                interest.is_denied = True
                interest.on_denied(violation.error)
                return

    def _subscribe(self, sid: bytes, interest: Interest) -> None:
        if self.is_draining and not interest.lasts_through_drain:
            return
        interest.is_denied = False
        target = interest.subject if interest.queue is None else f"{interest.subject} {interest.queue}"
        self._outbox.control(b"SUB %b %b\r\n" % (target.encode(), sid))
