"""Reading many keys at once takes a shortcut, and gives just what single reads give."""

import pytest

from natsgame import BucketConfig, ErrorCode
from tests.jetstream.helpers import come_back, failure, login, raw_api, server_with_permissions, wait_all

KEYS = [f"k.{n}" for n in range(40)]


def read_all(nats, bucket, keys=KEYS, **options):
    # Under the lock, no reply can thin out the crowd before all have been asked for.
    with nats._runtime.lock:
        return [bucket.get(key, **options) for key in keys]


def texts(nats, bucket):
    return [entry.text for entry in wait_all(nats, read_all(nats, bucket))]


def warm_up(nats, bucket):
    """Store each key with itself as the value, and read until the subsystem has examined the bucket."""
    wait_all(nats, (bucket.put(key, key) for key in KEYS))
    assert texts(nats, bucket) == KEYS
    nats.wait(nats.jetstream.kv.bucket_info(bucket.name))
    assert texts(nats, bucket) == KEYS


@pytest.fixture
def count_direct(connect):
    """`count_direct(read)` calls `read()`, and gives how many direct gets the server saw meanwhile."""
    witness = connect()

    def count(read):
        seen = []
        subscription = witness.subscribe("$JS.API.DIRECT.GET.>", seen.append)
        witness.wait(witness.flush())
        read()
        witness.wait(witness.flush())
        assert witness.run(lambda: not subscription.pending, 5)  # A result can overtake a backlog.
        subscription.cancel()
        witness.wait(witness.flush())
        return len(seen)

    return count


def go_direct(nats, bucket, count_direct):
    warm_up(nats, bucket)
    assert nats.run(lambda: count_direct(lambda: texts(nats, bucket)), 5)


def test_a_crowd_of_reads_gives_what_single_reads_give(nats, bucket, count_direct):
    go_direct(nats, bucket, count_direct)
    forged = {"Nats-Stream": "KV_B", "Nats-Subject": "x", "Nats-Sequence": "1", "Nats-Time-Stamp": "never"}
    nats.wait(nats.jetstream.publisher.publish("$KV.B.forged", "value", headers=forged))
    wait_all(nats, [bucket.put("empty", b""), bucket.create("created", "v"), bucket.delete("k.0")])
    nats.wait(bucket.purge("k.1"))
    keys = [*KEYS, "forged", "empty", "created", "missing", "k.0", "k.1"]

    def outcomes(operations):
        assert nats.run(lambda: all(each.done for each in operations), 5)
        results = [each.result for each in operations]
        return [(each.value, each.value.created) if each else each.error.message for each in results]

    singly = [outcomes([bucket.get(key)])[0] for key in keys]
    together = []
    assert count_direct(lambda: together.extend(outcomes(read_all(nats, bucket, keys)))) > len(keys) // 2
    assert together == singly


def test_reads_stay_in_order_with_writes(nats, bucket, count_direct):
    go_direct(nats, bucket, count_direct)
    for value in map(str, range(10)):
        for key in KEYS:
            bucket.put(key, value)
        assert set(texts(nats, bucket)) == {value}


@pytest.mark.parametrize("has_listener", [False, True], ids=["no responders", "silence"])
def test_a_bucket_that_has_gone_is_not_found(nats, connect, bucket, count_direct, has_listener):
    go_direct(nats, bucket, count_direct)
    other = connect()
    if has_listener:
        other.subscribe("$JS.API.DIRECT.>", lambda message: None)
    other.wait(other.jetstream.kv.delete_bucket("B"))
    for operation in [*read_all(nats, bucket, timeout=0.9), *read_all(nats, bucket)]:
        failure(nats, operation, ErrorCode.BUCKET_NOT_FOUND)


def test_a_bucket_without_direct_get_is_never_asked_that_way(nats, count_direct):
    raw_api(nats, "STREAM.CREATE.KV_B", {"name": "KV_B", "subjects": ["$KV.B.>"], "allow_direct": False})
    assert count_direct(lambda: warm_up(nats, nats.jetstream.kv.bucket("B"))) == 0


def test_a_mirror_is_not_believed_and_ends_the_shortcut(nats, bucket, count_direct):
    go_direct(nats, bucket, count_direct)
    half_a_copy = {"mirror": {"name": "KV_B"}, "mirror_direct": True, "max_msgs": len(KEYS) // 2}
    raw_api(nats, "STREAM.CREATE.COPY", {"name": "COPY", **half_a_copy})

    def read():
        assert texts(nats, bucket) == KEYS

    assert nats.run(lambda: not count_direct(read), 20)


@pytest.mark.parametrize("denied", ["$JS.API.DIRECT.>", "$JS.API.STREAM.INFO.>"])
def test_a_login_needs_no_right_to_the_shortcut(connect, start_server, denied):
    server = server_with_permissions(start_server, publish={"deny": [denied]})
    admin, game = connect(**login(server, "admin")), connect(**login(server, "game"))
    admin.wait(admin.jetstream.kv.create_bucket(BucketConfig(name="B")))
    warm_up(admin, admin.jetstream.kv.bucket("B"))
    for _ in range(10):
        assert texts(game, game.jetstream.kv.bucket("B")) == KEYS
    assert not game.errors


def test_reads_ride_out_a_cut(remote, network, bucket, count_direct):
    bucket = remote.jetstream.kv.bucket("B")
    go_direct(remote, bucket, count_direct)
    network.stall("to_client")
    reads = read_all(remote, bucket)
    network.cut(stay_down=True)
    assert remote.run(lambda: not remote.is_connected, 5)
    come_back(remote, network)
    assert [entry.text for entry in wait_all(remote, reads)] == KEYS
