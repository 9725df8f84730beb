"""What beginners get wrong. Each mistake gets a message that names its cause, and none is silent."""

import asyncio

import pyglet.clock
import pytest

from natsgame import InvalidParameterError, NatsError, Settings, Subsystem
from natsgame.devtools.ports import ReservedPort
from tests.core.helpers import connected, failure, run_script, warnings
from tests.support.waiting import wait_for


@pytest.fixture
def nats(nats_server, monkeypatch):
    """A subsystem as a game has it, with no `pump` to raise what its handlers raise, and quick to remind."""
    monkeypatch.setattr("natsgame.reminders._PATIENCE", 0.2)
    with Subsystem(Settings(servers=nats_server.url)) as subsystem:
        yield subsystem


@pytest.fixture
def told(nats, caplog):
    """`told(words)` ticks until the log has them."""

    def told(words):
        assert nats.run(lambda: words in warnings(caplog), 15), warnings(caplog)

    return told


@pytest.fixture
def unused_url():
    port = ReservedPort()
    yield f"nats://127.0.0.1:{port.number}"
    port.release()


def test_never_ticking(nats, caplog):
    nats.connect()
    wait_for(lambda: "has not been ticked" in warnings(caplog))
    assert "attach()" in warnings(caplog)


def test_never_ticking_after_a_wait(nats, caplog):
    kept = nats.promise()
    kept.succeed(None)
    nats.wait(kept)  # It takes a single tick. Two with a pause between them would pass for a loop.
    nats.connect()
    nats.subscribe("chat", print)
    nats.publish("chat")
    wait_for(lambda: "the ticks have stopped" in warnings(caplog))


def test_a_game_that_has_a_loop_may_pause_it(nats, caplog):
    connected(nats)
    for _ in range(3):
        nats.run(timeout=0.21)  # Nothing waits for a tick here, so a late one earns no reminder.
    nats.subscribe("chat", lambda _: None)
    nats.publish_every(0.1, "chat")
    wait_for(lambda: nats.stats.queued > 6)
    assert "ticks have stopped" not in warnings(caplog)


def test_a_script_that_subscribes_and_ends(nats_server, tmp_path):
    source = """
        import sys, natsgame
        nats = natsgame.Subsystem(natsgame.Settings(servers=sys.argv[1]))
        nats.connect()
        nats.subscribe("chat", print)
    """
    assert "run() in a program without a window" in run_script(tmp_path, source, nats_server.url).stderr


@pytest.mark.parametrize("call", ["publish", "subscribe"])
def test_never_connecting(nats, told, call):
    getattr(nats, call)("chat")
    told("connect() has not been called")


def test_never_connecting_before_a_request(nats, told):
    nats.request("scores", timeout=0.01)
    told("connect() was never called")


def test_no_server(nats, told, unused_url):
    nats.connect(servers=unused_url)
    told(f"{unused_url}: nothing is listening there. Start a server with `natsgame server`")


def test_a_settings_file_in_the_wrong_folder(tmp_path, monkeypatch, unused_url):
    (tmp_path / "config").mkdir()
    (tmp_path / "config" / "settings.toml").write_text('[nats]\nname = "pong"\n')
    monkeypatch.chdir(tmp_path)
    # A developer may well have a server on the real default port, so a port of our own stands in for it.
    monkeypatch.setattr("natsgame.core.connection.Settings", lambda: Settings(servers=unused_url))
    with Subsystem(Settings.load().replace(servers=unused_url, auto_reconnect=False)) as nats:
        message = failure(nats, nats.connect()).message
    assert "no settings.toml was read" in message
    assert "beside the main script" in message


def test_a_misspelt_event_name(nats):
    def on_connect():
        pass

    for attach in [
        lambda: nats.event(on_connect),
        lambda: nats.push_handlers(on_connect),
        lambda: nats.push_handlers(on_conected=print),
        lambda: setattr(nats, "on_connect", on_connect),
    ]:
        with pytest.raises(InvalidParameterError, match="Did you mean on_connected"):
            attach()


def test_a_misspelt_event_method(nats, caplog):
    class Scene:
        def on_mesage(self, message):
            pass

        def on_draw(self):
            pass

    class Game(Subsystem):
        def on_disconnect(self, reason):
            pass

    nats.push_handlers(Scene())
    assert "Game.on_disconnect is never called. Did you mean on_disconnected?" in warnings(caplog)
    assert "Scene.on_mesage is never called. Did you mean on_message?" in warnings(caplog)
    assert "on_draw" not in warnings(caplog)


