"""Compares what was acknowledged with what is stored and what was delivered. It does no I/O."""

import collections
from collections.abc import Callable, Iterator
from itertools import pairwise

from benchmarks.chaos.history import Counter, History, Kind, Write

# How long after its timeout an operation may be delivered, not counting the time when nothing ticked.
GRACE = 1.0

_PUBLISHES = (Kind.PUBLISH, Kind.PUBLISH_WITH_ID)
# The stream, the consumer and the bucket exist throughout, and no write has a condition that can fail.
_HONEST_ERRORS = ("NOT_CONNECTED", "TIMEOUT")


def check(history: History) -> dict[str, list[str]]:
    """The violations, by the name of the check that found them. Empty if all is well."""
    found = {each.__name__: list(each(history)) for each in CHECKS}
    return {name: violations for name, violations in found.items() if violations}


def lost_write(history: History) -> Iterator[str]:
    """Every acknowledged write is stored, where its acknowledgement said."""
    messages, copies = dict(history.stored.messages), _copies(history)
    for write in history.writes(*_PUBLISHES, Kind.INCREMENT):
        if not write.is_acknowledged:
            continue
        place = write.endings[0].place
        if not copies[write.token]:
            yield f"{_name(write)} was acknowledged at {place}, and is not stored"
        elif write.kind in _PUBLISHES and messages.get(place or 0) != write.token:
            yield f"{_name(write)} was acknowledged at {place}, and is stored elsewhere"


def applied_twice(history: History) -> Iterator[str]:
    """No write is stored more than once."""
    return (f"{token} is stored {count} times" for token, count in _copies(history).items() if count > 1)


def phantom_write(history: History) -> Iterator[str]:
    """Nothing is stored that failed without `maybe_applied`, or that nobody wrote."""
    writes = {write.token: write for write in history.writes()}
    for token in [*_copies(history), *(slot.token for slot in history.stored.slots.values())]:
        if (write := writes.get(token)) is None:
            yield f"{token} is stored, and nobody wrote it"
        elif write.is_refused:
            yield f"{_name(write)} is stored, but failed without maybe_applied: {write.endings[0].message}"


def publish_order(history: History) -> Iterator[str]:
    """On one server, a player's acknowledged publishes are stored in the order of its calls.

    A cluster that changes leader can drop one publish and store the next, which is already on its way.
    """
    if history.nodes == 1:
        yield from overtakings(history)


def overtakings(history: History) -> Iterator[str]:
    """The acknowledged publishes that are stored before the one that their player made just earlier."""
    for diary in history.diaries:
        publishes = [write for write in diary.writes if write.kind in _PUBLISHES and write.is_acknowledged]
        for first, second in pairwise(publishes):
            if (second.endings[0].place or 0) < (first.endings[0].place or 0):
                yield f"{_name(second)} overtook {_name(first)}"


def counter_bounds(history: History) -> Iterator[str]:
    """A counter is at least its acknowledged increments, and at most those plus the ones in doubt."""
    for key, increments in _by_key(history.writes(Kind.INCREMENT)).items():
        least = sum(write.is_acknowledged for write in increments)
        most = sum(not write.is_refused for write in increments)
        count = history.stored.counters.get(key, Counter()).count
        if not least <= count <= most:
            yield f"{key} is {count}, outside {least} to {most}"


def stale_key(history: History) -> Iterator[str]:
    """A key with one writer holds its last acknowledged write, or one that is in doubt."""
    for key, writes in _by_key(history.writes(Kind.PUT, Kind.DELETE)).items():
        acknowledged = [write for write in writes if write.is_acknowledged]
        doubtful = [write for write in writes if not write.is_acknowledged and not write.is_refused]
        allowed = {_leaves(write) for write in acknowledged[-1:] + doubtful}
        if not acknowledged:
            allowed.add(None)
        slot = history.stored.slots.get(key)
        if (token := slot.token if slot else None) not in allowed:
            last = _name(acknowledged[-1]) if acknowledged else "none"
            yield f"{key} holds {token or 'nothing'}, but its last acknowledged write is {last}"


def replay_gap(history: History) -> Iterator[str]:
    """Every replay delivers every stored message."""
    for diary in history.diaries:
        for record in sorted(set(history.stored.messages) - set(diary.replayed)):
            yield f"{diary.name} never replayed {record.token}, at {record.place}"


