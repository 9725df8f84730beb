"""Operations end exactly once, and no failure goes unheard."""

import random
from collections import Counter

import pytest

from natsgame import ErrorCode, NatsError
from tests.core.helpers import Events, connected, failure, listen, warnings
from tests.support.waiting import wait_for


def test_a_success(make_subsystem, pump):
    nats, results = connected(make_subsystem()), []
    nats.subscribe("ask", lambda message: message.respond(message.headers["Q"], headers={"A": "1"}))
    operation = nats.request("ask", b"", results.append, headers={"Q": "why"})
    assert (operation.done, operation.result) == (False, None)
    (result,) = pump(lambda: results)
    assert (operation.done, operation.result) == (True, result)
    assert (bool(result), result.is_success, result.error) == (True, True, None)
    assert (result.value.text, result.value.headers) == ("why", {"A": "1"})
    operation.cancel()
    assert operation.result is result


def test_a_failure(make_subsystem, pump):
    nats, results = connected(make_subsystem()), []
    nats.request("nobody", results.append, timeout=60)
    (result,) = pump(lambda: results)
    assert (bool(result), result.is_success) == (False, False)
    with pytest.raises(NatsError, match="nobody") as raised:
        _ = result.value
    error = raised.value
    assert error is result.error
    assert (error.code, error.maybe_applied, error.server_code) == (ErrorCode.NO_RESPONDERS, False, None)
    assert error.details["subject"] == "nobody"


def test_a_timeout_tells_whether_the_request_left(make_subsystem):
    nats = make_subsystem(request_timeout=0.05)
    for operation in [nats.request("mute", lambda _: None), nats.flush(lambda _: None)]:
        error = failure(nats, operation)
        assert (error.code, error.maybe_applied) == (ErrorCode.NOT_CONNECTED, False)
    nats.subscribe("mute", lambda _: None)
    error = failure(nats, connected(nats).request("mute"))
    assert (error.code, error.maybe_applied) == (ErrorCode.TIMEOUT, True)


def test_only_a_failure_that_nobody_takes_goes_to_on_error_and_the_log(make_subsystem, pump, caplog):
    nats = connected(make_subsystem())
    events = Events(nats)

    async def catch():
        with pytest.raises(NatsError):
            await nats.request("awaited")

    nats.request("called.back", lambda _: None)
    nats.request("cancelled").cancel()
    failure(nats, nats.request("waited"))
    nats.wait(catch())
    nats.request("forgotten")
    pump(lambda: events.errors)
    assert [error.details["subject"] for error in events.errors] == ["forgotten"]
    assert "forgotten" in warnings(caplog)


def test_cancel_after_the_reply_has_arrived_still_skips_the_callback(make_subsystem):
    nats, results = connected(make_subsystem()), []
    before = nats.stats.messages_in
    operation = nats.request("nobody", results.append)
    wait_for(lambda: nats.stats.messages_in > before)
    operation.cancel()
    nats.tick(budget=5)
    assert (operation.done, operation.result.error.code, results) == (True, ErrorCode.CANCELLED, [])


def test_only_the_first_reply_counts_and_a_late_one_is_ignored(make_subsystem):
    nats, results = connected(make_subsystem()), []
    events, late = Events(nats), listen(nats, "late")
    nats.subscribe("twice", lambda message: [message.respond("1"), message.respond("2")])
    nats.wait(nats.request("twice", results.append))
    failure(nats, nats.request("late", results.append, timeout=0.02))
    nats.wait(nats.flush())
    late[0].respond()
    nats.wait(nats.flush())
    assert [bool(result) for result in results] == [True, False]
    assert (results[0].value.text, events.errors) == ("1", [])


def test_each_operation_ends_once_through_timeouts_cancels_and_lost_connections(
    make_subsystem, nats_server, pump
):
    nats, chance = connected(make_subsystem()), random.Random(1)
    nats.subscribe("echo", lambda message: message.respond(message.data))
    listen(nats, "mute")
    operations, endings, cancelled = [], Counter(), set()
    for number in range(3000):
        subject, timeout = chance.choice(["echo", "mute", "nobody"]), chance.choice([0, 0.002, 0.02, 0.3])
        operations.append(
            nats.request(subject, str(number), lambda _, n=number: endings.update([n]), timeout=timeout)
        )
        if (
            chance.random() < 0.2
            and not operations[victim := chance.randint(max(number - 9, 0), number)].done
        ):
            operations[victim].cancel()
            cancelled.add(victim)
        if number % 50 == 0:
            nats.tick()
        if number == 1000:
            nats_server.kill()
            nats_server.start()
    pump(lambda: all(operation.done for operation in operations))
    nats.close()
    assert endings == Counter(set(range(3000)) - cancelled)
    assert all(int(each.result.value.text) == n for n, each in enumerate(operations) if each.result)


def test_errors_that_await_a_tick_are_bounded_and_counted(make_subsystem):
    nats = make_subsystem()
    events = Events(nats)
    for _ in range(1500):
        nats.report(NatsError(ErrorCode.UNKNOWN, "Again."))
    nats.tick(budget=30)
    assert Counter(events.codes) == {ErrorCode.UNKNOWN: 1000, ErrorCode.LIMIT_EXCEEDED: 1}
    assert [error.details["dropped"] for error in events.errors if error.details] == [500]
