"""The limits and timeouts of a public server, and what it does about floods.

Each test runs as shipped, and again with its guard taken away, where the outcome must be the opposite.
"""

import re
import time
from contextlib import suppress

import pytest

from natsgame import ErrorCode
from natsgame.lobby import Refusal, load_settings, protocol, subjects
from natsgame.lobby.client import traffic
from natsgame.lobby.hosting import configuration
from natsgame.lobby.service import door, patrol
from natsgame.lobby.service.presence import Presence
from natsgame.lobby.service.rates import RateLimit
from natsgame.lobby.settings import MAX_PAYLOAD
from natsgame.transport.dialer import Dialer
from tests.lobby.plain_client import Closed
from tests.lobby.world import record


class Guard:
    """Its `without` methods do nothing in the run as shipped."""

    def __init__(self, is_on, monkeypatch):
        self.is_on = is_on
        self._monkeypatch = monkeypatch

    def without(self, owner, name, stand_in):
        if not self.is_on:
            self._monkeypatch.setattr(owner, name, stand_in)

    def without_configured(self, pattern, stand_in=""):
        template, found = re.subn(pattern, stand_in, configuration._TEMPLATE)
        assert found == 1
        self.without(configuration, "_TEMPLATE", template)

    def cuts_off(self, world, client, misbehave=lambda: None):
        """Whether the server closes the connection. That takes 2 s at most on an idle machine."""
        deadline = time.monotonic() + (20 if self.is_on else 4)

        def has_lasted():
            misbehave()
            client.sync()
            return time.monotonic() > deadline

        return is_refused(lambda: world.until(has_lasted, 40))


@pytest.fixture(params=["as shipped", pytest.param("unguarded", marks=pytest.mark.slow)])
def guard(request, monkeypatch):
    return Guard(request.param == "as shipped", monkeypatch)


def is_refused(step):
    try:
        step()
    except Closed:
        return True
    return False


def test_the_account_limits_subscriptions(make_world, guard):
    guard.without_configured(r", max_subscriptions: \{\w+\}")
    eve = make_world(public=True).plain_client()
    eve.subscribe(*(f"{subjects.inbox(eve.id)}.{number}" for number in range(2001)))
    assert ("maximum subscriptions exceeded" in str(eve.errors).lower()) == guard.is_on


def test_the_account_limits_payloads(make_world, guard):
    guard.without_configured(r"max_payload: \{\w+\}, ")
    eve = make_world(public=True).plain_client()

    def send_too_much():
        eve.publish(subjects.heartbeats(eve.id), bytes(MAX_PAYLOAD + 1))
        eve.sync()

    assert is_refused(send_too_much) == guard.is_on


def test_players_are_counted_as_they_log_in(make_world, guard):
    guard.without(Presence, "has_space", True)
    world = make_world(public=True, max_players=1)
    world.player("Ada")
    eve = world.plain_client()
    answer = eve.request(subjects.commands(eve.id), eve.encode(protocol.Hello("Eve")))
    assert (answer is None) == guard.is_on


def test_a_full_lobby_admits_another_service(make_world, guard):
    guard.without_configured(r"limits \{\{", "limits {{max_connections: 3, ")
    world = make_world(public=True, max_players=2)
    world.plain_client(), world.plain_client()
    second = world.subsystem(load_settings("service", world.settings).replace(auto_reconnect=False))
    assert world.result(second.connect()).is_success == guard.is_on


def test_a_slow_login_is_refused_before_the_servers_first_ping(make_world, guard):
    """nats-py would take that PING, which comes after 2 s, for the answer to its login."""
    guard.without_configured(r"timeout: 1\n")
    world = make_world(services=0, public=True)
    service = world.service(lambda login: service.nats.promise())
    eve = world.plain_client(logged_in=False)
    assert eve.read() == (b"-ERR" if guard.is_on else b"PING")


def test_a_player_who_is_refused_while_no_service_runs_keeps_trying(make_world, guard):
    guard.without(Dialer, "_is_hopeless", lambda _, error: error.code is ErrorCode.AUTHENTICATION_FAILED)
    world = make_world(public=True)
    ada = world.player("Ada")
    errors = record(ada.nats, "on_error")
    world.services[0].close()
    world.server.restart()
    world.until(lambda: any(error.code is ErrorCode.AUTHENTICATION_FAILED for _, error in errors))
    world.service()
    world.until(lambda: ada.nats.state != "reconnecting")
    assert ada.nats.is_connected == guard.is_on


def test_a_login_that_was_turned_away_expires(make_world, guard):
    guard.without(door, "_SECONDS_TO_FIND_OUT", 0)
    world = make_world(public=True)
    refused = world.plain_client(login={"user": "ada", "pass": "no authenticate knows her"})
    assert guard.cuts_off(world, refused) == guard.is_on


def test_one_address_cannot_log_in_at_speed(make_world, guard):
    guard.without(RateLimit, "allow", lambda *_: True)
    world = make_world(public=True, logins_per_second=0.01)
    world.plain_client()
    assert is_refused(world.plain_client) == guard.is_on


def test_a_member_who_floods_a_match_is_unsubscribed(make_world, guard):
    guard.without(traffic._Sender, "is_within_limit", lambda *_: True)
    world = make_world(public=True, match_messages_per_second=20)
    ada, eve = world.player("Ada"), world.plain_client()
    room = world.wait(ada.create_room("Arena"))
    room.receive("move", lambda player, message: None)
    eve.ask(protocol.Join("Eve", room.code))
    world.until(lambda: len(room.players) == 2)

    def flood():
        """Returns how many messages reached Ada's socket meanwhile."""
        world.wait(ada.nats.flush())
        before = ada.nats.stats.messages_in
        eve.publish(subjects.match_traffic(ada.player.id, eve.id, room.id, "move"), times=1000)
        eve.sync()
        world.wait(ada.nats.flush())
        world.until(lambda: not ada.nats.stats.queued)
        return ada.nats.stats.messages_in - before

    assert flood() >= 100
    assert (flood() < 100) == guard.is_on


def test_a_player_who_floods_other_players_is_cut_off(make_world, guard):
    guard.without(patrol.Patrol, "_find_floods", lambda *_: None)
    world = make_world(public=True, away_after=0.5, match_messages_per_second=20, max_capacity=4)
    eve = world.plain_client()
    subject = subjects.match_traffic("a" * 20, eve.id, "room", "move")
    assert guard.cuts_off(world, eve, lambda: eve.publish(subject, times=200)) == guard.is_on


def test_requests_past_the_rate_are_refused(make_world, guard):
    guard.without(RateLimit, "allow", lambda *_: True)
    world = make_world(public=True, requests_per_second=2)
    eve = world.plain_client()
    eve.subscribe(inbox := f"{subjects.inbox(eve.id)}.flood")
    request = eve.encode(protocol.ListRooms({}, joinable=False, digest=0))
    eve.publish(subjects.commands(eve.id), request, reply=inbox, times=200)
    while len(eve.received) < 200:
        eve.read()
    refusals = [protocol.decode(answer.data, protocol.Answer).refusal for answer in eve.received]
    assert (refusals.count(Refusal.TOO_FAST) > 100) == guard.is_on


def test_a_player_who_floods_the_service_is_cut_off(make_world, guard):
    guard.without(patrol, "KICK", "nowhere.{server}")
    world = make_world(public=True, requests_per_second=20)
    eve = world.plain_client()
    with suppress(Closed):
        eve.publish(subjects.commands(eve.id), times=5000)
    assert guard.cuts_off(world, eve) == guard.is_on
