"""What is sent: held while offline, in order, within limits."""

import sys
import threading

import pytest

from natsgame import ErrorCode
from natsgame.devtools import LocalServer
from tests.core.helpers import Events, assert_round_trip, connected, failure, listen, texts


def test_messages_and_requests_are_held_in_order_before_the_first_connect(make_subsystem):
    nats, received = make_subsystem(), []
    nats.subscribe("a", lambda message: received.append(message) or message.respond())
    assert nats.publish("a", "1")
    nats.request("a", "2")
    assert nats.publish("a", "stale", hold=False) is False
    assert nats.publish("a", "3", headers={"A": "b"})
    last = nats.request("a", "4")
    assert (nats.stats.unsent, nats.stats.dropped) == (2, 1)
    nats.connect()
    nats.wait(last)
    assert nats.publish("a", "5", hold=False)
    nats.wait(nats.flush())
    assert texts(received) == ["1", "2", "3", "4", "5"]


def test_order_holds_while_the_connection_comes_up_under_a_stream_of_messages(make_subsystem, pump):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # So that the game gets a turn in the middle of the I/O thread's work.
    try:
        nats, sent, stop = make_subsystem(max_pending=10**7), [0], threading.Event()
        received = listen(nats, "n")

        def send():
            while not stop.is_set():
                nats.publish("n", b"%d" % sent[0])
                sent[0] += 1
                if sent[0] % 50 == 0:
                    stop.wait(0.0002)

        thread = threading.Thread(target=send)
        thread.start()
        pump(lambda: sent[0] > 10_000, 30)
        nats.connect()
        pump(lambda: received, 30)
    finally:
        stop.set()
        sys.setswitchinterval(interval)
    thread.join()
    nats.wait(nats.flush())
    pump(lambda: not nats.stats.queued, 30)
    assert len(received) == sent[0]
    assert all(int(message.data) == index for index, message in enumerate(received))


def test_a_full_buffer_refuses_with_a_counter_and_one_event(make_subsystem, pump):
    nats = make_subsystem(max_buffer="10KB")
    events, received = Events(nats), listen(nats, "a")
    accepted = [nats.publish("a", bytes(1000)) for _ in range(30)]
    assert accepted == [True] * 10 + [False] * 20
    assert (nats.stats.unsent, nats.stats.dropped) == (10, 20)
    nats.connect()
    pump(lambda: len(received) == 10)
    assert events.codes == [ErrorCode.LIMIT_EXCEEDED]
    assert "max_buffer" in events.errors[0].message
    assert nats.publish("a", bytes(1000))


def test_the_buffer_bounds_what_a_frozen_server_does_not_take(make_subsystem, nats_server, pump):
    nats = connected(make_subsystem(max_buffer="2MB", ping_interval=60))
    events, received = Events(nats), listen(nats, "a")
    nats_server.freeze()
    accepted = sum(nats.publish("a", bytes(100_000)) for _ in range(500))
    assert nats.stats.dropped == 500 - accepted > 0
    nats_server.thaw()
    pump(lambda: len(received) == accepted, 30)
    assert set(events.codes) == {ErrorCode.LIMIT_EXCEEDED}


LIMITS = {
    "server": "max_payload: 1000",
    "account": "accounts { A { users: [{user: a}], limits { max_payload: 1000 } } }\nno_auth_user: a",
}


@pytest.mark.parametrize("whose", LIMITS)
@pytest.mark.parametrize("when", ["before connect", "online"])
def test_what_is_over_max_payload_is_refused_and_the_connection_lasts(make_subsystem, pump, whose, when):
    with LocalServer(config=LIMITS[whose]) as server:
        nats = make_subsystem(servers=server.url)
        events, received = Events(nats), listen(nats, "a")
        if when == "online":
            connected(nats)
        queued = [nats.publish("a", bytes(1001)), nats.publish("a", bytes(990), headers={"A": "b"})]
        asked = nats.request("a", bytes(1001), lambda _: None)
        assert nats.publish("a", bytes(1000))
        assert nats.wait(nats.connect()).max_payload == 1000
        pump(lambda: received and asked.done)
        assert queued == [when != "online"] * 2
        assert [len(message.data) for message in received] == [1000]
        assert (asked.result.error.code, asked.result.error.maybe_applied) == (
            ErrorCode.LIMIT_EXCEEDED,
            False,
        )
        assert events.codes == [ErrorCode.LIMIT_EXCEEDED] * 2
        assert_round_trip(nats)
        assert (nats.stats.reconnects, nats.stats.dropped) == (0, 2)


def test_the_longest_subjects_that_are_accepted_fit_the_servers_line(make_subsystem, pump):
    nats, subject = connected(make_subsystem()), "é" * 1000
    received = listen(nats, subject, queue=subject)
    nats.publish(subject, bytes(1_000_000), reply=subject, headers={"A": "b"})
    assert pump(lambda: received)[0].reply == subject


def test_unanswered_requests_are_bounded(make_subsystem, monkeypatch):
    monkeypatch.setattr("natsgame.core.requests.MAX_WAITING", 5)
    nats = make_subsystem()
    waiting = [nats.request("a") for _ in range(5)]
    assert failure(nats, nats.request("a")).code is ErrorCode.LIMIT_EXCEEDED
    for operation in waiting:
        operation.cancel()
    assert_round_trip(connected(nats))
