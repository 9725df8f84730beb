"""Every unfinished operation, filed under the moment when it times out.

Its state is guarded by the I/O thread's lock.
"""

import heapq
import math
from collections.abc import Iterator
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeAlias

from natsgame.transport.io_thread import IoThread

if TYPE_CHECKING:
    from asyncio import TimerHandle

    from natsgame.core.operation import Operation

Slot: TypeAlias = "dict[Operation[Any], None]"

# Operations that end within the same 2 ms share a slot, so that filing one is a dict insert, and one that
# finishes leaves at once instead of sitting in a heap until its deadline.
_SLOTS_PER_SECOND = 500
_FOREVER = 10 * 365 * 24 * 3600.0


class Deadlines:
    """Calls `_expire` on each operation that is still in its slot when the slot's time comes."""

    def __init__(self, io: IoThread) -> None:
        self._io = io
        self._slots: dict[int, Slot] = {}
        self._order: list[int] = []
        self._never: Slot = {}
        self._sweep_at = 64
        self._timer: TimerHandle | None = None
        self._armed_for: float = math.inf

    def slot(self, seconds: float) -> Slot:
        """The slot for `seconds` from now. An operation adds itself to it, and removes itself."""
        if seconds > _FOREVER:
            return self._never
        key = int((perf_counter() + seconds) * _SLOTS_PER_SECOND) + 1
        slot = self._slots.get(key)
        return self._open(key) if slot is None else slot

    def operations(self) -> "Iterator[tuple[float, Operation[Any]]]":
        """Every unfinished operation, with its deadline on `perf_counter`."""
        for key, slot in self._slots.items():
            yield from ((key / _SLOTS_PER_SECOND, operation) for operation in slot)
        yield from ((math.inf, operation) for operation in self._never)

    def _open(self, key: int) -> Slot:
        if len(self._slots) > self._sweep_at:
            self._slots = {key: slot for key, slot in self._slots.items() if slot}
            self._order = sorted(self._slots)
            self._sweep_at = 2 * len(self._slots) + 64
        slot = self._slots[key] = {}
        heapq.heappush(self._order, key)
        if key < self._armed_for:
            self._armed_for = key
            self._io.post(self._arm)
        return slot

    def _arm(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._armed_for < math.inf:
            delay = self._armed_for / _SLOTS_PER_SECOND - perf_counter()
            self._timer = self._io.call_later(delay, self._expire_due)

    def _expire_due(self) -> None:
        now = perf_counter() * _SLOTS_PER_SECOND
        while self._order and (self._order[0] <= now or not self._slots[self._order[0]]):
            slot = self._slots.pop(heapq.heappop(self._order))
            for operation in list(slot):
                if operation in slot:
                    operation._expire()
        self._armed_for = self._order[0] if self._order else math.inf
        self._arm()
