"""The calls that games make by the thousand: one request each, with no coroutine unless trouble comes.

State here is guarded by the I/O thread's lock.
"""

from operator import attrgetter
from time import perf_counter
from typing import Any, TypeVar

from natsgame.core.frames import Perishable, publish_frame
from natsgame.core.operation import Callback, Operation, Side, ignore
from natsgame.core.requests import MAX_WAITING, Request
from natsgame.core.subjects import quoted
from natsgame.core.timers import Signal
from natsgame.errors import ErrorCode, NatsError
from natsgame.jetstream.api import RETRY_PAUSE, Api, Turns, timeout_error
from natsgame.jetstream.ordering import ALONE, READ, WRITE, Gate, KeyGates, Mode

T = TypeVar("T")


class Line:
    """The calls to one bucket, or to all streams that are not buckets: a publish does not name its stream.

    When one call has to wait, for a connection or for a leader, later ones wait behind it, so that they
    are stored in the order made.
    """

    def __init__(self, api: Api, stream: str) -> None:
        self.api = api
        self.stream = stream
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

    async def _recover(self) -> None:
        try:
            while self.stalled:
                if not self.api.is_open:
                    await self._await_jetstream()
                elif not (first := min(self.stalled, key=_when_made))._bounced or await self._gets_through(
                    first
                ):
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
            for other in [each for each in self.stalled if each._bounced]:
                if self.stream or other._subject == call._subject:
                    other._no_stream()
            return False
        await runtime.pause(RETRY_PAUSE)
        if call not in self.stalled or not self.api.is_open:
            return False
        del self.stalled[call]
        self.probe, ended = call, self.probe_ended.wait(self.api.patience)
        call._bounced = False
        call._transmit()
        await ended
        self.probe = None
        return not call._bounced and self.api.is_open

    def _send_all(self) -> None:
        # A call that fails here lets others through their gates. They must not overtake the rest.
        calls, self.stalled = sorted(self.stalled, key=_when_made), {}
        for call in calls:
            if call._outcome is None:
                call._bounced = False
                call._transmit()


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
        # It looks up after a second, to see whether it is being ignored.
        first_look = timeout if timeout < 1.0 else 1.0
        Request.__init__(self, line.api.requests, side, callback, first_look, subject, headers, payload)
        self._timeout = timeout
        self._line = line
        self._gates: tuple[Gate, ...] = ()
        self._blocked = 0
        self._bounced = self._in_doubt = False

    def submit(self, key: bytes = b"", key_mode: Mode = WRITE, mode: Mode = WRITE) -> Operation[T]:
        """Queue at the line's gate in `mode`, and at the gate of `key`, if there is one, in `key_mode`."""
        line = self._line
        gate = line.gate
        gate.enter(self, mode)
        self._gates = (gate, line.key_gates.enter(key, self, key_mode)) if key else (gate,)
        if not self._blocked:
            self._begin()
        elif len(gate.waiting or ()) > MAX_WAITING:
            self._refuse(ErrorCode.LIMIT_EXCEEDED, f"was not sent: {MAX_WAITING:,} others are waiting.")
        elif not line.api.is_available:
            self._give_up()
        return self

    def _begin(self) -> None:
        line = self._line
        api = line.api
        if api.is_available and api.outbox.link is not None and not line.is_stalled:
            self._transmit()
        elif not self._give_up():
            line.stall(self)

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
        left = self._time_left()
        if left <= 0:
            super()._expire()
            return
        api = self._line.api
        self._set_deadline(min(left, api.patience))
        if self._reply not in self._requests.waiting or api.outbox.frames or not api.is_open:
            return
        if self._is_repeatable() and api.may_drop_requests:
            self._in_doubt = True
            api.outbox.put(
                Perishable(publish_frame(self._subject, self._headers, self._payload, self._reply))
            )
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
