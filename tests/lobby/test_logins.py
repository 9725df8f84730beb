"""Who gets in to a public server, and who is put out."""

import json
import re
import socket
import threading
import time
from contextlib import suppress

import pytest

from natsgame import BucketConfig, ErrorCode, NatsError
from natsgame.lobby import LeaveReason, LobbyService, Refusal, files, protocol, subjects
from tests.lobby.plain_client import Closed
from tests.lobby.world import lines_of, record


def test_with_no_login_or_no_tls_nothing_can_be_read_or_written(make_world):
    world = make_world(public=True)
    service_key = files.public_key(files.read_seed(world.keys / "service.nk"))
    for login in (
        {},
        {"auth_token": "x"},
        {"user": "ada"},
        {"nkey": "é", "sig": "!"},
        {"nkey": service_key},
    ):
        with pytest.raises(Closed, match="Authorization Violation"):
            world.plain_client(login=login)
    with suppress(Closed):  # Some servers ask the service about this one, which admits it with no rights.
        assert world.plain_client(login={"user": service_key, "pass": "x"}).request("$JS.API.INFO") is None
    with socket.create_connection(("127.0.0.1", world.server.port), timeout=20) as plain:
        plain.sendall(b"CONNECT {}\r\nSUB > 1\r\nPING\r\n")
        with suppress(ConnectionError), plain.makefile("rb") as reader:
            assert b"PONG" not in reader.read()


def test_authenticate_decides_who_plays_and_may_be_async(make_world):
    world, logins = make_world(services=0, public=True), []

    async def authenticate(login):
        logins.append(login)
        await service.nats.sleep(0.01)
        return {"right ticket": True, "odd ticket": "an error message"}.get(login.ticket, False)

    service = world.service(authenticate)
    ada = world.player("Ada", account="steam:1", ticket=lambda: "right ticket")
    assert (logins[0].player_id, logins[0].account, logins[0].address) == (
        ada.player.id,
        "steam:1",
        "127.0.0.1",
    )
    assert "right ticket" not in repr(logins[0])
    world.wait(ada.quick_match())
    for options in (
        {},
        {"account": "steam:1", "ticket": "wrong ticket"},
        {"account": "steam:2", "ticket": "odd ticket"},
    ):
        refused = world.client("Eve", **options)
        assert world.refusal(refused.connect()) is Refusal.LOGIN_REFUSED
        world.until(lambda refused=refused: refused.nats.state == "disconnected")
    # The log holds random ids, which can spell a short word.
    assert not re.search("(right|wrong|odd) ticket", world.server.log())


@pytest.mark.parametrize("ticket", [lambda: 1 / 0, lambda: None, lambda: b"bytes"])
def test_a_ticket_function_that_fails_is_not_blamed_on_the_service(make_world, ticket):
    world = make_world(services=0)
    ada = world.client("Ada", account="steam:1", ticket=ticket)
    assert "ticket function" in world.result(ada.connect(timeout=2)).error.message


def test_a_long_ticket_needs_only_the_documented_line(make_world, tmp_path):
    (extra := tmp_path / "more.conf").write_text("max_control_line: 8192")
    world, ticket = make_world(services=0, public=True, options=("--include", extra)), "ab" * 2560
    world.service(lambda login: login.ticket == ticket)
    assert world.player("Ada", account="steam:1", ticket=ticket).nats.is_connected


def test_without_authenticate_an_account_is_refused_and_its_connection_expires(make_world):
    world = make_world(public=True)
    refused = world.plain_client(login={"user": "ada", "pass": "anything"})
    assert refused.request(subjects.commands(subjects.account_id("ada"))) is None
    refused.wait_until_closed()
    assert "Expired" in refused.errors[-1]


def test_a_login_that_is_judged_too_slowly_is_tried_again(make_world):
    world, delays = make_world(services=0, public=True), [0, 2.5]

    async def authenticate(login):
        await service.nats.sleep(delays.pop() if delays else 0)
        return True

    service = world.service(authenticate)
    assert world.player("Ada").nats.is_connected
    assert not delays