def replay_repeat(history: History) -> Iterator[str]:
    """A replay only moves forward."""
    for diary in history.diaries:
        for first, second in pairwise(diary.replayed):
            if second.place <= first.place:
                yield f"{diary.name} replayed {second.place} after {first.place}"


def unconsumed(history: History) -> Iterator[str]:
    """The durable consumer gives every stored message to some player, at least once."""
    consumed = {record for diary in history.diaries for record in diary.consumed}
    for record in sorted(set(history.stored.messages) - consumed):
        yield f"nobody consumed {record.token}, at {record.place}"


def phantom_delivery(history: History) -> Iterator[str]:
    """Whatever was delivered is stored, at that sequence."""
    for diary in history.diaries:
        for record in sorted({*diary.replayed, *diary.consumed} - set(history.stored.messages)):
            yield f"{diary.name} was given {record.token} at {record.place}, where it is not stored"


def view_diverged(history: History) -> Iterator[str]:
    """Every view ends up equal to the bucket."""
    slots = history.stored.slots
    for diary in history.diaries:
        for key in sorted(diary.view.keys() | slots.keys()):
            if diary.view.get(key) != slots.get(key):
                yield f"{diary.name} sees {key} as {diary.view.get(key)}, but it is {slots.get(key)}"


def view_went_back(history: History) -> Iterator[str]:
    """A key in a view never returns to an older revision, nor leaves and comes back with the same one."""
    for diary in history.diaries:
        shown: dict[str, int] = {}
        for key, revision in diary.view_changes:
            if revision <= shown.get(key, 0):
                yield f"{diary.name} saw {key} go from revision {shown[key]} to {revision}"
            shown[key] = revision


def not_ended_once(history: History) -> Iterator[str]:
    """Every operation's callback runs exactly once."""
    for write in history.writes():
        if len(write.endings) != 1:
            yield f"{_name(write)} ended {len(write.endings)} times"


def ended_late(history: History) -> Iterator[str]:
    """Every operation ends by its timeout, or as soon after it as the game ticks."""
    for diary in history.diaries:
        for write in diary.writes:
            due = write.started + write.timeout
            if write.endings and (ended := write.endings[0].at) > due + GRACE:
                paused = sum(max(min(end, ended) - max(start, due), 0) for start, end in diary.pauses)
                if ended - due - paused > GRACE:
                    yield f"{_name(write)} ended {ended - due:.1f} s after its timeout"


def false_error(history: History) -> Iterator[str]:
    """An outage shows as an outage: never as a missing stream, a conflict or a crash."""
    for write in history.writes():
        for ending in write.endings:
            if ending.error is not None and ending.error not in _HONEST_ERRORS:
                yield f"{_name(write)} failed with {ending.error}: {ending.message}"
    for diary in history.diaries:
        yield from (f"{diary.name} got on_error: {error}" for error in diary.errors)
    yield from (f"the library logged: {crash}" for crash in history.crashes)


def stuck(history: History) -> Iterator[str]:
    """Everything moves again after each fault."""
    for fault in history.faults:
        if fault.stuck:
            yield f"{fault.recovery:.0f} s after '{fault.description}': {', '.join(fault.stuck)}"


CHECKS: tuple[Callable[[History], Iterator[str]], ...] = (
    lost_write,
    applied_twice,
    phantom_write,
    publish_order,
    counter_bounds,
    stale_key,
    replay_gap,
    replay_repeat,
    unconsumed,
    phantom_delivery,
    view_diverged,
    view_went_back,
    not_ended_once,
    ended_late,
    false_error,
    stuck,
)


def _copies(history: History) -> collections.Counter[str]:
    """How often each publish and each increment is stored."""
    copies = collections.Counter(message.token for message in history.stored.messages)
    for counter in history.stored.counters.values():
        copies.update(counter.tokens)
    return copies


def _by_key(writes: list[Write]) -> dict[str, list[Write]]:
    grouped: dict[str, list[Write]] = {}
    for write in writes:
        grouped.setdefault(write.key, []).append(write)
    return grouped


def _leaves(write: Write) -> str | None:
    return write.token if write.kind is Kind.PUT else None


def _name(write: Write) -> str:
    return f"{write.token} ({write.kind})"
