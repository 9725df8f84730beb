"""JetStream on three nodes, with leaders killed under it."""

import pytest

from natsgame import BucketConfig, ConsumerConfig, ErrorCode, StreamConfig
from natsgame.devtools import find_server
from natsgame.devtools.binary import server_version
from tests.jetstream.every_call import CALLS, bucket, furnish, outcomes, start_all
from tests.jetstream.helpers import after, consumers_of, contents, failure, fill, numbers, replayed, wait_all

# Even the first election can take ten seconds.
pytestmark = pytest.mark.slow

ELECTION = 40
"""Seconds that are enough for several elections on a busy machine."""


@pytest.fixture(autouse=True)
def _needs_2_10():
    if server_version(find_server()) < (2, 10, 0):
        pytest.skip("A cluster needs nats-server 2.10.")


@pytest.fixture
def join(connect, cluster):
    """`join(avoiding=node)` gives a subsystem on another node."""

    def join(avoiding=None, **settings):
        survivors = [node.url for node in cluster.nodes if node is not avoiding]
        return connect(servers=survivors, request_timeout=ELECTION, **settings)

    return join


@pytest.fixture
def admin(join):
    nats = join()
    furnish(nats, replicas=3)
    return nats


def test_every_call_works_on_replicated_streams_and_buckets(admin, connect, cluster):
    js = admin.jetstream
    for node in cluster.nodes:
        game = connect(servers=[node.url], request_timeout=ELECTION)
        for n in range(100):
            game.wait(bucket(game.jetstream).put("fresh", str(n)))
            assert game.wait(bucket(game.jetstream).get("fresh")).text == str(n)
        for n in range(30):
            for i in range(50):
                bucket(game.jetstream).put(f"{node.name}.{n}.{i}", "v")
            assert len(game.wait(bucket(game.jetstream).keys(f"{node.name}.{n}.*"))) == 50
    racing = [js.publisher.publish("s.a", expected_last_subject_sequence=1) for _ in range(2)]
    failure(admin, racing[1], ErrorCode.CONFLICT)
    failure(admin, js.publisher.publish("nowhere"), ErrorCode.STREAM_NOT_FOUND)
    failure(admin, js.kv.bucket("GONE").put("k", "v"), ErrorCode.BUCKET_NOT_FOUND)
    failure(admin, js.streams.delete("GONE"), ErrorCode.STREAM_NOT_FOUND)
    failure(admin, js.consumers.pull("S", "GONE"), ErrorCode.CONSUMER_NOT_FOUND)
    operations, results = start_all(js)
    wait_all(admin, operations.values())
    assert outcomes(results) == {name: [None] for name in CALLS}


@pytest.mark.parametrize("leads", ["cluster", "stream", "bucket", "consumer"])
def test_every_call_rides_out_an_election(admin, join, cluster, leads):
    leader = {
        "cluster": cluster.leader,
        "stream": lambda: cluster.stream_leader("S"),
        "bucket": lambda: cluster.stream_leader("KV_B"),
        "consumer": lambda: cluster.consumer_leader("S", "C"),
    }[leads]()
    game = join(avoiding=leader)
    leader.kill()
    assert game.run(lambda: not game.wait(game.flush()) and has_noticed(cluster, leader), 10)
    # A new one with a single replica may be placed on the dead node, which nothing here can help.
    names = [name for name in CALLS if name not in ("streams.create", "create_bucket")]
    # A read that is held up for long lets later calls go ahead, so those that destroy wait here.
    for destroying in (False, True):
        chosen = [name for name in names if ("delete" in name or "purge" in name) == destroying]
        wait_all(game, [CALLS[name](game.jetstream) for name in chosen])
    assert game.wait(game.jetstream.streams.list()) == []


def has_noticed(cluster, dead):
    routes = [node.monitor("/routez").get("routes", ()) for node in cluster.nodes if node is not dead]
    return all(len({route["remote_id"] for route in each}) == 1 for each in routes)


@pytest.mark.parametrize("call", ["streams.purge", "streams.delete", "consumers.delete"])
def test_a_destructive_call_rides_out_an_election_when_it_comes_first(admin, join, cluster, call):
    leader = cluster.stream_leader("S") if call == "streams.purge" else cluster.leader()
    game = join(avoiding=leader)
    leader.kill()
    assert game.wait(CALLS[call](game.jetstream)) == (1 if call == "streams.purge" else None)
    assert call != "streams.delete" or game.wait(game.jetstream.streams.list()) == ["KV_B"]


@pytest.mark.parametrize("game_is_on_it", [False, True])
def test_a_stream_loses_and_repeats_nothing_when_its_leader_is_killed(
    admin, join, cluster, pump, game_is_on_it
):
    leader = cluster.stream_leader("S")
    game = join(avoiding=leader)
    if game_is_on_it:
        game.wait(game.connect(servers=[leader.url]))
    js, live, consumed = game.jetstream, [], set()
    js.consumers.create_or_update("S", ConsumerConfig(name="C", ack_wait=1))
    js.consumers.replay("S", live.append)
    js.consumers.consume("S", "C", lambda message: (consumed.add(int(message.text)), message.ack()))
    publishes = []
    for n in range(1, 2000):
        publishes.append(js.publisher.publish("s.a", str(n), msg_id=str(n)))
        if n == 700:
            pump(lambda: publishes[500].done, ELECTION)
        elif n == 1000:
            leader.kill()
    sequences = [ack.sequence for ack in wait_all(game, publishes)]
    pump(lambda: len(live) >= 2000 and len(consumed) == 2000, ELECTION)
    assert numbers(live) == numbers(replayed(game)) == list(range(2000))
    assert sequences == list(range(2, 2001))
    assert game.errors == []


