"""The subsystem's calls and events, on a connection that behaves."""

import threading
import time
from datetime import timedelta

import pyglet.clock
import pyglet.event
import pytest

import natsgame
from natsgame import ConnectionState, ErrorCode, InvalidParameterError, NatsError, Settings, Subsystem
from tests.core.helpers import Events, connected, failure, listen, texts
from tests.support.waiting import wait_for


def test_the_default_subsystem_reads_the_settings_and_is_made_anew_after_close(tmp_path, monkeypatch):
    (tmp_path / "game.toml").write_text('[nats]\nname = "pong"\n')
    monkeypatch.setenv("NATSGAME_SETTINGS", str(tmp_path / "game.toml"))
    with natsgame.get_subsystem() as first:
        assert natsgame.get_subsystem() is first
        assert first.settings.name == "pong"
        assert isinstance(first, pyglet.event.EventDispatcher)
    assert first.is_closed
    with natsgame.get_subsystem() as second:
        assert second is not first


def test_connect_gives_the_server_info(make_subsystem, nats_server, pump):
    nats, results = make_subsystem(), []
    assert nats.server_info is None
    nats.connect(results.append)
    info = pump(lambda: results)[0].value
    assert info == nats.server_info
    assert (info.url, info.max_payload, info.jetstream) == (nats_server.url, 1024**2, True)
    assert (info.tls, info.cluster) == (False, None)
    assert info.server_id
    assert info.client_id
    assert info.at_least(*nats_server.version)
    assert not info.at_least(3, 0)


def test_the_state_changes_in_tick_in_step_with_the_events(make_subsystem, pump):
    nats = make_subsystem()
    events = Events(nats)
    nats.connect()
    wait_for(lambda: nats.stats.rtt)
    assert (nats.state, nats.is_connected) == (ConnectionState.DISCONNECTED, False)
    nats.tick(budget=0)
    assert nats.state is ConnectionState.CONNECTING
    pump(lambda: nats.is_connected)
    nats.disconnect("Back to the menu.")
    assert nats.is_connected
    pump(lambda: not nats.is_connected)
    assert events.changes == [("on_connected", "connected"), ("on_disconnected", "disconnected")]
    assert events.reasons == ["Back to the menu."]


def test_connecting_again_is_harmless(make_subsystem):
    nats = make_subsystem()
    events = Events(nats)
    infos = [nats.wait(each) for each in [nats.connect(), nats.connect()]] + [nats.wait(nats.connect())]
    assert infos[0] == infos[1] == infos[2]
    assert events.connects == 1


def test_the_callback_may_come_last_or_by_keyword(make_subsystem, pump):
    nats, results = connected(make_subsystem()), []
    nats.subscribe("echo", lambda message: message.respond(message.data))
    nats.request("echo", "a", results.append)
    nats.request("echo", "b", callback=results.append, timeout=timedelta(seconds=5))
    nats.request("echo", results.append)
    pump(lambda: len(results) == 3)
    assert [result.value.text for result in results] == ["a", "b", ""]


def test_wildcards(make_subsystem, pump):
    nats = connected(make_subsystem())
    one, rest = listen(nats, "player.*.hp"), listen(nats, "player.>")
    for subject in ["player", "player.ann.hp", "player.zoë.bag.size"]:
        nats.publish(subject)
    pump(lambda: len(rest) == 2)
    assert [message.subject for message in one] == ["player.ann.hp"]
    assert [message.subject for message in rest] == ["player.ann.hp", "player.zoë.bag.size"]


def test_a_queue_group_shares_the_messages(make_subsystem, pump):
    workers = [connected(make_subsystem()) for _ in range(2)]
    first, second = (listen(worker, "jobs", queue="crew") for worker in workers)
    for number in range(200):
        workers[0].publish("jobs", str(number))
    pump(lambda: len(first) + len(second) == 200)
    assert first
    assert second
    assert sorted(map(int, texts(first + second))) == list(range(200))


def test_messages_without_a_handler_go_to_on_message(make_subsystem, pump):
    nats, received = make_subsystem(auto_subscribe=["news.>"]), []
    nats.push_handlers(on_message=received.append)
    assert nats.subscribe("weather") is nats.subscribe("weather")
    nats.publish("news.today", "a")
    nats.publish("weather", "b")
    nats.connect()
    pump(lambda: len(received) == 2)
    assert texts(received) == ["a", "b"]


def test_echo_can_be_turned_off(make_subsystem, pump):
    nats, other = connected(make_subsystem(echo=False)), connected(make_subsystem())
    received = listen(nats, "chat")
    nats.publish("chat", "mine")
    nats.wait(nats.flush())
    other.publish("chat", "theirs")
    assert texts(pump(lambda: received)) == ["theirs"]


