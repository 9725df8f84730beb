"""The chaos run's checker passes an honest history, and names each way of spoiling it."""

from dataclasses import replace

import pytest

from benchmarks.chaos.checker import CHECKS, GRACE, check
from benchmarks.chaos.history import Counter, Diary, Ending, Fault, History, Kind, Record, Stored, Write

TIMEOUT = 5
IN_DOUBT = Ending(1, "NOT_CONNECTED", maybe_applied=True)
REFUSED = Ending(1, "NOT_CONNECTED")


def stored_at(place):
    return Ending(1, place=place)


@pytest.fixture
def history():
    """Every outcome that the promises allow: doubt that goes either way, refusals, and a redelivery."""
    writes = [
        ("plain", Kind.PUBLISH, "", stored_at(1)),
        ("landed", Kind.PUBLISH, "", IN_DOUBT),
        ("vanished", Kind.PUBLISH, "", IN_DOUBT),
        ("refused", Kind.PUBLISH, "", REFUSED),
        ("identified", Kind.PUBLISH_WITH_ID, "", stored_at(3)),
        ("add", Kind.INCREMENT, "counter", stored_at(1)),
        ("maybe-add", Kind.INCREMENT, "counter", IN_DOUBT),
        ("no-add", Kind.INCREMENT, "counter", REFUSED),
        ("old", Kind.PUT, "kept", stored_at(2)),
        ("new", Kind.PUT, "kept", stored_at(3)),
        ("doomed", Kind.PUT, "gone", stored_at(4)),
        ("delete", Kind.DELETE, "gone", stored_at(None)),
    ]
    messages = [Record(1, "plain"), Record(2, "landed"), Record(3, "identified")]
    slots = {"kept": Record(3, "new")}
    red = Diary(
        "red",
        [Write(token, kind, 0, TIMEOUT, key, [ending]) for token, kind, key, ending in writes],
        replayed=list(messages),
        consumed=messages[:2],
        view=dict(slots),
        view_changes=[("kept", 2), ("gone", 4), ("kept", 3)],
    )
    blue = Diary("blue", replayed=list(messages), consumed=messages[1:], view=dict(slots))
    stored = Stored(messages, {"counter": Counter(1, ["add"])}, slots)
    return History([red, blue], stored, [Fault("kill the server", 0, 1, recovery=2)])


def write(history, token):
    return next(each for each in history.writes() if each.token == token)


def end(history, token, *endings):
    write(history, token).endings = list(endings)


def store(history, token):
    """Add a message that every reader got, so that only the checks on writes can object."""
    record = Record(4, token)
    history.stored.messages.append(record)
    for diary in history.diaries:
        diary.replayed.append(record)
        diary.consumed.append(record)


def count(history, total, *tokens):
    history.stored.counters["counter"] = Counter(total, list(tokens))


def hold(history, key, record):
    for slots in (history.stored.slots, *(diary.view for diary in history.diaries)):
        slots[key] = record


def deliver_late(history, *pauses):
    end(history, "plain", replace(stored_at(1), at=TIMEOUT + GRACE + 3))
    history.diaries[0].pauses.extend(pauses)


def swap_the_calls(history):
    history.diaries[0].writes[:5] = reversed(history.diaries[0].writes[:5])


