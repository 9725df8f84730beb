"""`watch` and `view`."""

import shutil
from collections.abc import Mapping

import pytest

from natsgame import BucketConfig, ErrorCode
from tests.jetstream.helpers import (
    after,
    codes,
    come_back,
    consumers_of,
    contents,
    go_offline,
    raw_api,
    wait_all,
)
from tests.support.waiting import wait_for


def describe(entry):
    return f"-{entry.key}" if entry.deleted else f"{entry.key}={entry.text}"


def watch(nats, pattern=">", **options):
    """Watch B into a list of changes, in which "live" marks having caught up."""
    seen = []
    nats.jetstream.kv.bucket("B").watch(
        pattern,
        lambda entry: seen.append(describe(entry)),
        on_caught_up=lambda: seen.append("live"),
        **options,
    )
    return seen


def view(nats, pattern=">", **options):
    """A view of B, and the list of its changes."""
    seen = []
    bucket = nats.jetstream.kv.bucket("B")
    return bucket.view(pattern, on_change=lambda entry: seen.append(describe(entry)), **options), seen


def test_a_watch_gives_current_values_and_then_changes(nats, pump, bucket):
    for key, value in [("p.a", "old"), ("p.b", "1"), ("p.a", "2"), ("p.gone", "3"), ("other", "4")]:
        bucket.put(key, value)
    bucket.delete("p.gone")
    seen = watch(nats, "p.*")
    bucket.put("p.c", "5")
    bucket.put("other", "6")
    bucket.delete("p.a")
    bucket.purge("p.gone")
    pump(lambda: len(seen) == 6)
    assert [each for each in seen if each != "live"] == ["p.b=1", "p.a=2", "p.c=5", "-p.a", "-p.gone"]
    assert seen.index("live") >= 2


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("rewrites", [0, 1, 3])
def test_purging_a_key_hides_no_other_from_a_game_that_is_behind(nats, js, connect, pump, depth, rewrites):
    nats.wait(js.kv.create_bucket(BucketConfig(name="B", history=depth)))
    bucket, game = js.kv.bucket("B"), connect()
    seen, (mirror, _) = watch(game), view(game)
    pump(lambda: "live" in seen and mirror.is_ready)
    keys = [f"k{n}" for n in range(1000)]
    wait_all(nats, [bucket.put(key, "v", timeout=30) for key in ["purged", *keys]])
    later = ["purged"] * rewrites or ["last"]
    wait_all(nats, [bucket.purge("purged"), *(bucket.put(key, "v") for key in later)])
    expected = {*keys, *later}
    pump(lambda: set(mirror) == expected and {f"{key}=v" for key in expected} <= set(seen), 20)
    assert len(nats.wait(bucket.history("purged"))) == min(1 + rewrites, depth)


def test_a_watched_entry_equals_the_one_from_get(nats, pump, bucket):
    bucket.put("k", {"level": 3})
    entries = []
    bucket.watch("k", entries.append)
    watched, got = pump(lambda: entries)[0], nats.wait(bucket.get("k"))
    assert (watched.key, watched.revision, watched.unpack()) == (got.key, got.revision, {"level": 3})
    assert abs(watched.created - got.created).total_seconds() < 1e-5


@pytest.mark.parametrize("stored", [0, 3])
def test_updates_only_misses_nothing_that_follows_it(nats, pump, bucket, stored):
    for n in range(stored):
        bucket.put(f"old{n}", "v")
    seen = watch(nats, updates_only=True)
    bucket.put("k", "1")
    pump(lambda: len(seen) == 2)
    assert sorted(seen) == ["k=1", "live"]


@pytest.mark.parametrize("updates_only", [False, True])
def test_a_watch_waits_for_a_missing_bucket_and_misses_nothing_in_it(nats, js, pump, updates_only):
    troubles = []
    seen = watch(nats, updates_only=updates_only, on_error=troubles.append)
    mirror, _ = view(nats, on_error=troubles.append)
    pump(lambda: len(troubles) == 2)
    assert not mirror.is_ready
    js.kv.create_bucket(BucketConfig(name="B"))
    js.kv.bucket("B").put("k", "1")
    pump(lambda: "k=1" in seen and mirror.is_ready and "k" in mirror)
    assert codes(troubles) == [ErrorCode.BUCKET_NOT_FOUND] * 2


