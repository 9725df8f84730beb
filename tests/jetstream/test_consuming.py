"""`consume`, on pull and push consumers."""

import time

import pytest

from natsgame import ConsumerConfig, ErrorCode
from tests.jetstream.helpers import (
    add_consumer,
    after,
    codes,
    come_back,
    consumer_info,
    fill,
    go_offline,
    numbers,
    raw_api,
    wait_all,
)
from tests.support.waiting import wait_for

pytestmark = pytest.mark.usefixtures("stream")

KINDS = {"pull": {}, "push": {"deliver_subject": "pushed", "deliver_group": "workers"}}


@pytest.fixture(params=KINDS)
def kind(request):
    """The fields that make a consumer of each kind."""
    return KINDS[request.param]


class Worker:
    """Consumes from C, and acknowledges each message after `seconds`."""

    def __init__(self, nats, seconds=0, **options):
        self.messages, self.errors, self.seconds = [], [], seconds
        consume = nats.jetstream.consumers.consume
        self.handle = consume("S", "C", self.take, on_error=self.errors.append, **options)

    def take(self, message):
        if self.seconds:
            time.sleep(self.seconds)
        self.messages.append(message)
        message.ack()


def add_foreign_consumer(nats, **config):
    raw_api(
        nats, "CONSUMER.DURABLE.CREATE.S.C", {"stream_name": "S", "config": {"durable_name": "C", **config}}
    )


def is_settled(nats):
    # The count of pending messages trails the stream, so it may still be 0 before the first delivery.
    info = raw_api(nats, "CONSUMER.INFO.S.C")
    return info["delivered"]["stream_seq"] and info["num_pending"] == info["num_ack_pending"] == 0


def test_stored_and_then_live_messages_come_in_order(nats, pump, kind):
    fill(nats, 3000)
    add_consumer(nats, **kind)
    worker = Worker(nats)
    pump(lambda: len(worker.messages) == 3000, 20)
    for n in range(3000, 3005):
        fill(nats, 1, start=n)
        pump(lambda: len(worker.messages) > n, 1)  # noqa: B023
    assert numbers(worker.messages) == list(range(3005))
    pump(lambda: is_settled(nats))
    assert worker.errors == []


def test_workers_share_the_messages(nats, connect, pump, kind):
    add_consumer(nats, **kind)
    games = [connect() for _ in range(3)]
    workers = [Worker(game, 0.001) for game in games]
    for game in games:
        game.wait(game.jetstream.streams.purge("S"))  # It takes its turn after the consume has begun.
        game.wait(game.flush())
    fill(nats, 150)
    pump(lambda: sum(len(worker.messages) for worker in workers) >= 150)
    assert sorted(n for worker in workers for n in numbers(worker.messages)) == list(range(150))
    assert all(worker.messages for worker in workers)


def test_nothing_is_acknowledged_for_the_game(nats, connect, pump, kind):
    add_consumer(nats, ack_wait=0.2, **kind)
    fill(nats, 1)
    quitter, seen = connect(), []
    quitter.jetstream.consumers.consume("S", "C", seen.append)
    pump(lambda: seen)
    quitter.close()
    worker = Worker(nats)
    assert pump(lambda: worker.messages)[0].num_delivered > 1


@pytest.mark.parametrize("style", ["plain", "async"])
def test_a_message_comes_again_if_its_handler_raises(nats, js, kind, style):
    add_consumer(nats, **kind)
    fill(nats, 2)
    done = []

    def handle(message):
        if message.sequence == 1 and message.num_delivered < 3:
            raise RuntimeError("on purpose")
        done.append(message)
        message.ack()

    async def handle_later(message):
        await nats.sleep(0)
        handle(message)

    js.consumers.consume("S", "C", handle if style == "plain" else handle_later)
    assert nats.run(lambda: len(done) == 2, 5)
    assert numbers(done) == [1, 0]
    assert codes(nats.errors) == [ErrorCode.HANDLER_FAILED] * 2


