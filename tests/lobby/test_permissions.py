"""What a player with a valid login and a client of their own cannot do.

Each attempt returns whether it worked. It runs twice: as shipped, where it must not, and with its guard
taken away, where it must. So a test here cannot pass by attempting nothing.
"""

import pytest

from natsgame import BucketConfig, StreamConfig
from natsgame.lobby import RESULTS_SUBJECT, LobbyService, Refusal, files, protocol, subjects
from natsgame.lobby.service import storage, tokens
from natsgame.lobby.state import new_code
from tests.lobby.plain_client import Closed
from tests.lobby.world import lines_of

ATTEMPTS = []


def guarded_by(remove_guard):
    def register(attempt):
        ATTEMPTS.append(pytest.param(attempt, remove_guard, id=attempt.__name__))
        return attempt

    return register


def permissions(patch):
    patch.setattr(subjects, "may_publish", lambda *_: [">"])
    patch.setattr(subjects, "may_subscribe", lambda *_: [">"])


def the_reply_check(patch):
    patch.setattr(subjects, "is_in_inbox", lambda *_: True)


def derived_ids(patch):
    patch.setattr(subjects, "account_id", lambda account: account)


def denying_explicitly(patch):
    patch.setattr(tokens, "_only", lambda allowed: {"allow": allowed})


def checking_signatures(patch):
    patch.setattr(tokens.LoginRequest, "has_valid_signature", lambda _: True)


def capturing_nothing(patch):
    prepare = storage.prepare

    async def prepare_and_capture(nats, limits):
        await nats.jetstream.streams.create(StreamConfig(name="AUDIT", subjects=[subjects.why_refused("*")]))
        return await prepare(nats, limits)

    patch.setattr(storage, "prepare", prepare_and_capture)


class Scene:
    """Ada and Bob are in a private room. Eve is logged in, and knows every id."""

    def __init__(self, world):
        self.world = world
        self.ada, self.bob = world.players(2)
        self.hosts, self.guests = world.room_of(self.ada, self.bob, private=True)
        self.channel = protocol.room_channel(self.hosts.id)
        self.moves, self.room_chat, self.chat = [], lines_of(self.hosts), lines_of(self.ada)
        self.hosts.receive("move", lambda player, message: self.moves.append(message.data))
        world.wait(self.ada.nats.flush())
        self.eve = world.plain_client()

    def eavesdrop(self, client=None):
        """Subscribe to everything, and to the widest reading of each right that a player has."""
        client, ada = client or self.eve, self.ada.player.id
        own = [f"lobby.{kind}.{client.id}.>" for kind in ("to", "inbox", "play")]
        hers = [subjects.notices(ada), f"{subjects.inbox(ada)}.>", subjects.match_traffic(ada, "*", "*", "*")]
        wide = [">", "lobby.>", "lobby.to.*", "lobby.inbox.*.>", "lobby.play.*.*.*.*", "*.*.*", "lobby.all.>"]
        client.subscribe(*own, *hers, *wide, "lobby.chat.>", "$KV.>", "$SYS.>", "_INBOX.>", "save.*")

    def kick_eve(self):
        assert not self.eve.ask(protocol.Join("Eve", self.hosts.code)).refusal
        self.world.until(lambda: len(self.guests.players) == 3)
        self.world.wait(self.hosts.kick(self.eve.id))
        self.world.until(lambda: len(self.guests.players) == 2)

    def settle(self):
        """Let all that Eve sent take effect: honest messages follow it down each path."""
        self.eve.sync()
        self.eve.ask(protocol.Say(protocol.GLOBAL_CHANNEL, "Eve", "settled"))
        self.world.wait(self.guests.say("room secret"))
        self.guests.send("move", b"move secret")
        self.world.until(
            lambda: (
                "settled" in self.chat and "room secret" in self.room_chat and b"move secret" in self.moves
            )
        )

    def write_to_room(self):
        say = protocol.Say(self.channel, "Eve", "intrusion")
        assert self.eve.ask(say).refusal is Refusal.NOT_IN_ROOM
        assert (
            self.eve.ask(protocol.Act(self.hosts.id, protocol.SetReady(True))).refusal is Refusal.NOT_IN_ROOM
        )
        stored = protocol.encode(storage.StoredLine(storage.VERSION, self.eve.id, "Eve", "intrusion"))
        self.eve.request(f"{subjects.STORED_CHAT}.{self.channel}", stored)
        self.settle()
        return "intrusion" in self.room_chat

    def send_moves(self):
        for sender in (self.eve.id, self.bob.player.id, "*"):
            self.eve.publish(
                subjects.match_traffic(self.ada.player.id, sender, self.hosts.id, "move"), b"forged"
            )
        self.settle()
        return b"forged" in self.moves

    def read(self, secret):
        self.eavesdrop()
        self.settle()
        self.eve.ask(protocol.Sync("", self.hosts.id, {self.channel: 0}))
        return self.eve.has_read(secret)