@pytest.mark.parametrize("updates_only", [False, True])
def test_changes_made_while_offline_arrive_once(nats, remote, network, pump, bucket, updates_only):
    wait_all(nats, [bucket.put(key, "1") for key in "abc"])
    seen, (mirror, changes) = watch(remote, updates_only=updates_only), view(remote)
    pump(lambda: "live" in seen and mirror.is_ready)
    go_offline(remote, network)
    del seen[:], changes[:]
    bucket.put("a", "2")
    nats.wait(bucket.delete("b"))
    come_back(remote, network)
    bucket.put("d", "3")
    pump(lambda: "d=3" in seen and "d" in mirror, 2)
    assert seen == changes == ["a=2", "-b", "d=3"]
    assert contents(mirror) == {"a": "2", "c": "1", "d": "3"}


@pytest.mark.parametrize("refill", [0, 1, 6])
def test_a_memory_bucket_that_is_made_again_is_followed_from_its_start(connect, nats_server, pump, refill):
    nats = connect(buckets=[BucketConfig(name="B", storage="memory")])
    bucket = nats.jetstream.kv.bucket("B")
    for key in ("same", "gone", "also"):
        bucket.put(key, "old")
    watches = [watch(nats), watch(nats, updates_only=True), watch(nats, "new.*")]
    mirror, _ = view(nats)
    pump(lambda: all("live" in seen for seen in watches) and mirror.is_ready)
    nats.disconnect()
    nats_server.restart()
    writer = connect(buckets=nats.settings.buckets)
    wait_all(writer, [writer.jetstream.kv.bucket("B").put(f"new.{n}", "v") for n in range(refill)])
    nats.connect()
    pump(lambda: nats.jetstream.is_available and len(consumers_of(writer, "KV_B")) == 4)
    bucket.put("new.last", "v")
    pump(lambda: all("new.last=v" in seen for seen in watches), 2)
    bucket.delete("new.last")
    pump(lambda: all("-new.last" in seen for seen in watches), 2)
    for seen in watches:
        assert seen[seen.index("live") + 1 :] == [
            *(f"new.{n}=v" for n in range(refill)),
            "new.last=v",
            "-new.last",
        ]
    pump(lambda: contents(mirror) == {f"new.{n}": "v" for n in range(refill)})


def test_a_view_is_a_read_only_mapping_that_changes_in_ticks(nats, connect, pump, bucket):
    wait_all(nats, [bucket.put("p.a", "1"), bucket.put("other", "2")])
    game = connect()
    mirror, changes = view(game, "p.*")
    assert nats.run(lambda: game.stats.queued, 5)
    assert (len(mirror), mirror.is_ready) == (0, False)
    pump(lambda: mirror.is_ready)
    assert isinstance(mirror, Mapping)
    assert (list(mirror), mirror["p.a"].text, mirror.get("other")) == (["p.a"], "1", None)
    with pytest.raises(TypeError):
        mirror["p.b"] = "2"
    bucket.delete("p.never")
    bucket.put("p.b", "3")
    bucket.delete("p.a")
    pump(lambda: "p.a" not in mirror)
    assert changes == ["p.a=1", "p.b=3", "-p.a"]


def test_a_view_of_a_deleted_bucket_is_empty(nats, js, pump, bucket):
    bucket.put("k", "1")
    mirror, changes = view(nats)
    pump(lambda: mirror)
    js.kv.delete_bucket("B")
    pump(lambda: not mirror and nats.errors)
    assert (changes, codes(nats.errors)) == (["k=1", "-k"], [ErrorCode.BUCKET_NOT_FOUND])


