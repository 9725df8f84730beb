"""The tick: where game code runs, for how long, and in which order."""

import threading
import time

import pytest

from natsgame import ErrorCode, InvalidParameterError, Settings, Subsystem
from tests.core.helpers import Events, arrive, connected, listen, texts
from tests.support.waiting import wait_for


def test_game_code_runs_only_in_a_tick_and_never_inside_the_call(make_subsystem):
    nats, ran = connected(make_subsystem()), []

    async def coroutine():
        ran.append("coroutine")

    nats.subscribe("a", lambda _: ran.append("handler"))
    arrive(nats, [("a", b"")])
    nats.connect(lambda _: ran.append("success at once"))
    nats.request("a", bytes(2_000_000), lambda _: ran.append("failure at once"))
    nats.spawn(coroutine())
    assert ran == []
    nats.tick(budget=5)
    assert ran == ["handler", "success at once", "failure at once", "coroutine"]
    assert nats.tick(1 / 60) == 0


def test_everything_runs_in_arrival_order_while_ticks_keep_up(make_subsystem):
    nats, order = connected(make_subsystem()), []
    for subject in "abc":
        nats.subscribe(subject, lambda message: order.append(int(message.text)))
    arrive(nats, [("aabcbca"[number % 7], str(number)) for number in range(100)])
    nats.connect(lambda _: order.append(100))
    arrive(nats, [("cab"[number % 3], str(number)) for number in range(101, 200)])
    assert nats.tick(budget=5) == 200
    assert order == list(range(200))


@pytest.mark.parametrize(("setting", "budget"), [(0.002, None), (5, 0.002), (5, 0)])
def test_a_tick_stops_at_its_budget_but_always_runs_one_item(make_subsystem, setting, budget):
    nats = connected(make_subsystem(tick_budget=setting))
    nats.subscribe("slow.*", lambda _: time.sleep(0.003))
    nats.subscribe("other", lambda _: time.sleep(0.003))
    arrive(nats, [("slow.a", b""), ("other", b"")] * 5)
    assert [nats.tick(budget=budget) for _ in range(11)] == [1] * 10 + [0]


def test_work_that_makes_more_work_cannot_hold_up_a_tick(make_subsystem):
    nats, rounds = connected(make_subsystem()), []

    def again(_):
        rounds.append(nats.connect(again) if len(rounds) < 1_000_000 else None)

    again(None)
    assert 0 < nats.tick() < 1_000_000
    rounds[-1].cancel()


def test_quiet_subscriptions_and_results_overtake_a_flood(make_subsystem):
    nats, results = connected(make_subsystem()), []
    flood = nats.subscribe("flood", lambda _: time.sleep(0.0005))
    chat = listen(nats, "chat")
    arrive(nats, [("flood", b"")] * 5000 + [("chat", "behind the flood")])
    nats.connect(results.append)
    for _ in range(4):
        nats.tick()
    assert (len(chat), len(results)) == (1, 1)
    arrive(nats, [("flood", b"")] * 5000 + [("chat", "and again")])
    for _ in range(2):
        nats.tick()
    assert len(chat) == 2
    assert flood.pending > 9000
    flood.cancel()


def test_floods_share_the_time_and_each_keeps_its_order(make_subsystem, pump):
    nats = connected(make_subsystem())
    slow = nats.subscribe("slow", lambda _: time.sleep(0.001))
    first, second = listen(nats, "first"), listen(nats, "second")
    numbers = [str(number) for number in range(20_000)]
    arrive(nats, [(subject, number) for subject in ("slow", "first", "second") for number in numbers])
    pump(lambda: len(first) == len(second) == 20_000, 30)
    assert texts(first) == texts(second) == numbers
    assert slow.pending > 15_000
    slow.cancel()


def test_busy_quiet_subscriptions_do_not_starve_a_backlog(make_subsystem):
    nats, backlog = connected(make_subsystem()), []
    flood = nats.subscribe("flood", lambda message: backlog.append(message) or time.sleep(0.003))
    nats.subscribe("quiet", lambda _: time.sleep(0.003))
    arrive(nats, [("flood", b"")] * 100)
    for _ in range(12):
        arrive(nats, [("quiet", b"")])
        nats.tick()
    assert len(backlog) >= 4
    flood.cancel()


def test_an_exception_in_game_code_is_logged_and_reported_and_the_tick_goes_on(nats_server, caplog):
    async def coroutine(*_):
        await nats.sleep(0)
        raise KeyError("late")

    with Subsystem(Settings(servers=nats_server.url)) as nats:
        events, received = Events(nats), listen(nats, "a")
        nats.push_handlers(on_connected=lambda: 1 / 0)
        nats.subscribe("a", lambda _: 1 / 0)
        nats.subscribe("a", coroutine)
        nats.connect(lambda _: 1 / 0)
        nats.flush(coroutine)
        nats.spawn(coroutine())
        nats.publish("a")
        assert nats.run(lambda: len(events.errors) == 6, 15)
    assert (len(received), events.connects) == (1, 1)
    assert set(events.codes) == {ErrorCode.HANDLER_FAILED}
    logged = [record.exc_info[1] for record in caplog.records if record.exc_info]
    assert set(logged) == {error.__cause__ for error in events.errors}
    assert len(logged) == 6


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_an_interrupt_leaves_the_tick_and_loses_no_other_message(make_subsystem, stop):
    nats, handled = connected(make_subsystem()), []

    def handle(message):
        if message.text == "stop":
            raise stop
        handled.append(message.text)

    nats.subscribe("a", handle)
    arrive(nats, [("a", "before"), ("a", "stop"), ("a", "after")])
    with pytest.raises(stop):
        nats.tick(budget=5)
    nats.tick(budget=5)
    assert handled == ["before", "after"]


def test_ticking_inside_a_tick_raises(make_subsystem, pump):
    nats = make_subsystem()
    for nested in [nats.tick, nats.run, lambda: nats.wait(nats.sleep(0))]:
        nats.sleep(0, lambda _, nested=nested: nested())
        with pytest.raises(InvalidParameterError, match="inside a tick"):
            pump(bool)


def test_ticking_from_two_threads_at_once_raises(make_subsystem):
    nats, inside, done = make_subsystem(), threading.Event(), threading.Event()
    operation = nats.sleep(0, lambda _: inside.set() or done.wait(15))
    thread = threading.Thread(target=nats.wait, args=[operation])
    thread.start()
    wait_for(inside.is_set)
    with pytest.raises(InvalidParameterError, match="two threads"):
        nats.tick()
    done.set()
    thread.join()
    assert nats.tick() == 0
