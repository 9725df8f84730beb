"""Disconnecting, draining, closing and exiting."""

import gc
import os
import re
import threading
import time
import weakref

import pytest

from natsgame import BucketConfig, Credentials, ErrorCode, Settings, Subsystem
from natsgame.devtools import BadNetwork, LocalServer
from tests.core.helpers import (
    Events,
    arrive,
    assert_round_trip,
    connected,
    failure,
    listen,
    run_script,
    texts,
    warnings,
)
from tests.support.waiting import wait_for

PROMPT = 3  # close() takes a second at most, and a busy machine adds to that.


def seconds_taken(action):
    started = time.monotonic()
    action()
    return time.monotonic() - started


def test_disconnect_sends_what_is_queued_and_keeps_subscriptions(make_subsystem, pump):
    nats, other = connected(make_subsystem()), connected(make_subsystem())
    events, mine, theirs = Events(nats), listen(nats, "mine"), listen(other, "theirs")
    for _ in range(2000):
        nats.publish("theirs", bytes(200))
    nats.disconnect()
    assert nats.publish("theirs") is False
    assert failure(nats, nats.request("theirs")).code is ErrorCode.NOT_CONNECTED
    pump(lambda: len(theirs) == 2000 and not nats.is_connected)
    assert events.codes == [ErrorCode.NOT_CONNECTED]
    assert "disconnect()" in events.errors[0].message

    connected(nats).publish("mine", "again")
    assert texts(pump(lambda: mine)) == ["again"]
    assert nats.stats.reconnects == 0


def test_disconnect_stays_for_as_long_as_a_slow_link_makes_progress(make_subsystem, nats_server, pump):
    received = listen(connected(make_subsystem()), "upload")
    with BadNetwork(nats_server.url, bandwidth="2MB") as network:
        nats = connected(make_subsystem(servers=network.url))
        for _ in range(300):
            nats.publish("upload", bytes(10_000))
        nats.disconnect()
        pump(lambda: not nats.is_connected, 15)
    pump(lambda: len(received) == 300)


def test_connect_and_disconnect_in_any_quick_order_end_as_the_last_one_says(make_subsystem, pump):
    nats = make_subsystem()
    events, operations = Events(nats), []
    for step in range(30):
        operations.append(nats.connect(lambda _: None))
        if step % 3 == 0:
            nats.wait(operations[-1])
        nats.disconnect() if step % 2 else nats.drain(lambda _: None)
    assert_round_trip(connected(nats))
    assert all(operation.done for operation in operations)
    names = [name for name, _ in events.changes]
    assert names == ["on_connected", "on_disconnected"] * (events.connects - 1) + ["on_connected"]


def test_connect_with_other_servers_moves_there(make_subsystem, pump):
    nats = connected(make_subsystem())
    received = listen(nats, "a")
    with LocalServer() as second:
        moved = nats.connect(servers=[second.url])
        nats.publish("a", "there")
        assert nats.wait(moved).url == second.url
        assert texts(pump(lambda: received)) == ["there"]
        assert nats.wait(nats.connect()).url == second.url


def test_drain_delivers_what_has_arrived_and_lets_operations_finish(make_subsystem, pump):
    nats, other = connected(make_subsystem()), connected(make_subsystem())
    questions, receipts = listen(other, "ask"), listen(other, "receipt")
    nats.subscribe("job", lambda message: nats.publish("receipt", message.data))
    arrive(nats, [("job", str(number)) for number in range(500)])
    asked, drained = nats.request("ask"), nats.drain()
    pump(lambda: questions and len(receipts) == 500)
    assert failure(other, other.request("job")).code is ErrorCode.NO_RESPONDERS
    assert not drained.done
    questions[0].respond("late")
    assert nats.wait(drained) is None
    assert asked.result.value.text == "late"
    assert not nats.is_connected

    connected(nats).publish("job")
    pump(lambda: len(receipts) == 501)


