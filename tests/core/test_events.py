"""Events work as pyglet's do, with checked names and `async` handlers."""

import gc

import pytest

from natsgame import ErrorCode, EventSource, InvalidParameterError, NatsError, Settings, Subsystem
from tests.core.helpers import Events


class Door(EventSource):
    def on_knock(self, who):
        """Someone is there."""


def test_every_way_to_attach_a_handler(make_subsystem, pump):
    door, heard = Door(make_subsystem()), []

    class Listener:
        def on_knock(self, who):
            heard.append("object")

    @door.event
    async def on_knock(who):
        heard.append("decorator")

    listener = Listener()
    door.push_handlers(listener)
    door.push_handlers(on_knock=lambda who: heard.append(who))
    door.on_knock = lambda _: heard.append("attribute")
    door.dispatch_event("on_knock", "keyword")
    assert heard == ["keyword", "object", "decorator", "attribute"]

    heard.clear()
    door.pop_handlers()
    del listener
    gc.collect()
    door.remove_handler("on_knock", on_knock)
    door.dispatch_event("on_knock", "keyword")
    assert heard == ["attribute"]


def test_a_handler_that_returns_true_hides_the_event(make_subsystem):
    door = Door(make_subsystem())
    door.push_handlers(on_knock=pytest.fail)
    door.push_handlers(on_knock=lambda _: True)
    assert door.dispatch_event("on_knock", "me") is True


def test_a_refused_push_leaves_the_stack_as_it_was(make_subsystem):
    door, heard = Door(make_subsystem()), []
    door.push_handlers(on_knock=heard.append)
    with pytest.raises(InvalidParameterError):
        door.push_handlers(on_knok=heard.append)
    door.pop_handlers()
    door.dispatch_event("on_knock", "me")
    assert heard == []


def test_dispatching_an_unknown_event_raises(make_subsystem):
    with pytest.raises(InvalidParameterError, match="on_knock"):
        Door(make_subsystem()).dispatch_event("on_knok", "me")


def test_a_subclass_may_handle_events_itself(nats_server):
    class Game(Subsystem):
        def on_connected(self):
            self.close()

    game = Game(Settings(servers=nats_server.url))
    game.connect()
    game.run(timeout=15)
    assert game.is_closed


@pytest.mark.parametrize("is_async", [False, True])
def test_an_on_error_handler_that_raises_is_logged_and_not_told_so(caplog, is_async):
    async def later(_):
        await nats.sleep(0)
        raise KeyError

    with Subsystem(Settings()) as nats:
        events = Events(nats)
        nats.push_handlers(on_error=later if is_async else lambda _: 1 / 0)
        nats.report(NatsError(ErrorCode.UNKNOWN, "Once."))
        nats.wait(nats.sleep(0.03))
    assert events.codes == [ErrorCode.UNKNOWN]
    assert sum(bool(record.exc_info) for record in caplog.records) == 1