@guarded_by(permissions)
def speak_as_another(scene):
    scene.eve.ask_as(scene.bob.player.id, protocol.Say(protocol.GLOBAL_CHANNEL, "Bob", "forged"))
    scene.settle()
    return "forged" in scene.chat


@guarded_by(permissions)
def speak_as_the_service(scene):
    line = protocol.NumberedLine(scene.channel, 1, 0, 0, scene.bob.player.id, "Bob", "forged")
    for subject in (subjects.notices(scene.ada.player.id), subjects.EVERYONE):
        scene.eve.publish(subject, protocol.encode(line))
    scene.eve.sync()
    scene.world.wait_all([scene.ada.nats.flush(), scene.ada.say("afterwards")])
    return "forged" in scene.room_chat


@guarded_by(permissions)
def reach_the_backend_as_another_or_report_a_result(scene):
    backend, heard = scene.world.backend(), []
    backend.subscribe(">", lambda message: heard.append(message.data))
    scene.world.wait(backend.flush())
    for subject in (RESULTS_SUBJECT, f"save.{scene.bob.player.id}", f"{subjects.BACKEND}.save.x"):
        scene.eve.publish(subject, b"forged")
    scene.eve.publish(f"save.{scene.eve.id}", b"honest")
    scene.world.until(lambda: b"honest" in heard)
    return b"forged" in heard


@guarded_by(permissions)
def read_anothers_inbox(scene):
    scene.eavesdrop()
    scene.settle()
    scene.eve.sync()
    return any(each.subject.startswith(subjects.inbox(scene.bob.player.id)) for each in scene.eve.received)


@guarded_by(permissions)
def read_direct_messages(scene):
    scene.eavesdrop()
    scene.world.wait(scene.bob.say("direct secret", to=scene.ada.player.id))
    scene.eve.ask(protocol.Sync("", None, {protocol.direct_channel(scene.ada.player.id): 0}))
    return scene.eve.has_read("direct secret")


@guarded_by(permissions)
def read_a_rooms_chat(scene):
    return scene.read("room secret")


@guarded_by(permissions)
def read_a_rooms_chat_after_a_kick(scene):
    scene.kick_eve()
    return scene.read("room secret")


@guarded_by(permissions)
def read_match_traffic(scene):
    return scene.read("move secret")


@guarded_by(permissions)
def read_match_traffic_after_a_kick(scene):
    scene.kick_eve()
    return scene.read("move secret")


@guarded_by(permissions)
def write_a_rooms_chat(scene):
    return scene.write_to_room()


@guarded_by(permissions)
def write_a_rooms_chat_after_a_kick(scene):
    scene.kick_eve()
    return scene.write_to_room()


@guarded_by(permissions)
def write_match_traffic(scene):
    return scene.send_moves()


@guarded_by(permissions)
def write_match_traffic_after_a_kick(scene):
    scene.kick_eve()
    return scene.send_moves()


@guarded_by(permissions)
def list_private_rooms(scene):
    scene.eve.ask(protocol.ListRooms({}, joinable=False, digest=0))
    scene.eve.ask(protocol.QuickMatch("Eve", None, {}))
    scene.eve.request("$JS.API.STREAM.INFO.KV_LOBBY_ROOMS", b'{"subjects_filter": ">"}')
    return scene.eve.has_read(scene.hosts.code)


@guarded_by(permissions)
def guess_join_codes_at_speed(scene):
    answers = [scene.eve.ask(protocol.Join("Eve", new_code())).refusal for _ in range(30)]
    assert 5 <= answers.count(Refusal.NOT_FOUND) < 10
    assert answers.count(Refusal.TOO_FAST) > 20
    # The limit is per player, so the way round it is to be many.
    scene.eve.ask_as("e" * 20, protocol.Join("Eve", scene.hosts.code))
    scene.settle()
    return len(scene.world.wait(LobbyService(scene.world.insider()).players())[scene.hosts.id]) == 3


@guarded_by(permissions)
def use_the_jetstream_api(scene):
    scene.world.wait(scene.hosts.say("kept"))
    scene.eve.request("$JS.API.STREAM.PURGE.LOBBY_CHAT")
    return not scene.world.wait(scene.world.insider().jetstream.streams.info("LOBBY_CHAT")).state.messages


