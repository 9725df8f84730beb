from collections import Counter
from dataclasses import dataclass

import pytest

from natsgame import ErrorCode, InvalidParameterError, StreamConfig
from natsgame.lobby import RESULTS_SUBJECT, LeaveReason, LobbyService, MatchResult, Phase, Refusal
from tests.lobby.world import names, record

either_server = pytest.mark.parametrize("public", [False, True], ids=["open", "public"])


@dataclass
class Score:
    winner: str
    points: dict


@either_server
def test_a_match_from_the_first_seat_to_the_stored_result(make_world, public):
    world = make_world(public=public)
    backend = world.backend(streams=[StreamConfig(name="RESULTS", subjects=[RESULTS_SUBJECT])])
    ada, bob = world.player("Ada"), world.player("Bob")
    hosts = world.wait(ada.create_room("Zoë's \x1b place", capacity=2, properties={"map": "moon"}))
    heard = record(hosts, "on_player_joined", "on_started", "on_finished")
    guests = world.wait(bob.join(f" {hosts.code[:3].lower()}-{hosts.code[3:]}\n"))
    assert (guests.name, guests.host, guests.properties) == ("Zoë's place", ada.player, {"map": "moon"})
    assert (names(guests), bob.room) == (["Ada", "Bob"], guests)

    world.wait(hosts.set_ready(True))
    assert world.refusal(hosts.start()) is Refusal.NOT_READY
    world.wait(guests.set_ready(True))
    assert world.refusal(guests.start()) is Refusal.NOT_HOST
    assert world.refusal(hosts.finish()) is Refusal.WRONG_PHASE
    world.wait(hosts.start())
    assert hosts.phase is Phase.PLAYING
    world.until(lambda: guests.phase is Phase.PLAYING)
    world.wait(hosts.finish(Score("Ada", {1: 3})))

    score = {"winner": "Ada", "points": {1: 3}}
    assert heard == [("on_player_joined", bob.player), ("on_started",), ("on_finished", score)]
    world.until(lambda: guests.phase is Phase.WAITING)
    assert (guests.result, guests.match, bob.player.ready) == (score, 1, False)
    results = []
    backend.jetstream.consumers.replay("RESULTS", lambda message: results.append(message.unpack(MatchResult)))
    (stored,) = world.until(lambda: results)
    assert (stored.result, stored.players) == (score, {ada.player.id: "Ada", bob.player.id: "Bob"})


def test_each_way_of_being_kept_out_has_its_own_refusal_and_costs_no_seat(world):
    ada, bob, eve = world.players(3)
    hosts, guests = world.room_of(ada, bob, capacity=2)
    own = world.wait(eve.create_room("Mine"))
    assert world.refusal(eve.join(hosts.id)) is Refusal.ROOM_FULL
    assert world.refusal(eve.join("ZZZZZZ")) is Refusal.NOT_FOUND
    assert world.refusal(eve.join("*")) is Refusal.NOT_FOUND
    assert world.refusal(guests.kick(ada.player.id)) is Refusal.NOT_HOST
    assert world.refusal(guests.lock(True)) is Refusal.NOT_HOST

    closed, left = record(guests, "on_closed"), record(hosts, "on_player_left")
    world.wait(hosts.kick(bob.player.id))
    assert world.until(lambda: closed) == [("on_closed", LeaveReason.KICKED)]
    assert (left, bob.room) == ([("on_player_left", bob.player, LeaveReason.KICKED)], None)
    assert world.refusal(bob.join(hosts.code)) is Refusal.KICKED
    assert world.refusal(guests.say("still here?")) is Refusal.NOT_IN_ROOM
    assert world.refusal(guests.set_ready(True)) is Refusal.NOT_IN_ROOM

    world.wait(hosts.lock(True))
    assert world.refusal(eve.join(hosts.code)) is Refusal.LOCKED
    world.wait_all([hosts.lock(False), hosts.set_ready(True), hosts.start()])
    assert world.refusal(eve.join(hosts.code)) is Refusal.WRONG_PHASE
    assert (eve.room, own.phase) == (own, Phase.WAITING)


