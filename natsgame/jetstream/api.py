"""The JetStream API on the request primitive: readiness, retries and paging.

Its state is guarded by the I/O thread's lock, and its coroutines run on that thread.
"""

import math
import weakref
from collections.abc import Coroutine
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import msgspec

from natsgame.core.connection import Connection
from natsgame.core.headers import parse_status
from natsgame.core.operation import Callback, Operation, ignore
from natsgame.core.requests import Request
from natsgame.core.timers import Signal
from natsgame.errors import ErrorCode, NatsError
from natsgame.jetstream.jobs import Chore, Job
from natsgame.jetstream.ordering import Turns, Usher
from natsgame.jetstream.refusals import refusal_in
from natsgame.units import Duration

if TYPE_CHECKING:
    from natsgame.jetstream.feed import Feed

T = TypeVar("T")

Json: TypeAlias = dict[str, Any]

RETRY_PAUSE = 0.1


class Resend(Enum):
    """When a request is sent again, though the server may have acted on it."""

    ALWAYS = auto()
    IF_IGNORED = auto()
    """Only on the same connection. After a longer gap, it could undo what others have done since."""
    NEVER = auto()


class RawRequest(Request[bytes]):
    """A request whose reply is wanted as it came."""

    __slots__ = ()

    def _on_reply(self, headers: bytes, payload: bytes) -> None:
        if headers and parse_status(headers)[0]:
            self._refuse(ErrorCode.NO_RESPONDERS, "found nobody to answer it.")
        else:
            self._succeed(payload)


class _Insisting(RawRequest):
    """Goes out again at each timeout, with the same reply subject, so that a slow answer still counts."""

    __slots__ = ("_patience", "was_resent")

    def __init__(self, api: "Api", subject: bytes, payload: bytes, patience: float) -> None:
        super().__init__(api.requests, api.runtime.io, None, patience, subject, b"", payload)
        self._patience = patience
        self.was_resent = False

    def _expire(self) -> None:
        self.was_resent = True
        self._set_deadline(self._patience)
        self._repeat()


