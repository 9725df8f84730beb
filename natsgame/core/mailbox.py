"""The messages that wait for one subscription, within bounds.

The I/O thread adds and drops messages under its lock. The ticking thread takes them without it.
"""

import contextlib
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator

from natsgame.core.dispatch import Lane
from natsgame.core.message import Message

# Messages up to this size are bounded by their count alone, which keeps arithmetic out of the hot loop.
LIGHT_MESSAGE = 512
MAX_PENDING_BYTES = 64 * 1024 * 1024
MAX_UNFINISHED_HANDLERS = 10_000


class _NewestPerSubject(OrderedDict[str, Message]):
    """Stands in for a deque, and keeps one message of each subject."""

    replaced = 0

    def append(self, message: Message) -> None:
        if message.subject in self:
            self.replaced += 1
        self[message.subject] = message

    def popleft(self) -> Message:
        return self.popitem(last=False)[1]


class Mailbox(Lane):
    """A lane that drops its oldest messages when it is full, and tells `on_dropped` how many."""

    __slots__ = ("_limit", "_messages", "_on_dropped", "_weight", "put")

    def __init__(
        self,
        name: str,
        handler: Callable[[Message], object],
        *,
        limit: int,
        latest_only: bool,
        on_dropped: Callable[[int], None],
    ) -> None:
        self._messages: deque[Message] | _NewestPerSubject = _NewestPerSubject() if latest_only else deque()
        super().__init__(name, self._messages, handler, MAX_UNFINISHED_HANDLERS)
        self.put: Callable[[Message], None] = self._messages.append
        self._limit = limit
        self._on_dropped = on_dropped
        self._weight = 0

    @property
    def superseded(self) -> int:
        return 0 if isinstance(self._messages, deque) else self._messages.replaced

    def trim(self) -> None:
        if len(self._messages) > self._limit:
            self._drop(len(self._messages) - self._limit)

    def put_heavy(self, weight: int, message: Message) -> None:
        """`put`, and count the bytes. Taking is not counted, so the sum is checked before it is believed."""
        self.put(message)
        self._weight += weight
        if self._weight <= MAX_PENDING_BYTES:
            return
        self._weight = kept = 0
        # Going well below the bound keeps the cost of these recounts in proportion to the bytes received.
        waiting = self._snapshot()
        for older in _heavy_weights(reversed(waiting)):
            if kept and self._weight + older > MAX_PENDING_BYTES * 3 // 4:
                break
            self._weight += older
            kept += 1
        self._drop(min(len(waiting), len(self._messages)) - kept)

    def _snapshot(self) -> list[Message]:
        messages = self._messages
        return list(messages) if isinstance(messages, deque) else list(messages.values())

    def _drop(self, count: int) -> None:
        dropped = 0
        with contextlib.suppress(LookupError):  # A tick may be taking them at the same time.
            while dropped < count:
                self._messages.popleft()
                dropped += 1
        if dropped and self.waiting is self._messages:
            self._on_dropped(dropped)


def _heavy_weights(messages: Iterator[Message]) -> Iterator[int]:
    for message in messages:
        headers = message._headers
        weight = len(message.data) + len(message.subject) + len(message.reply or "") + len(headers)
        yield weight if weight > LIGHT_MESSAGE else 0