def test_a_new_seat_gives_up_the_old_the_host_moves_on_and_an_empty_room_goes(world):
    ada, bob, cy = world.players(3)
    first, second, third = world.room_of(ada, bob, cy)
    closed = record(first, "on_closed")
    world.wait(ada.create_room("Elsewhere", private=True))
    assert closed == [("on_closed", LeaveReason.LEFT)]
    world.until(lambda: second.is_host and third.host == bob.player)
    world.wait_all([second.leave(), third.leave(), third.leave()])
    assert (bob.room, third.phase) == (None, Phase.CLOSED)
    assert world.refusal(bob.join(first.code)) is Refusal.NOT_FOUND


def test_properties_merge_and_are_copied_when_called(world):
    ada, bob = world.players(2)
    hosts, guests = world.room_of(ada, bob, properties={"map": "moon", "laps": 3})
    seen_by_host = hosts.players[1]
    changes = {"laps": None, "teams": ["red"]}
    operations = [guests.set_properties(changes), guests.set_player_properties({"hat": "top"})]
    changes["teams"].append("too late")
    world.wait_all(operations)
    world.until(lambda: seen_by_host.properties == {"hat": "top"})
    assert hosts.properties == {"map": "moon", "teams": ["red"]}


def test_what_the_lobby_hands_out_can_be_passed_back(world):
    (room,) = world.room_of(world.player("Ada"), properties={"map": "moon"})
    world.wait(room.set_player_properties({"score": 3}))
    world.wait_all([room.set_properties({"best": room.me.properties}), room.set_ready(), room.start()])
    world.wait(room.finish([room.properties, room.me]))
    assert room.result[0] == {"map": "moon", "best": {"score": 3}}
    assert room.result[1]["properties"] == {"score": 3}


def test_of_two_moves_from_one_position_one_is_made(world):
    hosts, guests = world.room_of(*world.players(2))
    first = hosts.set_properties({"turn": 1, "board": "x"}, expect={"turn": None})
    second = hosts.set_properties({"turn": 1, "board": "y"}, lambda _: None, expect={"turn": None})
    world.wait(first)
    assert world.refusal(second) is Refusal.CHANGED
    world.wait(guests.set_properties({"turn": 2}, expect={"turn": 1, "board": "x"}))
    assert guests.properties == {"turn": 2, "board": "x"}


def test_the_list_is_live_filtered_and_hides_private_rooms(world):
    ada, bob, cy, watcher = world.players(4)
    changes = record(watcher, "on_rooms_changed")
    world.wait(ada.create_room("Full", capacity=1, properties={"mode": "duel"}))
    world.wait(bob.create_room("Secret", private=True, properties={"mode": "duel"}))
    world.wait(cy.create_room("Open", properties={"mode": "race"}))
    world.until(
        lambda: [(room.name, room.joinable) for room in watcher.rooms] == [("Open", True), ("Full", False)]
    )
    assert changes
    watcher.filter_rooms(properties={"mode": "duel"})
    world.until(lambda: [room.name for room in watcher.rooms] == ["Full"])
    watcher.filter_rooms(joinable=True)
    world.until(lambda: [room.host_name for room in watcher.rooms] == [cy.name])
    world.wait(cy.room.leave())
    world.until(lambda: not watcher.rooms)


