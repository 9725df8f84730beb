"""Coroutines, and the scopes that end them."""

import threading

import pytest

from natsgame import BucketConfig, ErrorCode, NatsError
from tests.core.helpers import Events, arrive, connected, failure, listen, texts, warnings


async def guarded(operation, steps):
    try:
        steps.append("started")
        await operation
        steps.append("went on")
    except Exception:
        steps.append("caught")
    finally:
        steps.append("finally")


def test_dependent_steps_are_plain_lines(make_subsystem):
    nats = make_subsystem()

    async def double(message):
        await nats.sleep(0)
        message.respond(message.data * 2)

    async def ask(text):
        return (await nats.request("double", text)).text

    async def play():
        await nats.connect()
        return await nats.spawn(ask(await ask("a")))

    nats.subscribe("double", double)
    assert nats.wait(nats.spawn(play())) == "aaaa"


def test_a_coroutine_has_no_default_timeout(make_subsystem):
    nats, steps = make_subsystem(request_timeout=0.001), []
    nats.wait(guarded(nats.sleep(0.03), steps))
    assert steps == ["started", "went on", "finally"]


def test_a_nats_error_is_the_result_and_any_other_exception_is_wrapped(make_subsystem):
    nats, own = make_subsystem(), NatsError(ErrorCode.CONFLICT, "Taken.")

    async def throw(error):
        raise error

    assert failure(nats, throw(own)) is own
    error = failure(nats, throw(KeyError("hp")))
    assert (error.code, type(error.__cause__)) == (ErrorCode.HANDLER_FAILED, KeyError)


@pytest.mark.parametrize("code", [ErrorCode.CANCELLED, ErrorCode.TIMEOUT])
def test_ending_a_coroutine_runs_finally_in_a_tick_and_cancels_what_it_awaits(make_subsystem, pump, code):
    nats, steps, results = make_subsystem(), [], []
    awaited = nats.sleep(60)
    with nats._runtime.lock:  # So that it cannot time out before its first step.
        task = nats.spawn(guarded(awaited, steps), results.append, timeout=60 if code == "cancelled" else 0.3)
        nats.tick()
    if code is ErrorCode.CANCELLED:
        task.cancel()
        assert steps == ["started"]
    pump(lambda: "finally" in steps)
    assert steps == ["started", "finally"]
    assert (task.result.error.code, awaited.result.error.code) == (code, ErrorCode.CANCELLED)
    assert len(results) == (code is ErrorCode.TIMEOUT)


def test_a_coroutine_cancelled_before_its_first_tick_never_runs(make_subsystem, recwarn):
    nats, steps = make_subsystem(), []
    nats.spawn(guarded(nats.sleep(0), steps)).cancel()
    nats.wait(nats.sleep(0.01))
    assert (steps, list(recwarn)) == ([], [])


def test_a_finally_block_may_await_and_its_failure_is_reported(make_subsystem, pump):
    nats = connected(make_subsystem())
    events = Events(nats)

    async def play():
        try:
            await nats.sleep(60)
        finally:
            await nats.flush()
            await nats.request("leave")

    task = nats.spawn(play())
    nats.tick()
    task.cancel()
    pump(lambda: events.errors)
    assert events.codes == [ErrorCode.NO_RESPONDERS]


def test_two_coroutines_share_an_operation_and_one_may_leave(make_subsystem, pump):
    nats, first, second = make_subsystem(), [], []
    shared = nats.promise()
    leaver, stayer = nats.spawn(guarded(shared, first)), nats.spawn(guarded(shared, second))
    pump(lambda: first and second)
    leaver.cancel()
    shared.succeed(None)
    nats.wait(stayer)
    assert (first, second) == (["started", "finally"], ["started", "went on", "finally"])


def test_a_coroutine_may_await_a_subsystem_that_another_thread_ticks(make_subsystem):
    nats, other, threads, done = make_subsystem(), make_subsystem(), set(), threading.Event()

    class JustTooLate:
        """The other thread delivers the operation after `await` has looked, and before it suspends."""

        def __await__(self):
            operation = other.promise()
            for step in operation.__await__():
                delivered = threading.Event()
                operation.succeed(None)
                other.sleep(0, lambda _, delivered=delivered: delivered.set())
                delivered.wait(15)
                yield step

    async def play():
        for awaited in [other.sleep(0.02), JustTooLate()]:
            await awaited
            threads.add(threading.current_thread())

    thread = threading.Thread(target=other.run, args=[done.is_set])
    thread.start()
    try:
        nats.wait(nats.spawn(play(), timeout=5))
    finally:
        done.set()
        thread.join()
    assert threads == {threading.current_thread()}


def test_a_scope_ends_all_that_is_in_it(make_subsystem, caplog):
    nats, ran, steps = connected(make_subsystem()), [], []
    with nats.scope() as scope:
        subscription = nats.subscribe("a", ran.append)
        assert scope.add(subscription) is subscription
        scope.add(nats.spawn(guarded(nats.promise(), steps)))
        nats.tick()
        scope.add(nats.scope()).add(nats.call_every(0.001, lambda: ran.append("timer")))
        waits = [scope.add(nats.sleep(60, ran.append)), scope.add(nats.promise(ran.append))]
        for _ in range(200):
            scope.add(nats.flush(ran.append))
        arrive(nats, [("a", b"")])
    scope.add(nats.flush(ran.append))
    nats.wait(nats.sleep(0.02))
    assert all(each.done for each in waits)
    nats.close()
    assert (ran, steps, warnings(caplog)) == ([], ["started", "finally"], "")


def test_a_save_in_a_closed_scope_still_lands(make_subsystem, pump):
    nats, ran = make_subsystem(buckets=[BucketConfig(name="SAVES")]), []
    received, saves = listen(nats, "save"), nats.jetstream.kv.bucket("SAVES")

    async def save():
        ran.append(await saves.put("awaited", "3"))

    with nats.scope() as scope:
        scope.add(nats.request("save", "0", ran.append, timeout=1))
        scope.add(saves.put("put", "1", ran.append))
        scope.add(saves.modify("modified", lambda _: "2", ran.append))
        scope.add(nats.spawn(save()))
        nats.tick(budget=5)
    connected(nats)
    assert texts(nats.wait(saves.get(key)) for key in ["put", "modified", "awaited"]) == ["1", "2", "3"]
    assert (texts(received), ran) == (["0"], [])
    received[0].respond()


def test_a_failure_in_a_closed_scope_goes_to_on_error(make_subsystem, pump):
    nats = connected(make_subsystem())
    events = Events(nats)
    with nats.scope() as scope:
        scope.add(nats.request("nobody", pytest.fail))
    assert pump(lambda: events.codes) == [ErrorCode.NO_RESPONDERS]
