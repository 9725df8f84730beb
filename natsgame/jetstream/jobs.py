"""Multi-step JetStream calls, each in its turn. Their state is guarded by the I/O thread's lock."""

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from natsgame.core.operation import Callback, Operation, Side
from natsgame.core.requests import MAX_WAITING
from natsgame.core.task import Task, is_game_coroutine
from natsgame.errors import ErrorCode, NatsError
from natsgame.jetstream.ordering import READ, Gate, Turns

if TYPE_CHECKING:
    from natsgame.jetstream.api import Api

T = TypeVar("T")

_LINGER = 0.2


class Job(Task[T]):
    """A multi-step call. It runs on the I/O thread, so it costs no frames and goes on while a level loads."""

    __slots__ = ("_api", "_blocked", "_gates", "_is_reading", "_lingers_at", "_step_aside")

    def __init__(
        self,
        api: "Api",
        side: Side,
        callback: Callback[T] | None,
        timeout: float,
        coroutine: Coroutine[Any, Any, T],
        action: str,
    ) -> None:
        super().__init__(api.runtime, side, callback, timeout, coroutine, api.runtime.io, action)
        self._api = api
        self._gates: tuple[Gate, ...] = ()
        self._blocked = 0
        self._is_reading = False
        self._lingers_at: Gate | None = None
        self._step_aside: Operation[None] | None = None

    def submit(self, turns: Turns, *, lingers_at: Gate | None = None) -> "Job[T]":
        """Queue for `turns`. After `make_way`, it keeps the gate `lingers_at` for one more round trip."""
        self._lingers_at = lingers_at
        self._gates = tuple(gate for gate, _ in turns)
        self._is_reading = any(mode is READ for _, mode in turns)
        for gate, mode in turns:
            gate.enter(self, mode)
        if self._side is self._runtime.game and (error := self._api.obstacle(self._name)) is not None:
            self._abandon(error)
        elif not self._blocked:
            self._begin()
        elif any(len(gate.waiting or ()) > MAX_WAITING for gate in self._gates):
            self._abandon(
                self._error(ErrorCode.LIMIT_EXCEEDED, f"was not sent: {MAX_WAITING:,} others are waiting.")
            )
        return self

    def make_way(self, _: object = None) -> None:
        """Let later calls go ahead, though this one is not over."""
        kept, self._lingers_at = self._lingers_at, None
        if kept is None or self._outcome is not None:
            self._api.usher.leave(self)
            return
        self._gates = tuple(gate for gate in self._gates if gate is not kept)
        self._api.usher.leave(self)
        self._gates = (kept,)
        if self._step_aside is not None:
            self._step_aside.cancel()
        self._step_aside = self._runtime.pause(_LINGER + (self._api.connection.rtt or 0), self.make_way)

    def _begin(self) -> None:
        self._start()
        if self._is_reading:
            self._watch_the_clock()

    def _watch_the_clock(self, was_open: bool = False) -> None:
        # A read that is getting nowhere, or is very long, must not hold up the game's writes.
        if was_open and self._api.is_open:
            self.make_way()
        elif self._gates:
            is_open = self._api.is_open
            self._step_aside = self._runtime.pause(
                self._api.patience, lambda _: self._watch_the_clock(is_open)
            )

    def _release(self) -> None:
        super()._release()
        if self._step_aside is not None:
            self._step_aside.cancel()
        self.make_way()

    def _has_left(self) -> bool:
        outcome = None if self._awaited is None else self._awaited._outcome
        if outcome is not None and outcome.error is not None:  # A step that was refused changed nothing.
            return self._sent or outcome.error.maybe_applied
        return super()._has_left()

    def _timeout_error(self) -> NatsError:
        if self._awaited is not None and is_game_coroutine(self._awaited):
            problem = "timed out waiting for a tick, or for the game's function."
            if getattr(self._awaited._awaited, "_blocked", 0):
                problem = "timed out: its function awaits a call that waits for it. Make that call first."
            return self._error(ErrorCode.TIMEOUT, problem)
        return timeout_error(self._api, self, self._has_left())


class Chore(Job[object]):
    """A job of our own that `close` waits for."""

    __slots__ = ()

    def _delays_closing(self, deadline: float, horizon: float) -> bool:
        return self._api.is_open


def timeout_error(api: "Api", operation: Operation[Any], has_left: bool, hint: str = "") -> NatsError:
    """Why a JetStream call ran out of time."""
    if has_left:
        return operation._error(ErrorCode.TIMEOUT, f"got no answer in time.{hint}")
    if not api.connection.is_online:
        return operation._error(ErrorCode.NOT_CONNECTED, f"was never sent. {api.connection.why_offline()}")
    return operation._error(
        ErrorCode.TIMEOUT,
        "timed out behind earlier calls, or while JetStream was not ready or had no leader.",
    )