@pytest.mark.parametrize("ending", ["timeout", "no time at all", "cancel", "scope"])
def test_a_drain_that_is_cut_short_still_disconnects(make_subsystem, pump, ending):
    nats = connected(make_subsystem())
    listen(nats, "unanswered")
    asked = nats.request("unanswered", lambda _: None, timeout=0.2 if ending == "scope" else 60)
    drained = nats.drain(lambda _: None, timeout={"timeout": 0.05, "no time at all": 0}.get(ending, 60))
    if ending == "cancel":
        drained.cancel()
    with nats.scope() as scope:
        if ending == "scope":
            scope.add(drained)
    pump(lambda: not nats.is_connected and asked.done and drained.done)
    assert drained.result.is_success == (ending == "scope")
    assert_round_trip(connected(nats))


def test_drain_while_offline_ends_what_waits_and_counts_what_is_unsent(make_subsystem, nats_server):
    nats_server.kill()
    nats = make_subsystem()
    nats.connect(lambda _: None)
    nats.publish("a")
    asked = nats.request("a", lambda _: None, timeout=60)
    error = failure(nats, nats.drain(timeout=30))
    assert (error.code, error.details["unsent"]) == (ErrorCode.NOT_CONNECTED, 1)
    assert asked.result.error.code is ErrorCode.NOT_CONNECTED


def test_close_is_final(make_subsystem, caplog):
    nats = connected(make_subsystem())
    events = Events(nats)
    nats.close()
    nats.close()
    assert events.changes == [("on_disconnected", "disconnected"), ("on_closed", "disconnected")]
    assert warnings(caplog) == ""
    assert nats.publish("a") is False
    nats.subscribe("a", print).cancel()
    nats.call_every(1, print).cancel()
    nats.disconnect()
    for start in [nats.connect, nats.flush, nats.drain, lambda: nats.request("a")]:
        error = failure(nats, start())
        assert error.code is ErrorCode.NOT_CONNECTED
        assert "closed" in error.message
    assert failure(nats, nats.sleep(60)).code is ErrorCode.CANCELLED


def test_close_right_after_connect_still_sends(make_subsystem, pump):
    received = listen(connected(make_subsystem()), "bye")
    with make_subsystem() as nats:
        nats.connect()
        nats.publish("bye", "now")
    assert texts(pump(lambda: received)) == ["now"]


def test_close_lets_a_coroutine_of_several_steps_finish(make_subsystem):
    nats, steps = connected(make_subsystem()), []

    async def save():
        for step in range(3):
            await nats.flush()
            steps.append(step)

    nats.spawn(save())
    nats.close()
    assert steps == [0, 1, 2]


def test_close_unwinds_what_only_waits_without_a_complaint(make_subsystem, caplog):
    nats, unwound = connected(make_subsystem()), []

    async def idle(operation):
        try:
            await operation
        finally:
            unwound.append(operation)

    for waiting in [nats.sleep(60), nats.promise(), nats.spawn(idle(nats.sleep(60)))]:
        nats.spawn(idle(waiting))
    nats.call_every(0.001, lambda: None)
    nats.publish_every(0.001, "beat")
    nats.close()
    assert len(unwound) == 4
    assert warnings(caplog) == ""


def test_close_on_a_frozen_server_is_prompt_and_tells_of_all_that_was_lost(
    make_subsystem, nats_server, caplog
):
    nats, results = connected(make_subsystem()), []

    async def save_game():
        await nats.request("save")

    nats_server.freeze()
    nats.spawn(save_game())
    nats.request("ask", results.append)
    for _ in range(40):
        nats.publish("a", bytes(500_000))
    assert seconds_taken(nats.close) < PROMPT
    assert [result.error.maybe_applied for result in results] == [True]
    assert "save_game()" in warnings(caplog)
    assert re.search(r"4\d messages", warnings(caplog))


def test_close_while_offline_is_prompt_and_counts_what_is_unsent(make_subsystem, nats_server, pump, caplog):
    nats, results = connected(make_subsystem()), []
    nats_server.kill()
    pump(lambda: not nats.is_connected)
    for _ in range(3):
        nats.publish("a")
    nats.request("a", results.append, timeout=60)
    assert seconds_taken(nats.close) < PROMPT
    assert [result.error.code for result in results] == [ErrorCode.NOT_CONNECTED]
    assert "3 messages unsent" in warnings(caplog)


