"""What `tick` runs, and in which order.

Work waits in lanes: one for each subscription or consumer, and one for results and events. Whoever adds
an item also lists its lane in `arrivals`, under the I/O thread's lock. While ticks keep up, they follow
that list, so everything runs in arrival order. When they fall behind, the lanes that still hold work move
to a backlog and share the time equally, and quiet lanes go ahead of them.
"""

import math
import operator
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from time import perf_counter
from types import CoroutineType
from typing import Any, Protocol

from natsgame.core.operation import Callback, Operation, Result, ignore
from natsgame.core.task import Unfinished

_MOST_ARRIVALS = 32_768


class Items(Protocol):
    """The part of a deque that a lane needs."""

    def popleft(self) -> Any: ...

    def clear(self) -> None: ...

    def __len__(self) -> int: ...


_NOTHING: Items = deque()


class Lane:
    """Items that wait for one handler, in order. It pauses while `max_unfinished` `async` handlers run."""

    __slots__ = ("backed_up", "handler", "items", "max_unfinished", "name", "unfinished", "waiting")

    def __init__(
        self, name: str, waiting: Items, handler: Callable[[Any], object], max_unfinished: float = math.inf
    ) -> None:
        self.name = name
        self.waiting = waiting
        self.items = waiting
        """What a tick may take: `waiting`, or nothing while the lane is paused."""
        self.handler = handler
        self.max_unfinished = max_unfinished
        self.unfinished: Unfinished = {}
        self.backed_up = False

    def close(self) -> None:
        """Forget what waits, and never call the handler again."""
        self.waiting.clear()
        self.items = self.waiting = _NOTHING
        self.handler = ignore  # The framer's cache may outlive this, and must not keep a whole scene alive.

    def trim(self) -> None:
        """Enforce the lane's bound, if it has one of its own. Called after items arrived."""