def test_publish_with_a_reply_subject(make_subsystem, pump):
    nats = connected(make_subsystem())
    questions, answers = listen(nats, "ask"), listen(nats, "answers")
    nats.publish("ask", "no reply wanted")
    nats.publish("ask", reply="answers")
    pump(lambda: len(questions) == 2)
    assert [question.reply for question in questions] == [None, "answers"]
    assert [question.respond("yes", headers={"By": "me"}) for question in questions] == [False, True]
    pump(lambda: answers)
    assert (answers[0].text, answers[0].headers["By"]) == ("yes", "me")


def test_flush_means_that_the_server_has_everything(make_subsystem):
    sender, receiver = connected(make_subsystem()), connected(make_subsystem())
    received = listen(receiver, "burst")
    for _ in range(5000):
        sender.publish("burst", bytes(100))
    assert sender.wait(sender.flush()) is None
    receiver.wait(receiver.flush())
    assert len(received) + receiver.stats.queued == 5000


def test_stats(make_subsystem):
    nats = make_subsystem()
    assert (nats.stats.rtt, nats.stats.messages_in, nats.stats.bytes_out) == (None, 0, 0)
    listen(connected(nats), "a")
    before = nats.stats
    for _ in range(10):
        nats.publish("a", bytes(100))
    wait_for(lambda: nats.stats.queued == 10)
    assert nats.tick(budget=5) == 10
    after = nats.stats
    assert after.messages_in - before.messages_in == after.messages_out - before.messages_out == 10
    assert 1000 < after.bytes_in - before.bytes_in < 1300
    assert 1000 < after.bytes_out - before.bytes_out < 1300
    assert (after.queued, after.unsent, after.dropped, after.reconnects) == (0, 0, 0, 0)
    assert after.rtt > 0
    assert after.tick_cost > 0


MISTAKES = {
    "subject with a space": lambda nats: nats.publish("a b"),
    "subject with a command": lambda nats: nats.publish("a 0\r\n\r\nPUB b"),
    "subject as bytes": lambda nats: nats.publish(b"a"),
    "subject as a list": lambda nats: nats.request(["a"]),
    "long subject": lambda nats: nats.publish("a" * 5000),
    "wildcard in a publish": lambda nats: nats.publish("a.*"),
    "wildcard in a request": lambda nats: nats.request("a.>"),
    "reply with a space": lambda nats: nats.publish("a", reply="b c"),
    "number as payload": lambda nats: nats.publish("a", 5),
    "None as payload": lambda nats: nats.request("a", None),
    "header with a line break": lambda nats: nats.publish("a", headers={"A": "b\r\nC: d"}),
    "header name with a space": lambda nats: nats.request("a", headers={"A B": "c"}),
    "partial wildcard": lambda nats: nats.subscribe("player_*.status"),
    "queue with a line break": lambda nats: nats.subscribe("a", queue="q\r\nSUB > 9"),
    "max_pending of 0": lambda nats: nats.subscribe("a", max_pending=0),
    "negative timeout": lambda nats: nats.request("a", timeout=-1),
    "timeout of NaN": lambda nats: nats.flush(timeout=float("nan")),
    "callback that is no function": lambda nats: nats.drain("done"),
    "http address": lambda nats: nats.connect(servers="http://127.0.0.1:1"),
    "password as credentials": lambda nats: nats.connect(credentials="secret"),
    "negative budget": lambda nats: nats.tick(budget=-1),
    "negative sleep": lambda nats: nats.sleep(-1),
    "interval of 0": lambda nats: nats.call_every(0, print),
    "heartbeat to a wildcard": lambda nats: nats.publish_every(1, "a.*"),
    "wait for a value": lambda nats: nats.wait(True),
    "until as a value": lambda nats: nats.run(False, 1),
    "scope of a value": lambda nats: nats.scope().add(True),
    "report of a text": lambda nats: nats.report("oops"),
    "settings as a dict": lambda _: Subsystem({"name": "a"}),
}


def test_a_mistake_in_the_calling_code_raises_at_once_and_changes_nothing(make_subsystem):
    nats = connected(make_subsystem())
    events, everything = Events(nats), listen(nats, ">")
    for name, mistake in MISTAKES.items():
        with pytest.raises(InvalidParameterError) as raised:
            mistake(nats) or pytest.fail(f"{name} was accepted")
        assert isinstance(raised.value, NatsError)
        assert isinstance(raised.value, ValueError)
    nats.publish("last")
    nats.wait(nats.flush())
    # The server's own report of the JetStream call that connecting makes can come this late.
    assert [each.subject for each in everything if each.subject != "$JS.EVENT.ADVISORY.API"] == ["last"]
    assert (events.errors, events.changes) == ([], [])


