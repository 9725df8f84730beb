import time
from types import SimpleNamespace

import pytest

from natsgame.lobby import LobbyError, Refusal
from natsgame.lobby.client import session
from natsgame.lobby.service import chat, storage
from natsgame.lobby.service.shift import Shift
from tests.lobby.world import Conversation, lines_of


def texts(source):
    return [line.text for line in source.chat]


def test_global_room_and_direct_lines_reach_only_their_audience(world):
    ada, bob, cy = world.player("Ada"), world.player("Bob"), world.player("Cy")
    hosts, guests = world.room_of(ada, bob)
    heard = [lines_of(source) for source in (ada, bob, cy, hosts, guests)]
    line = world.wait(hosts.say("  in the\n\u202eroom 🎲 "))
    assert (line.sender, line.text, hosts.chat) == (ada.player, "in the room 🎲", [line])
    assert world.wait(ada.say("psst", to=bob.player.id)).to == bob.player.id
    world.wait(ada.say("everyone"))
    world.until(lambda: all("everyone" in each for each in heard[:3]))
    assert heard == [["psst", "everyone"], ["psst", "everyone"], ["everyone"], [line.text], [line.text]]
    assert texts(ada) == texts(bob) == ["psst", "everyone"]
    assert guests.chat == [line]
    assert world.refusal(ada.say("anyone?", to="a" * 20)) is Refusal.NOT_FOUND
    assert world.refusal(ada.say(" \x00 ")) is Refusal.INVALID


def test_a_newcomer_gets_the_last_hundred_lines_as_history_however_long_they_are(world):
    ada = world.player("Ada")
    room = world.wait(ada.create_room("Arena"))
    said = [f"{number:03} " + "🎲" * 296 for number in range(110)]
    world.wait_all([*map(room.say, said), ada.say("earlier")])
    bob = world.client("Bob")
    heard = lines_of(bob)
    world.wait(bob.connect())
    assert texts(world.wait(bob.join(room.code))) == said[10:]
    assert (texts(bob), heard) == (["earlier"], [])


def test_everyone_sees_one_order_through_two_services(make_world):
    world = make_world(services=2)
    rooms = world.room_of(*world.players(4))
    heard = [lines_of(room) for room in rooms]
    world.wait_all([room.say(f"{room.me.name}: {number}") for number in range(25) for room in rooms])
    world.until(lambda: all(len(each) >= 100 for each in heard))
    assert heard == [heard[0]] * 4
    for room in rooms:
        own = [text for text in heard[0] if text.startswith(room.me.name)]
        assert own == [f"{room.me.name}: {number}" for number in range(25)]


def refuse_snapshots(patch):
    def refuse(*_):
        raise LobbyError(Refusal.UNAVAILABLE)

    patch.setattr(Shift, "_snapshot", refuse)


def test_lines_that_overtake_each_other_are_put_in_order_without_asking_a_service(world, monkeypatch):
    hosts, guests = world.room_of(*world.players(2))
    heard, unsent, send = lines_of(guests), [], chat.Chat._send
    refuse_snapshots(monkeypatch)
    monkeypatch.setattr(chat.Chat, "_send", lambda *arguments: unsent.append(arguments))
    world.wait_all([hosts.say(text) for text in "abcd"])
    for arguments in reversed(unsent):
        send(*arguments)
    world.until(lambda: heard == list("abcd"))


def test_a_gap_that_closes_by_itself_sets_off_no_request(world, monkeypatch):
    ada, bob = world.players(2)
    heard, unsent, send, rounds = lines_of(bob), [], chat.Chat._send, []
    monkeypatch.setattr(session, "_GAP_PATIENCE", 1.0)
    monkeypatch.setattr(bob._session, "do_chores", lambda: rounds.append(1))  # The timer keeps the real one.
    monkeypatch.setattr(chat.Chat, "_send", lambda *arguments: unsent.append(arguments))
    world.wait_all([ada.say("a"), ada.say("b")])
    for arguments in reversed(unsent):
        send(*arguments)
    world.until(lambda: heard == ["a", "b"])
    world.wait(bob.nats.sleep(1.1))
    assert not rounds


def test_waiting_for_one_lost_line_costs_none_of_those_that_follow(world, monkeypatch, caplog):
    monkeypatch.setattr(storage, "LINES_KEPT_PER_CHANNEL", 5)
    hosts, guests = world.room_of(*world.players(2))
    heard, said = lines_of(guests), [str(number) for number in range(20)]
    with monkeypatch.context() as unanswered:
        refuse_snapshots(unanswered)
        with monkeypatch.context() as dying:
            dying.setattr(chat.Chat, "_send", lambda *_: None)
            world.wait(hosts.say("lost"))
        world.wait_all([*map(hosts.say, said)])
        world.until(lambda: len(guests._feed._early) >= len(said) - 5)
    world.until(lambda: heard == said)
    assert "too long ago" in caplog.text


def test_a_muted_player_is_neither_heard_nor_shown(world):
    ada, bob = world.players(2)
    hosts, guests = world.room_of(ada, bob)
    heard = lines_of(ada), lines_of(hosts)
    ada.mute(bob.player.id)
    world.wait_all([guests.say("room"), bob.say("global"), bob.say("direct", to=ada.player.id)])
    world.wait(hosts.say("mine"))
    assert (heard, texts(ada), texts(hosts)) == (([], ["mine"]), [], ["mine"])
    ada.unmute(bob.player.id)
    assert (texts(ada), texts(hosts)) == (["global", "direct"], ["room", "mine"])


def test_talking_too_fast_refuses_the_talker_and_stores_nothing(make_world):
    world = make_world(lines_per_second=0.4)
    hosts, guests = world.room_of(*world.players(2))
    world.wait_all([hosts.say("one"), hosts.say("two")])
    assert world.refusal(hosts.say("three")) is Refusal.TOO_FAST
    world.wait(guests.say("four"))
    assert texts(guests) == ["one", "two", "four"]


@pytest.mark.slow
def test_rooms_that_close_cost_other_rooms_no_line(make_world):
    world = make_world(requests_per_second=100_000)
    talk = Conversation(world, world.room_of(*world.players(3), private=True))
    visitor = world.player("Ada")
    for _ in range(100):
        world.wait(visitor.create_room("Brief"))
    talk.end_and_check()


def test_a_service_that_has_run_for_long_hands_out_no_line_that_has_aged_out(world, monkeypatch):
    ada, bob = world.player("Ada"), world.player("Bob")
    room = world.wait(ada.create_room("Arena"))
    world.wait_all([room.say("old"), ada.say("old"), ada.say("old", to=bob.player.id)])
    bob.nats.close()
    with monkeypatch.context() as later:
        later.setattr(chat, "time", SimpleNamespace(time=lambda: time.time() + 8 * storage.DAY))
        bob = world.player("Bob")
        assert bob.chat == world.wait(bob.join(room.code)).chat == []
    heard = lines_of(bob.room)
    world.wait(room.say("new"))
    assert (world.until(lambda: heard), texts(room)) == (["new"], ["old", "new"])


def test_the_chat_of_a_room_goes_with_it(world):
    if world.server.version < (2, 10):
        pytest.skip("On 2.9 it ages out instead.")
    room = world.wait(world.player("Ada").quick_match())
    world.wait_all([room.say("secret"), room.leave()])
    streams = world.insider().jetstream.streams
    world.until(lambda: world.wait(streams.info("LOBBY_CHAT")).state.messages == 0)
