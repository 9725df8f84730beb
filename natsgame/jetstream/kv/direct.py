"""A shortcut for reading many keys at once. It runs under the I/O thread's lock.

The server answers a direct get about twice as fast as the leader's API, and without base64. But a replica
or a mirror may give a stale answer, and some buckets give none. So the shortcut is taken only for an
unreplicated bucket on a lone server, and whatever is not a value from that very bucket is asked again.
"""

import re

from natsgame.core.headers import parse_status
from natsgame.core.operation import ignore
from natsgame.errors import ErrorCode
from natsgame.jetstream.calls import FIRST_LOOK, Line
from natsgame.jetstream.kv.entry import Entry, is_deletion
from natsgame.jetstream.kv.steps import Get
from natsgame.jetstream.reads import get_subject
from natsgame.jetstream.resources import Resource

# With fewer in flight the round trip is what counts, and a missing key would cost two.
CROWD = 8

# The server adds these last. Whoever wrote the value may have put the same names before them.
_ORIGIN = re.compile(
    rb"\nNats-Stream: ([^\r]+)\r\nNats-Subject: [^\r]+\r\n"
    rb"Nats-Sequence: ([^\r]+)\r\nNats-Time-Stamp: ([^\r]+)\r\n\r\n\Z"
)
_FIRST_LINE = len(b"NATS/1.0\r")


def may_go_direct(line: Line, timeout: float) -> bool:
    """Whether a `DirectGet` suits the bucket of `line`. The first call on a connection finds out."""
    api = line.api
    if line.direct_on is api.requests.inbox:
        return timeout > 2 * FIRST_LOOK  # There must be time left to ask again after a silence.
    if line.examined_on is not api.requests.inbox and api.is_open and api.is_lone_server:
        line.examined_on = api.requests.inbox
        api.runtime.background(_examine(line, api.requests.inbox), ignore, api.runtime.default_timeout)
    return False


async def _examine(line: Line, inbox: bytes) -> None:
    config = (await Resource(line.api, line.stream).info())["config"]
    if config.get("allow_direct") and config["num_replicas"] == 1 and not config.get("mirror"):
        line.direct_on = inbox


class DirectGet(Get):
    """Reads a key's latest value directly, and turns into a plain `Get` if that does not work out."""

    __slots__ = ()

    def _on_reply(self, headers: bytes, payload: bytes) -> None:
        line, origin = self._line, _ORIGIN.search(headers)
        if origin is None or origin[1] != line.encoded_stream or line.direct_on is not self._requests.inbox:
            self._ask_leader(is_fault=parse_status(headers)[0] != 404)
        elif origin.start() > _FIRST_LINE and is_deletion(headers):
            self._not_found()
        else:
            self._succeed(Entry(payload, self._key, int(origin[2]), origin[3]))

    def _refuse(self, code: ErrorCode, predicate: str) -> None:
        if code is ErrorCode.PERMISSION_DENIED:
            self._ask_leader()
        else:
            super()._refuse(code, predicate)

    def _expire(self) -> None:
        # Silence may be large values on a slow link, so it is believed only once a PONG has come.
        super()._expire()
        if self._reply in self._requests.waiting:
            self._requests.outbox.ping(self._judge_silence)

    def _judge_silence(self) -> None:
        if self._reply in self._requests.waiting and type(self) is DirectGet:
            self._ask_leader()

    def _ask_leader(self, *, is_fault: bool = True) -> None:
        if is_fault:
            self._line.direct_on = None
        self._requests.forget(self)
        self.__class__ = Get  # type: ignore[assignment]
        self._subject = get_subject(self._line.stream)
        self._begin()
