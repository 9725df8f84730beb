"""Looking after consumers, `pull`, and acknowledging."""

import os
import time
from datetime import UTC, datetime, timedelta

import pytest

from natsgame import ConsumerConfig, ErrorCode, InvalidParameterError, StreamConfig
from tests.jetstream.helpers import (
    add_consumer,
    after,
    come_back,
    consumer_info,
    consumers_of,
    failure,
    fill,
    go_offline,
    numbers,
    raw_api,
    replayed,
    wait_all,
)
from tests.support.waiting import wait_for

EVERY_FIELD = ConsumerConfig(
    name="C",
    filter_subject="s.a.*",
    deliver_policy="by_start_sequence",
    start_sequence=4,
    ack_policy="all",
    ack_wait=12,
    max_deliver=3,
    max_ack_pending=50,
    replay_policy="original",
    deliver_subject="pushed",
    deliver_group="workers",
    inactive_threshold=90,
)


def pull(nats, name="C", **options):
    return nats.wait(nats.jetstream.consumers.pull("S", name, **options))


def waiting_pulls(nats):
    return raw_api(nats, "CONSUMER.INFO.S.C")["num_waiting"]


@pytest.fixture
def consumer(nats, stream):
    return add_consumer(nats)


def test_every_field_reaches_the_server(nats, js, stream):
    created = nats.wait(js.consumers.create("S", EVERY_FIELD))
    assert (created.name, created.stream) == ("C", "S")
    assert created.config == nats.wait(js.consumers.create("S", EVERY_FIELD)).config == EVERY_FIELD


def test_a_new_consumer_has_the_defaults_and_is_durable(nats, nats_server, consumer):
    nats_server.restart()
    config = consumer_info(nats).config
    assert (config.deliver_policy, config.ack_policy, config.replay_policy) == ("all", "explicit", "instant")
    assert (config.ack_wait, config.max_deliver, config.deliver_subject) == (30, -1, None)


def test_each_policy_starts_where_it_says(nats, js, stream):
    for n, subject in enumerate(["s.a", "s.a", "s.b", "s.b"]):
        fill(nats, 1, subject, start=n)
    third = nats.wait(js.streams.get_message("S", 3)).timestamp - timedelta(microseconds=1)
    cases = {
        "ALL": ({}, [0, 1, 2, 3, 4]),
        "NEW": ({"deliver_policy": "new"}, [4]),
        "LAST": ({"deliver_policy": "last"}, [3, 4]),
        "EACH": ({"deliver_policy": "last_per_subject"}, [1, 3, 4]),
        "SEQUENCE": ({"start_sequence": 2}, [1, 2, 3, 4]),
        "TIME": ({"start_time": third}, [2, 3, 4]),
        "FILTER": ({"filter_subject": "s.a"}, [0, 1]),
    }
    for name, (fields, _) in cases.items():
        js.consumers.create("S", ConsumerConfig(name=name, **fields))
        js.consumers.create("S", ConsumerConfig(name=name, **fields))
    fill(nats, 1, "s.c", start=4)
    for name, (_, expected) in cases.items():
        assert nats.run(lambda: consumer_info(nats, name).num_pending == len(expected), 5)  # noqa: B023
        assert numbers(pull(nats, name, batch=10)) == expected
    assert nats.errors == []


def test_create_never_alters_a_consumer(nats, js, consumer):
    other = ConsumerConfig(name="C", ack_wait=5, max_deliver=2)
    error = failure(nats, js.consumers.create("S", other), ErrorCode.CONSUMER_ALREADY_EXISTS)
    assert error.details["fields"] == ["ack_wait", "max_deliver"]
    assert consumer_info(nats).config == consumer.config


def test_games_that_race_to_create_or_update_a_consumer_all_succeed(connect, stream):
    games = [connect() for _ in range(6)]
    for n in range(10):
        racing = [
            game.jetstream.consumers.create_or_update("S", ConsumerConfig(name=f"C{n}", max_deliver=i + 2))
            for i, game in enumerate(games)
        ]
        assert {game.wait(each).name for game, each in zip(games, racing, strict=True)} == {f"C{n}"}


