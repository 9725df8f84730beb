"""What becomes of `async` game code that has begun, when its handle is cancelled or its scope closes."""

import pytest

from natsgame import ErrorCode
from tests.jetstream.every_call import HANDLES, bucket, furnish
from tests.jetstream.helpers import add_consumer, codes


def subscribe(nats, handler):
    subscription = nats.subscribe("a", handler)
    nats.publish("a")
    return subscription


def of_jetstream(start):
    return lambda nats, handler: start(nats.jetstream, handler)


STARTS = {
    "subscribe": subscribe,
    "call_every": lambda nats, handler: nats.call_every(0.01, handler),
    "on_caught_up": lambda nats, handler: bucket(nats.jetstream).watch("none", print, on_caught_up=handler),
    "on_error": lambda nats, handler: nats.jetstream.consumers.replay("NONE", print, on_error=handler),
    **{name: of_jetstream(start) for name, start in HANDLES.items()},
}
IN_A_SCOPE = {**STARTS, "callback": lambda nats, handler: nats.flush(handler)}


@pytest.fixture
def nats(make_subsystem):
    nats = make_subsystem()
    nats.connect()
    furnish(nats)
    return nats


class Handler:
    """Its first call waits for `go_on`, calls `midway`, and waits once more."""

    def __init__(self, nats):
        self.nats = nats
        self.steps = []
        self.go_on = nats.promise(lambda _: None)
        self.midway = lambda: None

    async def handle(self, *_):
        if self.steps:
            return
        self.steps.append("begun")
        try:
            await self.go_on
            self.midway()
            await self.nats.flush()
            self.steps.append("finished")
        finally:
            self.steps.append("finally")

    def outcome(self):
        self.go_on.succeed(None)
        assert self.nats.run(lambda: "finally" in self.steps, 5)
        return self.steps[1:]


def begin(nats, start):
    handler, scene = Handler(nats), nats.scope()
    handle = scene.add(start(nats, handler.handle))
    assert nats.run(lambda: handler.steps, 5)
    return handler, handle, scene


@pytest.mark.parametrize("kind", STARTS)
def test_cancel_stops_a_handler_where_it_awaits(nats, kind):
    handler, handle, _ = begin(nats, STARTS[kind])
    handle.cancel()
    assert handler.outcome() == ["finally"]


@pytest.mark.parametrize("kind", IN_A_SCOPE)
def test_a_closing_scope_stops_a_handler_where_it_awaits(nats, kind):
    handler, _, scene = begin(nats, IN_A_SCOPE[kind])
    scene.close()
    assert handler.outcome() == ["finally"]


@pytest.mark.parametrize("kind", IN_A_SCOPE)
def test_a_handler_that_closes_its_own_scope_goes_on(nats, kind):
    handler, _, scene = begin(nats, IN_A_SCOPE[kind])
    handler.midway = scene.close
    assert handler.outcome() == ["finished", "finally"]


@pytest.mark.parametrize("kind", ["subscribe", "consume", "replay", "watch"])
def test_cancel_can_let_a_handler_finish(nats, kind):
    handler, handle, _ = begin(nats, STARTS[kind])
    handle.cancel(let_finish=True)
    assert handler.outcome() == ["finished", "finally"]


def test_the_save_that_a_stopped_handler_awaits_still_lands(nats, pump):
    saves, begun = bucket(nats.jetstream), []
    go_on = nats.promise()

    async def level_up(entry):
        begun.append(entry)
        await go_on
        return "saved"

    async def handler(message):
        await saves.modify("k", level_up)

    subscription = subscribe(nats, handler)
    pump(lambda: begun)
    subscription.cancel()
    go_on.succeed(None)
    assert nats.wait(saves.get("k")).text == "saved"


@pytest.mark.parametrize("then", ["tick", "disconnect", "drain", "close"])
def test_the_message_of_a_stopped_handler_goes_back_at_once(nats, make_subsystem, then):
    _, handle, _ = begin(nats, STARTS["consume"])
    handle.cancel()
    getattr(nats, then)()
    other = make_subsystem()
    other.connect()
    (message,) = other.wait(other.jetstream.consumers.pull("S", "C"))
    assert (message.text, message.num_delivered) == ("0", 2)


def test_the_message_of_a_stopped_handler_is_counted_if_it_cannot_go_back(nats):
    errors = []
    nats.push_handlers(on_error=errors.append)
    add_consumer(nats, "ONCE", max_deliver=1)
    _, handle, _ = begin(nats, lambda nats, handler: nats.jetstream.consumers.consume("S", "ONCE", handler))
    handle.cancel()
    assert nats.run(lambda: errors, 5)
    assert (codes(errors), errors[0].details) == ([ErrorCode.CANCELLED], {"dropped": 1})