@pytest.mark.parametrize("depth", [1, 3])
def test_an_expired_key_leaves_a_view_and_a_refreshed_one_stays(nats, js, pump, depth):
    js.kv.create_bucket(BucketConfig(name="B", max_age=1, history=depth))
    bucket = js.kv.bucket("B")
    bucket.put("stays", "v")
    bucket.put("before", "v")
    mirror, changes = view(nats)
    bucket.put("after", "v")
    nats.call_every(0.05, lambda: bucket.put("stays", "v"))
    pump(lambda: len(mirror) == 3)
    pump(lambda: len(mirror) == 1)
    assert [each for each in changes if each.startswith("-")] == ["-before", "-after"]


def test_an_expiry_marker_reads_as_a_deletion(nats, js, pump):
    if not nats.server_info.at_least(2, 11):
        pytest.skip("Expiry markers need nats-server 2.11.")
    config = BucketConfig(name="B", max_age=1).for_creation()
    raw_api(nats, "STREAM.CREATE.KV_B", config | {"allow_msg_ttl": True, "subject_delete_marker_ttl": 10**9})
    seen, (_, changes) = watch(nats), view(nats)
    bucket = js.kv.bucket("B")
    bucket.put("k", "1")
    pump(lambda: "-k" in seen and "-k" in changes)
    assert nats.wait(bucket.keys()) == []
    assert changes == ["k=1", "-k"]
    nats.wait(bucket.create("k", "2"))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["purged", "given a max_age"])
def test_keys_that_vanish_in_other_ways_leave_a_view(nats, js, pump, bucket, how):
    bucket.put("k", "1")
    mirror, changes = view(nats)
    pump(lambda: mirror)
    js.streams.purge("KV_B") if how == "purged" else js.kv.update_bucket(BucketConfig(name="B", max_age=1))
    pump(lambda: not mirror, 15)
    assert changes == ["k=1", "-k"]


def test_a_view_of_many_keys_becomes_ready_complete_while_they_change(nats, js, connect, pump):
    js.kv.create_bucket(BucketConfig(name="B"))
    keys = [f"k{n}" for n in range(3000)]
    bucket = js.kv.bucket("B")
    wait_all(nats, [bucket.put(key, "old", timeout=30) for key in keys])
    game = connect()
    mirror, _ = view(game)
    for key in reversed(keys):
        bucket.put(key, "new", timeout=30)
    assert game.run(lambda: mirror.is_ready, 10)
    assert len(mirror) == len(keys)
    pump(lambda: contents(mirror) == dict.fromkeys(keys, "new"))


def test_a_cancelled_view_keeps_its_entries(nats, pump, bucket):
    bucket.put("k", "1")
    mirror, _ = view(nats)
    pump(lambda: mirror)
    mirror.cancel()
    nats.wait(bucket.put("k", "2"))
    pump(after(0.03))
    assert contents(mirror) == {"k": "1"}


def cramped_bucket(nats, **limit):
    """Fill B with values that are smaller than the marker of a deletion, and return the keys."""
    if "max_bytes" in limit and not nats.server_info.at_least(2, 10):
        pytest.skip("max_bytes on a bucket needs nats-server 2.10.")
    nats.jetstream.kv.create_bucket(BucketConfig(name="B", history=2, **limit))
    puts = {f"k{n}": nats.jetstream.kv.bucket("B").put(f"k{n}", "1", lambda _: None) for n in range(10, 30)}
    assert nats.run(lambda: all(put.done for put in puts.values()), 5)
    return {key for key, put in puts.items() if put.result}


@pytest.mark.parametrize("limit", [{"max_bytes": 410}, {"max_value_size": 8}], ids=str)
@pytest.mark.parametrize("remove", ["delete", "delete at a revision", "purge"])
def test_a_deletion_with_no_room_for_its_marker_is_seen(nats, js, remote, pump, limit, remove):
    keys, bucket = cramped_bucket(nats, **limit), js.kv.bucket("B")
    mapping, _ = view(remote)
    seen = watch(remote)
    pump(lambda: mapping.is_ready and "live" in seen)
    nats.wait(bucket.delete("k12", revision=3) if " " in remove else getattr(bucket, remove)("k12"))
    assert nats.wait(bucket.history("k12")) == []
    pump(lambda: set(mapping) == keys - {"k12"} and "-k12" in seen)
    nats.wait(bucket.put("k12", "2"))
    pump(lambda: set(mapping) == keys and "k12=2" in seen)
    assert seen[len(keys) :] == ["live", "-k12", "k12=2"]
    assert remote.errors == nats.errors == []