def test_close_under_a_slow_handler_keeps_its_time_and_counts_what_was_left(make_subsystem, caplog):
    nats = connected(make_subsystem())
    nats.subscribe("a", lambda _: time.sleep(0.01))
    arrive(nats, [("a", b"")] * 1000)
    assert seconds_taken(nats.close) < PROMPT
    assert re.search(r"\d+ messages not handled", warnings(caplog))
    assert nats.tick() == 0


@pytest.mark.parametrize("place", ["handler", "callback", "event", "coroutine"])
def test_close_from_game_code_still_sends_and_finishes(make_subsystem, pump, place):
    received, nats, results = listen(connected(make_subsystem()), "bye"), make_subsystem(), []
    events = Events(nats)

    def leave(*_):
        nats.publish("bye")
        nats.flush(results.append)
        nats.close()

    async def play():
        await nats.connect()
        leave()

    if place == "handler":
        nats.subscribe("quit", leave)
        nats.publish("quit")
    elif place == "event":
        nats.push_handlers(on_connected=leave)
    elif place == "coroutine":
        nats.spawn(play())
    nats.connect(leave if place == "callback" else None)
    assert nats.run(timeout=15) is False
    assert events.changes[-1] == ("on_closed", "disconnected")
    assert (events.errors, [bool(result) for result in results]) == ([], [True])
    pump(lambda: received)


@pytest.mark.parametrize("loop", ["run", "tick", "wait"])
def test_close_from_another_thread_ends_the_games_loop(make_subsystem, loop):
    nats = connected(make_subsystem())
    events, closer = Events(nats), threading.Thread(target=nats.close)
    nats.sleep(0.01, lambda _: closer.start())
    if loop == "run":
        assert nats.run(timeout=15) is False
    elif loop == "wait":
        assert failure(nats, nats.promise()).code is ErrorCode.CANCELLED
    else:
        wait_for(lambda: [nats.tick(), events.changes][1])
    closer.join()
    assert events.changes == [("on_disconnected", "disconnected"), ("on_closed", "disconnected")]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="It counts open files as Linux shows them.")
@pytest.mark.parametrize("cycles", [20, pytest.param(1000, marks=pytest.mark.slow)])
def test_nothing_is_left_after_close(nats_server, cycles):
    def cycle():
        with Subsystem(Settings(servers=nats_server.url)) as nats:
            assert_round_trip(connected(nats))
        return weakref.ref(nats)

    cycle()
    threads, files = set(threading.enumerate()), len(os.listdir("/proc/self/fd"))
    closed = [cycle() for _ in range(cycles)]
    assert set(threading.enumerate()) <= threads
    assert len(os.listdir("/proc/self/fd")) <= files
    gc.collect()
    assert not any(each() for each in closed)