@pytest.fixture
def _in_tmp_path(monkeypatch, tmp_path):
    """A server writes the files of a half-deleted consumer to its working directory."""
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("_in_tmp_path")
def test_calls_that_race_with_a_deletion_succeed_or_say_that_it_is_gone(nats, js, connect, pump, stream):
    games = [connect().jetstream.consumers for _ in range(6)]
    for n in range(20):
        name = add_consumer(nats, f"C{n}").name
        updates = [
            game.create_or_update("S", ConsumerConfig(name=name, max_deliver=i + 2), lambda _: None)
            for i, game in enumerate(games[:3])
        ]
        deletion = js.consumers.delete("S", name, lambda _: None)
        lookups = [game.info("S", name, lambda _: None) for game in games[3:]]
        pump(lambda: all(each.done for each in (*updates, deletion, *lookups)))  # noqa: B023
        assert all(each.result or each.result.error.code is ErrorCode.CONSUMER_NOT_FOUND for each in lookups)
        # The server can remove the folder of a consumer that it has just made again, and then says so.
        for each in (*updates, deletion):
            assert each.result or f"obs{os.sep}{name}" in each.result.error.message


def test_create_or_update_changes_what_differs_and_keeps_the_place(nats, js, stream):
    def apply(**fields):
        return js.consumers.create_or_update("S", ConsumerConfig(name="C", **fields))

    created = nats.wait(apply(ack_wait=5, filter_subject="s.a"))
    fill(nats, 2)
    nats.wait(pull(nats)[0].ack_confirmed())
    updated = nats.wait(apply(max_ack_pending=7))
    assert updated.config == created.config.replace(max_ack_pending=7)
    assert numbers(pull(nats)) == [1]
    error = failure(nats, apply(ack_policy="none"), ErrorCode.INVALID_PARAMETER)
    assert error.details["fields"] == ["ack_policy"]


@pytest.mark.parametrize(
    "change",
    [
        {"filter_subject": "s.b"},
        {"ack_wait": 3},
        {"max_deliver": 8},
        {"max_ack_pending": 8},
        {"deliver_subject": "elsewhere"},
        {"deliver_group": "others"},
        {"inactive_threshold": 80},
    ],
)
def test_an_update_takes_effect_or_is_refused(nats, js, stream, change):
    js.consumers.create("S", EVERY_FIELD)
    update = js.consumers.create_or_update(
        "S", ConsumerConfig(name="C", deliver_subject="pushed").replace(**change)
    )
    nats.run(lambda: update.done)
    assert consumer_info(nats).config == (EVERY_FIELD.replace(**change) if update.result else EVERY_FIELD)
    assert update.result or not nats.server_info.at_least(2, 10)


def test_an_unnamed_consumer_outlasts_a_pause(nats, js, stream):
    first, second = wait_all(nats, [js.consumers.create("S", ConsumerConfig()) for _ in range(2)])
    assert first.name != second.name
    assert (first.config.name, first.config.inactive_threshold) == (None, 600)
    fill(nats, 1)
    assert numbers(pull(nats, first.name)) == [0]


def test_the_list_is_complete_past_256(nats, js):
    js.streams.create(StreamConfig(name="S", subjects=["s.>"], storage="memory"))
    names = [f"C{n:04}" for n in range(300)]
    for name in names:
        js.consumers.create("S", ConsumerConfig(name=name), timeout=60)
    assert nats.wait(js.consumers.list("S", timeout=60)) == names