def test_sixteen_players_race_through_two_services(make_world):
    world = make_world(services=2)
    host, *racers = world.players(17)
    room = world.wait(host.create_room("Four free seats", capacity=5, private=True))
    results = [
        world.result(joining) for joining in [racer.join(room.code, lambda _: None) for racer in racers]
    ]
    assert Counter(result.error and result.error.refusal for result in results) == {
        None: 4,
        Refusal.ROOM_FULL: 12,
    }
    world.until(lambda: len(room.players) == 5)

    for mode in ("first", "second", "third"):
        rooms = world.wait_all([racer.quick_match(properties={"mode": mode}) for racer in racers])
        assert sorted(Counter(each.id for each in rooms).values()) == [4, 4, 4, 4]
        world.until(lambda rooms=rooms: all(len(each.players) == 4 for each in rooms))
    assert all(service.nats.stats.messages_out > 100 for service in world.services)


def test_quick_match_fills_the_fullest_room_that_fits_and_never_one_that_would_refuse(world):
    ada, bob, cy, dee, eve = world.players(5)
    world.wait(ada.create_room("Emptier", properties={"mode": "duel"}))
    fuller, _ = world.room_of(bob, cy, properties={"mode": "duel", "map": "moon"})
    assert world.wait(eve.quick_match(properties={"mode": "race"})).properties == {"mode": "race"}
    assert world.wait(dee.quick_match(properties={"mode": "duel"})).id == fuller.id
    assert world.wait(dee.quick_match()) is dee.room
    world.wait(fuller.kick(dee.player.id))
    assert world.wait(dee.quick_match(properties={"mode": "duel"})).name == "Emptier"
    assert world.wait(eve.quick_match(capacity=2)).capacity == 2


def test_past_a_limit_that_player_alone_is_refused(make_world):
    world = make_world(max_players=2, max_rooms=1, name_length=5, property_size=50, result_size=10)
    assert world.refusal(world.client("Too long").connect()) is Refusal.TOO_LARGE
    assert world.refusal(world.client("\u202e ").connect()) is Refusal.INVALID
    ada, bob = world.player("Ada"), world.player("Bob")
    assert world.refusal(world.client("Cy").connect()) is Refusal.LOBBY_FULL
    assert ada.limits.name_length == 5
    assert world.refusal(ada.create_room("x" * 41)) is Refusal.TOO_LARGE
    assert world.refusal(ada.create_room("Big", capacity=17)) is Refusal.TOO_LARGE
    room = world.wait(ada.create_room("Only", capacity=1))
    assert world.refusal(bob.quick_match()) is Refusal.LOBBY_FULL
    assert world.refusal(room.set_properties({"a": "x" * 50})) is Refusal.TOO_LARGE
    assert world.refusal(room.set_player_properties({"a": bytes(10**6)})) is Refusal.TOO_LARGE
    assert world.refusal(room.say("x" * 301)) is Refusal.TOO_LARGE
    assert world.refusal(room.say("é" * 10**7)) is Refusal.TOO_LARGE
    world.wait_all([room.set_ready(), room.start()])
    assert world.refusal(room.finish("x" * 10)) is Refusal.TOO_LARGE
    assert world.wait(room.say("é" * 300)).text == "é" * 300


def test_mistakes_in_the_calling_code_raise_at_once(world):
    ada = world.player("Ada")
    room = world.wait(ada.quick_match())
    for mistake in (
        lambda: ada.create_room(None),
        lambda: ada.create_room("Arena", capacity="4"),
        lambda: ada.quick_match(properties={1: 2}),
        lambda: ada.say("hello", to="Bob"),
        lambda: room.set_ready("yes"),
        lambda: room.set_properties({"when": object()}),
        lambda: room.send("a.b", b""),
        lambda: room.receive("*", print),
        lambda: room.receive("move", lambda message: None),
        lambda: room.receive("move", lambda player, message: (yield)),
        lambda: ada.request("save.{player}.\x00"),
        lambda: ada.request("save.{player}." + "x" * 5000),
        lambda: LobbyService(ada.nats, authenticate=lambda: True),
        lambda: world.client("Bob", account="bob", ticket=b"bytes"),
        lambda: world.client("Bob", account="bob", ticket=lambda account: "ticket"),
        lambda: room.push_handlers(on_chatt=print),
    ):
        with pytest.raises(InvalidParameterError):
            mistake()


