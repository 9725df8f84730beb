"""Reading and writing keys."""

import itertools
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from natsgame import BucketConfig, ErrorCode, InvalidParameterError, NatsError, escape_token
from tests.jetstream.every_call import CALLS
from tests.jetstream.helpers import (
    after,
    come_back,
    consumers_of,
    contents,
    failure,
    lose_reply,
    raw_api,
    wait_all,
)
from tests.support.waiting import wait_for

KEY_CALLS = ["put", "create", "update", "modify", "get", "delete", "purge", "keys", "history"]


@dataclass
class Save:
    level: int


def increment(entry):
    return str(int(entry.text) + 1 if entry else 1)


def history(nats, bucket, key):
    return [None if entry.deleted else entry.text for entry in nats.wait(bucket.history(key))]


def test_an_entry_has_its_key_revision_time_and_readers(nats, bucket):
    key = f"saves.{escape_token('Zoë * >')}"
    assert wait_all(nats, [bucket.put("other", b""), bucket.put(key, Save(3))]) == [1, 2]
    entry = nats.wait(bucket.get(key))
    assert (entry.key, entry.revision, entry.deleted, entry.unpack(Save)) == (key, 2, False, Save(3))
    assert abs(datetime.now(UTC) - entry.created) < timedelta(minutes=1)
    assert nats.wait(bucket.get("other")).data == b""


def test_get_at_a_revision_gives_only_that_keys_values(nats, bucket):
    bucket.put("k", "old")
    bucket.put("kk", "another key")
    bucket.delete("k")
    assert nats.wait(bucket.get("k", revision=1)).text == "old"
    for revision in (2, 3, 4, None):
        error = failure(nats, bucket.get("k", revision=revision), ErrorCode.KEY_NOT_FOUND)
        assert error.details["key"] == "k"


def test_a_get_sees_the_put_before_it_and_not_the_one_after(nats, bucket):
    reads = []
    for n in range(300):
        bucket.put("k", str(n))
        reads.append(bucket.get("k"))
    assert [int(entry.text) for entry in wait_all(nats, reads)] == list(range(300))


def test_create_and_update_are_conditional(nats, bucket):
    assert nats.wait(bucket.create("k", "1")) == 1
    assert failure(nats, bucket.create("k", "2"), ErrorCode.CONFLICT).details["revision"] == 1
    assert nats.wait(bucket.update("k", "3", revision=1)) == 2
    for operation in (
        bucket.update("k", "4", revision=1),
        bucket.update("k", "4", revision=0),
        bucket.update("absent", "4", revision=2),
        bucket.delete("k", revision=1),
    ):
        assert not failure(nats, operation, ErrorCode.CONFLICT).maybe_applied
    nats.wait(bucket.delete("k", revision=2))
    assert history(nats, bucket, "k") == ["1", "3", None]


@pytest.mark.parametrize(("remove", "kept"), [("delete", ["1", "2", None]), ("purge", [None])])
def test_a_removed_key_is_gone_and_can_be_created_again(nats, bucket, remove, kept):
    bucket.put("k", "1")
    bucket.put("k", "2")
    bucket.put("k.child", "stays")
    assert nats.wait(getattr(bucket, remove)("k")) is None
    failure(nats, bucket.get("k"), ErrorCode.KEY_NOT_FOUND)
    assert nats.wait(bucket.keys()) == ["k.child"]
    assert history(nats, bucket, "k") == kept
    assert nats.wait(bucket.create("k", "3")) == 5


def test_an_expired_key_is_gone_and_can_be_created_again(nats, js):
    js.kv.create_bucket(BucketConfig(name="B", max_age=0.1))
    bucket = js.kv.bucket("B")
    bucket.put("k", "1")
    assert nats.run(lambda: not nats.wait(bucket.keys()), 5)
    failure(nats, bucket.get("k"), ErrorCode.KEY_NOT_FOUND)
    assert nats.wait(bucket.create("k", "2")) == 2


