"""Sleeps, promises, and what repeats."""

import threading
import time
from datetime import timedelta

import pytest

from natsgame import ErrorCode, InvalidParameterError, NatsError
from tests.core.helpers import Events, connected, failure, listen
from tests.support.waiting import wait_for


def test_sleeps_end_in_the_order_of_their_times_and_never_early(make_subsystem, pump):
    nats, woken, started = make_subsystem(), [], time.perf_counter()
    for delay in [60, 1.2, 0.6, 0]:
        nats.sleep(
            timedelta(seconds=delay), lambda _, d=delay: woken.append((d, time.perf_counter() - started))
        )
    pump(lambda: len(woken) == 3)
    assert [delay for delay, _ in woken] == [0, 0.6, 1.2]
    assert all(taken >= delay for delay, taken in woken)


def test_the_first_ending_of_a_promise_counts(make_subsystem):
    nats, error = make_subsystem(), NatsError(ErrorCode.CONFLICT, "Taken.")
    kept, broken = nats.promise(), nats.promise(lambda _: None)
    threading.Thread(target=kept.succeed, args=[1]).start()
    assert nats.wait(kept) == 1
    kept.fail(error)
    broken.fail(error)
    broken.succeed(2)
    assert (nats.wait(kept), failure(nats, broken)) == (1, error)
    assert failure(nats, nats.promise(timeout=0.01)).code is ErrorCode.TIMEOUT


def test_a_promise_fails_only_with_a_nats_error(make_subsystem):
    promise = make_subsystem().promise()
    with pytest.raises(InvalidParameterError, match="NatsError"):
        promise.fail("no")


def test_call_every_outlasts_an_exception_and_stops_on_cancel(make_subsystem):
    nats, calls = make_subsystem(), []

    async def beat():
        calls.append(None)
        if len(calls) == 3:
            timer.cancel()
        raise KeyError

    events, timer = Events(nats), nats.call_every(0.002, beat)
    assert nats.run(lambda: len(events.errors) == 3, 15)
    nats.wait(nats.sleep(0.02))
    assert len(calls) == 3


def test_publish_every_needs_no_ticks_and_call_every_does_not_pile_up(make_subsystem):
    nats, calls = connected(make_subsystem()), []
    beats = listen(nats, "beat")
    heart = nats.publish_every(0.02, "beat", {"alive": True})
    timer = nats.call_every(0.05, lambda: calls.append(timer.cancel()))
    wait_for(lambda: nats.stats.queued >= 10)
    heart.cancel()
    nats.wait(nats.flush())
    count = len(beats) + nats.stats.queued
    nats.wait(nats.sleep(0.06))
    assert (len(beats), beats[0].unpack(), len(calls)) == (count, {"alive": True}, 1)


def test_publish_every_skips_the_time_offline(make_subsystem, pump):
    nats = make_subsystem()
    events, beats = Events(nats), listen(nats, "beat")
    nats.publish_every(0.005, "beat")
    nats.wait(nats.sleep(0.03))
    assert nats.stats.unsent == 0
    nats.connect()
    pump(lambda: beats)
    assert events.errors == []
