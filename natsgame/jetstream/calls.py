"""The calls that games make by the thousand: one request each, with no coroutine unless trouble comes.

State here is guarded by the I/O thread's lock.
"""

from operator import attrgetter
from time import perf_counter
from typing import Any, TypeVar

from natsgame.core.operation import Callback, Operation, Side, ignore
from natsgame.core.requests import MAX_WAITING, Request
from natsgame.core.subjects import quoted
from natsgame.core.timers import Signal
from natsgame.errors import ErrorCode, NatsError
from natsgame.jetstream.api import RETRY_PAUSE, Api
from natsgame.jetstream.jobs import timeout_error
from natsgame.jetstream.ordering import ALONE, READ, WRITE, Gate, KeyGates, Mode, Turns

T = TypeVar("T")

FIRST_LOOK = 1.0
"""Seconds after which a call looks up, to see whether it is being ignored."""


class Line:
    """The calls to one bucket, or to all streams that are not buckets: a publish does not name its stream.

    When one call has to wait, for a connection or for a leader, later ones wait behind it, so that they
    are stored in the order made.
    """

    def __init__(self, api: Api, stream: str) -> None:
        self.api = api
        self.stream = stream
        self.encoded_stream = stream.encode()
        self.examined_on: bytes | None = None
        self.direct_on: bytes | None = None
        """The connections, by inbox, on which the bucket was examined for direct gets, and found fit."""
        self.gate = Gate()
        self.key_gates = KeyGates()
        self.stalled: dict[Call[Any], None] = {}
        self.is_stalled = False
        self.probe: Call[Any] | None = None
        self.probe_ended = Signal(api.runtime)

    def stall(self, call: "Call[Any]") -> None:
        self.stalled[call] = None
        if call is self.probe:
            self.probe_ended.notify()
        if not self.is_stalled:
            self.is_stalled = True
            self.api.runtime.background(self._recover(), ignore)

    def take_back(self) -> None:
        """Put the unanswered calls that can be sent again back in line, so that they keep their order."""
        for call in list(self.api.requests.waiting.values()):
            if isinstance(call, Call) and call._line is self and call._is_repeatable():
                call._in_doubt = call._bounced = True
                self.stall(call)

    async def _recover(self) -> None:
        needs_leader = False  # It outlasts the calls that found none, which may time out meanwhile.
        try:
            while self.stalled:
                first = min(self.stalled, key=_when_made)
                needs_leader |= first._bounced
                if not self.api.is_open:
                    await self._await_jetstream()
                elif not needs_leader or await self._gets_through(first):
                    needs_leader = False
                    self._send_all()
        finally:
            self.is_stalled = False

    async def _await_jetstream(self) -> None:
        if self.api.obstacle("") is None:
            await self.api.changed.wait()
            return
        for call in list(self.stalled):
            call._give_up()

    async def _gets_through(self, call: "Call[Any]") -> bool:
        """Try the oldest call alone. Sent with it, later ones might meet a leader that it just missed."""
        runtime = self.api.runtime
        try:
            exists = await runtime.background(call._has_a_stream(), timeout=self.api.patience)
        except NatsError as error:
            exists = error.code is not ErrorCode.PERMISSION_DENIED
        if not exists:
            call._bounced = True
            # A lone server has no elections, so with its API up, whatever else bounced has no stream either.
            is_general = self.stream or self.api.is_lone_server
            for other in [each for each in self.stalled if each._bounced]:
                if is_general or other._subject == call._subject:
                    other._no_stream()
            return False
        await runtime.pause(RETRY_PAUSE)
        if call not in self.stalled or not self.api.is_open:
            return False
        del self.stalled[call]
        self.probe, ended = call, self.probe_ended.wait(self.api.patience)
        call._send_again()
        await ended
        self.probe = None
        self.take_back()
        return call._outcome is not None and call._time_left() > 0 and self.api.is_open

    def _send_all(self) -> None:
        # A call that fails here lets others through their gates. They must not overtake the rest.
        calls, self.stalled = sorted(self.stalled, key=_when_made), {}
        for call in calls:
            if call._outcome is None:
                call._send_again()


_when_made = attrgetter("_started")


class Lines(dict[str, Line]):
    """The line of each stream, by the stream's name."""

    def __init__(self, api: Api) -> None:
        self.streams = Line(api, "")
        self.catalogue = Gate()
        """Orders the lists of streams and of buckets against creating and deleting them."""

    def __missing__(self, stream: str) -> Line:
        if not stream.startswith("KV_"):
            return self.streams
        return self.setdefault(stream, Line(self.streams.api, stream))

    def to_read(self, stream: str) -> Turns:
        """The turns of a job that looks at a stream or its consumers."""
        return ((self[stream].gate, READ),)

    def to_change(self, stream: str) -> Turns:
        """The turns of a job that creates, changes or deletes a stream or one of its consumers."""
        return (self[stream].gate, ALONE), (self.catalogue, WRITE)

    def to_list(self) -> Turns:
        """The turns of a job that lists streams or buckets."""
        return ((self.catalogue, READ),)