def test_of_games_that_race_to_create_a_deleted_key_one_wins(nats, connect, pump, bucket):
    games = [connect() for _ in range(6)]
    for _ in range(5):
        nats.wait(bucket.delete("k"))
        racing = [game.jetstream.kv.bucket("B").create("k", "mine") for game in games]
        pump(lambda: all(each.done for each in racing))  # noqa: B023
        assert [each.result.error.code for each in racing if not each.result] == [ErrorCode.CONFLICT] * 5


def test_keys_and_history_of_an_empty_bucket_leave_no_consumer(nats, bucket):
    assert nats.wait(bucket.keys()) == nats.wait(bucket.history("k")) == []
    assert nats.run(lambda: not consumers_of(nats, "KV_B"), 2)


def test_keys_takes_a_pattern_and_history_is_capped(nats, bucket):
    for key, n in itertools.product(["b.y", "a", "b.x", "b.x.deep"], range(7)):
        bucket.put(key, str(n))
    found = [nats.wait(bucket.keys(pattern)) for pattern in (">", "b.*", "b.>", "a", "none.*")]
    assert found == [["a", "b.x", "b.x.deep", "b.y"], ["b.x", "b.y"], ["b.x", "b.x.deep", "b.y"], ["a"], []]
    assert history(nats, bucket, "a") == list("23456")


def test_keys_is_complete_in_a_large_bucket(nats, bucket):
    keys = [f"k{n:05}" for n in range(20_000)]
    for key in keys:
        bucket.put(key, "v", timeout=60)
    assert nats.wait(bucket.keys(timeout=60)) == keys


@pytest.mark.parametrize("depth", [1, 3])
def test_keys_is_right_during_writes(nats, js, connect, depth):
    js.kv.create_bucket(BucketConfig(name="B", history=depth))
    keys = sorted(f"k{n}" for n in range(300))
    wait_all(nats, [js.kv.bucket("B").put(key, "v") for key in keys])
    writer = connect().jetstream.kv.bucket("B")
    for _ in range(60):
        for key in keys[::-1] + keys:
            writer.put(key, "v", timeout=60)
        assert nats.wait(js.kv.bucket("B").keys()) == keys


def test_keys_is_right_through_a_lost_connection(nats, remote, network, bucket):
    keys = [f"k{n:04}" for n in range(2000)]
    wait_all(nats, [bucket.put(key, "v", timeout=30) for key in keys])
    network.set_conditions(bandwidth="1MB")
    listing = remote.jetstream.kv.bucket("B").keys(timeout=30)
    assert remote.run(lambda: remote.stats.messages_in > 200, 5)
    network.cut()
    network.set_conditions()
    assert remote.wait(listing) == keys
    assert nats.run(lambda: not consumers_of(nats, "KV_B"), 2)


def test_every_call_on_a_missing_bucket_says_so(nats, js):
    for name in [*KEY_CALLS, "bucket_info", "update_bucket", "delete_bucket"]:
        error = failure(nats, CALLS[name](js), ErrorCode.BUCKET_NOT_FOUND)
        assert "'B'" in error.message, name
        assert not error.maybe_applied, name


def test_a_bucket_without_direct_get_works(nats, js, pump):
    layout = {"subjects": ["$KV.B.>"], "max_msgs_per_subject": 5, "allow_rollup_hdrs": True}
    raw_api(nats, "STREAM.CREATE.KV_B", {"name": "KV_B", "allow_direct": False, **layout})
    view = js.kv.bucket("B").view()
    js.kv.bucket("B").put("k", "first")
    wait_all(
        nats, [CALLS[name](js) for name in ["update", *(set(KEY_CALLS) - {"update", "delete", "purge"})]]
    )
    js.kv.bucket("B").purge("k")
    pump(lambda: contents(view) == {"new": "created"})