@pytest.mark.parametrize("limit", [1, 4])
def test_max_in_flight_counts_unfinished_async_handlers(nats, js, pump, kind, limit):
    add_consumer(nats, **kind)
    fill(nats, 12)
    running, begun = [], []

    async def handle(message):
        begun.append(message)
        running.append(promise := nats.promise())
        await promise
        await message.ack_confirmed()

    js.consumers.consume("S", "C", handle, max_in_flight=limit)
    for _ in range(12 // limit):
        pump(lambda: len(running) >= limit)
        pump(after(0.01))
        assert len(running) == limit
        while running:
            running.pop().succeed(None)
    pump(lambda: is_settled(nats))
    assert numbers(begun) == list(range(12))


def test_an_async_handler_can_make_every_kind_of_call(nats, js, bucket, pump):
    add_consumer(nats, filter_subject="s.a")
    fill(nats, 5)

    async def handle(message):
        await bucket.modify("sum", lambda entry: str(int(entry.text if entry else 0) + int(message.text)))
        await js.publisher.publish("s.done")
        await js.streams.purge("S", subject="s.done")
        message.ack()

    js.consumers.consume("S", "C", handle)
    pump(lambda: is_settled(nats))
    assert nats.wait(bucket.get("sum")).text == "10"


def test_what_waits_for_a_stalled_game_is_bounded_and_not_delivered_again(nats, connect, pump, kind):
    add_consumer(nats, ack_wait=1.2, max_ack_pending=500, **kind)
    fill(nats, 3000)
    game = connect()
    worker = Worker(game)
    assert game.run(lambda: len(worker.messages) > 600, 10)
    nats.run(after(1.8))
    assert 0 < worker.handle.pending <= 500
    pump(lambda: len(worker.messages) >= 3000, 10)
    assert numbers(worker.messages) == list(range(3000))
    assert game.stats.dropped == 0


def test_a_slow_worker_leaves_jobs_for_others(nats, js, pump):
    add_consumer(nats)
    fill(nats, 100)
    begun = []

    async def handle(message):
        begun.append(message)
        await nats.promise()

    js.consumers.consume("S", "C", handle)
    pump(lambda: begun)
    pump(after(0.05))
    assert consumer_info(nats).num_ack_pending <= 2


@pytest.mark.parametrize("how", ["cancel", "disconnect", "close"])
def test_prefetched_messages_go_back_at_once(nats, connect, pump, kind, how):
    add_consumer(nats, **kind)
    fill(nats, 600)
    game = connect(tick_budget=0)
    first = Worker(game)
    assert game.run(lambda: len(first.messages) > 100 and first.handle.pending > 5, 10)
    if kind or how == "disconnect":  # What is still on its way then returns only after ack_wait.
        nats.run(after(0.1))
        assert nats.run(lambda: consumer_info(nats).num_ack_pending == first.handle.pending, 5)
    first.handle.cancel() if how == "cancel" else getattr(game, how)()
    second = Worker(nats)
    pump(lambda: len(first.messages) + len(second.messages) >= 600)
    assert sorted(numbers(first.messages + second.messages)) == list(range(600))


def test_a_message_that_may_come_only_once_is_not_fetched_ahead(nats, pump):
    add_consumer(nats, max_deliver=1)
    fill(nats, 40)
    done = []

    def take_some(message):
        done.append(message)
        message.ack()
        if len(done) == 20:
            handle.cancel()

    handle = nats.jetstream.consumers.consume("S", "C", take_some)
    pump(lambda: len(done) == 20)
    worker = Worker(nats)
    pump(lambda: len(worker.messages) == 20)
    assert numbers(done + worker.messages) == list(range(40))


@pytest.mark.parametrize("how", ["cancel", "disconnect"])
def test_a_message_on_its_last_delivery_is_never_given_up_in_silence(nats, remote, pump, kind, how):
    add_consumer(nats, max_deliver=2, **kind)
    fill(nats, 1)
    first = Worker(remote)
    wait_for(lambda: first.handle.pending)
    first.handle.cancel()
    worker = Worker(remote)
    wait_for(lambda: worker.handle.pending)
    if how == "cancel":
        worker.handle.cancel()
        pump(lambda: remote.errors)
        assert [error.details for error in remote.errors] == [{"dropped": 1}]
    else:
        remote.disconnect()
        pump(lambda: worker.messages)
        assert worker.messages[0].num_delivered == 2


def test_a_deleted_consumer_is_reported_once_and_consuming_resumes_with_it(nats, js, pump, kind):
    add_consumer(nats, **kind)
    worker = Worker(nats)
    fill(nats, 1)
    pump(lambda: worker.messages)
    js.consumers.delete("S", "C")
    pump(lambda: worker.errors)
    sent = nats.stats.messages_out
    pump(after(0.3))
    assert nats.stats.messages_out - sent < 10
    add_consumer(nats, **kind)
    pump(lambda: len(worker.messages) == 2)
    assert codes(worker.errors) == [ErrorCode.CONSUMER_NOT_FOUND]


def test_trouble_goes_to_the_subsystem_if_the_handle_has_no_on_error(nats, js, pump):
    js.consumers.consume("S", "GONE", print)
    js.consumers.consume("GONE", "C", print)
    pump(lambda: len(nats.errors) == 2)
    assert set(codes(nats.errors)) == {ErrorCode.CONSUMER_NOT_FOUND, ErrorCode.STREAM_NOT_FOUND}


@pytest.mark.parametrize("fields", [{"ack_policy": "none"}, {"max_ack_pending": -1}])
def test_a_push_consumer_that_nothing_can_slow_down_is_refused(nats, pump, fields):
    add_consumer(nats, deliver_subject="pushed", **fields)
    fill(nats, 1)
    worker = Worker(nats)
    assert "slow it down" in pump(lambda: worker.errors)[0].message
    assert nats.run(lambda: consumer_info(nats).num_pending == 1, 5)


def test_flow_control_holds_a_push_consumer_to_the_pace_of_the_game(nats, js, connect, pump):
    add_foreign_consumer(
        nats, deliver_subject="pushed", ack_policy="none", flow_control=True, idle_heartbeat=100_000_000
    )
    wait_all(nats, (js.publisher.publish("s.a", b"%65536d" % n, timeout=30) for n in range(300)))
    game = connect()
    worker = Worker(game)
    nats.run(lambda: worker.handle.pending, 5)
    nats.run(after(0.3))
    assert worker.handle.pending < 100
    pump(lambda: len(worker.messages) == 300, 20)
    assert numbers(worker.messages) == list(range(300))


@pytest.mark.parametrize(
    "config",
    [
        {"ack_policy": "explicit", "max_batch": 3, "max_expires": 200_000_000, "max_bytes": 400},
        {"ack_policy": "explicit", "max_ack_pending": 1},
        {"ack_policy": "explicit", "max_deliver": 5, "backoff": [10**9, 2 * 10**9]},
        {"ack_policy": "all"},
        {"ack_policy": "none"},
    ],
)
def test_a_pull_consumer_with_limits_of_its_own_works(nats, pump, config):
    add_foreign_consumer(nats, **config)
    fill(nats, 60)
    worker = Worker(nats)
    pump(lambda: len(worker.messages) == 60)
    assert numbers(worker.messages) == list(range(60))
    assert worker.errors == []


def test_no_message_is_lost_through_cuts(nats, remote, network, pump, kind):
    if kind and nats.server_info.version == "2.10.27":
        pytest.skip("This server gives up on the messages that it pushes while a connection is closing.")
    add_consumer(nats, ack_wait=0.3, **kind)
    fill(nats, 2000)
    worker = Worker(remote)
    for cut_at in (100, 700, 1300):
        pump(lambda: len(worker.messages) > cut_at)  # noqa: B023
        go_offline(remote, network)
        come_back(remote, network)
    pump(lambda: is_settled(nats), 15)
    assert set(numbers(worker.messages)) == set(range(2000))
    assert worker.errors == []


@pytest.mark.slow
def test_an_idle_consumer_stays_quiet_and_awake(nats, pump):
    add_consumer(nats)
    worker = Worker(nats)
    pump(after(0.5))
    sent = nats.stats.messages_out
    pump(after(17), 20)
    assert nats.stats.messages_out - sent <= 3
    fill(nats, 1)
    pump(lambda: worker.messages, 1)


def test_messages_that_need_no_ack_are_counted_if_cancel_loses_them(nats, js, stream):
    errors = []
    nats.push_handlers(on_error=lambda error: errors.append(error))
    nats.wait(js.consumers.create("S", ConsumerConfig(name="once", ack_policy="none")))
    nats.wait(js.publisher.publish("s.a", "job"))
    feed = js.consumers.consume("S", "once", print)
    wait_for(lambda: feed.pending)
    feed.cancel()
    assert nats.run(lambda: errors, 5)
    assert errors[0].details == {"dropped": 1}


def test_a_message_that_crosses_a_disconnect_goes_back_at_once(nats, js, remote, network, pump, monkeypatch):
    monkeypatch.setattr("natsgame.core.connection._PATIENCE_WHEN_LEAVING", 30)
    add_consumer(nats)
    handled = []
    remote.jetstream.consumers.consume("S", "C", handled.append)
    pump(lambda: raw_api(nats, "CONSUMER.INFO.S.C")["num_waiting"])
    network.stall("to_server")
    received = remote.stats.messages_in
    remote.disconnect()
    fill(nats, 1)
    pump(lambda: remote.stats.messages_in > received)
    network.resume()
    (message,) = nats.wait(js.consumers.pull("S", "C"))
    assert (message.text, message.num_delivered, handled) == ("0", 2, [])