class Api:
    """What the four managers share."""

    def __init__(self, connection: Connection) -> None:
        self.ref = weakref.ref(self)
        """What messages hold: the collector cannot see a cycle that runs through one."""
        self.connection = connection
        self.runtime = connection.runtime
        self.requests = connection.requests
        self.outbox = connection.outbox
        self.is_available = False
        self.why_unavailable = ""
        """Set once this connection is known to have no JetStream."""
        self.changed = Signal(self.runtime)
        self.usher = Usher()
        self.feeds: dict[Feed, None] = {}
        self.throwaways: set[str] = set()
        """The readers' consumers that may be on the server, each as `stream.consumer`."""

    @property
    def is_open(self) -> bool:
        """Whether a call may be sent now."""
        return self.is_available and self.outbox.link is not None

    @property
    def patience(self) -> float:
        """Seconds without a reply, after which one is not expected any more."""
        return 1 + 4 * (self.connection.rtt or 0)

    @property
    def may_drop_requests(self) -> bool:
        """A cluster leaves unanswered whatever reached a leader just before it died."""
        return self.connection.server is not None and self.connection.server.cluster is not None

    @property
    def is_lone_server(self) -> bool:
        """Whether JetStream runs on this very server, with no cluster: nothing here waits for an election."""
        server = self.connection.server
        return server is not None and server.jetstream and server.cluster is None

    @property
    def server_version(self) -> tuple[int, int, int]:
        assert self.connection.server is not None
        return self.connection.server.version_number

    def obstacle(self, action: str) -> NatsError | None:
        """The error for `action`, if waiting cannot help it."""
        if self.requests.refusal:
            return NatsError(ErrorCode.NOT_CONNECTED, f"{action} failed: {self.requests.refusal}")
        if self.why_unavailable:
            return NatsError(ErrorCode.JETSTREAM_UNAVAILABLE, f"{action} failed: {self.why_unavailable}")
        return None

    async def ready(self, action: str) -> None:
        """Wait until `is_open`, or raise the `obstacle`."""
        while not self.is_open:
            if (error := self.obstacle(action)) is not None:
                raise error
            await self.changed.wait()

    async def call(
        self,
        action: str,
        verb: str,
        target: str = "",
        body: Json | None = None,
        *,
        resend: Resend = Resend.ALWAYS,
        early: bool = False,
    ) -> Json:
        """Call `$JS.API.<verb>.<target>`, and again while the cause of a failure is passing.

        The caller sets the deadline. An `early` call is part of getting ready, so it does not wait for that.
        """
        subject = f"$JS.API.{verb}.{target}" if target else f"$JS.API.{verb}"
        payload = b"" if body is None else msgspec.json.encode(body)
        in_doubt = False
        try:
            while True:
                if not early:
                    await self.ready(action)
                insists = self.may_drop_requests and resend is not Resend.NEVER
                request = _Insisting(self, subject.encode(), payload, self.patience if insists else math.inf)
                try:
                    reply = await self.requests.send(request)
                except NatsError as error:
                    in_doubt |= error.maybe_applied or request.was_resent
                    if error.code not in _PASSING or (error.maybe_applied and resend is not Resend.ALWAYS):
                        raise
                else:
                    in_doubt |= request.was_resent
                    if (refusal := refusal_in(reply)) is None:
                        return _decode(reply, action, subject)
                    if not refusal.is_passing:
                        raise refusal.to_error(action, target)
                await self.runtime.pause(RETRY_PAUSE)
        except NatsError as error:
            error.maybe_applied |= in_doubt
            raise

    async def names(
        self,
        action: str,
        verb: str,
        target: str,
        field: str,
        body: Json | None = None,
        *,
        early: bool = False,
    ) -> list[str]:
        """Every page of a list of names."""
        names: dict[str, None] = {}
        offset = 0
        while True:
            page = await self.call(action, verb, target, {**(body or {}), "offset": offset}, early=early)
            found = page.get("state", page).get(field) or []  # A stream lists its subjects in its state.
            names.update(dict.fromkeys(found))
            offset += len(found)
            if not found or offset >= page["total"]:
                return list(names)

    def start(
        self,
        action: str,
        coroutine: Coroutine[Any, Any, T],
        turns: Turns,
        callback: Callback[T] | None,
        timeout: Duration | None,
    ) -> Operation[T]:
        """For the game, from any thread: run `coroutine` when JetStream is ready and its turn has come."""
        with self.runtime.lock:
            try:
                limit = self.runtime.timeout(timeout)
            except NatsError:
                coroutine.close()
                raise
            return Job(self, self.runtime.game, callback, limit, coroutine, action).submit(turns)

    def chore(self, coroutine: Coroutine[Any, Any, object]) -> None:
        """Tidy something up on the server. `close` waits for it, and nobody hears if it fails."""
        runtime = self.runtime
        Chore(self, runtime.io, ignore, runtime.default_timeout, coroutine, "Tidying up").submit(())

    def tell(self, verb: str, target: str) -> None:
        """While `is_open`: queue a call ahead of whatever is sent next, and ignore the reply."""
        subject = f"$JS.API.{verb}.{target}".encode()
        self.requests.send(RawRequest(self.requests, self.runtime.io, ignore, self.patience, subject))

    def suspend_feeds(self, *, hand_back: bool) -> None:
        """Stop fetching until the next connection, and perhaps return what the game has not been given."""
        for feed in list(self.feeds):
            feed._suspend(hand_back=hand_back)
        if hand_back and self.is_open:  # The link closes before the readers get their turn to tidy up.
            for target in self.throwaways:
                self.tell("CONSUMER.DELETE", target)

    def cancel_feeds(self) -> None:
        for feed in list(self.feeds):
            feed.cancel(let_finish=True)  # `close` ends their handlers itself, and logs what that loses.


_PASSING = (ErrorCode.NO_RESPONDERS, ErrorCode.NOT_CONNECTED)


def _decode(reply: bytes, action: str, subject: str) -> Json:
    try:
        return msgspec.json.decode(reply, type=Json)
    except (msgspec.DecodeError, ValueError, RecursionError):
        problem = f"{action} failed: something other than JetStream answered on {subject}."
        raise NatsError(ErrorCode.SERVER_ERROR, problem, maybe_applied=True) from None
