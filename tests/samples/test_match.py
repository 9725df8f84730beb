"""Matches and the leaderboard, with no window."""

import pytest

from natsgame import Settings
from natsgame.lobby import RESULTS_SUBJECT, LobbyService, MatchResult
from samples.stardust.backend import Backend, Standing
from samples.stardust.client import GAME, Client
from samples.stardust.match import read_result
from samples.stardust.rules import MATCH_SECONDS, Star, World
from tests.samples.programs import GAME_SETTINGS


@pytest.fixture
def players(make_subsystem, pump):
    """Ada, the host, and Bob, in a match whose countdown is over."""

    def done(operation):
        pump(lambda: operation.done, 30)
        return operation.result.value

    service = LobbyService(make_subsystem())
    done(service.start())
    ada, bob = clients = [Client(make_subsystem(), name) for name in ("Ada", "Bob")]
    for client in clients:
        done(client.lobby.connect())
        done(done(client.nats.spawn(client.quick_match())).set_ready())
    done(ada.lobby.room.start())

    def is_running_for_bob():
        # Frames come at full speed, and would use up the match while Bob waits for one message.
        ada.match.world.seconds_left = MATCH_SECONDS
        return bob.match and bob.match.world and bob.match.world.is_running

    play(pump, clients, is_running_for_bob, dt=0.2)
    yield clients
    service.stop()


def play(pump, clients, until, thrust=(0, 0), dt=0.05):
    def frame():
        for client in clients:
            client.update(dt, thrust)
        return until()

    pump(frame, 30)


def test_the_host_scores_a_guests_star_and_the_guest_finishes_the_match_when_the_host_leaves(players, pump):
    ada, bob = players
    room, bob_id = bob.lobby.room, bob.lobby.player.id
    ada.match.world.seconds_left = 3000
    ada.match.world.stars = [Star(bob.match.ship.x + 100, bob.match.ship.y, 3)]
    before = ada.match.world.pilots[bob_id].points
    play(pump, players, lambda: bob.match.world.pilots[bob_id].points >= before + 3, thrust=(1, 0))

    world_id = ada.match.world.id
    ada.lobby.room.leave()
    pump(lambda: room.is_host)
    play(pump, [bob], lambda: room.result, dt=100)
    result = read_result(room.result)
    assert result.id == world_id
    assert result.pilots[bob_id].points >= before + 3


def test_only_the_host_is_believed_and_nonsense_is_ignored(players, pump):
    ada, bob = players
    forged = World.new({bob.lobby.player.id: "Bob"}, 1)
    for sender in ada, bob:
        for channel in "ship", "world":
            for junk in b"\xc1", "text", {"x": float("nan"), "y": 1}, {"id": "x", "pilots": []}, [[]]:
                sender.lobby.room.send(channel, junk)
    bob.lobby.room.send("world", forged)
    heard = []
    ada.lobby.room.receive("last", lambda *_: heard.append(True))
    pump(lambda: bob.lobby.room.send("last") and heard)
    assert ada.match.world.id == bob.match.world.id != forged.id


def test_each_result_counts_once_however_often_it_is_delivered(make_subsystem, pump):
    game = Settings.load(GAME_SETTINGS)
    declared = {"streams": game.streams, "buckets": game.buckets, "consumers": game.consumers}
    nats = make_subsystem(**declared)
    nats.wait(nats.connect())

    def announce(result):
        match = MatchResult("match", "room", "Room", {}, {"ada": "Ada", "bob": "Bob"}, result)
        nats.wait(nats.jetstream.publisher.publish("stardust.results", match))

    def world(**points):
        world = World.new(dict.fromkeys(points, "as the host says"), 0)
        for player_id, pilot in world.pilots.items():
            pilot.points = points[player_id]
        return world

    def count_everything():
        backend_nats = make_subsystem(**declared)
        backend_nats.wait(backend_nats.connect())
        backend = Backend(backend_nats)
        pump(lambda: backend.top() and {standing.sequence for standing in backend.top()} == {last}, 30)
        backend_nats.close()
        return backend.top()

    announce(world(ada=5, bob=2, stranger=1))
    announce("not a world")
    announce(world(ada=1, bob=1))
    last = 3
    assert count_everything() == [Standing("ada", "Ada", 2, 6, 2, 3), Standing("bob", "Bob", 1, 3, 2, 3)]

    # A new consumer delivers all of it again, as if no acknowledgement had ever arrived.
    nats.wait(nats.jetstream.consumers.delete("STARDUST_RESULTS", "leaderboard"))
    announce(world(ada=0, bob=1))
    last = 4
    assert count_everything() == [Standing("ada", "Ada", 2, 6, 3, 4), Standing("bob", "Bob", 2, 4, 3, 4)]


@pytest.mark.parametrize("is_first", [True, False])
def test_stardust_shares_a_server_with_a_game_that_stores_its_own_results(is_first, make_subsystem, pump):
    stardust = Settings.load(GAME_SETTINGS)
    declared = {"streams": stardust.streams, "buckets": stardust.buckets, "consumers": stardust.consumers}
    backends = [make_subsystem(**declared), make_subsystem(**declared)]
    game = make_subsystem(streams=[{"name": "RESULTS", "subjects": RESULTS_SUBJECT}])
    for nats in [*backends, game] if is_first else [game, *backends]:
        nats.wait(nats.connect())
    leaderboard, _ = map(Backend, backends)
    for nats in backends:
        nats.wait(nats.flush())

    for name, properties in ("theirs", {}), ("ours", GAME):
        match = MatchResult(name, "room", "Room", properties, {name: name}, World.new({name: name}, 0))
        game.wait(game.jetstream.publisher.publish(RESULTS_SUBJECT, match))

    assert [standing.name for standing in pump(leaderboard.top, 30)] == ["ours"]
    assert game.wait(game.jetstream.streams.info("RESULTS")).state.messages == 2
    assert game.wait(game.jetstream.streams.info("STARDUST_RESULTS")).state.messages == 1