class Call(Request[T]):
    """One request on a line. A subclass reads the reply, and may `_bounce` if it says to try again."""

    __slots__ = ("_blocked", "_bounced", "_gates", "_in_doubt", "_line", "_timeout")

    def __init__(
        self,
        line: Line,
        side: Side,
        callback: Callback[T] | None,
        timeout: float,
        subject: bytes,
        headers: bytes,
        payload: bytes,
    ) -> None:
        first_look = timeout if timeout < FIRST_LOOK else FIRST_LOOK
        # Request's constructor is in line here: the call would cost a twentieth of a put.
        requests = self._requests = line.api.requests
        Operation.__init__(self, requests.runtime, side, callback, first_look)
        self._subject = subject
        self._headers = headers
        self._payload = payload
        self._reply = b""
        self._timeout = timeout
        self._line = line
        self._gates: tuple[Gate, ...] = ()
        self._blocked = 0
        self._bounced = self._in_doubt = False

    def submit(self, key: bytes = b"", key_mode: Mode = WRITE, mode: Mode = WRITE) -> Operation[T]:
        """Queue at the line's gate in `mode`, and at the gate of `key`, if there is one, in `key_mode`."""
        line = self._line
        gate = line.gate
        if gate.waiting or not gate.lets_in(mode):
            gate.queue(self, mode)
        self._gates = (gate, line.key_gates.enter(key, self, key_mode)) if key else (gate,)
        if not self._blocked:
            self._send()
        elif any(len(each.waiting or ()) > MAX_WAITING for each in self._gates):
            self._refuse(ErrorCode.LIMIT_EXCEEDED, f"was not sent: {MAX_WAITING:,} others are waiting.")
        elif not line.api.is_available:
            self._give_up()
        return self

    def _begin(self) -> None:
        self._listen_afresh()
        self._send()

    def _listen_afresh(self) -> None:
        """Start over the wait after which it counts as ignored."""
        self._set_deadline(min(self._time_left(), self._line.api.patience))

    def _send(self) -> None:
        line = self._line
        api = line.api
        if api.is_open and not line.is_stalled:
            self._transmit()
        elif not self._give_up():
            line.stall(self)

    def _send_again(self) -> None:
        self._bounced = False
        self._listen_afresh()
        if self._reply in self._requests.waiting:
            self._repeat()
        else:
            self._transmit()

    def _give_up(self) -> bool:
        """Fail, if waiting cannot help."""
        if (error := self._line.api.obstacle(self._describe())) is not None:
            error.maybe_applied = self._has_left()
            self._fail(error)
        return error is not None

    def _bounce(self) -> None:
        """Nobody took it: there is no such stream, or the stream has no leader just now."""
        self._sent, self._bounced = False, True
        self._line.stall(self)

    def _on_lost(self, reason: str) -> None:
        if self._is_repeatable():
            self._in_doubt = True
            self._line.stall(self)
        else:
            super()._on_lost(reason)

    def _expire(self) -> None:
        if not self._time_left():
            super()._expire()
            return
        api = self._line.api
        self._listen_afresh()
        if self._reply not in self._requests.waiting or api.outbox.frames or not api.is_open:
            return
        if self._is_repeatable() and api.may_drop_requests:
            if self not in self._line.stalled:
                self._line.take_back()
        elif not self._line.stream:
            # Probably no stream stores its subject, so the calls behind it do not depend on it.
            api.usher.leave(self)

    def _release(self) -> None:
        line = self._line
        if line.is_stalled:
            line.stalled.pop(self, None)
            if self is line.probe:
                line.probe_ended.notify()
        self._payload = b""
        line.api.usher.leave(self)

    def _time_left(self) -> float:
        return max(self._started + self._timeout - perf_counter(), 0)

    def _has_left(self) -> bool:
        return self._sent or self._in_doubt

    def _timeout_error(self) -> NatsError:
        return timeout_error(self._line.api, self, self._has_left())

    def _is_repeatable(self) -> bool:
        """Whether sending it twice does no more than sending it once."""
        return True

    async def _has_a_stream(self) -> bool:
        body = {"subject": self._subject.decode()}
        return bool(await self._line.api.names(self._describe(), "STREAM.NAMES", "", "streams", body))

    def _no_stream(self) -> None:
        if self._line.stream:
            code, problem = ErrorCode.BUCKET_NOT_FOUND, "there is no such bucket. Create it"
        else:
            code = ErrorCode.STREAM_NOT_FOUND
            problem = f"no stream stores the subject {quoted(self._subject.decode())}. Create one"
        self._fail(self._error(code, f"failed: {problem}, or declare it in settings.toml."))
