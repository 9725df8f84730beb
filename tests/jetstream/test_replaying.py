"""`replay`."""

import shutil

import pytest

from natsgame import ErrorCode, StreamConfig
from tests.jetstream.helpers import (
    add_consumer,
    after,
    codes,
    come_back,
    consumers_of,
    fill,
    go_offline,
    numbers,
    replayed,
    stored_count,
    wait_all,
)


def follow(nats, **options):
    """Replay S into a list of numbers, in which "live" marks having caught up."""
    seen = []
    nats.jetstream.consumers.replay(
        "S",
        lambda message: seen.append(int(message.text)),
        on_caught_up=lambda: seen.append("live"),
        **options,
    )
    return seen


def test_stored_messages_come_first_and_then_live_ones(nats, pump, stream):
    fill(nats, 3)
    seen = follow(nats)
    fill(nats, 2, start=3)
    pump(lambda: len(seen) == 6)
    assert seen == [0, 1, 2, "live", 3, 4]


def test_a_replayed_message_says_where_it_comes_from(nats, js, stream):
    js.publisher.publish("s.a", "0", headers={"Team": "red"})
    (message,) = replayed(nats)
    assert (message.subject, message.stream, message.sequence) == ("s.a", "S", 1)
    assert (message.headers["Team"], message.reply) == ("red", None)
    assert abs(message.timestamp - nats.wait(js.streams.get_message("S", 1)).timestamp).total_seconds() < 1e-5


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"filter_subject": "s.b"}, [3, 4, 5]),
        ({"filter_subject": "s.*", "start_sequence": 5}, [4, 5]),
        ({"filter_subject": ">", "start_sequence": 0}, [1, 2, 3, 4, 5]),
        ({"filter_subject": "s.none"}, []),
        ({"start_sequence": 7}, []),
    ],
)
def test_it_takes_a_filter_and_a_start(nats, js, stream, options, expected):
    fill(nats, 3, "s.a")
    fill(nats, 3, "s.b", start=3)
    js.streams.purge("S", keep=5)
    assert numbers(replayed(nats, **options)) == expected


def test_a_start_beyond_the_end_waits_for_that_message(nats, pump, stream):
    seen = follow(nats, start_sequence=4)
    fill(nats, 5)
    pump(lambda: len(seen) == 3)
    assert seen == ["live", 3, 4]


def test_a_work_queue_is_refused_and_keeps_its_jobs(nats, js, pump):
    js.streams.create(StreamConfig(name="S", subjects=["s.>"], retention="workqueue"))
    fill(nats, 1)
    seen = follow(nats)
    assert "work queue" in pump(lambda: nats.errors)[0].message
    assert (seen, stored_count(nats)) == ([], 1)


def test_an_interest_stream_keeps_what_its_consumers_need(nats, js):
    js.streams.create(StreamConfig(name="S", subjects=["s.>"], retention="interest"))
    add_consumer(nats)
    fill(nats, 3)
    assert numbers(replayed(nats)) == numbers(replayed(nats)) == [0, 1, 2]
    assert stored_count(nats) == 3


def test_a_missing_stream_is_reported_once_and_awaited(nats, js, pump):
    troubles = []
    seen = follow(nats, on_error=troubles.append)
    pump(lambda: troubles)
    js.streams.create(StreamConfig(name="S", subjects=["s.>"]))
    fill(nats, 1)
    pump(lambda: len(seen) == 2)
    assert codes(troubles) == [ErrorCode.STREAM_NOT_FOUND]


def test_an_async_handler_finishes_before_the_next_message(nats, js, pump, stream):
    fill(nats, 3)
    steps = []

    async def handle(message):
        steps.append(message.text)
        await nats.sleep(0.002)
        steps.append("done")

    async def caught_up():
        steps.append("live")

    js.consumers.replay("S", handle, on_caught_up=caught_up)
    pump(lambda: "live" in steps)
    assert steps == ["0", "done", "1", "done", "2", "done", "live"]


def test_there_is_no_gap_or_repeat_through_cuts_and_restarts(
    nats, nats_server, remote, network, pump, stream
):
    fill(nats, 12_000)
    seen = follow(remote)
    for count, fault in [(1, network.cut), (1500, nats_server.restart), (4000, nats_server.kill)]:
        pump(lambda: len(seen) >= count)  # noqa: B023
        fault()
        nats_server.start()
    pump(lambda: "live" in seen, 20)
    nats.wait(nats.jetstream.streams.update(StreamConfig(name="S", description="changes `created`")))
    nats_server.restart()
    nats.wait(nats.jetstream.publisher.publish("s.a", "12000", msg_id="last"))
    pump(lambda: seen[-1] == 12_000)
    assert seen == [*range(12_000), "live", 12_000]
    assert remote.errors == []


