"""The Publisher manager."""

import pytest

from natsgame import ErrorCode, InvalidParameterError, StreamConfig
from tests.jetstream.helpers import (
    come_back,
    failure,
    fill,
    go_offline,
    lose_reply,
    numbers,
    replayed,
    stored_count,
    wait_all,
)


def test_the_acknowledgement_says_where_it_is_stored(nats, js, stream):
    ack = nats.wait(js.publisher.publish("s.a", {"player": "p1"}, headers={"Team": "red"}))
    assert (ack.stream, ack.sequence, ack.duplicate, ack.domain) == ("S", 1, False, None)
    stored = nats.wait(js.streams.get_message("S", 1))
    assert (stored.unpack(), stored.headers["Team"]) == ({"player": "p1"}, "red")


def test_the_acknowledgement_names_the_domain(connect, start_server):
    server = start_server(config="jetstream { domain: hub }")
    nats = connect(servers=[server.url], streams=[StreamConfig(name="S", subjects=["s.>"])])
    assert nats.wait(nats.jetstream.publisher.publish("s.a", "0")).domain == "hub"
    assert [(each.stream, each.sequence) for each in replayed(nats)] == [("S", 1)]


def test_a_msg_id_is_stored_once(nats, js, stream):
    acks = wait_all(nats, [js.publisher.publish("s.a", msg_id=each) for each in ("é 1", "2", "é 1")])
    assert [(ack.sequence, ack.duplicate) for ack in acks] == [(1, False), (2, False), (1, True)]


def test_a_burst_is_stored_in_call_order(nats, stream):
    assert [ack.sequence for ack in fill(nats, 20_000)] == list(range(1, 20_001))


def test_expectations_that_hold_are_accepted_in_a_row(nats, js, stream):
    publish = js.publisher.publish
    acks = [
        publish("s.a", expected_last_sequence=0, expected_stream="S"),
        publish("s.b", expected_last_sequence=1, expected_last_subject_sequence=0),
        publish("s.a", expected_last_subject_sequence=1),
    ]
    assert [ack.sequence for ack in wait_all(nats, acks)] == [1, 2, 3]


@pytest.mark.parametrize(
    "expected",
    [
        {"expected_stream": "OTHER"},
        {"expected_last_sequence": 0},
        {"expected_last_sequence": 9},
        {"expected_last_subject_sequence": 0},
        {"expected_last_subject_sequence": 9},
    ],
)
def test_a_wrong_expectation_is_a_conflict(nats, js, stream, expected):
    fill(nats, 2)
    assert not failure(nats, js.publisher.publish("s.a", **expected), ErrorCode.CONFLICT).maybe_applied
    assert stored_count(nats) == 2


def test_a_subject_with_no_stream_fails_alone(nats, js, stream):
    publishes = [js.publisher.publish(subject, timeout=60) for subject in ["s.a", "nowhere", "lost.a"] * 30]
    assert [ack.sequence for ack in wait_all(nats, publishes[::3])] == list(range(1, 31))
    for operation in publishes[1::3]:
        error = failure(nats, operation, ErrorCode.STREAM_NOT_FOUND)
        assert "nowhere" in error.message
        assert not error.maybe_applied


def test_many_subjects_with_no_stream_do_not_make_others_time_out(remote, network, stream):
    network.set_conditions(delay=0.02)
    publish = remote.jetstream.publisher.publish
    strays = [publish(f"typo.{n}", timeout=3) for n in range(200)]
    failure(remote, strays[0], ErrorCode.STREAM_NOT_FOUND)
    assert remote.wait(publish("s.a", timeout=3)).sequence == 1
    for stray in strays:
        failure(remote, stray, ErrorCode.STREAM_NOT_FOUND)


def test_the_timeout_names_its_likely_causes(nats, js):
    nats.subscribe("plain", lambda message: message.respond("not an acknowledgement"))
    nats.wait(js.streams.create(StreamConfig(name="MUTE", subjects=["mute"], no_ack=True)))
    for subject in ("plain", "mute"):
        error = failure(nats, js.publisher.publish(subject, timeout=0.15), ErrorCode.TIMEOUT)
        assert "plain subscriber" in error.message
        assert "no_ack" in error.message