def test_a_missing_consumer_or_stream_is_named(nats, js, consumer):
    nats.wait(js.consumers.delete("S", "C"))
    assert consumers_of(nats, "S") == []
    for call in (js.consumers.info, js.consumers.delete, js.consumers.pull):
        assert "'C'" in failure(nats, call("S", "C"), ErrorCode.CONSUMER_NOT_FOUND).message
        assert "GONE" in failure(nats, call("GONE", "C"), ErrorCode.STREAM_NOT_FOUND).message
    failure(nats, js.consumers.list("GONE"), ErrorCode.STREAM_NOT_FOUND)
    for call in (js.consumers.create, js.consumers.create_or_update):
        failure(nats, call("GONE", ConsumerConfig(name="C")), ErrorCode.STREAM_NOT_FOUND)


def test_a_work_queue_says_why_it_refuses_a_consumer(nats, js):
    js.streams.create(StreamConfig(name="S", subjects=["s.>"], retention="workqueue"))
    add_consumer(nats)
    error = failure(nats, js.consumers.create("S", ConsumerConfig(name="D")), ErrorCode.INVALID_PARAMETER)
    assert "workqueue" in error.message


def test_a_pulled_message_says_where_it_comes_from(nats, js, consumer):
    js.publisher.publish("s.a", [1, 2], headers={"Team": "red"})
    fill(nats, 2)
    assert nats.run(lambda: consumer_info(nats).num_pending == 3, 5)
    (message,) = pull(nats)
    assert (message.subject, message.unpack(), message.headers["Team"]) == ("s.a", [1, 2], "red")
    assert (message.stream, message.consumer, message.sequence) == ("S", "C", 1)
    assert (message.num_delivered, message.num_pending) == (1, 2)
    assert abs(datetime.now(UTC) - message.timestamp) < timedelta(minutes=1)
    info = consumer_info(nats)
    assert (info.num_pending, info.num_ack_pending, info.num_redelivered) == (2, 1, 0)
    with pytest.raises(InvalidParameterError, match="ack"):
        message.respond()


def test_pull_gives_what_there_is_without_waiting_for_a_full_batch(nats, consumer):
    fill(nats, 5)
    assert numbers(pull(nats, batch=3, timeout=60)) == [0, 1, 2]
    assert numbers(pull(nats, batch=100, timeout=60)) == [3, 4]


def test_pull_waits_for_a_first_message_and_holds_no_publish_up(nats, js, consumer):
    pulling = js.consumers.pull("S", "C", batch=10, timeout=60)
    assert nats.run(lambda: waiting_pulls(nats), 5)
    fill(nats, 1)
    assert nats.run(lambda: pulling.done, 1)
    assert numbers(pulling.result.value) == [0]


def test_pull_on_an_empty_consumer_is_an_empty_success_and_takes_nothing_later(nats, consumer):
    assert pull(nats, timeout=1) == []
    fill(nats, 1)
    assert pull(nats)[0].num_delivered == 1


def test_pull_gets_what_was_there_when_it_was_called(nats, js, stream):
    for n in range(30):
        js.consumers.create("S", ConsumerConfig(name="C"))
        js.publisher.publish("s.a", str(n))
        pulling = js.consumers.pull("S", "C")
        js.streams.purge("S")
        js.consumers.delete("S", "C")
        assert numbers(nats.wait(pulling)) == [n]


def test_pull_waits_while_too_many_messages_are_unacknowledged(nats, js, stream):
    add_consumer(nats, max_ack_pending=1)
    fill(nats, 2)
    (first,) = pull(nats, batch=2)
    assert pull(nats, timeout=1) == []
    pulling = js.consumers.pull("S", "C")
    first.ack()
    assert numbers(nats.wait(pulling)) == [1]


def test_pulls_that_overlap_share_the_messages(nats, js, consumer):
    pulls = [js.consumers.pull("S", "C") for _ in range(20)]
    fill(nats, 20)
    assert sorted(n for batch in wait_all(nats, pulls) for n in numbers(batch)) == list(range(20))


def test_a_message_that_looks_like_a_status_is_a_message(nats, js, consumer):
    js.publisher.publish("s.a", headers={"Status": "404", "Description": "No Messages"})
    assert pull(nats)[0].headers["Status"] == "404"


