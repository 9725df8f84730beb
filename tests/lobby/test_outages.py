"""Services, servers and players that are killed, frozen and restarted."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest

from natsgame import BucketConfig, ErrorCode, NatsError
from natsgame.devtools import BadNetwork
from natsgame.lobby import (
    RESULTS_SUBJECT,
    LeaveReason,
    LobbyError,
    LobbyService,
    Phase,
    Refusal,
    protocol,
    subjects,
)
from natsgame.lobby.service import storage
from natsgame.lobby.service.chat import Chat
from natsgame.lobby.service.rooms import Rooms
from tests.lobby.world import Conversation, lines_of, names, record
from tests.support.waiting import wait_for

HOST_A_ROOM = """
from natsgame import get_subsystem
from natsgame.lobby import LobbyClient
nats = get_subsystem()
lobby = LobbyClient(nats, name="Ada", profile="Ada")
nats.wait(lobby.connect())
room = nats.wait(lobby.create_room("Arena"))
nats.wait(room.set_ready(True))
nats.wait(room.say("back soon"))
print(room.code, flush=True)
nats.run()
"""


def test_killing_a_service_in_the_middle_of_chat_loses_and_repeats_nothing(make_world):
    world = make_world(services=0)
    doomed = world.service_process()
    world.service()
    talk = Conversation(world, world.room_of(*world.players(4)))
    talk.go_on()
    doomed.kill()
    talk.end_and_check()


def test_killing_the_server_in_the_middle_of_chat_loses_nothing_and_costs_no_seat(make_world):
    world = make_world(away_after=1, seat_kept=2)
    talk = Conversation(world, world.room_of(*world.players(3)))
    talk.go_on()
    world.server.kill()
    back_at = time.monotonic() + 2.2  # Longer than a seat is kept.
    world.until(lambda: time.monotonic() > back_at)
    world.server.start()
    talk.end_and_check()


@pytest.mark.parametrize("first", ["server", pytest.param("service", marks=pytest.mark.slow)])
def test_a_public_server_and_its_service_restart_in_either_order(make_world, first):
    world = make_world(services=0, public=True)
    service = world.service_process()
    clients = world.players(3)
    talk = Conversation(world, world.room_of(*clients))
    talk.go_on()
    service.kill()
    world.server.kill()
    if first == "server":
        errors = record(clients[0].nats, "on_error")
        world.server.start()
        world.until(lambda: any(error.code is ErrorCode.AUTHENTICATION_FAILED for _, error in errors))
        assert any("may be down" in error.message for _, error in errors)
        assert not any("credentials" in error.message for _, error in errors)
        world.command("lobby")
    else:
        service = world.command("lobby")
        world.until(lambda: "Waiting for the server" in service.output())
        world.server.start()
    talk.end_and_check()


async def wander(client, chance, steps, is_over):
    """Keep changing rooms and playing, and check that each step has applied by the time it ends."""
    while not is_over():
        room = await client.quick_match(properties={"mode": chance.randrange(2)})
        assert client.room is room
        await room.set_player_properties({"step": len(steps)})
        await room.set_ready(True)
        with suppress(LobbyError):
            await room.start()
        with suppress(LobbyError):
            await room.finish()
        if chance.random() < 0.3:
            await room.leave()
            assert client.room is None
        steps.append(client)
        await client.nats.sleep(0.02)


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="It freezes a process with a signal.")
def test_chat_and_rooms_survive_a_long_run_of_kills_and_freezes(make_world):
    world = make_world(services=0, requests_per_second=10_000)
    world.settings = world.settings.replace(request_timeout=40)
    services = [world.service_process(), world.service_process()]
    talk = Conversation(world, world.room_of(*world.players(3), private=True))
    wanderers, steps, over = world.players(6), [], []
    wandering = [
        each.nats.spawn(wander(each, random.Random(n), steps, lambda: over))
        for n, each in enumerate(wanderers)
    ]
    for turn in range(12):
        goal = len(steps) + 6
        world.until(lambda goal=goal: len(steps) >= goal or any(each.done for each in wandering), 60)
        talk.go_on()
        if turn % 3 == 0:
            world.server.kill()
            world.server.start()
        elif turn % 3 == 1:
            services[0].process.send_signal(signal.SIGSTOP)
            thaw_at = time.monotonic() + 2.5  # Long enough for its commands to be retried, and overtaken.
            world.until(lambda thaw_at=thaw_at: time.monotonic() > thaw_at)
            services[0].process.send_signal(signal.SIGCONT)
        else:
            services.pop(0).kill()
            services.append(world.command("lobby"))
    over.append(True)
    world.wait_all(wandering)
    talk.end_and_check()

    operator = LobbyService(world.insider())

    def all_agree():
        stored = world.wait(operator.players()).items()
        seats = [
            (player.id, room, players) for room, players in stored for player in players if player in known
        ]
        return sorted(seats) == sorted(
            (each.player.id, each.room.id, each.room.players) for each in wanderers if each.room
        )

    known = {each.player for each in wanderers}
    world.until(all_agree)


def test_what_a_service_stored_but_never_announced_is_caught_up_on(make_world, monkeypatch):
    world = make_world()
    hosts, guests = world.room_of(*world.players(2))
    heard = lines_of(guests)
    with monkeypatch.context() as dying:
        dying.setattr(Rooms, "_announce", lambda *_: None)
        dying.setattr(Chat, "_send", lambda *_: None)
        world.wait_all([hosts.lock(), hosts.say("last words")])
        world.services[0].close()
    world.service()
    world.until(lambda: guests.locked and heard == ["last words"], 10)


def kill_a_host(world):
    """Returns the room of a guest, and the seconds until it showed the host as away."""
    with subprocess.Popen([sys.executable, "-c", HOST_A_ROOM], env=world.env, stdout=subprocess.PIPE) as game:
        try:
            room = world.wait(world.player("Bob").join(game.stdout.readline().decode()))
        finally:
            game.kill()
    killed_at = time.monotonic()
    world.until(lambda: room.players[0].away)
    return room, time.monotonic() - killed_at


def test_a_killed_host_is_away_and_replaced_and_gets_the_seat_back_on_restarting(make_world):
    world = make_world(away_after=1)
    guests, _ = kill_a_host(world)
    assert guests.is_host
    ada = world.player("Ada")
    assert (ada.room.id, names(ada.room), ada.player.ready) == (guests.id, ["Ada", "Bob"], True)
    assert [line.text for line in ada.room.chat] == ["back soon"]
    world.until(lambda: not guests.players[0].away)
    assert guests.is_host


@pytest.mark.slow
def test_by_default_a_killed_player_is_away_within_five_seconds(world):
    assert kill_a_host(world)[1] < 5


def test_a_game_that_stops_ticking_stays_and_one_that_is_gone_loses_its_seat(make_world):
    world = make_world(away_after=0.8, seat_kept=1.2)
    ada, loading, gone = world.players(3)
    hosts, _, _ = world.room_of(ada, loading, gone)
    left = record(hosts, "on_player_left")
    gone.nats.close()
    assert ada.nats.run(until=lambda: left, timeout=20)  # Nobody else ticks.
    assert left == [("on_player_left", gone.player, LeaveReason.TIMED_OUT)]
    assert [player.away for player in hosts.players] == [False, False]
    assert world.player(gone.name).room is None


def test_a_player_who_was_offline_catches_up_on_all_that_happened(world):
    ada, bob, cy = world.players(3)
    hosts, guests, leavers = world.room_of(ada, bob, cy)
    world.wait_all([room.set_ready() for room in (hosts, guests, leavers)])
    world.until(lambda: all(player.ready for player in guests.players))
    events = record(guests, "on_player_left", "on_started", "on_finished")
    heard = lines_of(guests), lines_of(bob)
    bob.nats.disconnect()
    said = [str(number) for number in range(150)]
    world.wait_all(
        [*map(hosts.say, said), ada.say("direct", to=bob.player.id), hosts.start(), hosts.finish(7)]
    )
    world.wait(leavers.leave())
    bob.nats.connect()
    world.until(lambda: heard == (said, ["direct"]))
    assert events == [("on_player_left", cy.player, LeaveReason.LEFT), ("on_started",), ("on_finished", 7)]

    closed = record(guests, "on_closed")
    bob.nats.disconnect()
    world.wait(hosts.kick(bob.player.id))
    bob.nats.connect()
    assert world.until(lambda: closed) == [("on_closed", LeaveReason.KICKED)]


def test_every_command_applies_once_however_often_and_late_it_arrives(make_world):
    world = make_world(services=2)
    spy, requests, results = world.insider(), [], []
    ada, bob = world.players(2)
    spy.subscribe(subjects.commands(ada.player.id), lambda message: requests.append(message.data))
    spy.subscribe(RESULTS_SUBJECT, lambda message: results.append(message.headers["Nats-Msg-Id"]))
    world.wait(spy.flush())

    def send_everything_again():
        world.wait(spy.flush())
        for request in list(dict.fromkeys(requests)):
            world.wait(ada.nats.request(subjects.commands(ada.player.id), request))

    world.wait(ada.create_room("First"))
    send_everything_again()
    world.wait(world.wait(ada.quick_match(properties={"mode": "duel"})).leave())
    send_everything_again()
    assert not world.wait(LobbyService(spy).players())
    hosts, guests = world.room_of(ada, bob)
    for step in (guests.set_ready, hosts.set_ready, hosts.start, hosts.finish, lambda: hosts.say("once")):
        world.wait(step())
        send_everything_again()
    world.wait(guests.set_ready())
    assert (guests.phase, guests.match, [player.ready for player in guests.players]) == (
        Phase.WAITING,
        1,
        [False, True],
    )
    assert ([line.text for line in guests.chat], len(set(results)), ada.room) == (["once"], 1, hosts)


def test_a_finish_that_only_looks_like_a_retry_publishes_no_result(world):
    ada, eve = world.players(2)
    hosts, guests = world.room_of(ada, eve)
    spy, results = world.insider(), []
    spy.subscribe(RESULTS_SUBJECT, lambda message: results.append(message.unpack()["result"]))
    world.wait(spy.flush())
    finish = protocol.Request(
        protocol.VERSION, guests._state.seats[1].stamp, protocol.Act(hosts.id, protocol.Finish("Eve"))
    )
    world.wait(eve.nats.request(subjects.commands(eve.player.id), protocol.encode(finish)))
    world.wait(guests.set_ready())
    world.wait_all([hosts.set_ready(), hosts.start(), hosts.finish("Ada")])
    assert world.until(lambda: results) == ["Ada"]


@pytest.mark.slow
def test_a_command_whose_answer_is_lost_is_retried_and_applies_once(world):
    with BadNetwork(world.server.url, delay=0.1) as network:
        ada, bob = (
            world.player("Ada", settings=world.settings.replace(servers=[network.url])),
            world.player("Bob"),
        )
        guests, hosts = world.room_of(bob, ada)
        heard = lines_of(guests), lines_of(hosts)
        saying = hosts.say("once")
        world.until(lambda: heard[0])
        network.cut()
        world.wait_all([saying, guests.say("twice")])
        world.until(lambda: "twice" in heard[1])
        assert heard == (["once", "twice"], ["once", "twice"])


def test_a_service_that_stalls_takes_nobody_for_away(make_world):
    world = make_world(away_after=0.8, seat_kept=0.8)
    hosts, guests = world.room_of(*world.players(2))
    changes = record(hosts, "on_changed")
    with world.services[0].frozen:
        thaw_at = time.monotonic() + 1.2
        world.until(lambda: time.monotonic() > thaw_at)
    world.wait_all([guests.say("still"), guests.say("here"), hosts.say("yes")])
    assert not changes


def test_a_server_that_has_lost_its_data_closes_the_rooms_and_chat_goes_on(world):
    ada, bob = world.players(2)
    hosts, _ = world.room_of(ada, bob)
    closed, heard = record(hosts, "on_closed"), lines_of(bob)
    world.wait_all([ada.say("one"), ada.say("two"), ada.say("three")])
    world.until(lambda: len(heard) == 3)
    world.server.kill()
    shutil.rmtree(world.server.data_dir)
    world.server.start()
    world.wait(ada.say("four"))
    world.until(lambda: closed and len(heard) == 4)
    assert heard == ["one", "two", "three", "four"]
    assert len(world.room_of(ada, bob)[0].players) == 2


@pytest.mark.parametrize("refill", [[], ["a", "b", "c"]])
def test_a_service_forgets_the_chat_that_its_server_lost_by_going_back_to_a_backup(world, tmp_path, refill):
    world.wait(world.player("Ada").say("kept"))
    world.server.stop()
    shutil.copytree(world.server.data_dir, tmp_path / "backup")
    world.server.start()
    bob = world.player("Bob")
    world.wait_all([bob.say("lost"), bob.say("lost too")])
    world.server.stop()
    survivor = world.services[0]
    world.until(lambda: not survivor.service._shift)
    survivor.nats.disconnect()
    shutil.rmtree(world.server.data_dir)
    shutil.copytree(tmp_path / "backup", world.server.data_dir)
    world.server.start()
    with closing(world.service()):
        world.wait_all(list(map(world.player("Dee").say, refill)))
    survivor.nats.connect()
    cy = world.player("Cy")
    assert world.wait(cy.say("new")).text == "new"
    assert [line.text for line in cy.chat] == ["kept", *refill, "new"]


def test_players_follow_the_limits_of_a_service_that_has_restarted_with_others(make_world):
    world = make_world(services=0)
    first, ada, watcher, beats = world.service(), world.player("Ada"), world.insider(), []
    first.service.stop()
    changes = {"line_length": 50, "away_after": 0.2, "player_subjects": ["save.{player}"]}
    world.service(settings=world.settings.replace(lobby=changes))
    world.until(lambda: ada.limits.line_length == 50)
    watcher.subscribe("save.*", lambda message: message.respond("saved"))
    watcher.subscribe(subjects.heartbeats(ada.player.id), beats.append)
    world.wait(watcher.flush())
    assert world.wait(ada.request("save.{player}")).text == "saved"
    world.until(lambda: len(beats) >= 12, timeout=10)  # At the old rate it would take longer.


def test_an_open_room_follows_new_limits_too(make_world):
    world = make_world(match_messages_per_second=1, chat_history=2)
    ada, bob = world.players(2)
    (hosts, guests), moves = world.room_of(ada, bob), []
    hosts.receive("move", lambda player, message: moves.append(message))
    world.services[0].close()
    world.service(settings=world.settings.replace(lobby={"match_messages_per_second": 1000}))
    world.until(lambda: ada.limits.chat_history > 2)
    world.wait_all([hosts.say(text) for text in "abc"])
    for _ in range(20):
        guests.send("move", b"")
    world.until(lambda: len(moves) == 20)
    assert [line.text for line in hosts.chat] == list("abc")


def test_a_service_that_stops_while_storing_a_finish_still_tells_of_it(world, monkeypatch):
    ada, bob = world.players(2)
    hosts, guests = world.room_of(ada, bob)
    world.wait_all([hosts.set_ready(), guests.set_ready()])
    world.wait(hosts.start())
    backend, results, write = world.backend(), [], storage.write
    backend.subscribe(RESULTS_SUBJECT, results.append)
    world.wait(backend.flush())

    def stop_and_write(*arguments, **options):
        world.services[0].service.stop()
        return write(*arguments, **options)

    monkeypatch.setattr(storage, "write", stop_and_write)
    hosts.finish("draw", lambda _: None)
    world.until(lambda: results and guests.result == "draw")


def test_a_line_whose_answer_was_lost_before_a_kick_may_have_been_applied(world):
    with BadNetwork(world.server.url) as network:
        ada = world.player("Ada")
        bob = world.player("Bob", settings=world.settings.replace(servers=[network.url]))
        hosts, guests = world.room_of(ada, bob)
        heard = lines_of(hosts)
        network.stall("to_client")
        saying = guests.say("last words", lambda _: None)
        world.until(lambda: heard)
        world.wait(hosts.kick(bob.player.id))
        network.cut()
        network.resume()
        error = world.result(saying).error
    assert (error.refusal, error.maybe_applied) == (Refusal.NOT_IN_ROOM, True)


@pytest.mark.parametrize("way", ["create_room", "join", "quick_match"])
def test_a_seat_taken_before_hearing_of_lost_data_is_in_an_open_room(world, way):
    ada, bob = world.players(2)
    code = world.wait(ada.quick_match()).code
    bob._session._chores = bob.nats.promise()  # So that only taking the seat can bring the news.
    bob._session._epoch = "before the loss"
    room = world.wait(getattr(bob, way)(*{"create_room": ["Arena"], "join": [code]}.get(way, [])))
    assert (room, room.phase) == (bob.room, Phase.WAITING)


@pytest.mark.slow
@pytest.mark.parametrize("stream", ["LOBBY_CHAT", "KV_LOBBY_ROOMS"])
def test_deleting_a_stream_under_running_services_starts_the_lobby_afresh(make_world, stream):
    world = make_world(services=2)
    ada, bob = world.players(2)
    hosts, _ = world.room_of(ada, bob)
    world.wait_all([hosts.say("before") for _ in range(5)])
    old_epoch = ada._session._epoch
    world.wait(world.insider().jetstream.streams.delete(stream))

    def all_have_started_afresh():
        """Each finds out in its own time, and a player who does closes whatever room they are in."""
        services = [each.service for each in world.services]
        epochs = {each._log.epoch for each in services} | {each._session._epoch for each in (ada, bob)}
        return old_epoch not in epochs and all(each.is_serving for each in services)

    world.until(all_have_started_afresh, 40)
    assert hosts.phase is Phase.CLOSED
    hosts, guests = world.room_of(ada, bob)
    heard = lines_of(guests)
    world.wait(hosts.say("after"))
    assert world.until(lambda: heard) == ["after"]


def test_what_a_newer_version_stored_is_refused_and_kept(world):
    ada, kv = world.player("Ada"), world.insider().jetstream.kv
    newer = protocol.encode({"version": 2})
    world.wait(kv.bucket("LOBBY_ROOMS").put("room.ABCDEF", newer))
    assert world.refusal(ada.join("ABCDEF", timeout=0.3)) is Refusal.UNAVAILABLE
    wait_for(lambda: any(error.code is ErrorCode.UNSUPPORTED for error in world.services[0].errors))
    assert world.wait(kv.bucket("LOBBY_ROOMS").get("room.ABCDEF")).data == newer
    world.wait(kv.update_bucket(BucketConfig(name="LOBBY_BANS", description="natsgame lobby, version 2")))
    with pytest.raises(NatsError, match="newer natsgame"):
        world.service()