@pytest.mark.parametrize("updates_only", [False, True])
def test_a_deletion_without_a_marker_is_seen_after_an_outage(nats, js, remote, network, pump, updates_only):
    cramped_bucket(nats, max_bytes=410)
    seen = watch(remote, updates_only=updates_only)
    pump(lambda: "live" in seen)
    remote.wait(remote.jetstream.kv.bucket("B").keys())  # By now the watch has listed the keys too.
    go_offline(remote, network)
    nats.wait(js.kv.bucket("B").delete("k12"))
    come_back(remote, network)
    pump(lambda: seen[-2:] == ["live", "-k12"])


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("replaced", [[400], [599], range(300, 350), range(0, 600, 130)], ids=str)
def test_values_that_are_replaced_while_catching_up_hide_no_other_key(nats, js, remote, depth, replaced):
    js.kv.create_bucket(BucketConfig(name="B", history=depth))
    bucket = js.kv.bucket("B")
    wait_all(nats, (bucket.put(f"k{n}", "old", timeout=30) for n in range(600)))
    mapping, _ = view(remote)
    seen = watch(remote)
    wait_for(lambda: remote.stats.queued >= 512)  # Each has a first batch, and the rest awaits a tick.
    wait_all(nats, (bucket.put(f"k{n}", "new") for n in replaced for _ in range(2)))
    assert remote.run(lambda: mapping.is_ready, 20)
    assert contents(mapping) == {f"k{n}": "new" if n in replaced else "old" for n in range(600)}
    assert remote.run(lambda: "live" in seen, 20)
    assert len({line.partition("=")[0] for line in seen[: seen.index("live")]}) == 600


def test_keys_leave_a_view_when_their_subjects_are_purged_from_the_stream(nats, js, connect, pump, bucket):
    wait_all(nats, [bucket.put(key, "1") for key in ("a", "b.1", "b.2", "c")])
    view = connect().jetstream.kv.bucket("B").view()
    pump(lambda: view.is_ready)
    nats.wait(js.streams.purge("KV_B", subject="$KV.B.b.*"))
    pump(lambda: set(view) == {"a", "c"})


@pytest.mark.parametrize("goes_back", [False, True])
def test_a_watch_whose_last_revision_is_gone_can_tell_a_backup_from_a_restart(
    nats, js, nats_server, remote, network, pump, tmp_path, goes_back
):
    def restart(meanwhile):
        reconnects = nats.stats.reconnects
        nats_server.stop()
        meanwhile()
        nats_server.start()
        pump(lambda: nats.stats.reconnects > reconnects)

    def restore():
        shutil.rmtree(nats_server.data_dir)
        shutil.copytree(tmp_path / "backup", nats_server.data_dir)

    js.kv.create_bucket(BucketConfig(name="B"))
    bucket, seen = js.kv.bucket("B"), []
    nats.wait(bucket.put("a", "1"))
    restart(lambda: shutil.copytree(nats_server.data_dir, tmp_path / "backup"))
    wait_all(nats, [bucket.put(key, "1") for key in ("b", "c", "hot")])
    remote.jetstream.kv.bucket("B").watch(">", lambda entry: seen.append(entry.key))
    pump(lambda: len(seen) == 4)

    go_offline(remote, network)
    restart(restore if goes_back else lambda: None)
    wait_all(nats, [bucket.put(key, "2") for key in ("p", "hot", "hot", "hot", "last")])
    come_back(remote, network)
    pump(lambda: "last" in seen)
    assert seen[4:] == ["a"] * goes_back + ["p", "hot", "last"]