@pytest.mark.parametrize(
    "limits",
    [
        {"max_msgs": 1, "discard": "new"},
        {"max_bytes": 100, "discard": "new"},
        {"max_msgs": 1, "retention": "workqueue"},
        {"max_msg_size": 100},
    ],
)
def test_a_stream_that_refuses_is_limit_exceeded(nats, js, limits):
    js.streams.create(StreamConfig(name="S", subjects=["s.>"], **limits))
    fill(nats, 1)
    failure(nats, js.publisher.publish("s.a", bytes(200)), ErrorCode.LIMIT_EXCEEDED)
    assert numbers([nats.wait(js.streams.get_message("S", 1))]) == [0]


def test_an_oversized_message_fails_alone_also_when_queued_before_the_limit_was_known(make_game, stream):
    nats = make_game()
    publish, limit = nats.jetstream.publisher.publish, 1024 * 1024
    for _ in ("offline", "online"):
        too_large = [publish("s.a", bytes(limit + 1)), publish("s.a", bytes(limit), msg_id="with headers")]
        fits = publish("s.a", bytes(limit))
        nats.connect()
        for operation in too_large:
            assert not failure(nats, operation, ErrorCode.LIMIT_EXCEEDED).maybe_applied
        assert len(nats.wait(nats.jetstream.streams.get_message("S", nats.wait(fits).sequence)).data) == limit
    assert nats.stats.reconnects == 0


def test_without_a_msg_id_a_lost_reply_is_maybe_applied(nats, remote, network, stream):
    operation = lose_reply(network, lambda: remote.jetstream.publisher.publish("s.a", timeout=60), nats)
    assert failure(remote, operation, ErrorCode.NOT_CONNECTED).maybe_applied
    come_back(remote, network)
    assert fill(remote, 1)[0].sequence == 2


@pytest.mark.parametrize(
    "expected", [{}, {"expected_last_sequence": 0}, {"expected_last_subject_sequence": 0}]
)
def test_with_a_msg_id_it_is_sent_again_and_stored_once(nats, remote, network, stream, expected):
    publish = remote.jetstream.publisher.publish
    operation = lose_reply(network, lambda: publish("s.a", msg_id="1", **expected), nats)
    network.resume()
    assert remote.wait(operation).sequence == 1
    assert stored_count(nats) == 1


def test_messages_that_are_sent_again_keep_their_order(nats, remote, network, stream):
    publish = remote.jetstream.publisher.publish
    operations = []
    for n in range(3000):
        operations.append(publish("s.a", str(n), msg_id=str(n), timeout=30))
        if n % 1000 == 500:
            go_offline(remote, network)
        elif n % 1000 == 700:
            come_back(remote, network)
    assert [ack.sequence for ack in wait_all(remote, operations)] == list(range(1, 3001))
    assert numbers(replayed(nats)) == list(range(3000))


def test_acknowledged_messages_outlive_a_killed_server(nats, nats_server, stream):
    fill(nats, 500)
    nats_server.kill()
    nats_server.restart()
    assert numbers(replayed(nats)) == list(range(500))


@pytest.mark.parametrize(
    "mistake",
    [
        {"subject": "s.*"},
        {"subject": "s a"},
        {"data": 5},
        {"msg_id": ""},
        {"msg_id": 5},
        {"msg_id": "a\r\nNats-Rollup: all"},
        {"headers": {"a b": "c"}},
        {"expected_stream": "a.b"},
        {"expected_last_sequence": -1},
        {"expected_last_subject_sequence": "1"},
    ],
)
def test_a_mistake_raises_at_once(unconnected, mistake):
    with pytest.raises(InvalidParameterError):
        unconnected.publisher.publish(**{"subject": "s.a", **mistake})