@pytest.mark.parametrize(
    ("delete", "code"),
    [
        (lambda js: js.consumers.delete("S", "C"), ErrorCode.CONSUMER_NOT_FOUND),
        (lambda js: js.streams.delete("S"), ErrorCode.STREAM_NOT_FOUND),
    ],
)
def test_a_deletion_under_pull_is_no_empty_success(nats, js, consumer, delete, code):
    pulling = js.consumers.pull("S", "C", timeout=3)
    assert nats.run(lambda: waiting_pulls(nats), 5)
    delete(js)
    failure(nats, pulling, code)


def test_pull_gives_the_reason_for_a_refusal(nats, js, stream):
    config = {"durable_name": "C", "ack_policy": "explicit", "max_batch": 5}
    raw_api(nats, "CONSUMER.DURABLE.CREATE.S.C", {"stream_name": "S", "config": config})
    error = failure(nats, js.consumers.pull("S", "C", batch=6), ErrorCode.LIMIT_EXCEEDED)
    assert "MaxRequestBatch" in error.message
    add_consumer(nats, "PUSH", deliver_subject="pushed")
    assert "consume()" in failure(nats, js.consumers.pull("S", "PUSH"), ErrorCode.INVALID_PARAMETER).message


def test_pull_goes_on_after_a_reconnect(nats, remote, network, consumer):
    pulling = remote.jetstream.consumers.pull("S", "C")
    assert nats.run(lambda: waiting_pulls(nats), 5)
    go_offline(remote, network)
    come_back(remote, network)
    fill(nats, 1)
    assert numbers(remote.wait(pulling)) == [0]


@pytest.mark.parametrize("when", ["fetched", "on their way", "in a scope"])
def test_a_cancelled_pull_gives_its_messages_back_at_once(nats, remote, network, consumer, monkeypatch, when):
    # Its request must still be waiting after the stall, however busy the machine is.
    monkeypatch.setattr("natsgame.jetstream.consuming._SHORT_POLL", 60)
    pulling = remote.jetstream.consumers.pull("S", "C", pytest.fail, batch=3)
    assert nats.run(lambda: waiting_pulls(nats), 5)
    received = remote.stats.messages_in
    if when == "on their way":
        network.stall("to_client")
    fill(nats, 1)
    assert nats.run(lambda: consumer_info(nats).num_ack_pending, 5)
    wait_for(lambda: when == "on their way" or remote.stats.messages_in > received)
    with remote.scope() as scope:
        scope.add(pulling) if when == "in a scope" else pulling.cancel()
    network.resume()
    assert numbers(pull(nats)) == [0]


@pytest.mark.parametrize("how", ["drain", "close"])
@pytest.mark.parametrize("when", ["waiting", "not yet sent"])
def test_leaving_ends_a_pull_on_an_empty_consumer_as_an_empty_success(nats, remote, consumer, how, when):
    pulling = remote.jetstream.consumers.pull("S", "C", timeout=60)
    if when == "waiting":
        assert nats.run(lambda: waiting_pulls(nats), 5)
    remote.close() if how == "close" else remote.wait(remote.drain(timeout=30))
    assert (pulling.result.value, remote.errors) == ([], [])
    fill(nats, 1)
    assert pull(nats)[0].num_delivered == 1


def test_a_drain_gives_a_pull_the_messages_that_are_on_their_way(nats, remote, network, stream):
    add_consumer(nats, ack_policy="none")
    pulling = remote.jetstream.consumers.pull("S", "C", timeout=60)
    assert nats.run(lambda: waiting_pulls(nats), 5)
    network.stall("to_client")
    fill(nats, 1)
    draining = remote.drain(timeout=30)
    remote.run(after(0.3))
    network.resume()
    remote.wait(draining)
    assert numbers(pulling.result.value or pull(nats)) == [0]