class Dispatcher:
    """The game's side: hands waiting work to game code."""

    def __init__(
        self,
        lock: threading.RLock,
        on_returned: Callable[[object, str, Unfinished, Callback[Any]], Any],
        on_raised: Callable[[Exception, str], None],
    ) -> None:
        self.arrivals: list[Lane] = []
        self.unfinished_handlers: set[Operation[Any]] = set()
        """The `async` handlers of messages that have begun, and that a drain waits for."""
        self._lock = lock
        self._on_returned = on_returned
        self._on_raised = on_raised
        self._calls: deque[Callable[[], object]] = deque()
        self._calls_lane = Lane("A callback", self._calls, operator.call)
        self._turns: Iterator[Lane] = iter([])
        self._has_turns = False
        self._backlog: deque[Lane] = deque()
        self._backlog_was_skipped = False
        # A bare lock is the quickest way to wake a thread. SimpleQueue.get can hang on a tiny timeout.
        self._bell = threading.Lock()
        self._bell.acquire()
        self._sleeping = False

    @property
    def has_work(self) -> bool:
        """Whether any item is waiting or running."""
        return bool(self.arrivals or self._has_turns or self._backlog)

    @property
    def is_behind(self) -> bool:
        return bool(self._backlog)

    @property
    def has_calls(self) -> bool:
        """Whether results, events or coroutines are waiting, as opposed to messages."""
        return bool(self._calls)

    def post(self, work: Callable[[], object]) -> None:
        """Run `work` in a tick. The caller holds the lock."""
        self._calls.append(work)
        self.arrivals.append(self._calls_lane)
        if self._sleeping:
            self.ring()

    def arrived(self, since: int) -> None:
        """Take note of `arrivals[since:]`. The caller holds the lock."""
        for lane in set(self.arrivals[since:]):
            lane.trim()
        if len(self.arrivals) > _MOST_ARRIVALS:
            self.back_up(self.arrivals)
            self.arrivals.clear()
        if self._sleeping and self.has_work:
            self.ring()

    def back_up(self, lanes: Iterable[Lane]) -> None:
        """Serve all that `lanes` hold, in turns with the rest of the backlog."""
        with self._lock:
            for lane in sorted(dict.fromkeys(lanes), key=lambda lane: len(lane.items)):
                if lane.items and not lane.backed_up:
                    lane.backed_up = True
                    self._backlog.append(lane)

    def follow(
        self, lane: Lane, coroutine: object, then: Callback[Any] = ignore, note: object = None
    ) -> None:
        """In a tick: run the coroutine that `lane`'s handler returned, and `then` give its result."""

        def finished(result: Result[Any]) -> None:
            self.unfinished_handlers.discard(task)
            if lane.items is not lane.waiting:
                lane.items = lane.waiting
                self.back_up([lane])
            then(result)

        task = self._on_returned(coroutine, lane.name, lane.unfinished, finished)
        lane.unfinished[task] = note
        if lane is not self._calls_lane:
            self.unfinished_handlers.add(task)
        if len(lane.unfinished) >= lane.max_unfinished:
            lane.items = _NOTHING

    def ring(self) -> None:
        """Wake the thread that is in `sleep`. The caller holds the lock."""
        self._sleeping = False
        if self._bell.locked():
            self._bell.release()

    def sleep(self, seconds: float) -> None:
        """Block until there is work, or `seconds` have passed."""
        self._sleeping = True
        if not self.has_work:
            self._bell.acquire(True, seconds)
        self._sleeping = False

    def run(self, deadline: float) -> int:
        """Run waiting items, at least one, until `perf_counter` reaches `deadline`. Returns how many."""
        ran = 0
        backlog = self._backlog
        while True:
            if self.arrivals:
                self._collect()
            if backlog:
                ran += self._share(deadline, must_run=not ran)
            else:
                ran += self._serve(self._turns, deadline)
                left = operator.length_hint(self._turns)
                if left > ran:  # More than the next tick can be expected to clear.
                    self.back_up(self._turns)
                self._has_turns = 0 < left <= ran
            if not (self.arrivals or self._has_turns or backlog) or (ran and perf_counter() >= deadline):
                return ran

    def _collect(self) -> None:
        with self._lock:
            turns = [*self._turns, *self.arrivals]
            self.arrivals.clear()
            self._has_turns = True
        self._turns = iter([lane for lane in turns if not lane.backed_up] if self._backlog else turns)

    def _share(self, deadline: float, *, must_run: bool) -> int:
        """Give quiet lanes up to half of the time left, and the backlog the rest."""
        # Quiet lanes with handlers so slow that they took a whole tick lose their place in front.
        ran = 0 if self._backlog_was_skipped else self._serve(self._turns, (perf_counter() + deadline) / 2)
        if operator.length_hint(self._turns):
            self.back_up(self._turns)
        self._has_turns = False
        self._backlog_was_skipped = True
        backlog = self._backlog
        share = (deadline - perf_counter()) / len(backlog)
        for _ in range(len(backlog)):
            now = perf_counter()
            if now >= deadline and (ran or not must_run):
                break
            self._backlog_was_skipped = False
            lane = backlog[0]
            ran += self._serve(repeat(lane, len(lane.items)), min(now + share, deadline))
            with self._lock:
                backlog.popleft()
                lane.backed_up = bool(lane.items)
                if lane.backed_up:
                    backlog.append(lane)
        return ran

    def _serve(self, turns: Iterator[Lane], deadline: float) -> int:
        # The clock is read after every item, as any one handler may turn out slow.
        ran = 0
        for lane in turns:
            items = lane.items
            if not items:
                continue
            try:
                item = items.popleft()
            except LookupError:  # The I/O thread has just dropped it.
                continue
            handler = lane.handler
            try:
                if (returned := handler(item)) is not None and type(returned) is CoroutineType:
                    self.follow(lane, returned)
            except Exception as error:
                self._on_raised(error, lane.name)
            ran += 1
            if perf_counter() >= deadline:
                break
        return ran
