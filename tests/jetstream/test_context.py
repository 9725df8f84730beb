"""Availability, auto-creation, and logins with few rights."""

import pytest

from natsgame import BucketConfig, ConsumerConfig, ErrorCode, StreamConfig
from tests.jetstream.every_call import CALLS, HANDLES, bucket, furnish, outcomes, start_all
from tests.jetstream.helpers import (
    add_consumer,
    after,
    codes,
    consumer_info,
    failure,
    login,
    server_with_permissions,
    wait_all,
)

DECLARED = {
    "streams": [StreamConfig(name="S", subjects=["s.>"], storage="memory", max_msgs=100)],
    "buckets": [BucketConfig(name="B", history=3, storage="memory")],
    "consumers": [{"stream": "S", "name": "C", "ack_wait": 7}],
}
ACCOUNT_WITHOUT_JETSTREAM = """
accounts {
    WITH { jetstream: enabled, users: [{user: admin, password: secret}] }
    WITHOUT { users: [{user: game, password: secret}] }
}
"""


def record_availability(nats):
    changes = []
    js = nats.jetstream
    js.push_handlers(on_availability_changed=lambda available: changes.append((available, js.is_available)))
    return changes


def test_availability_follows_the_connection(make_game, nats_server, pump):
    nats = make_game()
    changes = record_availability(nats)
    assert not nats.jetstream.is_available
    nats.wait(nats.connect())
    assert nats.jetstream.is_available
    nats_server.restart()
    pump(lambda: len(changes) == 3)
    nats.wait(nats.connect())
    nats.disconnect()
    pump(lambda: len(changes) == 4)
    assert changes == [(True, True), (False, False)] * 2


def test_what_is_declared_exists_before_anything_hears_of_jetstream(make_game, connect):
    nats, other = make_game(**DECLARED), connect()
    js = nats.jetstream
    early = [js.consumers.info("S", "C"), js.publisher.publish("s.a"), bucket(js).put("k", "v")]
    seen = []
    js.push_handlers(
        on_availability_changed=lambda on: on and seen.append(other.wait(other.jetstream.streams.list()))
    )
    nats.wait(nats.connect())
    assert seen == [["KV_B", "S"]]
    assert wait_all(nats, early)[0].config.ack_wait == 7
    assert nats.wait(js.kv.bucket_info("B")).config.history == 3
    assert nats.errors == []


def test_auto_creation_runs_again_after_a_restart(connect, nats_server, pump):
    nats = connect(**DECLARED)
    nats.wait(nats.jetstream.publisher.publish("s.a"))
    nats_server.kill()
    pump(lambda: not nats.jetstream.is_available)
    held = nats.jetstream.publisher.publish("s.a")
    nats_server.restart()
    assert nats.wait(held).sequence == 1
    assert nats.run(lambda: consumer_info(nats).num_pending == 1, 5)
    assert nats.errors == []


def test_drift_is_reported_by_name_and_nothing_is_altered(nats, js, connect):
    nats.wait(js.streams.create(StreamConfig(name="S", subjects=["s.>"], storage="memory", max_msgs=5)))
    add_consumer(nats, ack_wait=9)
    game = connect(**DECLARED)
    assert codes(game.errors) == [ErrorCode.STREAM_ALREADY_EXISTS, ErrorCode.CONSUMER_ALREADY_EXISTS]
    assert 'Stream "S" exists with max_msgs=5 (wanted 100)' in game.errors[0].message
    assert game.errors[1].details["fields"] == ["ack_wait"]
    assert nats.wait(js.streams.info("S")).config.max_msgs == 5
    assert consumer_info(nats).config.ack_wait == 9
    assert nats.wait(js.kv.list_buckets()) == ["B"]