SPOILERS = {
    "acknowledged and missing": ("lost_write", lambda h: end(h, "vanished", stored_at(2))),
    "acknowledged at another place": ("lost_write", lambda h: end(h, "identified", stored_at(2))),
    "an increment that a doubtful one hides": ("lost_write", lambda h: count(h, 1, "maybe-add")),
    "a counter that is missing": ("lost_write counter_bounds", lambda h: h.stored.counters.clear()),
    "a message twice": ("applied_twice", lambda h: store(h, "plain")),
    "a doubtful message twice": ("applied_twice", lambda h: store(h, "landed")),
    "an increment twice, within bounds": ("applied_twice", lambda h: count(h, 2, "add", "add")),
    "a refused message": ("phantom_write", lambda h: store(h, "refused")),
    "a refused increment": ("phantom_write", lambda h: count(h, 2, "add", "no-add")),
    "a refused put": ("phantom_write stale_key", lambda h: end(h, "new", REFUSED)),
    "a message from nowhere": ("phantom_write", lambda h: store(h, "stranger")),
    "stored out of order": ("publish_order", swap_the_calls),
    "a counter too low": ("counter_bounds", lambda h: count(h, 0, "add")),
    "a counter too high": ("counter_bounds", lambda h: count(h, 3, "add")),
    "an overwritten value is back": ("stale_key", lambda h: hold(h, "kept", Record(5, "old"))),
    "a deleted value is back": ("stale_key", lambda h: hold(h, "gone", Record(4, "doomed"))),
    "a value is gone unasked": ("stale_key", lambda h: end(h, "delete", REFUSED)),
    "a replay skips one": ("replay_gap", lambda h: h.diaries[1].replayed.pop(1)),
    "a replay stops early": ("replay_gap", lambda h: h.diaries[1].replayed.pop()),
    "a replay repeats": ("replay_repeat", lambda h: h.diaries[1].replayed.append(Record(3, "identified"))),
    "a replay out of order": ("replay_repeat", lambda h: h.diaries[1].replayed.reverse()),
    "nobody consumes one": ("unconsumed", lambda h: h.diaries[1].consumed.pop()),
    "consumed, not stored": ("phantom_delivery", lambda h: h.diaries[1].consumed.append(Record(2, "plain"))),
    "replayed, not stored": ("phantom_delivery", lambda h: h.diaries[1].replayed.append(Record(4, "plain"))),
    "a view lacks a key": ("view_diverged", lambda h: h.diaries[1].view.clear()),
    "a view keeps a key": ("view_diverged", lambda h: h.diaries[1].view.update(gone=Record(4, "doomed"))),
    "a view is stale": ("view_diverged", lambda h: h.diaries[1].view.update(kept=Record(2, "old"))),
    "a view steps back": ("view_went_back", lambda h: h.diaries[0].view_changes.append(("kept", 2))),
    "a view flickers": ("view_went_back", lambda h: h.diaries[0].view_changes.append(("kept", 3))),
    "never ended": ("not_ended_once", lambda h: end(h, "vanished")),
    "ended twice": ("not_ended_once", lambda h: end(h, "refused", REFUSED, REFUSED)),
    "late": ("ended_late", deliver_late),
    "late, after a pause that was over in time": ("ended_late", lambda h: deliver_late(h, (0, TIMEOUT))),
    "later than its pause explains": ("ended_late", lambda h: deliver_late(h, (0, TIMEOUT + 1))),
    "a false conflict": ("false_error", lambda h: end(h, "no-add", Ending(1, "CONFLICT"))),
    "an error event": ("false_error", lambda h: h.diaries[1].errors.append("CONSUMER_NOT_FOUND")),
    "a crash": ("false_error", lambda h: h.crashes.append("Traceback")),
    "no progress": ("stuck", lambda h: h.faults[0].stuck.append("red replay")),
}

ALLOWED = {
    "as it is": lambda h: None,
    "a doubtful message that landed late": lambda h: store(h, "vanished"),
    "a doubtful increment that landed": lambda h: count(h, 2, "add", "maybe-add"),
    "a doubtful put that landed": lambda h: end(h, "new", IN_DOUBT),
    "a doubtful delete that landed": lambda h: end(h, "delete", IN_DOUBT),
    "late because the game did not tick": lambda h: deliver_late(h, (2, TIMEOUT + 1), (TIMEOUT + 1.5, 60)),
}


@pytest.mark.parametrize("change", ALLOWED.values(), ids=ALLOWED)
def test_what_the_promises_allow_passes(history, change):
    change(history)
    assert check(history) == {}


@pytest.mark.parametrize(("checks", "spoil"), SPOILERS.values(), ids=SPOILERS)
def test_each_violation_is_named_by_its_own_check_alone(history, checks, spoil):
    spoil(history)
    assert list(check(history)) == checks.split()


def test_a_cluster_may_store_out_of_order(history):
    swap_the_calls(history)
    assert check(replace(history, nodes=3)) == {}


def test_every_check_has_been_seen_to_fail():
    seen = {name for checks, _ in SPOILERS.values() for name in checks.split()}
    assert seen == {each.__name__ for each in CHECKS}


def test_a_violation_names_the_write_and_its_place(history):
    end(history, "vanished", stored_at(2))
    assert check(history) == {"lost_write": ["vanished (publish) was acknowledged at 2, and is not stored"]}