@pytest.mark.parametrize("push", [False, True])
def test_consuming_goes_on_when_the_consumers_leader_is_killed(admin, join, cluster, pump, push):
    name = "PUSH" if push else "C"
    leader = cluster.consumer_leader("S", name)
    game, seen = join(avoiding=leader), set()
    game.jetstream.consumers.consume("S", name, lambda message: (seen.add(message.text), message.ack()))
    pump(lambda: seen, ELECTION)
    leader.kill()
    game.wait(game.jetstream.publisher.publish("s.a", "1", msg_id="1"))
    pump(lambda: "1" in seen, ELECTION)
    assert game.errors == []


def test_a_bucket_loses_no_update_when_its_leader_is_killed(admin, join, cluster, pump):
    leader = cluster.stream_leader("KV_B")
    games = [join(avoiding=leader) for _ in range(3)]
    # With this many, some reader's consumer is all but sure to be on the node that dies.
    views = [bucket(game.jetstream).view("count") for game in games * 4]
    pump(lambda: all(view.is_ready for view in views), ELECTION)
    modifies = [
        bucket(game.jetstream).modify("count", lambda entry: str(int(entry.text) + 1 if entry else 1))
        for game in games * 40
    ]
    pump(lambda: sum(each.done for each in modifies) > 20, ELECTION)
    leader.kill()
    pump(lambda: all(each.done for each in modifies), ELECTION)
    counts = [int(each.result.value.text) for each in modifies if each.result]
    doubtful = [each.result.error for each in modifies if not each.result]
    final = games[0].wait(bucket(games[0].jetstream).get("count")).text
    assert len(set(counts)) == len(counts)
    assert len(counts) <= int(final) <= len(counts) + len(doubtful)
    assert all(error.maybe_applied for error in doubtful)
    assert len(doubtful) <= len(games)
    pump(lambda: all(contents(view) == {"count": final} for view in views), ELECTION)


def bystander(cluster):
    leaders = cluster.leader(), cluster.stream_leader("KV_B")
    return next(node for node in cluster.nodes if node not in leaders)


def test_keys_are_read_while_a_node_is_down(admin, join, cluster):
    victim = bystander(cluster)
    game = join(avoiding=victim)
    victim.kill()
    listings = [bucket(game.jetstream).keys(timeout=30) for _ in range(30)]
    # One try in three lands on the dead node, so a single listing may have a long run of bad luck.
    assert game.run(lambda: sum(each.done for each in listings) >= 29, 15)
    assert wait_all(game, listings) == [["k"]] * 30


def test_what_is_acknowledged_is_read_while_a_replica_lags(admin, join, cluster):
    victim = bystander(cluster)
    game = join(avoiding=victim)
    saves = bucket(game.jetstream)
    victim.kill()
    wait_all(game, [saves.put(f"filler.{n}", bytes(1000)) for n in range(30_000)])
    game.wait(saves.put("k", "second"))
    game.wait(saves.put("new", "v"))
    victim.start()
    is_over = after(4)
    while not is_over():
        view, reads = saves.view("*"), [saves.keys("*"), saves.history("k")]
        assert game.run(lambda: view.is_ready, ELECTION)  # noqa: B023
        assert contents(view) == {"k": "second", "new": "v"}
        view.cancel()
        assert [len(found) for found in wait_all(game, reads)] == [2, 2]


def test_a_declared_stream_on_a_dead_node_does_not_hold_the_rest_up(admin, join, cluster):
    lonely = StreamConfig(name="LONELY", subjects=["lonely"])
    admin.wait(admin.jetstream.streams.create(lonely))
    host = cluster.stream_leader("LONELY")
    host.kill()
    game = join(avoiding=host, streams=[lonely], consumers=[{"stream": "S", "name": "DECLARED"}])
    assert fill(game, 1)[0].sequence == 2
    assert "DECLARED" in consumers_of(game, "S")
    assert game.errors == []


def test_what_is_declared_is_created_first_though_the_cluster_has_no_leader_yet(make_game, cluster):
    for node in cluster.nodes:
        node.kill()
    cluster.nodes[0].start()
    game = make_game(
        servers=[cluster.nodes[0].url],
        buckets=[BucketConfig(name="B", replicas=3)],
        consumers=[{"stream": "KV_B", "name": "DECLARED"}],
    )
    put = bucket(game.jetstream).put("k", "v", timeout=2 * ELECTION)
    failure(game, game.connect(timeout=3), ErrorCode.TIMEOUT)
    cluster.start()
    assert game.wait(put) == 1
    assert game.wait(game.jetstream.consumers.list("KV_B", timeout=ELECTION)) == ["DECLARED"]
    assert game.errors == []