@pytest.mark.parametrize("backlog", [0, 2000])
def test_a_worker_that_pulls_in_a_loop_lets_a_drain_end(nats, remote, consumer, backlog):
    done = []

    async def work():
        while True:
            for message in await remote.jetstream.consumers.pull("S", "C", timeout=60):
                done.append(await message.ack_confirmed())

    fill(nats, backlog)
    worker = remote.spawn(work())
    assert remote.run(lambda: done or waiting_pulls(nats), 5)
    remote.wait(remote.drain(timeout=30))
    worker.cancel()
    info = consumer_info(nats)
    assert (info.num_pending, info.num_ack_pending) == (backlog - len(done), 0)
    assert len(done) < 2000


def test_only_an_unacknowledged_message_comes_again(nats, stream):
    add_consumer(nats, ack_wait=0.2)
    fill(nats, 4)
    acked, confirmed, given_up, _ = pull(nats, batch=4)
    acked.ack()
    acked.nak(0)
    given_up.term()
    assert nats.wait(confirmed.ack_confirmed()) is None
    (again,) = pull(nats, batch=4)
    assert (again.text, again.num_delivered) == ("3", 2)
    assert consumer_info(nats).num_redelivered == 1


def test_nak_backs_off_unless_told_otherwise(nats, consumer):
    fill(nats, 1)
    (message,) = pull(nats)
    for delay, at_least in [(None, 0.1), (None, 0.2), (timedelta(seconds=0.05), 0.05), (0, 0)]:
        began = time.monotonic()
        message.nak(delay)
        (message,) = pull(nats)
        assert time.monotonic() - began >= at_least * 0.9
    assert message.num_delivered == 5


def test_in_progress_keeps_a_message_from_others(nats, js, stream):
    add_consumer(nats, ack_wait=1)
    fill(nats, 1)
    (message,) = pull(nats)
    nats.call_every(0.02, message.in_progress)
    assert pull(nats, timeout=1.5) == []


def test_acknowledging_works_through_a_reconnect(nats, remote, network, consumer):
    fill(nats, 2)
    plain, confirmed = pull(remote, batch=2)
    go_offline(remote, network)
    plain.ack()
    confirming = confirmed.ack_confirmed()
    remote.run(after(0.02))
    assert not confirming.done
    network.resume()
    remote.wait(confirming)
    assert nats.run(lambda: consumer_info(nats).num_ack_pending == 0, 5)


def test_ack_confirmed_fails_if_the_consumer_is_gone(nats, js, consumer):
    fill(nats, 1)
    (message,) = pull(nats)
    nats.wait(js.consumers.delete("S", "C"))
    failure(nats, message.ack_confirmed(), ErrorCode.CONSUMER_NOT_FOUND)


def test_acknowledging_a_message_that_needs_none_does_nothing(nats, js, stream):
    fill(nats, 1)
    for message in (*replayed(nats), nats.wait(js.streams.get_message("S", 1))):
        for method in (message.in_progress, message.nak, message.term, message.ack):
            method()
        nats.wait(message.ack_confirmed())
    assert nats.errors == []


@pytest.mark.parametrize(
    "mistake",
    [
        lambda consumers: consumers.create("S", "C"),
        lambda consumers: consumers.create("S.*", ConsumerConfig()),
        lambda consumers: consumers.info("S", "a.b"),
        lambda consumers: consumers.list(None),
        lambda consumers: consumers.pull("S", "C", batch=0),
        lambda consumers: consumers.consume("S", "C", print, max_in_flight=0),
        lambda consumers: consumers.replay("S", print, filter_subject="a..b"),
        lambda consumers: consumers.replay("S", print, start_sequence=-1),
        lambda consumers: consumers.replay("S", print, on_caught_up=lambda extra: None),
    ],
)
def test_a_mistake_raises_at_once(unconnected, mistake):
    with pytest.raises(InvalidParameterError):
        mistake(unconnected.consumers)
