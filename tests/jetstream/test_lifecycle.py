"""The rules that hold for every call and handle: offline, cancelled, in a scope, drained and closed."""

import gc
import threading
from contextlib import contextmanager

import pytest

from natsgame import ErrorCode, InvalidParameterError
from tests.jetstream.every_call import CALLS, HANDLES, bucket, furnish, outcomes, start_all
from tests.jetstream.helpers import (
    after,
    codes,
    come_back,
    consumer_info,
    consumers_of,
    failure,
    fill,
    go_offline,
    raw_api,
    stored_count,
    wait_all,
)
from tests.support.waiting import wait_for

# A coroutine that is dropped without having run says so in a warning.
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def _furnished(nats):
    furnish(nats)
    yield
    gc.collect()


def each_once(code):
    return {name: [code] for name in CALLS}


@contextmanager
def nothing_reaches(nats):
    """Fails if the server gets any JetStream request meanwhile, but for the one that each connect makes."""
    heard = []
    for subject in ("$JS.API.>", "$KV.>", "s.>"):
        nats.subscribe(subject, heard.append)
    nats.wait(nats.flush())
    yield
    nats.run(after(0.15))
    assert {message.subject for message in heard} <= {"$JS.API.INFO"}


def assert_all_landed(nats):
    assert sorted(nats.wait(nats.jetstream.streams.list())) == ["KV_N", "N"]


def start_handles(nats):
    """Start every handle, and wait until each has delivered something and the view is ready."""
    received = {name: [] for name in HANDLES}
    handles = {name: start(nats.jetstream, received[name].append) for name, start in HANDLES.items()}
    assert nats.run(lambda: all(received.values()) and handles["view"].is_ready, 5), received
    return handles, received


def write_to_all(nats):
    fill(nats, 1, start=1)
    nats.wait(bucket(nats.jetstream).put("k", "second"))


def readers_left(nats):
    return {*consumers_of(nats, "S"), *consumers_of(nats, "KV_B")} - {"C", "PUSH"}


def test_every_call_in_a_row_succeeds_once_and_only_in_a_tick(nats, pump):
    operations, results = start_all(nats.jetstream)
    assert not any(results.values())
    pump(lambda: all(operation.done for operation in operations.values()))
    assert outcomes(results) == each_once(None)
    assert results["get"][0].value.text == "put+"
    assert results["keys"][0].value == ["k", "new"]
    assert results["streams.purge"][0].value == 3
    assert nats.errors == []


@pytest.mark.parametrize("when", ["before connect", "while reconnecting"])
def test_calls_made_offline_take_effect_in_order(nats, make_game, network, when):
    game = make_game(servers=[network.url])
    if when == "while reconnecting":
        game.wait(game.connect())
        go_offline(game, network)
    operations, results = start_all(game.jetstream)
    network.resume()
    game.connect()
    wait_all(game, operations.values())
    assert outcomes(results) == each_once(None)
    assert [entry.text for entry in results["history"][0].value] == ["first", "updated", "put", "put+"]
    assert_all_landed(nats)


def test_calls_can_be_made_from_another_thread(nats):
    started = []
    thread = threading.Thread(target=lambda: started.extend(start_all(nats.jetstream)))
    thread.start()
    assert nats.run(lambda: started and all(started[1].values()), 5)
    thread.join()
    assert outcomes(started[1]) == each_once(None)


def test_a_call_that_times_out_offline_is_never_sent(nats, remote, network, pump):
    go_offline(remote, network)
    with nothing_reaches(nats):
        _, results = start_all(remote.jetstream, timeout=0.05)
        pump(lambda: all(results.values()))
        come_back(remote, network)
    assert outcomes(results) == each_once(ErrorCode.NOT_CONNECTED)
    assert not any(given[0].error.maybe_applied for given in results.values())


def test_a_call_that_is_cancelled_offline_is_never_sent(nats, remote, network):
    go_offline(remote, network)
    with nothing_reaches(nats):
        operations, results = start_all(remote.jetstream)
        handles = [start(remote.jetstream, print) for start in HANDLES.values()]
        for each in [*operations.values(), *handles]:
            each.cancel()
        come_back(remote, network)
    assert {operation.result.error.code for operation in operations.values()} == {ErrorCode.CANCELLED}
    assert not any(results.values())
    assert remote.errors == []


def test_a_call_that_is_cancelled_on_its_way_holds_nothing_up(nats, remote, network):
    network.stall()
    for call in CALLS.values():
        operation = call(remote.jetstream, callback=pytest.fail)
        remote.run(after(0.003))
        operation.cancel()
    network.cut()
    come_back(remote, network)
    operations, results = start_all(remote.jetstream)
    wait_all(remote, operations.values())
    assert outcomes(results) == each_once(None)
    assert remote.errors == []


