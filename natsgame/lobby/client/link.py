"""Getting a player's commands to a service: in order, and again and again until one answers."""

import secrets
import time
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from natsgame import Callback, Duration, ErrorCode, NatsError, Operation, Subsystem, parse_duration
from natsgame.lobby import protocol, subjects
from natsgame.lobby.refusals import LobbyError, Refusal
from natsgame.lobby.settings import MAX_REQUEST_BYTES
from natsgame.lobby.state import Stamp
from natsgame.lobby.waiting import KeyedLock

T = TypeVar("T")

# How long the first attempt waits for a service that may have died. Later ones wait longer.
_FIRST_PATIENCE = 1.0
_PAUSE = 0.1
_JOB = "job"
_PASSING = (ErrorCode.TIMEOUT, ErrorCode.NOT_CONNECTED, ErrorCode.NO_RESPONDERS)

# By the subsystem's id, so that a new client's jobs wait for those that a closed one left behind.
_turns: WeakValueDictionary[int, KeyedLock] = WeakValueDictionary()


class ServiceLink:
    """One command is under way at a time, so the service need remember only a player's last."""

    def __init__(self, nats: Subsystem, player: str) -> None:
        self.nats = nats
        self.player = player
        self.welcomed = False
        self._session = secrets.randbits(63)
        self._numbers = count(1)
        self._turns = _turns.setdefault(id(nats), KeyedLock(nats))
        self._deadline = 0.0
        self._resume_at = 0.0
        self._last: Operation[Any] | None = None

    @property
    def time_left(self) -> float:
        """The seconds that the running job has left."""
        return max(0.0, self._deadline - time.monotonic())

    def run(
        self, job: Callable[[], Awaitable[T]], callback: Callback[T] | None, timeout: Duration | None
    ) -> Operation[T]:
        """Run `job` once the jobs before it have ended. The timeout counts from the next tick."""
        seconds = self.nats.settings.request_timeout if timeout is None else parse_duration(timeout)
        operation = self._last = self.nats.spawn(self._in_turn(job, seconds), callback, outlives_scope=True)
        return operation

    def when_idle(self, function: Callable[[], None]) -> None:
        """Call `function` once every job so far has ended, which may be now."""

        async def call_in_turn() -> None:
            async with self._turns.take(_JOB, timeout=None):
                function()

        # The last job may not have asked for its turn yet, or may have given up while others still run.
        if _JOB in self._turns or (self._last and not self._last.done):
            self.nats.spawn(call_in_turn())
        else:
            function()

    async def _in_turn(self, job: Callable[[], Awaitable[T]], seconds: float) -> T:
        # Nothing is sent before this step, and a game may load for a long time before its first tick.
        deadline = time.monotonic() + seconds
        async with self._turns.take(_JOB, timeout=seconds):
            self._deadline = deadline
            # A game that calls in a loop is slowed down here, and so is never taken for a flood.
            if (rest := self._resume_at - time.monotonic()) > 0:
                await self.nats.sleep(min(rest, self.time_left))
            return await job()

    async def ask(self, command: protocol.Command, kind: type[T]) -> T:
        """Send a command until it is answered or the running job's time is up."""
        if not (self.welcomed or isinstance(command, protocol.Hello)):
            message = "Not in the lobby. Call connect() first."
            raise LobbyError(Refusal.UNAVAILABLE, message, code=ErrorCode.NOT_CONNECTED)
        request = self._encode(command)
        patience, maybe_applied, cause = _FIRST_PATIENCE, False, ErrorCode.TIMEOUT
        while left := self.time_left:
            try:
                return await self._send(request, kind, min(patience, left))
            except LobbyError as error:
                if error.refusal is Refusal.UNAVAILABLE:
                    maybe_applied = True
                # "Too fast" says nothing of an earlier attempt, which may have got through.
                elif not (error.refusal is Refusal.TOO_FAST and maybe_applied):
                    # The seat may have gone between an attempt that was applied and this one.
                    error.maybe_applied = maybe_applied and error.refusal is Refusal.NOT_IN_ROOM
                    self._resume_at = time.monotonic() + _PAUSE * (error.refusal is Refusal.TOO_FAST)
                    raise
            except NatsError as error:
                if error.code not in _PASSING:
                    raise
                maybe_applied |= error.maybe_applied
                # The last attempt may be too short to hear that nobody listens.
                cause = cause if error.code is ErrorCode.TIMEOUT else error.code
                patience += _FIRST_PATIENCE / 2 * (error.code is ErrorCode.TIMEOUT)
            await self.nats.sleep(min(_PAUSE, self.time_left))
        raise _gave_up(cause, maybe_applied)

    async def look(
        self, command: protocol.Sync | protocol.ListRooms, kind: type[T], timeout: float | None = None
    ) -> T:
        """Send, once and out of turn, a command that changes nothing."""
        patience = 2 * _FIRST_PATIENCE if timeout is None else timeout
        return await self._send(self._encode(command), kind, patience)

    def _encode(self, command: protocol.Command) -> bytes:
        stamp = Stamp(self._session, next(self._numbers))
        request = protocol.encode(protocol.Request(protocol.VERSION, stamp, command))
        if len(request) > MAX_REQUEST_BYTES:
            raise LobbyError(Refusal.TOO_LARGE)
        return request

    async def _send(self, request: bytes, kind: type[T], timeout: float) -> T:
        try:
            reply = await self.nats.request(subjects.commands(self.player), request, timeout=timeout)
        except NatsError as error:
            if error.code is not ErrorCode.PERMISSION_DENIED:
                raise
            reply = None
        return _read(reply.data if reply else await self._ask_why_refused(timeout), kind)

    async def _ask_why_refused(self, timeout: float) -> bytes:
        """A login that was turned away may ask for the reason, if it did prove who it is."""
        try:
            return (await self.nats.request(subjects.why_refused(self.player), timeout=timeout)).data
        except NatsError as error:
            if error.code is ErrorCode.PERMISSION_DENIED:
                raise LobbyError(Refusal.LOGIN_REFUSED) from None
            raise


def _read(reply: bytes, kind: type[T]) -> T:
    answer = protocol.decode(reply, protocol.Answer)
    if answer and answer.refusal:
        raise LobbyError(answer.refusal, answer.message)
    value = protocol.decode(answer.value, kind) if answer else None
    if value is None:
        raise LobbyError(Refusal.UNAVAILABLE)
    return value


def _gave_up(cause: ErrorCode, maybe_applied: bool) -> LobbyError:
    message = {
        ErrorCode.NO_RESPONDERS: "The lobby service is not running. `natsgame lobby` starts it.",
        # A public server lets nobody back in while no service runs.
        ErrorCode.NOT_CONNECTED: "Cannot reach the lobby. The network, its server or its service is down.",
    }.get(cause, "")
    code = ErrorCode.TIMEOUT if maybe_applied else cause
    return LobbyError(Refusal.UNAVAILABLE, message, code=code, maybe_applied=maybe_applied)