def test_a_value_that_is_too_large_is_refused_and_the_old_one_stays(nats, js):
    js.kv.create_bucket(BucketConfig(name="B", max_value_size=200))
    bucket = js.kv.bucket("B")
    bucket.put("k", "old")
    for size in (201, 2_000_000):
        for operation in (
            bucket.put("k", bytes(size)),
            bucket.update("k", bytes(size), revision=1),
            bucket.create("new", bytes(size)),
            bucket.modify("k", lambda _, size=size: bytes(size)),
        ):
            assert not failure(nats, operation, ErrorCode.LIMIT_EXCEEDED).maybe_applied
    assert nats.wait(bucket.get("k")).text == "old"


@pytest.mark.parametrize("depth", [1, 5])
@pytest.mark.parametrize("remove", ["delete", "delete at a revision", "purge"])
def test_a_full_bucket_loses_no_key_and_deleting_frees_room(nats, js, pump, depth, remove):
    if not nats.server_info.at_least(2, 10):
        pytest.skip("max_bytes on a bucket needs nats-server 2.10.")
    js.kv.create_bucket(BucketConfig(name="B", history=depth, max_bytes=2000))
    bucket = js.kv.bucket("B")
    view = bucket.view()
    puts = {f"k{n}": bucket.put(f"k{n}", "x" * (300 if n < 10 else 1), lambda _: None) for n in range(30)}
    pump(lambda: all(put.done for put in puts.values()))
    assert {put.result.error.code for put in puts.values() if not put.result} == {ErrorCode.LIMIT_EXCEEDED}
    stored = {key for key, put in puts.items() if put.result}
    assert set(nats.wait(bucket.keys())) == stored
    if remove == "delete at a revision":
        failure(nats, bucket.delete("k0", revision=2), ErrorCode.CONFLICT)
        nats.wait(bucket.delete("k0", revision=1))
    else:
        nats.wait(getattr(bucket, remove)("k0"))
    nats.wait(bucket.put("new", "x" * 20))
    assert set(nats.wait(bucket.keys())) == stored - {"k0"} | {"new"}
    pump(lambda: set(view) == stored - {"k0"} | {"new"})


def test_modify_sees_none_for_a_key_without_a_value(nats, bucket):
    first = nats.wait(bucket.modify("k", increment))
    assert (first.key, first.text, first.revision) == ("k", "1", 1)
    bucket.modify("k", increment)
    bucket.delete("k")
    assert nats.wait(bucket.modify("k", increment)).revision == 4
    assert history(nats, bucket, "k") == ["1", "2", None, "1"]


def test_a_change_can_be_async_and_read_other_keys(nats, bucket):
    async def add_bonus(entry):
        return increment(await bucket.get("bonus"))

    bucket.put("bonus", "41")
    modifying = bucket.modify("k", add_bonus)
    assert nats.wait(modifying).text == "42"


def test_a_change_that_raises_aborts(nats, bucket):
    refusal = NatsError(ErrorCode.LIMIT_EXCEEDED, "The room is full.")

    def raising(error):
        def change(entry):
            raise error

        return change

    assert failure(nats, bucket.modify("k", raising(refusal))) is refusal
    error = failure(nats, bucket.modify("k", raising(KeyError("on purpose"))), ErrorCode.HANDLER_FAILED)
    assert isinstance(error.__cause__, KeyError)
    failure(nats, bucket.modify("k", lambda entry: None), ErrorCode.INVALID_PARAMETER)
    assert history(nats, bucket, "k") == []


