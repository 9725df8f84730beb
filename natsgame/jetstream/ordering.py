"""Makes calls that depend on each other take effect in the order made, and lets all others overlap.

A call queues at the gate of each thing it touches, such as a bucket and one of its keys, and begins once
all have let it through. A gate lets through a run of calls in the same mode. Every gate sees calls in the
one order in which they were made, so none can wait for a later one. State here is guarded by the I/O
thread's lock.
"""

from collections import OrderedDict, deque
from enum import Enum, auto
from typing import Protocol, TypeAlias

import msgspec

# The server turns requests away when about 10,000 are queued at one stream, or at its API.
MAX_IN_FLIGHT = 2048


class Mode(Enum):
    """How a call uses what is behind a gate."""

    READ = auto()
    WRITE = auto()
    ALONE = auto()


READ, WRITE, ALONE = Mode.READ, Mode.WRITE, Mode.ALONE


class Gated(Protocol):
    """A call that passes gates."""

    _gates: tuple["Gate", ...]
    _blocked: int
    """How many of them have yet to let it through."""

    def _begin(self) -> None: ...


class Gate(msgspec.Struct, eq=False, gc=False):
    """A first-come, first-served lock with modes. One with a `home` is listed there while it is in use."""

    home: "dict[bytes, Gate] | None" = None
    key: bytes = b""
    mode: Mode = ALONE
    running: int = 0
    waiting: OrderedDict[Gated, Mode] | None = None

    def enter(self, call: Gated, mode: Mode) -> None:
        if self.waiting or not self.lets_in(mode):
            self.queue(call, mode)

    def queue(self, call: Gated, mode: Mode) -> None:
        if self.waiting is None:
            self.waiting = OrderedDict()
        self.waiting[call] = mode
        call._blocked += 1

    def lets_in(self, mode: Mode) -> bool:
        if self.running and (mode is not self.mode or mode is ALONE or self.running >= MAX_IN_FLIGHT):
            return False
        self.mode = mode
        self.running += 1
        return True

    def let_ahead(self, call: Gated, mode: Mode) -> None:
        """If `call` queues here in `mode`, let it through now: a call that is through is waiting for it."""
        if self.waiting and self.waiting.get(call) is mode:
            del self.waiting[call]
            self.running += 1
            call._blocked -= 1
            if not call._blocked:
                call._begin()

    def _admit(self, admitted: deque[Gated]) -> None:
        while self.waiting:
            call, mode = next(iter(self.waiting.items()))
            if not self.lets_in(mode):
                return
            del self.waiting[call]
            call._blocked -= 1
            if not call._blocked:
                admitted.append(call)


Turns: TypeAlias = tuple[tuple[Gate, Mode], ...]
"""The gates that a call must pass, each with its mode."""


class KeyGates(dict[bytes, Gate]):
    """A gate for each key that is in use. Whoever looks one up must enter it."""

    def __missing__(self, key: bytes) -> Gate:
        gate = self[key] = Gate(self, key)
        return gate

    def enter(self, key: bytes, call: Gated, mode: Mode) -> Gate:
        """`self[key].enter(call, mode)`, in a third of the time for a key that is not in use."""
        if key in self:
            gate = self[key]
            gate.enter(call, mode)
        else:
            gate = self[key] = Gate(self, key, mode, 1)
        return gate


class Usher:
    """Begins the calls whose turn has come: in a loop, since one that fails at once makes way for more."""

    def __init__(self) -> None:
        self._admitted: deque[Gated] = deque()

    def leave(self, call: Gated) -> None:
        """Take `call` out of its gates, whether it was through them or not."""
        admitted = self._admitted
        is_outermost = not admitted
        for gate in call._gates:
            if not gate.waiting:
                gate.running -= 1
            else:
                gate.running -= gate.waiting.pop(call, None) is None
                gate._admit(admitted)
            if not gate.running and gate.home is not None:
                del gate.home[gate.key]
        call._gates = ()
        while is_outermost and admitted:
            try:
                if admitted[0]._gates:
                    admitted[0]._begin()
            finally:
                admitted.popleft()
