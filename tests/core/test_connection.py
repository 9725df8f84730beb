"""A connection that is lost, frozen, slow or left alone, and a server that refuses things."""

import os
import signal

import pytest

from natsgame import ConnectionState, Credentials, ErrorCode
from natsgame.devtools import BadNetwork, LocalServer
from tests.core.helpers import Events, assert_round_trip, connected, failure, listen, texts, warnings
from tests.support.waiting import wait_for


@pytest.fixture
def network(nats_server):
    with BadNetwork(nats_server.url) as started:
        yield started


def test_subscriptions_resume_and_held_messages_leave_after_a_restart(make_subsystem, nats_server, pump):
    nats = connected(make_subsystem())
    events, received, shared = Events(nats), listen(nats, "a"), listen(nats, "a", queue="q")
    gone = nats.subscribe("gone", print)
    nats_server.kill()
    pump(lambda: events.changes)
    assert (nats.state, nats.stats.rtt) == (ConnectionState.RECONNECTING, None)
    gone.cancel()
    added = listen(nats, "a")
    assert [nats.publish("a", "1"), nats.publish("a", "x", hold=False), nats.publish("a", "2")] == [
        True,
        False,
        True,
    ]
    nats_server.start()
    assert failure(nats, nats.request("gone", timeout=15)).code is ErrorCode.NO_RESPONDERS
    pump(lambda: not nats.stats.queued)  # A result can overtake a backlog.
    assert texts(received) == texts(shared) == texts(added) == ["1", "2"]
    assert events.changes == [("on_disconnected", "reconnecting"), ("on_connected", "connected")]
    assert (nats.stats.reconnects, events.errors) == (1, [])


def test_what_ends_while_offline_is_never_sent(make_subsystem, network, pump):
    nats, seen = connected(make_subsystem(servers=network.url)), listen(connected(make_subsystem()), "do.*")
    network.cut(stay_down=True)
    pump(lambda: not nats.is_connected)

    async def play():
        await nats.request("do.awaited", timeout=60)

    nats.request("do.cancelled").cancel()
    with nats._runtime.lock:  # Nothing times out meanwhile, so the coroutine gets as far as its request.
        late = [
            nats.request("do.late", lambda _: None, timeout=0.02),
            nats.spawn(play(), lambda _: None, timeout=0.02),
        ]
        nats.tick(budget=5)
    for operation in late:
        error = failure(nats, operation)
        assert (error.code, error.maybe_applied) == (ErrorCode.NOT_CONNECTED, False)
    nats.publish("do.last")
    network.resume()
    assert [message.subject for message in pump(lambda: seen, 15)] == ["do.last"]


def test_a_request_that_left_fails_at_once_with_the_connection_and_is_not_sent_again(
    make_subsystem, network, pump
):
    nats, seen = connected(make_subsystem(servers=network.url)), listen(connected(make_subsystem()), "buy")
    network.stall("to_client")
    operations = [nats.request("buy", lambda _: None, timeout=600), nats.flush(lambda _: None, timeout=600)]
    pump(lambda: seen)
    network.cut()
    for operation in operations:
        error = failure(nats, operation)
        assert (error.code, error.maybe_applied) == (ErrorCode.NOT_CONNECTED, True)
    network.resume()
    nats.publish("buy", "last")
    pump(lambda: seen[-1].data, 15)
    assert len(seen) == 2


@pytest.mark.parametrize("direction", ["to_server", "to_client"])
def test_a_link_that_goes_silent_is_noticed(make_subsystem, network, pump, direction):
    nats = connected(make_subsystem(servers=network.url, ping_interval=0.1))
    events = Events(nats)
    network.stall(direction)
    assert pump(lambda: events.reasons)[0] == "The server stopped answering."
    network.resume()
    pump(lambda: nats.is_connected, 15)


@pytest.mark.slow
def test_with_the_defaults_a_frozen_server_is_noticed_in_10_s_and_found_again_in_2(
    make_subsystem, nats_server, pump
):
    nats = connected(make_subsystem())
    nats_server.freeze()
    pump(lambda: not nats.is_connected, 10)
    nats_server.kill()
    nats.wait(nats.sleep(6))  # The pauses reach their longest.
    nats_server.start()
    pump(lambda: nats.is_connected, 2.5)


def test_a_slow_link_is_not_taken_for_a_dead_one(make_subsystem, network, pump):
    nats = connected(make_subsystem(servers=network.url, ping_interval=0.25))
    events, other = Events(nats), connected(make_subsystem())
    received = listen(other, "upload")
    network.set_conditions(bandwidth=700_000)
    for _ in range(100):
        nats.publish("upload", bytes(10_000))
    pump(lambda: len(received) == 100 or events.changes, 15)
    assert events.changes == []


