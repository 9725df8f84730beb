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
SLOT_WIDTH = 0.002


class Deadlines(dict[float, Slot]):
    """The slots, by `deadline // SLOT_WIDTH` on `perf_counter`. Looking one up opens it.

    An operation adds itself to its slot, and removes itself. If it is still there when the slot's time is
    over, its `_expire` is called.
    """

    def __init__(self, io: IoThread) -> None:
        self._io = io
        self._order: list[float] = []
        self._never: Slot = {}
        self._sweep_at = 64
        self._timer: TimerHandle | None = None
        self._armed_for = math.inf

    def __missing__(self, key: float) -> Slot:
        if not math.isfinite(key):
            return self._never
        if len(self) > self._sweep_at:
            for empty in [key for key, slot in self.items() if not slot]:
                del self[empty]
            self._order = sorted(self)
            self._sweep_at = 2 * len(self) + 64
        slot = self[key] = {}
        heapq.heappush(self._order, key)
        if key < self._armed_for:
            self._armed_for = key
            self._io.post(self._arm)
        return slot

    def operations(self) -> "Iterator[tuple[float, Operation[Any]]]":
        """Every unfinished operation, with its deadline."""
        for key, slot in [*self.items(), (math.inf, self._never)]:
            yield from ((key * SLOT_WIDTH, operation) for operation in slot)

    def _arm(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if self._armed_for < math.inf:
            delay = (self._armed_for + 1) * SLOT_WIDTH - perf_counter()
            self._timer = self._io.call_later(delay, self._expire_due)

    def _expire_due(self) -> None:
        now = perf_counter() // SLOT_WIDTH
        try:
            while self._order and (self._order[0] < now or not self[self._order[0]]):
                slot = self.pop(heapq.heappop(self._order))
                for operation in list(slot):
                    if operation in slot:
                        operation._expire()
        finally:
            self._armed_for = self._order[0] if self._order else math.inf
            self._arm()