def test_it_goes_on_when_its_consumer_is_taken_away(nats, js, pump, stream):
    fill(nats, 1)
    seen = follow(nats)
    pump(lambda: "live" in seen)
    js.consumers.delete("S", *consumers_of(nats, "S"))
    fill(nats, 1, start=1)
    pump(lambda: len(seen) == 3)
    assert (seen, nats.errors) == ([0, "live", 1], [])


@pytest.mark.parametrize("purge", [{}, {"keep": 1}, {"subject": "s.a"}])
def test_a_purge_while_offline_does_not_start_it_over(nats, js, remote, network, pump, stream, purge):
    fill(nats, 1, "s.b")
    fill(nats, 2, start=1)
    seen = follow(remote)
    pump(lambda: "live" in seen)
    go_offline(remote, network)
    nats.wait(js.streams.purge("S", **purge))
    come_back(remote, network)
    fill(nats, 1, start=3)
    pump(lambda: 3 in seen)
    assert seen == [0, 1, 2, "live", 3]


@pytest.mark.parametrize("offline", [False, True])
@pytest.mark.parametrize("refill", [0, 2, 3, 5])
def test_it_starts_over_in_a_stream_that_was_made_again(
    nats, js, remote, network, pump, stream, offline, refill
):
    fill(nats, 3)
    seen = follow(remote)
    pump(lambda: "live" in seen)
    if offline:
        go_offline(remote, network)
    js.streams.delete("S")
    js.streams.create(stream.config)
    fill(nats, refill, start=100)
    come_back(remote, network)
    pump(lambda: consumers_of(nats, "S"))
    fill(nats, 1, start=100 + refill)
    pump(lambda: 100 + refill in seen)
    assert seen == [0, 1, 2, "live", *range(100, 101 + refill)]


@pytest.mark.parametrize("refill", [0, 1, 2, 5])
def test_it_starts_over_in_a_stream_that_went_back_to_a_backup(
    nats, nats_server, remote, network, pump, stream, tmp_path, refill
):
    fill(nats, 1)
    nats_server.stop()
    shutil.copytree(nats_server.data_dir, tmp_path / "backup")
    nats_server.start()
    pump(lambda: nats.stats.reconnects == 1)
    fill(nats, 2, start=1)
    seen = follow(remote)
    pump(lambda: "live" in seen)

    go_offline(remote, network)
    nats_server.stop()
    shutil.rmtree(nats_server.data_dir)
    shutil.copytree(tmp_path / "backup", nats_server.data_dir)
    nats_server.start()
    pump(lambda: nats.stats.reconnects == 2)
    fill(nats, refill, start=100)
    come_back(remote, network)
    pump(lambda: consumers_of(nats, "S"))
    fill(nats, 1, start=100 + refill)
    pump(lambda: 100 + refill in seen)
    assert seen == [0, 1, 2, "live", 0, *range(100, 101 + refill)]


def test_a_game_that_does_not_tick_is_sent_a_bounded_amount(nats, js, connect, pump, stream):
    wait_all(nats, (js.publisher.publish("s.a", b"%200000d" % n, timeout=30) for n in range(150)))
    game = connect()
    seen = follow(game)
    assert nats.run(lambda: game.stats.queued, 5)
    nats.run(after(0.3))
    assert game.stats.bytes_in < 20_000_000
    pump(lambda: "live" in seen, 20)
    assert seen == [*range(150), "live"]


def test_a_large_message_gets_through_a_slow_link(nats, js, remote, network, pump, stream):
    nats.wait(js.publisher.publish("s.a", b"%200000d" % 0))
    network.set_conditions(bandwidth=200_000)
    seen = follow(remote)
    pump(lambda: "live" in seen, 6)
    assert seen == [0, "live"]
    assert remote.stats.bytes_in < 300_000


@pytest.mark.slow
def test_it_goes_on_after_the_game_has_stalled_for_longer_than_its_consumer_lasts(
    nats, connect, pump, stream
):
    fill(nats, 5000)
    game = connect()
    seen = follow(game)
    assert game.run(lambda: seen, 5)
    assert nats.run(lambda: not consumers_of(nats, "S"), 30)
    pump(lambda: "live" in seen)
    assert (seen, game.errors) == ([*range(5000), "live"], [])


@pytest.mark.slow
def test_a_million_messages_come_in_order_with_few_waiting(nats, js, pump, stream):
    for start in range(0, 1_000_000, 50_000):
        fill(nats, 50_000, start=start)
    expected, most_waiting = iter(range(1_000_000)), [0]

    def check(message):
        assert int(message.data) == next(expected)
        most_waiting[0] = max(most_waiting[0], handle.pending)

    caught_up = []
    handle = js.consumers.replay("S", check, on_caught_up=lambda: caught_up.append(True))
    pump(lambda: caught_up, 100)
    assert next(expected, None) is None
    assert most_waiting[0] < 5000