def test_a_refusal_is_reported_by_name_and_the_rest_goes_on(connect):
    nats = connect(
        streams=[
            StreamConfig(name="FIRST", subjects=["a.>"]),
            StreamConfig(name="OVERLAPS", subjects=["a.b"]),
            StreamConfig(name="REPLICATED", subjects=["r"], replicas=3),
            StreamConfig(name="LAST", subjects=["z"]),
        ],
        consumers=[{"stream": "OVERLAPS", "name": "ORPHAN"}, {"stream": "LAST", "name": "C"}],
    )
    for error, name in zip(nats.errors, ["OVERLAPS", "REPLICATED", "ORPHAN"], strict=True):
        assert f'"{name}"' in error.message
    assert nats.wait(nats.jetstream.streams.list()) == ["FIRST", "LAST"]
    assert consumer_info(nats, stream="LAST").name == "C"


def test_auto_create_can_be_turned_off(connect, make_game):
    by_call = make_game(**DECLARED)
    by_call.wait(by_call.connect(auto_create=False))
    nats = connect(**DECLARED, auto_create=False)
    assert nats.jetstream.is_available
    assert nats.wait(nats.jetstream.streams.list()) == []


def test_checking_many_declarations_takes_no_round_trip_for_each(connect, make_game, network):
    streams = [StreamConfig(name=f"S{n}", subjects=[f"s{n}"], storage="memory") for n in range(60)]
    connect(streams=streams)
    network.set_conditions(delay=0.05)
    distant = make_game(streams=streams, servers=[network.url])
    distant.wait(distant.connect(timeout=60 * 0.1))
    assert distant.errors == []


def test_a_connection_lost_during_auto_creation_starts_it_over(make_game, network, nats, pump):
    streams = [StreamConfig(name=f"S{n}", subjects=[f"s{n}"]) for n in range(5)]
    network.set_conditions(delay=0.01)
    game = make_game(streams=streams, servers=[network.url])
    connected = game.connect()
    pump(lambda: nats.wait(nats.jetstream.streams.list()))
    network.cut()
    game.wait(connected)
    assert len(nats.wait(nats.jetstream.streams.list())) == 5
    assert game.errors == []


@pytest.fixture(params=["server", "account"])
def without_jetstream(request, start_server):
    if request.param == "server":
        return {"servers": [start_server(jetstream=False).url]}
    return login(start_server(config=ACCOUNT_WITHOUT_JETSTREAM), "game")


def test_without_jetstream_calls_fail_at_once_and_core_works(make_game, without_jetstream, pump):
    nats = make_game(**without_jetstream)
    changes, troubles, heard = record_availability(nats), [], []
    for start in HANDLES.values():
        start(nats.jetstream, print, on_error=troubles.append)
    _, early = start_all(nats.jetstream, timeout=60)
    nats.wait(nats.connect())
    _, late = start_all(nats.jetstream, timeout=60)
    nats.subscribe("core", heard.append)
    nats.publish("core")
    pump(lambda: heard and all(early.values()) and all(late.values()))
    assert outcomes(early) == outcomes(late) == {name: [ErrorCode.JETSTREAM_UNAVAILABLE] for name in CALLS}
    assert codes(troubles) == [ErrorCode.JETSTREAM_UNAVAILABLE] * len(HANDLES)
    assert changes == nats.errors == []


def test_without_jetstream_declarations_are_reported_once(connect, without_jetstream):
    nats = connect(**without_jetstream, **DECLARED)
    assert codes(nats.errors) == [ErrorCode.JETSTREAM_UNAVAILABLE]
    assert "JetStream is off" in nats.errors[0].message


def test_jetstream_becomes_available_when_the_server_comes_back_with_it(connect, start_server, pump):
    server = start_server(jetstream=False)
    nats = connect(servers=[server.url], **DECLARED)
    view = bucket(nats.jetstream).view()
    server.jetstream = True
    server.restart()
    pump(lambda: nats.jetstream.is_available and view.is_ready)


