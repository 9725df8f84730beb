"""The lobby's operations keep the rules of every other operation."""

import pytest

from natsgame import ErrorCode, InvalidParameterError
from natsgame.lobby import LobbyClient, LobbyService
from tests.lobby.world import names, record


@pytest.fixture
def world(make_world):
    return make_world(player_subjects=["save.{player}"])


@pytest.fixture
def saves(world):
    saved, backend = [], world.backend()

    def save(message):
        saved.append(message.data)
        message.respond()

    backend.subscribe("save.*", save)
    world.wait(backend.flush())
    return saved


def test_a_closed_scope_takes_only_the_callbacks(world, saves):
    ada, bob, called = world.player("Ada"), world.player("Bob"), []
    hosts, guests = world.room_of(ada, bob)
    with bob.nats.scope() as scope:
        leaving = scope.add(guests.leave(called.append))
        saving = scope.add(bob.request("save.{player}", b"level 3", called.append))
    world.wait_all([leaving, saving])
    world.until(lambda: names(hosts) == ["Ada"])
    assert (saves, called) == ([b"level 3"], [])


def test_a_closed_scope_takes_only_the_callbacks_of_the_service(world):
    nats, called = world.insider(), []
    service = LobbyService(nats)
    for operation, *arguments in [
        (service.start,),
        (service.ban, "a" * 20),
        (service.unban, "b" * 20),
        (service.players,),
        (service.bans,),
    ]:
        with nats.scope() as scope:
            started = scope.add(operation(*arguments, called.append))
        last = world.wait(started)
    assert (service.is_serving, last, called) == (True, ["a" * 20], [])
    service.stop()


def test_a_timeout_counts_from_the_first_tick(world):
    ada, loader = world.client("Ada"), world.subsystem()
    connecting = ada.connect(timeout=2)
    loader.wait(loader.sleep(2.1))
    assert world.wait(connecting) == ada.player


def test_a_request_is_not_sent_once_cancelled_and_carries_its_data_as_it_was(world, saves):
    ada, data = world.player("Ada"), bytearray(b"kept")
    ada.request("save.{player}", b"cancelled").cancel()
    saving = ada.request("save.{player}", data)
    data.clear()
    world.wait(saving)
    assert saves == [b"kept"]


def test_a_request_that_fails_at_once_goes_only_to_its_callback(world):
    ada, results = world.player("Ada"), []
    errors = record(ada.nats, "on_error")
    ada.request("save.{player}", bytes(ada.nats.server_info.max_payload + 1), results.append)
    world.until(lambda: results)
    assert (results[0].error.code, errors) == (ErrorCode.LIMIT_EXCEEDED, [])


@pytest.mark.parametrize("mistake", [{"subject": "save {player}"}, {"data": 5}, {"timeout": -1}])
def test_a_mistake_in_a_request_raises_at_once(make_subsystem, mistake):
    ada = LobbyClient(make_subsystem(), name="Ada")
    with pytest.raises(InvalidParameterError):
        ada.request(**{"subject": "save.{player}"} | mistake)


@pytest.mark.parametrize("service_is_down", [False, True])
def test_a_request_made_on_quitting_lands(world, saves, service_is_down):
    ada = world.player("Ada")
    (room,) = world.room_of(ada)
    if service_is_down:
        world.services[0].close()
    room.leave(lambda _: None)
    ada.request("save.{player}", b"last", lambda _: None)
    ada.nats.close()
    assert world.until(lambda: saves) == [b"last"]


def test_a_closed_client_leaves_nothing_for_the_subsystem_to_wait_for(world, caplog):
    ada = world.player("Ada")
    with world.services[0].frozen:
        world.until(lambda: ada._session._chores and not ada._session._chores.done)
        ada.close()
        ada.nats.close()
    assert "cut short" not in caplog.text


def test_a_client_made_straight_after_leave_and_close_is_the_same_guest_without_a_seat(world):
    ada = world.player("Ada")
    (room,) = world.room_of(ada)
    for number in range(10):
        room.say(f"Goodbye {number}")
    leaving = room.leave()
    ada.close()
    again = LobbyClient(ada.nats, name="Ada", profile="Ada")
    assert again.player == ada.player
    world.wait(again.connect())
    assert (leaving.done, again.room) == (True, None)
    assert world.wait(again.create_room("Next")).is_host


@pytest.mark.parametrize("last_gave_up", [False, True])
def test_a_client_that_is_closed_during_a_long_connect_falls_silent(make_world, last_gave_up):
    world = make_world(services=0)
    ada = world.client("Ada", settings=world.settings.replace(request_timeout=0.1))
    connecting = ada.connect(timeout=30)
    if last_gave_up:
        assert not world.result(ada.quick_match())
    ada.close()
    world.wait(ada.nats.sleep(0.2))  # Longer than an operation may take by default.
    world.service()
    world.wait(connecting)
    assert "Not in the lobby" in world.result(ada.say("Still here?", timeout=15)).error.message


def test_an_event_handler_may_return_a_coroutine(world):
    hosts, guests = world.room_of(world.player("Ada"), world.player("Bob"))

    async def lock_if_alone(room):
        if len(room.players) == 1 and not room.locked:
            await room.lock()

    hosts.push_handlers(on_changed=lambda: lock_if_alone(hosts))
    guests.leave()
    assert world.until(lambda: hosts.locked)