SAVE_AND_QUIT = """
    import sys, natsgame
    nats = natsgame.Subsystem(natsgame.Settings(servers=sys.argv[1]))
    nats.connect()
    def save(*_):
        nats.jetstream.kv.bucket("SAVES").put("slot", "level 9")
        nats.publish("bye")
"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [("save()", 0), ("nats.sleep(0, lambda _: save() or sys.exit(3)); nats.run()", 3)],
    ids=["the script ends", "a handler exits"],
)
def test_save_and_quit_saves(make_subsystem, nats_server, pump, tmp_path, ending, status):
    nats = connected(make_subsystem(buckets=[BucketConfig(name="SAVES")]))
    received = listen(nats, "bye")
    # A host name needs a look-up, for which no thread can be started during exit.
    game = run_script(tmp_path, f"{SAVE_AND_QUIT}    {ending}", f"localhost:{nats_server.port}")
    assert (game.returncode, game.stderr) == (status, "")
    assert nats.wait(nats.jetstream.kv.bucket("SAVES").get("slot")).text == "level 9"
    pump(lambda: received)


def test_exit_while_offline_says_what_was_lost_without_a_traceback(nats_server, tmp_path):
    nats_server.kill()
    game = run_script(tmp_path, f"{SAVE_AND_QUIT}    save()", nats_server.url)
    assert game.returncode == 0
    assert "1 messages unsent" in game.stderr
    assert "slot" in game.stderr
    assert "Traceback" not in game.stderr
    assert "Warning" not in game.stderr


@pytest.mark.parametrize("wait", ["sleep", "promise"])
def test_drain_waits_for_a_handler_however_it_waits(make_subsystem, pump, wait):
    nats = connected(make_subsystem())
    steps, go_on = [], nats.promise()

    async def handler(message):
        steps.append("begun")
        await (nats.sleep(1.2) if wait == "sleep" else go_on)
        steps.append(nats.publish("done"))

    nats.subscribe("job", handler)
    nats.publish("job")
    pump(lambda: steps)
    draining = nats.drain(timeout=30)
    assert not nats.run(lambda: draining.done, 0.1)
    go_on.succeed(None)
    nats.wait(draining)
    assert steps == ["begun", True]


def test_a_handler_may_await_the_drain(make_subsystem, pump):
    nats = connected(make_subsystem())
    drained = []

    async def handler(message):
        drained.append(await nats.drain(timeout=30))

    nats.subscribe("quit", handler)
    nats.publish("quit")
    assert pump(lambda: drained, timeout=10) == [None]


def test_a_save_that_begins_with_connect_lands_on_close(make_subsystem):
    nats = connected(make_subsystem(buckets=[BucketConfig(name="SAVES")]))

    async def save():
        await nats.connect()
        await nats.jetstream.kv.bucket("SAVES").put("ada", "level 3")

    nats.spawn(save())
    nats.close()
    reader = connected(make_subsystem())
    assert reader.wait(reader.jetstream.kv.bucket("SAVES").get("ada")).text == "level 3"


def test_a_coroutine_that_outlives_its_scope_loses_only_its_callback(make_subsystem):
    nats = connected(make_subsystem())
    results = []

    async def save():
        await nats.flush()
        return "saved"

    with nats.scope() as scene:
        saving = scene.add(nats.spawn(save(), results.append, outlives_scope=True))
    assert (nats.wait(saving), results) == ("saved", [])


def test_drain_waits_for_a_coroutine_that_outlives_its_scope(make_subsystem):
    nats = connected(make_subsystem())

    async def save():
        await nats.sleep(1.2)
        await nats.flush()

    saving = nats.spawn(save(), outlives_scope=True)
    nats.wait(nats.drain(timeout=30))
    assert saving.result.is_success


def test_a_login_in_the_address_given_to_connect_replaces_that_of_the_settings(make_subsystem):
    with LocalServer(config="authorization { token: right }") as server:
        nats = make_subsystem(credentials=Credentials(token="stale"))
        nats.wait(nats.connect(servers=server.url.replace("//", "//right@")))
        assert_round_trip(nats)


def test_connect_goes_back_to_the_last_login_that_worked(make_subsystem):
    with LocalServer(config="authorization { token: right }") as server:
        nats = make_subsystem(servers=[server.url])
        nats.wait(nats.connect(credentials=Credentials(token="right")))
        refused = failure(nats, nats.connect(credentials=Credentials(token="wrong")))
        assert refused.code is ErrorCode.AUTHENTICATION_FAILED
        assert_round_trip(connected(nats))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_a_subsystem_of_its_own(tmp_path, nats_server):
    game = """
        import os, sys, warnings
        import natsgame
        warnings.simplefilter("ignore", DeprecationWarning)
        parent = natsgame.get_subsystem()
        if not os.fork():
            nats = natsgame.get_subsystem()
            nats.wait(nats.connect(servers=sys.argv[1]))
            os._exit(nats is parent)
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_script(tmp_path, game, nats_server.url).returncode == 0


@pytest.mark.parametrize("delay", [0, 0.001, 0.003])
def test_a_drain_under_way_succeeds_through_close(make_subsystem, delay):
    for _ in range(15):
        nats = connected(make_subsystem())
        nats.sleep(delay)
        draining = nats.drain()
        nats.run(timeout=delay)
        nats.close()
        assert draining.result