def test_without_ticks_the_connection_stays_up_and_a_reply_in_time_is_a_success(make_subsystem, pump):
    with LocalServer(config='ping_interval: "100ms"\nping_max: 8') as server:
        nats, other = (connected(make_subsystem(servers=server.url)) for _ in range(2))
        events, questions = Events(nats), listen(other, "ask")
        answered, unanswered = (
            nats.request("ask", timeout=1),
            nats.request("ask", lambda _: None, timeout=0.1),
        )
        assert other.run(lambda: len(questions) == 2, 15)
        questions[0].respond()
        other.wait(other.sleep(1.6))  # Longer than the timeouts, and than the server waits for a PONG.
        questions[1].respond()
        other.wait(other.flush())
        assert nats.wait(answered).data == b""
        assert failure(nats, unanswered).code is ErrorCode.TIMEOUT
        assert_round_trip(nats)
        assert events.changes == []


PERMISSIONS = """
authorization { users: [
    {user: player, password: p, permissions: {
        publish: {deny: ["Admin.>", "$JS.>"]}, subscribe: {deny: "Admin.>"}
    }}
    {user: deaf, password: p, permissions: {subscribe: "mine.>"}}
    {user: admin, password: p}
] }
"""


@pytest.fixture
def guarded_server():
    with LocalServer(config=PERMISSIONS) as server:
        yield server


@pytest.fixture
def log_in(guarded_server, make_subsystem):
    return lambda user: make_subsystem(
        servers=guarded_server.url, credentials={"user": user, "password": "p"}
    )


@pytest.mark.parametrize("subject", ["Admin.Kick", "Admin.Zoë'\"\\\u200b'"])
def test_what_is_denied_fails_at_once_with_its_subject(log_in, pump, subject):
    nats = log_in("player")
    events = Events(nats)
    listen(connected(nats), "mute")
    allowed = nats.request("mute", lambda _: None, timeout=600)
    error = failure(nats, nats.request(subject, timeout=600))
    assert (error.code, error.maybe_applied) == (ErrorCode.PERMISSION_DENIED, False)
    assert (error.details["subject"], allowed.done, events.errors) == (subject, False, [])
    allowed.cancel()

    nats.publish(subject)
    for queue in [None, None, "q"]:
        nats.subscribe(subject, [].append, queue=queue)
    assert_round_trip(nats)
    assert [(each.code, each.details["subject"]) for each in events.errors] == [(error.code, subject)] * 4
    assert events.connects == 1


def test_a_denied_subscription_is_asked_for_again_under_the_next_login(log_in, pump):
    nats = connected(log_in("player"))
    received = listen(nats, "Admin.News")
    nats.disconnect()
    nats.connect(credentials=Credentials(user="admin", password="p"))
    nats.publish("Admin.News")
    pump(lambda: received)


def test_a_denied_inbox_fails_requests_at_once_until_the_prefix_is_right(log_in):
    nats = connected(log_in("deaf"))
    assert "inbox_prefix" in failure(nats, nats.request("a", timeout=600)).message
    nats.connect(inbox_prefix="mine.inbox")
    assert failure(nats, nats.request("a")).code is ErrorCode.NO_RESPONDERS


@pytest.mark.skipif(not hasattr(signal, "SIGHUP"), reason="The server reloads on a signal.")
def test_a_right_that_is_taken_away_is_reported(make_subsystem, pump, tmp_path):
    file = tmp_path / "server.conf"
    config = "authorization { users: [{user: a, password: p, permissions: {subscribe: {deny: %s}}}] }\n"
    file.write_text(config % "other")
    with LocalServer(config_file=file) as server:
        nats = connected(make_subsystem(servers=server.url, credentials={"user": "a", "password": "p"}))
        events = Events(nats)
        listen(nats, "news")
        listen(nats, "news", queue="q")
        file.write_text(config % "news")
        os.kill(server.pid, signal.SIGHUP)
        pump(lambda: len(events.errors) == 2)
    assert {(each.code, each.details["subject"]) for each in events.errors} == {
        (ErrorCode.PERMISSION_DENIED, "news")
    }


def test_too_many_subscriptions_are_reported_and_the_connection_lasts(make_subsystem, pump):
    with LocalServer(config="max_subscriptions: 2") as server:
        nats = connected(make_subsystem(servers=server.url))
        events, received = Events(nats), listen(nats, "a")
        listen(nats, "b")
        nats.publish("a")
        pump(lambda: received)
        assert (events.codes, events.changes) == ([ErrorCode.LIMIT_EXCEEDED], [])


def test_core_messaging_needs_no_jetstream(make_subsystem, caplog):
    with LocalServer(jetstream=False) as server:
        nats = connected(make_subsystem(servers=server.url))
        assert_round_trip(nats)
        assert (nats.server_info.jetstream, nats.jetstream.is_available, warnings(caplog)) == (
            False,
            False,
            "",
        )


def test_rtt_follows_the_link(make_subsystem, network):
    nats = connected(make_subsystem(servers=network.url, ping_interval=0.2))
    network.set_conditions(delay=0.05)
    wait_for(lambda: (nats.stats.rtt or 0) >= 0.1)