def test_a_call_that_gets_no_answer_times_out_as_maybe_applied(remote, network):
    network.stall()
    for name, call in CALLS.items():
        if name != "pull":
            error = failure(remote, call(remote.jetstream, timeout=0.03), ErrorCode.TIMEOUT)
            assert error.maybe_applied == (name != "modify"), name  # Its read comes before any write.
    network.cut()


def test_a_failure_that_nobody_takes_goes_to_on_error(make_game, pump):
    game = make_game()
    for call in CALLS.values():
        call(game.jetstream, timeout=0.01)
    pump(lambda: len(game.errors) == len(CALLS))
    assert all("connect() was never called" in error.message for error in game.errors)


def test_calls_in_a_closed_scope_still_land(nats, remote, pump):
    with remote.scope() as scope:
        operations, results = start_all(remote.jetstream)
        for operation in operations.values():
            scope.add(operation)
    pump(lambda: all(operation.done for operation in operations.values()))
    assert [name for name, operation in operations.items() if not operation.result] == ["pull"]
    assert not any(results.values())
    assert_all_landed(nats)


@pytest.mark.parametrize("how", ["drain", "close"])
def test_drain_and_close_let_started_calls_finish(nats, remote, how):
    # Closing allows a second, which a busy machine may need for a few calls.
    names = CALLS if how == "drain" else ["publish", "pull", "put", "create", "modify", "keys"]
    results = {name: [] for name in names}
    for name in names:
        CALLS[name](remote.jetstream, callback=results[name].append)
    remote.close() if how == "close" else remote.wait(remote.drain())
    assert outcomes(results) == {name: [None] for name in names}
    assert not remote.jetstream.is_available


@pytest.mark.parametrize("how", ["disconnect", "drain", "close"])
def test_leaving_while_offline_ends_every_call_and_none_is_sent_later(nats, remote, network, how):
    go_offline(remote, network)
    with nothing_reaches(nats):
        _, results = start_all(remote.jetstream, timeout=60)
        getattr(remote, how)()
        assert remote.run(lambda: all(results.values()), 5)
        network.resume()
        remote.connect(lambda _: None)
        remote.run(lambda: remote.jetstream.is_available, 5)
    for name, given in outcomes(results).items():
        assert given in ([ErrorCode.NOT_CONNECTED], [ErrorCode.CANCELLED]), name


@pytest.mark.parametrize("name", ["streams.delete", "streams.create", "publish with id", "update", "create"])
def test_a_call_that_left_before_a_disconnect_is_maybe_applied(remote, network, name):
    network.stall()
    sent = remote.stats.messages_out
    operation = CALLS[name](remote.jetstream)
    assert remote.run(lambda: remote.stats.messages_out > sent, 5)
    remote.disconnect()
    network.cut()
    assert failure(remote, operation, ErrorCode.NOT_CONNECTED).maybe_applied


@pytest.mark.parametrize("how", ["disconnect", "close"])
def test_a_call_after_leaving_fails_at_once(remote, how):
    getattr(remote, how)()
    for call in CALLS.values():
        failure(remote, call(remote.jetstream, timeout=60), ErrorCode.NOT_CONNECTED)
    for start in HANDLES.values():
        start(remote.jetstream, print).cancel()


def test_a_refused_login_ends_waiting_calls_at_once(make_game, start_server):
    server = start_server(config="authorization { token: right }")
    game = make_game(servers=[server.url], credentials={"token": "wrong"})
    for start in HANDLES.values():
        start(game.jetstream, print)
    _, results = start_all(game.jetstream, timeout=60)
    failure(game, game.connect(), ErrorCode.AUTHENTICATION_FAILED)
    assert game.run(lambda: all(results.values()), 5)
    assert outcomes(results) == each_once(ErrorCode.NOT_CONNECTED)


@pytest.mark.parametrize("options", [{"timeout": -1}, {"timeout": "soon"}, {"callback": 5}])
def test_a_bad_timeout_or_callback_raises_and_holds_nothing_up(nats, options):
    for call in CALLS.values():
        with pytest.raises(InvalidParameterError):
            call(nats.jetstream, **options)
    wait_all(nats, start_all(nats.jetstream)[0].values())


def test_a_handler_with_the_wrong_parameters_raises(js):
    for start in HANDLES.values():
        with pytest.raises(InvalidParameterError, match="must take"):
            start(js, lambda: None)
        with pytest.raises(InvalidParameterError, match="on_error"):
            start(js, print, on_error=5)


@pytest.mark.parametrize("how", ["cancel", "scope"])
def test_no_handler_runs_after_its_handle_has_ended(nats, remote, how):
    handles, received = start_handles(remote)
    write_to_all(nats)
    wait_for(lambda: remote.stats.queued == len(HANDLES))
    with remote.scope() as scope:
        for handle in handles.values():
            scope.add(handle) if how == "scope" else handle.cancel()
    assert nats.run(lambda: not readers_left(nats), 5)
    remote.run(after(0.05))
    assert {len(given) for given in received.values()} == {1}
    assert remote.errors == []