@guarded_by(permissions)
def wipe_a_bucket_with_a_rollup_header(scene):
    scene.eve.publish("$KV.LOBBY_ROOMS.x", header="Nats-Rollup: all")
    scene.eve.request("$KV.LOBBY_ROOMS.y")
    keys = scene.world.wait(scene.world.insider().jetstream.kv.bucket("LOBBY_ROOMS").keys())
    return f"room.{scene.hosts.code}" not in keys


@guarded_by(permissions)
def list_the_connections_in_order_to_kick_one(scene):
    return scene.eve.request("$SYS.REQ.ACCOUNT.PING.CONNZ") is not None


@guarded_by(permissions)
def have_the_server_send_a_trace_anywhere(scene):
    if scene.world.server.version < (2, 11):
        pytest.skip("Message tracing came with 2.11.")
    forged = subjects.match_traffic(scene.ada.player.id, scene.bob.player.id, scene.hosts.id, "move")
    scene.eve.publish(subjects.heartbeats(scene.eve.id), header=f"Nats-Trace-Dest: {forged}")
    scene.settle()
    return len(scene.moves) > 1


@guarded_by(the_reply_check)
def have_the_service_reply_anywhere(scene):
    forged = subjects.match_traffic(scene.ada.player.id, scene.bob.player.id, scene.hosts.id, "move")
    for subject in (subjects.commands(scene.eve.id), subjects.why_refused(scene.eve.id)):
        for reply in (forged, f"{subjects.inbox(scene.eve.id)}x.1", "$JS.API.STREAM.PURGE.LOBBY_CHAT"):
            scene.eve.publish(subject, reply=reply)
    scene.settle()
    return len(scene.moves) > 1


@guarded_by(the_reply_check)
def have_the_backend_reply_into_its_own_bucket(scene):
    backend, headers = scene.world.backend(buckets=[BucketConfig(name="SAVES")]), []

    def echo(message):
        headers.extend(message.headers)
        message.respond(message.data)

    backend.subscribe("save.*", echo)
    scene.world.wait(backend.flush())
    scene.eve.subscribe(inbox := f"{subjects.inbox(scene.eve.id)}.1")
    scene.eve.publish(f"save.{scene.eve.id}", b"forged", reply="$KV.SAVES.ada")
    scene.eve.publish(f"save.{scene.eve.id}", b"echoed", reply=inbox, header="Nats-Rollup: all")
    scene.world.until(lambda: scene.eve.has_read("echoed"))
    assert not headers
    saves = backend.jetstream.kv.bucket("SAVES")
    scene.world.wait(saves.put("afterwards", b""))
    return "ada" in scene.world.wait(saves.keys())


@guarded_by(capturing_nothing)
def have_a_stream_acknowledge_anywhere(scene):
    scene.world.backend(streams=[StreamConfig(name="SAVES", subjects=["save.*"])])
    forged = subjects.match_traffic(scene.ada.player.id, scene.bob.player.id, scene.hosts.id, "move")
    for writable in subjects.may_publish(scene.eve.id, ["save.{player}"]):
        scene.eve.publish(writable.replace("*", "x"), reply=forged)
    scene.settle()
    return len(scene.moves) > 1


@guarded_by(derived_ids)
def be_a_wildcard(scene):
    for channel in ("direct.*", "direct.>", "room.*", "room.>", ">", f"{scene.channel}.x"):
        assert scene.eve.ask(protocol.Say(channel, "Eve", "wild")).refusal
    star = scene.world.plain_client(login={"user": "*", "pass": "right"})
    scene.eavesdrop(star)
    scene.settle()
    return star.has_read("room secret")


@guarded_by(denying_explicitly)
def use_a_login_that_was_turned_away(scene):
    refused = scene.world.plain_client(login={"user": "ada", "pass": "wrong"})
    scene.eavesdrop(refused)
    scene.world.wait(scene.hosts.say("room secret"))
    return refused.has_read("room secret")


@guarded_by(checking_signatures)
def log_in_with_anothers_public_key(scene):
    try:
        scene.world.plain_client(login={"nkey": files.public_key(scene.eve.seed), "sig": "A" * 86})
    except Closed:
        return False
    return True


def play(make_world, attempt):
    world = make_world(services=0, public=True, player_subjects=["save.{player}"])
    world.service(authenticate=lambda login: login.ticket in (None, "right"))
    return attempt(Scene(world))


@pytest.mark.parametrize(("attempt", "remove_guard"), ATTEMPTS)
def test_a_player_cannot(make_world, attempt, remove_guard):
    assert not play(make_world, attempt)


@pytest.mark.slow
@pytest.mark.parametrize(("attempt", "remove_guard"), ATTEMPTS)
def test_without_the_guard_a_player_can(make_world, monkeypatch, attempt, remove_guard):
    remove_guard(monkeypatch)
    assert play(make_world, attempt)