def test_no_call_blocks_on_a_frozen_server(make_subsystem, nats_server):
    nats = connected(make_subsystem(ping_interval=60))
    nats_server.freeze()
    assert all(nats.publish("a", bytes(500_000)) for _ in range(60))  # Far more than the sockets hold.
    nats.subscribe("b", print).cancel()
    operations = [nats.request("a", timeout=30), nats.flush(timeout=30)]
    nats.tick()
    assert nats.stats.unsent > 0
    assert not any(operation.done for operation in operations)
    nats_server.thaw()
    nats.wait(operations[1])


def test_attach_ticks_from_a_clock_until_detach(make_subsystem):
    now = [0.0]
    nats, clock = make_subsystem(), pyglet.clock.Clock(lambda: now[0])

    def frame():
        now[0] += 1 / 60
        clock.tick()
        return nats.is_connected

    nats.attach(clock)
    nats.attach(clock)
    nats.connect()
    wait_for(frame)
    assert 0 < clock.get_sleep_time(True) <= 1 / 60  # The loop may sleep, but not past a frame.
    nats.detach()
    frame()  # pyglet forgets an entry when it is next due.
    assert clock.get_sleep_time(True) is None


def test_attach_uses_the_default_clock_and_outlasts_a_handler_that_raises(nats_server):
    with Subsystem(Settings(servers=nats_server.url)) as nats:
        events = Events(nats)
        nats.attach()
        nats.connect()
        nats.subscribe("a", lambda _: 1 / 0)
        for count in (1, 2):
            nats.publish("a")
            wait_for(lambda count=count: [pyglet.clock.tick(), len(events.errors) == count][1])


def test_close_from_a_handler_on_a_clock(make_subsystem):
    nats, clock = make_subsystem(), pyglet.clock.Clock()
    nats.attach(clock)
    nats.connect(lambda _: nats.close())
    wait_for(lambda: [clock.tick(), nats.is_closed][1])
    wait_for(lambda: [clock.tick(), clock.get_sleep_time(True) is None][1])


def test_run_ends_on_its_condition_its_timeout_or_close(make_subsystem):
    nats, clock, beats = make_subsystem(), pyglet.clock.Clock(), []
    nats.connect()
    assert nats.run(lambda: nats.is_connected, 15) is True
    started = time.monotonic()
    assert nats.run(timeout=0.05) is False
    assert time.monotonic() - started >= 0.05
    clock.schedule_interval(beats.append, 0.005)
    assert nats.run(lambda: len(beats) >= 3, 15, clock=clock) is True
    nats.sleep(0.01, lambda _: nats.close())
    assert nats.run() is False
    assert nats.run() is False


def test_wait_takes_a_coroutine_but_not_another_subsystems_operation(make_subsystem):
    nats, other = make_subsystem(), make_subsystem()

    async def answer():
        return 42

    assert nats.wait(answer()) == 42
    with pytest.raises(InvalidParameterError, match="another subsystem"):
        nats.wait(other.sleep(0))
    assert failure(nats, nats.sleep(5, timeout=0.01)).code is ErrorCode.TIMEOUT


def test_threads_publish_request_and_respond_while_game_code_stays_on_the_ticking_thread(
    make_subsystem, pump
):
    nats, results, threads_seen = connected(make_subsystem()), [], set()
    received, questions = listen(nats, "count.*"), listen(nats, "ask")

    def keep(result):
        threads_seen.add(threading.current_thread())
        results.append(result.value.text)

    def work(name):
        for number in range(3000):
            nats.publish(f"count.{name}", str(number))
            if number % 100 == 0:
                nats.request("ask", f"{name}{number}", keep, timeout=30)

    def respond():
        for index in range(120):
            wait_for(lambda index=index: len(questions) > index, 30)
            questions[index].respond(questions[index].data)

    threads = [threading.Thread(target=work, args=[name]) for name in "abcd"]
    threads.append(threading.Thread(target=respond))
    for thread in threads:
        thread.start()
    pump(lambda: len(received) == 12_000 and len(set(results)) == 120, 30)
    for thread in threads:
        thread.join()
    for name in "abcd":
        assert [int(each.text) for each in received if each.subject[-1] == name] == list(range(3000))
    assert threads_seen == {threading.current_thread()}
    assert nats.stats.unsent == 0
