"""Subscriptions: their identity, their end, and their bounds."""

import gc
import sys
import weakref

from natsgame import ErrorCode
from tests.core.helpers import Events, arrive, connected, failure, listen, texts


class Scene:
    def on_chat(self, message):
        pass


def test_the_same_subject_queue_and_handler_give_the_same_subscription(make_subsystem):
    nats, scene = make_subsystem(), Scene()
    first = nats.subscribe("a", scene.on_chat)
    assert nats.subscribe("a", scene.on_chat) is first
    assert nats.subscribe("b", scene.on_chat) is not first
    assert nats.subscribe("a", scene.on_chat, queue="q") is not first
    assert nats.subscribe("a", Scene().on_chat) is not first
    first.cancel()
    second = nats.subscribe("a", scene.on_chat)
    first.cancel()
    assert nats.subscribe("a", scene.on_chat) is second is not first


def test_subscribing_in_on_connected_is_harmless(make_subsystem, nats_server, pump):
    nats, received = make_subsystem(), []
    events = Events(nats)
    nats.push_handlers(on_connected=lambda: nats.subscribe("a", received.append) and None)
    connected(nats)
    nats_server.restart()
    pump(lambda: events.connects == 2, 15)
    nats.publish("a")
    nats.wait(nats.flush())
    assert len(received) == 1


def test_no_handler_runs_after_cancel(make_subsystem):
    nats, received = connected(make_subsystem()), []
    subscription = nats.subscribe("a", lambda message: received.append(message) or subscription.cancel())
    arrive(nats, [("a", b"")] * 10)
    assert subscription.pending == 10
    nats.tick(budget=5)
    assert (len(received), subscription.pending) == (1, 0)
    assert failure(nats, nats.request("a")).code is ErrorCode.NO_RESPONDERS


def test_a_cancelled_subscription_lets_go_of_its_handler(make_subsystem):
    nats, scene = connected(make_subsystem()), Scene()
    subscription = nats.subscribe("a", scene.on_chat)
    arrive(nats, [("a", b"")] * 2)
    subscription.cancel()
    scene = weakref.ref(scene)
    gc.collect()
    assert scene() is None


def test_latest_only_keeps_the_newest_of_each_subject(make_subsystem):
    nats, received = connected(make_subsystem()), []
    events, subscription = Events(nats), nats.subscribe("at.*", received.append, latest_only=True)
    arrive(nats, [(f"at.{name}", f"{name}{step}") for step in range(100) for name in "ab"])
    assert (subscription.pending, subscription.superseded, subscription.dropped) == (2, 198, 0)
    nats.tick(budget=5)
    assert (texts(received), events.errors) == (["a99", "b99"], [])


def test_a_full_subscription_drops_its_oldest_with_a_counter_and_one_event(make_subsystem, pump):
    nats, received = connected(make_subsystem(max_pending=50)), []
    events, subscription = Events(nats), nats.subscribe("a", received.append, max_pending=10)
    by_default, quiet = listen(nats, "b"), listen(nats, "c")
    arrive(nats, [("c", b"")] + [(subject, str(number)) for number in range(1000) for subject in "ab"])
    assert (subscription.pending, subscription.dropped) == (10, 990)
    assert (nats.stats.queued, nats.stats.dropped) == (61, 990 + 950)
    nats.tick(budget=5)
    assert texts(received) == [str(number) for number in range(990, 1000)]
    assert (len(by_default), len(quiet)) == (50, 1)
    assert events.codes == [ErrorCode.SLOW_CONSUMER] * 2
    assert {each.details["subject"]: each.details["dropped"] for each in events.errors} == {
        "a": 990,
        "b": 950,
    }

    arrive(nats, [("a", b"")] * 15)
    pump(lambda: len(events.errors) == 3)
    assert events.errors[2].details["dropped"] == 5


def test_latest_only_is_bounded_too(make_subsystem):
    nats = connected(make_subsystem())
    subscription = nats.subscribe("at.*", lambda _: None, latest_only=True, max_pending=10)
    arrive(nats, [(f"at.{number}", b"") for number in range(100)])
    assert (subscription.pending, subscription.dropped) == (10, 90)


def test_memory_stays_flat_under_a_flood_while_nothing_ticks(make_subsystem, pump):
    nats = connected(make_subsystem(max_pending=1000))
    received, blocks = listen(nats, "a.*"), []
    for wave in range(4):
        arrive(nats, ((f"a.{wave}-{number}", b"") for number in range(40_000)))
        blocks.append(sys.getallocatedblocks())
    # The caches of subjects fill and empty, whereas a leak would add 40,000 with each wave.
    assert blocks[-1] - blocks[0] < 100_000
    pump(lambda: len(received) == 1000)
    assert (received[-1].subject, nats.stats.dropped, nats.stats.reconnects) == ("a.3-39999", 159_000, 0)


def test_large_messages_are_bounded_by_their_bytes(make_subsystem, pump):
    nats, sizes = connected(make_subsystem()), []
    events, subscription = Events(nats), nats.subscribe("a", lambda message: sizes.append(len(message.data)))
    for batch in range(10):
        arrive(nats, [("a", bytes(1_000_000 + batch))] * 10)
    assert 40 <= subscription.pending <= 68
    assert subscription.pending + subscription.dropped == 100
    pump(lambda: events.errors and not subscription.pending)
    assert events.codes == [ErrorCode.SLOW_CONSUMER]
    assert sizes[-1] == 1_000_009


def test_unfinished_async_handlers_are_bounded_and_the_rest_wait(make_subsystem, pump, monkeypatch):
    monkeypatch.setattr("natsgame.core.mailbox.MAX_UNFINISHED_HANDLERS", 10)
    nats = make_subsystem()
    nats.connect()
    begun, go_on = [], nats.promise()

    async def handler(message):
        begun.append(int(message.text))
        await go_on

    subscription = nats.subscribe("jobs", handler)
    for number in range(25):
        nats.publish("jobs", str(number))
    nats.wait(nats.flush())
    pump(lambda: not nats.tick())
    assert (len(begun), subscription.pending) == (10, 15)

    go_on.succeed(None)
    pump(lambda: len(begun) == 25)
    assert begun == list(range(25))
