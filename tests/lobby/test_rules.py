import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from natsgame.lobby import LeaveReason, LobbyError, LobbySettings, Phase, Refusal, protocol, rules
from natsgame.lobby.state import RoomState, Seat, Stamp

LIMITS = LobbySettings()
PLAYERS = ["a", "b", "c", "d"]


def room_with(*players, capacity=3):
    room = RoomState(id="ABCDEF_00000000", name="Arena", capacity=capacity, created=0)
    for player in players:
        room = rules.join(room, Seat(player, player.upper(), Stamp(1, 0)))
    return room


def test_the_longest_present_player_who_is_not_away_takes_over():
    room = rules.set_away(room_with("a", "b", "c"), "b", True)
    assert rules.remove(room, "a", LeaveReason.LEFT).host == "c"


def test_a_host_who_comes_back_does_not_take_the_room_back():
    room = rules.set_away(room_with("a", "b"), "a", True)
    assert rules.set_away(room, "a", False).host == "b"


def test_the_first_to_come_back_to_a_deserted_room_is_its_host():
    room = rules.set_away(rules.set_away(room_with("a", "b"), "b", True), "a", True)
    assert (room.host, rules.set_away(room, "b", False).host) == ("a", "b")


def test_an_overtaken_action_changes_nothing():
    room = rules.act(room_with("a"), "a", Stamp(1, 5), protocol.SetReady(False), LIMITS)
    assert rules.act(room, "a", Stamp(1, 4), protocol.SetReady(True), LIMITS) is room
    assert rules.act(room, "a", Stamp(2, 1), protocol.SetReady(True), LIMITS).seats[0].ready


@pytest.mark.parametrize("value", [json.loads("[" * 8 + "]" * 8), {(1, 2): 3}, object()])
def test_data_that_a_member_might_not_read_is_refused(value):
    with pytest.raises(LobbyError) as caught:
        rules.merge({}, {"key": value}, LIMITS)
    assert caught.value.refusal is Refusal.INVALID


players = st.sampled_from(PLAYERS)
actions = st.one_of(
    st.builds(protocol.SetReady, st.just(True)),
    st.builds(protocol.Kick, players),
    st.builds(protocol.Lock, st.booleans()),
    st.just(protocol.Start()),
    st.just(protocol.Finish("won")),
    st.sampled_from(["join", "join", "leave", "away", "back"]),
)


def apply(room, player, stamp, action):
    match action:
        case "join":
            return rules.join(room, Seat(player, player, stamp))
        case "leave":
            return rules.remove(room, player, LeaveReason.LEFT)
        case "away" | "back":
            return rules.set_away(room, player, action == "away")
    return rules.act(room, player, stamp, action, LIMITS)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.tuples(players, actions), min_size=15, max_size=40))
def test_any_history_leaves_a_sound_room_and_repeating_a_step_changes_nothing(steps):
    room = room_with("a")
    for number, (player, action) in enumerate(steps, 1):
        before = room
        try:
            room = apply(room, player, Stamp(1, number), action)
        except LobbyError:
            continue
        assert apply(room, player, Stamp(1, number), action) == room
        seated = [seat.player for seat in room.seats]
        present = [seat.player for seat in room.seats if not seat.away]
        assert len(set(seated)) == len(seated) <= room.capacity
        assert room.host in (present or seated or [""])
        assert set(room.kicked).isdisjoint(seated)
        if (before.phase, room.phase) == (Phase.WAITING, Phase.PLAYING):
            assert player == before.host
            assert all(seat.ready for seat in before.seats)
