"""Ways to break the library on purpose, to show that the checker can fail.

Each is a mistake that a client could plausibly make. They patch private names, and raise if one has moved.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias
from unittest.mock import patch

from natsgame.core.operation import Operation
from natsgame.errors import ErrorCode, NatsError
from natsgame.jetstream.calls import Call
from natsgame.jetstream.consumers import Consumers
from natsgame.jetstream.feed import Feed
from natsgame.jetstream.kv import steps
from natsgame.jetstream.kv.view import _Mirror
from natsgame.jetstream.reader import Reader
from natsgame.jetstream.writes import PubAck, Write

Patch: TypeAlias = AbstractContextManager[Any]


def _assume_stored() -> Patch:
    """A write whose connection is lost is reported as stored."""
    return patch.object(Write, "_on_lost", lambda write, reason: write._stored(PubAck("", 1)))


def _resend_everything() -> Patch:
    """A write is sent again after a lost connection, even with no id."""
    return patch.object(Write, "_is_repeatable", lambda write: True)


def _hide_doubt() -> Patch:
    """`maybe_applied` is never set."""
    return patch.object(Call, "_has_left", lambda call: False)


def _blind_modify() -> Patch:
    """`modify` writes without comparing revisions."""
    return patch.object(steps, "only_after", lambda revision: b"Blind: yes\r\n")


def _false_conflict() -> Patch:
    """A write that was sent again takes its own first attempt for a rival."""

    async def believe_it(write: Write[Any], stream: str) -> None:
        write._fail(NatsError(ErrorCode.CONFLICT, "wrong last sequence"))

    return patch.object(Write, "_settle_doubt", believe_it)


def _resume_at(offset: int) -> Patch:
    """A reader resumes one message off."""
    find_place = Reader._find_place

    def misplace(reader: Reader, info: Any) -> None:
        find_place(reader, info)
        if reader.position:
            reader.position += offset

    return patch.object(Reader, "_find_place", misplace)


def _skip_redeliveries() -> Patch:
    """`consume` takes a message that comes again for one that the game has had, and acknowledges it."""
    consume = Consumers.consume

    def skipping(consumers: Consumers, stream: str, name: str, handler: Callable[[Any], object]) -> Feed:
        return consume(consumers, stream, name, lambda m: m.ack() if m.num_delivered > 1 else handler(m))

    return patch.object(Consumers, "consume", skipping)


def _view_skips_outage() -> Patch:
    """After a reconnect, a view follows only new changes."""

    async def from_now(mirror: _Mirror) -> None:
        reader = mirror._reader
        if reader.is_caught_up:
            reader.position = (await reader.stream.info())["state"]["last_seq"]
        await reader.read()

    return patch.object(_Mirror, "_fetch", from_now)


def _no_timeouts() -> Patch:
    """Publishes and puts wait for as long as it takes."""
    return patch.object(Call, "_expire", lambda call: call._set_deadline(1.0))


def _fail_twice() -> Patch:
    """A failed write's callback runs twice."""

    def fail(write: Write[Any], error: NatsError) -> None:
        callback, is_first = write._callback, write._outcome is None
        Operation._fail(write, error)
        if callback is not None and is_first:
            write._side.post(lambda: write._outcome is not None and callback(write._outcome))

    return patch.object(Write, "_fail", fail)


def _feeds_give_up() -> Patch:
    """Feeds stop at the first disturbance."""
    return patch.object(Feed, "_run", lambda feed: feed._fetch())


SABOTAGES: dict[str, Callable[[], Patch]] = {
    "assume-stored": _assume_stored,
    "resend-everything": _resend_everything,
    "hide-doubt": _hide_doubt,
    "blind-modify": _blind_modify,
    "false-conflict": _false_conflict,
    "resume-late": lambda: _resume_at(1),
    "resume-early": lambda: _resume_at(-1),
    "skip-redeliveries": _skip_redeliveries,
    "view-skips-outage": _view_skips_outage,
    "no-timeouts": _no_timeouts,
    "fail-twice": _fail_twice,
    "feeds-give-up": _feeds_give_up,
}