def test_failures_before_the_lobby_is_there_say_what_is_missing(make_world, monkeypatch):
    world = make_world(services=0)
    ada = world.client("Ada")
    assert "connect()" in world.result(ada.quick_match()).error.message
    with monkeypatch.context() as patch:
        # Two attempts, each with time for its answer. One that the deadline cuts short counts as a timeout.
        patch.setattr("natsgame.lobby.client.link._PAUSE", 1)
        error = world.result(ada.connect(timeout=2)).error
    assert (error.refusal, error.code) == (Refusal.UNAVAILABLE, ErrorCode.NO_RESPONDERS)
    assert "natsgame lobby" in error.message
    connecting, matching = ada.connect(), ada.quick_match()
    world.service()
    assert world.wait(matching).host == world.wait(connecting)


def test_a_game_that_starts_before_the_server_is_told_to_connect_again(make_world):
    world = make_world(services=0)
    world.server.stop()
    ada = world.client("Ada")
    error = world.result(ada.connect(timeout=0.3)).error
    assert (error.refusal, error.code) == (Refusal.UNAVAILABLE, ErrorCode.NOT_CONNECTED)
    assert "connect again" in error.message
    assert "trying" not in error.message
    world.server.start()
    world.service()
    assert world.wait(ada.connect()) == ada.player


def test_a_subsystem_that_the_game_connected_first_becomes_the_players(make_world):
    world = make_world()
    ada = world.client("Ada")
    world.wait(ada.nats.connect())
    world.wait_all([ada.connect(), ada.connect()])
    assert world.wait(ada.quick_match()).is_host


def test_leaving_and_quitting_on_the_next_lines_does_leave(world):
    ada, bob = world.players(2)
    hosts, guests = world.room_of(ada, bob)
    left = record(hosts, "on_player_left")
    guests.leave()
    bob.close()
    bob.nats.close()
    assert world.until(lambda: left) == [("on_player_left", bob.player, LeaveReason.LEFT)]


def test_a_stopped_service_leaves_the_rooms_to_the_next(make_world):
    world = make_world(services=0)
    service = LobbyService(world.subsystem())
    world.wait_all([service.start(), service.start()])
    room = world.wait(world.player("Ada").quick_match())
    service.stop()
    assert not service.is_serving
    assert world.refusal(room.set_ready(timeout=0.3)) is Refusal.UNAVAILABLE
    world.wait_all([service.start(), room.set_ready()])
    assert service.is_serving


def test_one_player_cannot_ask_or_make_rooms_at_speed(make_world):
    world = make_world(requests_per_second=4)
    ada, bob = world.players(2)
    world.wait_all([ada.create_room("Again") for _ in range(5)])
    assert world.refusal(ada.create_room("Again")) is Refusal.TOO_FAST
    asking = [ada.room.set_ready(True, lambda _: None) for _ in range(20)]
    assert (
        world.until(lambda: [each for each in asking if each.done and not each.result])[
            0
        ].result.error.refusal
        is Refusal.TOO_FAST
    )
    assert world.wait(bob.join(ada.room.code)).host == ada.player


def test_a_change_in_one_room_sends_nothing_to_players_outside_it(make_world):
    world = make_world(services=2)
    ada, bob, seated, browsing = world.players(4)
    hosts, _ = world.room_of(ada, bob)
    world.wait(seated.create_room("Elsewhere"))
    spy, subjects = world.insider(), []
    for pattern in ("lobby.to.*", "lobby.all"):
        spy.subscribe(pattern, lambda message: subjects.append(message.subject))
    world.wait(spy.flush())
    world.wait_all([hosts.set_ready(), hosts.say("hello"), hosts.lock()])
    world.until(lambda: len(subjects) >= 6)
    world.wait(spy.flush())
    assert Counter(subjects) == {f"lobby.to.{player.id}": 3 for player in hosts.players}
    assert browsing.room is None