def test_the_cap_turns_players_away_but_not_the_seated_or_a_service(make_world):
    world = make_world(public=True, max_players=2, away_after=1)
    ada, bob = world.player("Ada"), world.player("Bob")
    world.wait(ada.quick_match())
    cy = world.client("Cy")
    assert world.refusal(cy.connect()) is Refusal.LOBBY_FULL
    ada.nats.close()
    world.until(lambda: world.result(cy.connect()))
    assert world.player("Ada").room
    world.service()
    assert bob.nats.is_connected


@pytest.mark.slow
def test_silent_and_surplus_connections_are_cut_off(make_world):
    world = make_world(public=True, away_after=0.5, seat_kept=0.5)
    ada = world.player("Ada")
    (identity,) = world.folder.glob("user-data/players/*/*.json")
    silent = world.plain_client()
    silent.wait_until_closed()
    assert ada.nats.stats.reconnects == 0
    for _ in range(3):
        world.plain_client(json.loads(identity.read_bytes())["seed"])
    world.until(lambda: ada.nats.stats.reconnects)


@pytest.mark.parametrize(
    ("subject", "padding", "times"),
    [
        (subjects.commands, 0, 100_000),
        pytest.param(subjects.commands, 500_000, 300, marks=pytest.mark.slow),
        pytest.param(subjects.heartbeats, 0, 100_000, marks=pytest.mark.slow),
    ],
)
def test_while_one_player_floods_the_rest_play_on_and_the_flooder_is_cut_off(
    make_world, subject, padding, times
):
    world = make_world(services=0, public=True, requests_per_second=20)
    service = world.service_process()
    ada, bob = world.players(2)
    hosts, eve, cut_off = world.wait(ada.create_room("Arena")), world.plain_client(), threading.Event()
    heard, request = lines_of(hosts), eve.encode(protocol.Create("Eve", "Spam", None, False, {}))

    def send(how_many):
        reply = f"{subjects.inbox(eve.id)}.flood"
        eve.publish(subject(eve.id), request + bytes(padding), reply=reply, times=how_many)

    def flood():
        with suppress(Closed):
            send(times)
            while True:
                eve.sync()
                time.sleep(0.1)
                # The server drops a service that falls 64 MB behind, which comes back knowing of no flood.
                if "Slow Consumer" in world.server.log():
                    send(times // 10)
        cut_off.set()

    (flooder := threading.Thread(target=flood)).start()
    guests = world.wait(bob.join(hosts.code))
    world.wait_all([guests.say(f"line {number}") for number in range(5)])
    world.until(lambda: len(heard) == 5 and cut_off.is_set())
    flooder.join()
    assert f"{eve.id} at 127.0.0.1: flooding" in service.output()
    again = world.plain_client(eve.seed)
    assert again.request(subjects.commands(eve.id)) is None
    assert (
        protocol.decode(again.request(subjects.why_refused(eve.id)), protocol.Answer).refusal
        is Refusal.TOO_FAST
    )


@pytest.mark.slow
def test_a_game_that_flooded_is_back_in_its_seat_after_the_pause(make_world):
    # Nobody is cut off if the pause ends before the server has listed their connections.
    world = make_world(public=True, requests_per_second=20, flood_pause=2)
    ada, bob = world.players(2)
    hosts, guests = world.room_of(ada, bob)
    heard, moves = lines_of(guests), []
    guests.receive("move", lambda player, message: moves.append(message))
    for _ in range(2000):
        bob.nats.publish(subjects.heartbeats(bob.player.id))
    world.until(lambda: bob.nats.stats.reconnects)
    world.wait(hosts.say("meanwhile"))
    world.until(lambda: hosts.send("move") and moves and heard)
    assert (heard, bob.room) == (["meanwhile"], guests)


def test_a_service_without_its_login_is_told_where_to_find_it(make_world):
    world = make_world(public=True)
    with pytest.raises(NatsError, match="load_settings"):
        world.service(settings=world.settings)


def test_a_member_who_floods_a_match_is_ignored_and_then_cut_off(make_world):
    world = make_world(public=True, away_after=0.5, match_messages_per_second=20, max_capacity=4)
    ada, eve = world.player("Ada"), world.plain_client()
    room = world.wait(ada.create_room("Arena"))
    errors = record(ada.nats, "on_error")
    room.receive("move", lambda player, message: None)
    eve.ask(protocol.Join("Eve", room.code))
    world.until(lambda: len(room.players) == 2)
    world.wait(ada.nats.flush())  # Eve may be cut off for her first batch, so Ada must hear that one.

    def is_cut_off():
        try:
            eve.publish(subjects.match_traffic(ada.player.id, eve.id, room.id, "move"), times=200)
            eve.sync()
        except Closed:
            return True
        return False

    world.until(is_cut_off)
    assert [error.code for _, error in world.until(lambda: errors)] == [ErrorCode.LIMIT_EXCEEDED]
    assert ada.nats.stats.reconnects == 0


@pytest.mark.parametrize("public", [False, True], ids=["open", "public"])
def test_a_banned_player_is_put_out_and_kept_out_until_unbanned(make_world, public):
    world = make_world(public=public)
    ada, eve = world.players(2)
    hosts, guests = world.room_of(ada, eve)
    left, closed, refused = (
        record(hosts, "on_player_left"),
        record(guests, "on_closed"),
        record(eve, "on_refused"),
    )
    operator = LobbyService(world.insider())
    world.wait(operator.ban(eve.player.id))
    world.until(lambda: left and closed and refused)
    assert (left[0][2], closed[0][1], refused[0][1].refusal) == (
        LeaveReason.BANNED,
        LeaveReason.BANNED,
        Refusal.BANNED,
    )
    assert world.refusal(eve.connect()) is Refusal.BANNED
    assert world.wait(operator.bans()) == [eve.player.id]
    world.wait(operator.unban(eve.player.id))
    world.until(lambda: world.result(eve.connect()))
    assert world.wait(eve.join(hosts.code)).id == hosts.id


def test_banning_an_address_keeps_out_new_guests_too(make_world):
    world = make_world(public=True)
    eve = world.plain_client()
    world.wait(LobbyService(world.insider()).ban("127.0.0.1"))
    eve.wait_until_closed()
    assert world.refusal(world.client("Eve again").connect()) is Refusal.LOGIN_REFUSED


@pytest.mark.parametrize("public", [False, True], ids=["open", "public"])
def test_a_player_calls_the_backend_as_themselves(make_world, public):
    world = make_world(public=public, player_subjects=["save.{player}.*"], requests_per_second=2)
    backend = world.backend(buckets=[BucketConfig(name="SAVES")])
    saves = backend.jetstream.kv.bucket("SAVES")

    async def save(message):
        message.respond(str(await saves.put(message.subject.split(".")[1], message.data)))

    backend.subscribe("save.*.put", save)
    world.wait(backend.flush())
    ada = world.player("Ada")
    assert world.wait(ada.request("save.{player}.put", "level 3")).text == "1"
    assert world.wait(saves.get(ada.player.id)).text == "level 3"
    for subject in (f"save.{'b' * 20}.put", "save.{player}", "shop.{player}.put"):
        error = world.result(ada.request(subject)).error
        assert (error.code, "player_subjects" in error.message) == (ErrorCode.PERMISSION_DENIED, True)
    if public:
        burst = [ada.request("save.{player}.put", b"", lambda _: None) for _ in range(30)]
        refusals = [world.refusal(each) for each in burst if not world.result(each)]
        assert set(refusals) == {Refusal.TOO_FAST}
        assert len(refusals) >= 15  # Ten may go at once, and two more each second.
        assert world.wait(backend.jetstream.kv.list_buckets()) == ["SAVES"]