def test_a_handler_with_the_wrong_arguments(nats, told):
    class Scene:
        def forgot_self(message):
            pass

    for handler in [lambda subject, data: None, lambda message, *, player: None, Scene().forgot_self]:
        with pytest.raises(InvalidParameterError, match=r"must take \(message\)"):
            nats.subscribe("chat", handler)
    with pytest.raises(InvalidParameterError, match=r"must take \(reason\)"):
        nats.push_handlers(on_disconnected=lambda: None)
    with pytest.raises(InvalidParameterError, match=r"must take \(\)"):
        nats.call_every(1, lambda dt: None)
    nats.connect(lambda: None)
    told("takes 0 positional arguments but 1 was given")


def test_a_handler_that_yields(nats):
    def on_chat(message):
        yield nats.sleep(1)

    with pytest.raises(InvalidParameterError, match="yield"):
        nats.subscribe("chat", on_chat)


def test_calling_the_handler_instead_of_passing_it(nats, told):
    for attach in [
        lambda: nats.subscribe("chat", "what it returned"),
        lambda: nats.connect("what it returned"),
        lambda: nats.push_handlers(on_connected=None),
        lambda: setattr(nats, "on_connected", None),
    ]:
        with pytest.raises(InvalidParameterError, match="without calling it"):
            attach()
    nats.subscribe("chat", print(end=""))
    connected(nats).publish("chat")
    told("give subscribe() a handler")


def test_passing_a_coroutine_function_instead_of_calling_it(nats):
    async def play():
        pass

    with pytest.raises(InvalidParameterError, match=r"spawn\(play\(\)\)"):
        nats.spawn(play)


def test_waiting_inside_a_handler(nats, told):
    nats.connect(lambda _: nats.wait(nats.request("scores")))
    told("wait() was called from inside a tick")


@pytest.mark.parametrize("seconds", [0, 1])
def test_asyncio_sleep_in_a_coroutine(nats, told, seconds):
    async def play():
        await asyncio.sleep(seconds)

    nats.spawn(play())
    told("use nats.sleep()")


def test_a_forgotten_await(nats, told):
    async def play():
        print(nats.request("scores").text)

    nats.spawn(play())
    told("not yet its value: `await` it")


def test_taking_a_result_for_its_value(nats, told):
    nats.connect(lambda server: print(server.version))
    told("what the operation gave is its `value`")


def test_a_request_that_nobody_serves(nats, told):
    connected(nats).request("scores")
    told("nothing subscribes to that subject")


def test_reading_a_dict_as_text_or_json(nats):
    nats.subscribe("state", lambda message: message.respond({"x": 1}))
    reply = connected(nats).wait(nats.request("state"))
    for read in [reply.json, lambda: reply.text]:
        with pytest.raises(NatsError, match=r"\.unpack\(\)"):
            read()


def test_a_players_name_in_a_subject(nats):
    with pytest.raises(InvalidParameterError, match="escape_token"):
        nats.publish("chat.Mary Ann")


def test_using_a_subsystem_after_its_with_block(nats, caplog):
    with nats:
        pass
    nats.publish("chat")
    assert "the subsystem is closed" in warnings(caplog)


def test_attaching_to_a_clock_that_never_runs(nats, caplog):
    nats.attach(pyglet.clock.Clock())
    nats.connect()
    wait_for(lambda: "its clock is not running" in warnings(caplog))
    assert "has not been ticked" not in warnings(caplog)


def test_saving_after_close(nats, caplog):
    nats.close()
    nats.jetstream.kv.bucket("SAVES").put("ada", "level 3")
    nats.jetstream.kv.bucket("SAVES").delete("bob")
    nats.request("save.ada", "level 3")
    assert warnings(caplog).count("the subsystem is closed") == 3


def test_attaching_to_a_window_or_connecting_to_a_bare_address(nats):
    with pytest.raises(InvalidParameterError, match="pyglet Clock"):
        nats.attach(object())
    with pytest.raises(InvalidParameterError, match="servers="):
        nats.connect("nats://127.0.0.1:1")
    nats.close()


def test_attaching_and_then_ending_without_running_the_app(nats, caplog):
    nats.attach(pyglet.clock.Clock())
    nats.connect()
    nats.subscribe("chat", print)
    nats.close()
    assert "its clock is not running" in warnings(caplog)
    assert "Call attach()" not in warnings(caplog)