@pytest.mark.parametrize("read", ["price", "k"])
@pytest.mark.parametrize("later", ["put", "keys", "history", "update_bucket"])
def test_a_read_in_a_change_comes_after_earlier_calls_and_before_later_ones(nats, js, bucket, read, later):
    wait_all(nats, [bucket.put("k", "0"), bucket.put("price", "5")])

    async def raise_slowly(entry):
        await nats.sleep(0.05)
        return "6"

    async def append(entry):
        return entry.text + (await bucket.get(read)).text

    bucket.modify("price", raise_slowly)
    calls = [bucket.modify("k", append), bucket.modify("k", append), bucket.get("k"), CALLS[later](js)]
    once, twice = ("06", "066") if read == "price" else ("00", "0000")
    assert [entry.text for entry in wait_all(nats, calls)[:3]] == [once, twice, twice]


@pytest.mark.parametrize("call", ["put", "modify", "keys"])
def test_a_change_that_awaits_what_waits_for_it_is_told_so(nats, js, bucket, call):
    nats.wait(bucket.put("k", "0"))

    async def change(entry):
        await CALLS[call](js, timeout=30)

    assert "Make that call first" in failure(nats, bucket.modify("k", change, timeout=1)).message
    assert [entry.text for entry in nats.wait(bucket.history("k"))] == ["0"]


def test_a_modify_that_ends_before_its_change_writes_nothing(nats, connect, bucket):
    game = connect()
    late = game.jetstream.kv.bucket("B").modify("k", pytest.fail, timeout=0.05)
    wait_for(lambda: late._outcome is not None)  # `done` would need a tick, which might run the change.
    assert not failure(game, late, ErrorCode.TIMEOUT).maybe_applied
    assert history(nats, bucket, "k") == []


def test_modifies_from_one_game_queue_instead_of_conflicting(nats, bucket):
    calls = []
    done = [
        bucket.modify("k", lambda entry: calls.append(1) or increment(entry), timeout=30) for _ in range(200)
    ]
    assert [int(entry.text) for entry in wait_all(nats, done)] == list(range(1, 201))
    assert len(calls) == 200


def test_sixteen_writers_lose_no_update_and_apply_none_twice(connect, pump, bucket):
    buckets = [connect().jetstream.kv.bucket("B") for _ in range(16)]
    done = [each.modify("k", increment, timeout=60) for _ in range(10) for each in buckets]
    pump(lambda: all(each.done for each in done), 60)
    assert sorted(int(each.result.value.text) for each in done) == list(range(1, 161))


CONDITIONAL_WRITES = {
    "create": lambda bucket: bucket.create("new", "mine"),
    "update": lambda bucket: bucket.update("k", "mine", revision=1),
    "delete": lambda bucket: bucket.delete("k", revision=1),
}


@pytest.mark.parametrize("name", CONDITIONAL_WRITES)
@pytest.mark.parametrize("overtaken", [False, True])
def test_a_conditional_write_whose_reply_is_lost_is_never_a_false_conflict(
    nats, remote, network, bucket, name, overtaken
):
    nats.wait(bucket.put("k", "first"))
    write = CONDITIONAL_WRITES[name]
    operation = lose_reply(network, lambda: write(remote.jetstream.kv.bucket("B")), nats, "KV_B")
    if overtaken:
        wait_all(nats, [bucket.put(key, "theirs") for key in ("k", "new")])
    network.resume()
    if overtaken:
        assert failure(remote, operation, ErrorCode.NOT_CONNECTED).maybe_applied
    else:
        assert remote.wait(operation) == (None if name == "delete" else 2)
    assert nats.wait(nats.jetstream.streams.info("KV_B")).state.last_seq == (4 if overtaken else 2)


@pytest.mark.parametrize("lost", ["to_client", "to_server"])
@pytest.mark.parametrize("overtaken", [False, True])
def test_modify_never_applies_twice_when_its_write_is_interrupted(
    nats, remote, network, bucket, lost, overtaken
):
    calls = []

    def change(entry):
        calls.append(network.stall(lost))
        return increment(entry)

    modifying = remote.jetstream.kv.bucket("B").modify("k", change)
    assert remote.run(lambda: calls, 5)
    assert lost == "to_server" or nats.run(lambda: history(nats, bucket, "k"), 5)
    remote.run(after(0.02))
    network.cut(stay_down=True)
    if overtaken:
        nats.wait(bucket.put("k", "10"))
    come_back(remote, network)
    if overtaken:
        assert failure(remote, modifying, ErrorCode.NOT_CONNECTED).maybe_applied
    else:
        assert remote.wait(modifying).text == nats.wait(bucket.get("k")).text == "1"
    assert len(calls) == 1