@pytest.mark.parametrize("how", ["disconnect", "drain", "close"])
def test_leaving_leaves_no_reader_on_the_server(nats, remote, how):
    start_handles(remote)
    assert len(readers_left(nats)) == 3
    getattr(remote, how)()
    remote.close()
    assert nats.run(lambda: not readers_left(nats), 2)
    assert remote.errors == []


def test_closing_at_any_moment_of_the_start_leaves_no_reader(nats, connect):
    for step in range(12):
        game = connect()
        bucket(game.jetstream).keys(lambda _: None).cancel() if step % 2 else bucket(game.jetstream).keys()
        for name in ("replay", "watch", "view"):
            HANDLES[name](game.jetstream, lambda _: None)
        game.run(after(step / 4000), 0.004)
        game.close()
        assert not readers_left(nats)


@pytest.mark.parametrize("how", ["disconnect", "drain", "cut", "restart"])
def test_handles_carry_on_with_the_next_connection(nats, nats_server, remote, network, pump, how):
    _, received = start_handles(remote)
    wait_all(remote, [received[name][0].ack_confirmed() for name in ("consume", "consume pushed")])
    if how == "restart":
        nats_server.restart()
        pump(lambda: nats.stats.reconnects and remote.stats.reconnects)
    elif how == "cut":
        go_offline(remote, network)
    else:
        getattr(remote, how)()
        pump(lambda: not remote.is_connected)
    if how != "restart":  # What the server sends into a dead connection returns only after ack_wait.
        pump(lambda: not raw_api(nats, "CONSUMER.INFO.S.PUSH").get("push_bound"))
    write_to_all(nats)
    network.resume()
    remote.connect()
    pump(lambda: all(given[-1].text in ("1", "second") for given in received.values()), 2)
    texts = {name: [each.text for each in given] for name, given in received.items()}
    if how == "restart":  # A server that stops just after an ack can fail to write it down.
        texts |= {name: list(dict.fromkeys(texts[name])) for name in ("consume", "consume pushed")}
    assert {tuple(given) for given in texts.values()} == {("0", "1"), ("first", "second")}
    assert remote.errors == []


def test_a_server_that_shuts_down_in_good_order_causes_no_false_error(nats, nats_server):
    changes, laps = [], dict.fromkeys(["get", "keys", "streams.info", "publish with id", "consumers.info"], 0)
    bucket(nats.jetstream).view(on_change=changes.append)

    async def repeat(name):
        while True:
            await CALLS[name](nats.jetstream, timeout=20)
            laps[name] += 1

    loops = [nats.spawn(repeat(name)) for name in laps]
    for _ in range(3):
        restarting = threading.Thread(target=nats_server.restart)
        restarting.start()
        nats.run(lambda: not restarting.is_alive())  # noqa: B023
        laps.update(dict.fromkeys(laps, 0))
        assert nats.run(lambda: all(laps.values()) or nats.errors, 20)
    for loop in loops:
        loop.cancel()
    assert (nats.errors, [entry.text for entry in changes]) == ([], ["first"])


def test_drain_delivers_what_handles_have_fetched(nats, remote):
    _, received = start_handles(remote)
    write_to_all(nats)
    wait_for(lambda: remote.stats.queued == len(HANDLES))
    remote.wait(remote.drain())
    assert {len(given) for given in received.values()} == {2}


def test_a_handler_can_close_the_subsystem(nats, remote):
    fill(nats, 50)

    def quit_after(message):
        message.ack()
        bucket(remote.jetstream).put("save", "done")
        remote.close()

    remote.jetstream.consumers.consume("S", "C", quit_after)
    # One item a tick: the rest of a tick still runs, and on loopback that is time enough for several pulls.
    wait_for(lambda: remote.tick(budget=0) and remote.is_closed)
    assert nats.wait(bucket(nats.jetstream).get("save")).text == "done"
    assert nats.run(lambda: consumer_info(nats).num_pending > 40, 5)


def test_calls_finish_while_the_game_does_not_tick(nats, remote):
    operations = [
        CALLS[name](remote.jetstream, timeout=1) for name in ("streams.create", "publish", "create", "keys")
    ]
    assert nats.run(after(1.05))
    assert stored_count(nats) == 2
    assert wait_all(remote, operations)[-1] == ["k", "new"]


def test_an_exception_in_a_handler_is_reported_and_delivery_goes_on(nats, remote):
    def explode(_):
        raise RuntimeError("on purpose")

    for name in ("replay", "watch", "view"):
        HANDLES[name](remote.jetstream, explode)
    assert remote.run(lambda: len(remote.errors) == 3, 5)
    write_to_all(nats)
    assert remote.run(lambda: len(remote.errors) == 6, 5)
    assert set(codes(remote.errors)) == {ErrorCode.HANDLER_FAILED}
