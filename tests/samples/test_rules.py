import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from samples.stardust import rules
from samples.stardust.rules import RemoteShip, Ship, Star, World

quick = settings(derandomize=True, max_examples=50, deadline=None, database=None)
thrusts = st.tuples(st.floats(-50, 50), st.floats(-50, 50))


def running_world(*stars):
    world = World.new({"a": "Ada", "b": "Bob", "c": "Cy"}, 10)
    world.countdown, world.stars = 0, list(stars)
    return world


@quick
@given(st.integers(0, rules.SEATS - 1), st.lists(st.tuples(thrusts, st.floats(0, 2)), max_size=30))
def test_any_flight_gives_a_ship_that_peers_accept(seat, steps):
    ship = Ship.at_start(seat)
    for thrust, dt in steps:
        ship.fly(thrust, dt)
        assert math.hypot(ship.vx, ship.vy) <= rules.TOP_SPEED + 1e-6
        assert msgspec.convert(msgspec.to_builtins(ship), Ship) == ship


@pytest.mark.parametrize("field", ["x", "y", "vx", "vy"])
@pytest.mark.parametrize("value", [math.nan, math.inf, -1e9, "3", None])
def test_an_impossible_ship_is_refused(field, value):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert({"x": 1, "y": 1, field: value}, Ship)


def test_a_star_that_lies_between_two_reports_is_collected_once():
    world = running_world(Star(300, 110, 3), Star(300, 400, 1))
    world.collect("a", (100, 100), (500, 100))
    assert world.pilots["a"].points == 3
    assert Star(300, 110, 3) not in world.stars
    assert Star(300, 400, 1) in world.stars


def test_nothing_scores_before_the_start_after_the_end_or_for_a_stranger():
    world = World.new({"a": "Ada"}, 10)
    world.stars = [Star(100, 100, 1)]
    world.collect("a", (100, 100), (100, 100))
    world.pass_time(rules.COUNTDOWN_SECONDS)
    assert world.is_running
    world.collect("stranger", (100, 100), (100, 100))
    world.pass_time(11)
    world.collect("a", (100, 100), (100, 100))
    assert (world.seconds_left, world.pilots["a"].points, world.stars) == (0, 0, [Star(100, 100, 1)])


def test_equal_scores_share_a_place_and_nobody_wins_with_nothing():
    world = running_world()
    assert world.winners() == []
    world.pilots["b"].points = world.pilots["c"].points = 4
    assert [(place, player) for place, player, _ in world.ranking()] == [(1, "b"), (1, "c"), (3, "a")]
    assert world.winners() == ["b", "c"]


def test_a_remote_ship_moves_evenly_between_reports_and_stops_when_they_do():
    real = Ship(100, 250, rules.TOP_SPEED)
    remote = RemoteShip(Ship(100, 250))
    steps = []
    for frame in range(120):
        real.fly((1, 0), 1 / 60)
        before = remote.shown.x
        remote.glide(1 / 60)
        steps.append(remote.shown.x - before)
        if frame % 17 in (0, 2, 9, 10):
            remote.report(Ship(real.x, real.y, real.vx, real.vy))
    assert steps[30:] == pytest.approx([rules.TOP_SPEED / 60] * 90, rel=0.05)

    for _ in range(600):
        remote.glide(1 / 60)
    assert remote.shown.x - real.x < rules.TOP_SPEED * RemoteShip.LONGEST_GUESS + 1