def test_every_denied_call_and_handle_says_so_at_once(connect, start_server, pump):
    server = server_with_permissions(start_server, publish={"allow": ["core"]})
    furnish(connect(**login(server, "admin")))
    nats = connect(**login(server, "game"), **DECLARED)
    assert codes(nats.errors) == [ErrorCode.PERMISSION_DENIED] * 3
    for error, name in zip(nats.errors, "SBC", strict=True):
        assert f'"{name}"' in error.message
    for name, call in CALLS.items():
        error = failure(nats, call(nats.jetstream, timeout=60), ErrorCode.PERMISSION_DENIED)
        assert error.details["subject"] in error.message, name
        assert not error.maybe_applied, name
    troubles = []
    for start in HANDLES.values():
        start(nats.jetstream, print, on_error=troubles.append)
    pump(lambda: len(troubles) == len(HANDLES))
    assert set(codes(troubles)) == {ErrorCode.PERMISSION_DENIED}
    assert len(nats.errors) == 3


@pytest.mark.parametrize(
    ("permissions", "denied"),
    [
        ({"publish": {"deny": ["$JS.API.CONSUMER.CREATE.>"]}}, ["keys", "history", "replay", "watch"]),
        ({"publish": {"deny": ["$JS.API.CONSUMER.MSG.NEXT.>"]}}, ["pull", "keys", "consume", "view"]),
        ({"publish": {"deny": ["$KV.>"]}}, ["put", "create", "update", "modify", "delete", "purge"]),
        ({"subscribe": {"deny": ["pushed"]}}, ["consume pushed"]),
        ({"subscribe": {"allow": ["core"]}}, ["put", "get", "pull", "streams.info", "replay"]),
    ],
)
def test_a_denied_later_step_is_reported_once(connect, start_server, pump, permissions, denied):
    server = server_with_permissions(start_server, **permissions)
    furnish(connect(**login(server, "admin")))
    nats = connect(**login(server, "game"))
    for name in denied:
        if name in CALLS:
            failure(nats, CALLS[name](nats.jetstream, timeout=60), ErrorCode.PERMISSION_DENIED)
        else:
            troubles = []
            HANDLES[name](nats.jetstream, print, on_error=troubles.append)
            pump(troubles.copy)
            pump(after(0.05))
            assert codes(troubles) == [ErrorCode.PERMISSION_DENIED]
    assert nats.errors == []


def test_a_login_needs_no_right_but_the_one_that_it_uses(connect, start_server):
    server = server_with_permissions(start_server, publish={"allow": ["s.>", "missing", "$KV.B.mine"]})
    furnish(connect(**login(server, "admin")))
    nats = connect(**login(server, "game"), **DECLARED, auto_create=False)
    js = nats.jetstream
    assert nats.wait(js.publisher.publish("s.a")).sequence == 2
    assert nats.wait(bucket(js).put("mine", "v")) == 2
    failure(nats, js.publisher.publish("missing"), ErrorCode.STREAM_NOT_FOUND)
    assert nats.errors == []


def test_a_login_can_be_limited_to_consumers_with_one_filter(connect, start_server):
    allowed = [
        "$JS.API.CONSUMER.CREATE.S.*.s.mine",
        "$JS.API.CONSUMER.CREATE.KV_B.*.$KV.B.mine.>",
        *(
            f"$JS.API.{verb}.>"
            for verb in ("STREAM.INFO", "CONSUMER.INFO", "CONSUMER.MSG", "CONSUMER.DELETE")
        ),
    ]
    server = server_with_permissions(start_server, publish={"allow": allowed})
    furnish(connect(**login(server, "admin")))
    nats = connect(**login(server, "game"))
    assert add_consumer(nats, "MINE", filter_subject="s.mine").config.filter_subject == "s.mine"
    assert nats.wait(bucket(nats.jetstream).keys("mine.>")) == []
    failure(nats, bucket(nats.jetstream).keys(), ErrorCode.PERMISSION_DENIED)
    theirs = ConsumerConfig(name="THEIRS", filter_subject="s.a")
    failure(nats, nats.jetstream.consumers.create("S", theirs), ErrorCode.PERMISSION_DENIED)