@pytest.mark.parametrize("name", ["put", "delete", "purge"])
def test_a_plain_write_whose_reply_is_lost_is_not_sent_again(nats, remote, network, bucket, name):
    if name == "purge" and not nats.server_info.at_least(2, 10):
        pytest.skip("On 2.9 a purge begins with a look-up, whose reply would be the lost one.")
    operation = lose_reply(network, lambda: CALLS[name](remote.jetstream, timeout=60), nats, "KV_B")
    assert failure(remote, operation, ErrorCode.NOT_CONNECTED).maybe_applied
    nats.wait(bucket.put("k", "newer"))
    come_back(remote, network)
    assert remote.wait(remote.jetstream.kv.bucket("B").get("k")).text == "newer"


@pytest.mark.parametrize("name", ["get", "keys", "history", "bucket_info"])
def test_a_read_whose_reply_is_lost_is_made_again(nats, remote, network, bucket, name):
    nats.wait(bucket.put("k", "v"))
    network.stall("to_client")
    reading = CALLS[name](remote.jetstream)
    remote.run(after(0.02))
    network.cut()
    network.resume()
    assert remote.wait(reading)


@pytest.mark.parametrize(
    "key", ["p.*", ">", "", "a b", ".a", "a.", "a..b", "é", 'a"', "k" * 5000, 5, None, []]
)
def test_a_bad_key_raises_in_every_call(unconnected, key):
    bucket = unconnected.kv.bucket("B")
    for call in (
        lambda: bucket.put(key, "v"),
        lambda: bucket.create(key, "v"),
        lambda: bucket.update(key, "v", revision=1),
        lambda: bucket.modify(key, increment),
        lambda: bucket.get(key),
        lambda: bucket.delete(key),
        lambda: bucket.purge(key),
        lambda: bucket.history(key),
    ):
        with pytest.raises(InvalidParameterError):
            call()


def test_the_longest_key_in_the_longest_bucket_works(nats, js):
    name, key = "B" * 252, "k" * 2000
    js.kv.create_bucket(BucketConfig(name=name, storage="memory"))
    bucket = js.kv.bucket(name)
    bucket.create(key, "v")
    assert (nats.wait(bucket.keys(key)), history(nats, bucket, key)) == ([key], ["v"])
    assert nats.stats.reconnects == 0


@pytest.mark.parametrize(
    "mistake",
    [
        lambda bucket: bucket.put("k", 5),
        lambda bucket: bucket.update("k", "v", revision="1"),
        lambda bucket: bucket.get("k", revision=0),
        lambda bucket: bucket.delete("k", revision=-1),
        lambda bucket: bucket.modify("k", "v"),
        lambda bucket: bucket.keys("p_*"),
        lambda bucket: bucket.watch("a.>.b", print),
        lambda bucket: bucket.view(print),
    ],
)
def test_a_mistake_raises_at_once(unconnected, mistake):
    with pytest.raises(InvalidParameterError):
        mistake(unconnected.kv.bucket("B"))


def test_a_revision_is_equal_to_itself_whichever_call_gave_it(nats, bucket, pump):
    bucket.put("k", "same")
    view = bucket.view()
    modified = nats.wait(bucket.modify("k", lambda entry: entry.data))
    pump(lambda: view.get("k") == modified)
    earlier, latest = nats.wait(bucket.history("k"))
    assert modified == nats.wait(bucket.get("k")) == latest != earlier
