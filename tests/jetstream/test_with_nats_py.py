"""nats-py's own JetStream layer reads what we write, and the other way round."""

import asyncio

import nats as nats_py
import pytest
from nats.js import JetStreamContext, api, errors

from natsgame import BucketConfig, ErrorCode, StreamConfig
from tests.jetstream.helpers import add_consumer, consumer_info, contents, failure, fill, replayed


@pytest.fixture
def with_nats_py(nats_server):
    """`with_nats_py(steps)` runs `await steps(js)` on a connection of nats-py's, and gives its value."""

    async def run(steps):
        async with await nats_py.connect(nats_server.url) as client:
            return await steps(client.jetstream())

    return lambda steps: asyncio.run(run(steps))


def test_it_reads_our_stream_through_our_consumer(nats, js, with_nats_py):
    js.streams.create(StreamConfig(name="S", subjects=["s.>"], max_age=60, max_msgs=10))
    js.publisher.publish("s.a", "hello", msg_id="1", headers={"Team": "red"})
    add_consumer(nats, ack_wait=7)

    async def read(theirs):
        config = (await theirs.stream_info("S")).config
        assert (config.subjects, config.max_age, config.max_msgs) == (["s.>"], 60, 10)
        assert (await theirs.consumer_info("S", "C")).config.ack_wait == 7
        assert (await theirs.publish("s.a", headers={"Nats-Msg-Id": "1"})).duplicate
        (message,) = await (await theirs.pull_subscribe_bind("C", "S")).fetch()
        assert (message.data, message.headers["Team"]) == (b"hello", "red")
        await message.ack_sync()

    with_nats_py(read)
    assert nats.run(lambda: consumer_info(nats).num_ack_pending == 0, 5)


def test_we_read_its_stream_through_its_consumers(nats, js, pump, with_nats_py):
    async def write(theirs):
        await theirs.add_stream(name="S", subjects=["s.>"], max_age=60)
        await theirs.add_consumer("S", durable_name="PULL")
        await theirs.add_consumer(
            "S", durable_name="PUSH", deliver_subject="pushed", flow_control=True, idle_heartbeat=0.1
        )
        await theirs.publish("s.a", b"hello", headers={"Team": "red"})

    with_nats_py(write)
    assert nats.wait(js.streams.create(StreamConfig(name="S", subjects=["s.>"]))).config.max_age == 60
    messages = [*replayed(nats), *nats.wait(js.consumers.pull("S", "PULL"))]
    js.consumers.consume("S", "PUSH", messages.append)
    pump(lambda: len(messages) == 3)
    assert {(each.text, each.headers["Team"]) for each in messages} == {("hello", "red")}
    nats.wait(js.streams.update(StreamConfig(name="S", max_msgs=5)))
    assert fill(nats, 1)[0].sequence == 2


@pytest.fixture
def _await_first_entry(monkeypatch):
    """nats-py takes a bucket for empty if the answer "none pending" overtakes the entries themselves."""
    ask = JetStreamContext.PushSubscription.consumer_info

    async def ask_after_first_entry(subscription):
        async with asyncio.timeout(5):
            while not subscription.delivered:
                await asyncio.sleep(0.001)
        return await ask(subscription)

    monkeypatch.setattr(JetStreamContext.PushSubscription, "consumer_info", ask_after_first_entry)


@pytest.mark.usefixtures("_await_first_entry")
def test_it_reads_our_bucket(nats, bucket, with_nats_py):
    bucket.create("k", "1")
    bucket.modify("k", lambda entry: "2")
    for key, remove in [("deleted", bucket.delete), ("purged", bucket.purge)]:
        bucket.put(key, "v")
        remove(key)
    nats.wait(bucket.keys())

    async def read(theirs):
        kv = await theirs.key_value("B")
        assert (await kv.status()).history == 5
        assert await kv.keys() == ["k"]
        assert [entry.value for entry in await kv.history("k")] == [b"1", b"2"]
        assert [entry.operation for entry in await kv.history("deleted")] == [None, "DEL"]
        assert [entry.operation for entry in await kv.history("purged")] == ["PURGE"]
        with pytest.raises(errors.KeyNotFoundError):
            await kv.get("deleted")
        await kv.update("k", b"3", (await kv.get("k")).revision)

    with_nats_py(read)
    assert nats.wait(bucket.get("k")).text == "3"


def test_we_read_its_bucket(nats, js, pump, with_nats_py):
    async def write(theirs):
        kv = await theirs.create_key_value(api.KeyValueConfig(bucket="B", history=3, ttl=60))
        for key in ("k", "k", "deleted", "purged"):
            await kv.put(key, key.encode())
        await kv.delete("deleted")
        await kv.purge("purged")

    with_nats_py(write)
    assert nats.wait(js.kv.list_buckets()) == ["B"]
    nats.wait(js.kv.create_bucket(BucketConfig(name="B", history=3, max_age=60)))
    bucket = js.kv.bucket("B")
    view = bucket.view()
    pump(lambda: view.is_ready)
    assert contents(view) == {"k": "k"}
    assert [entry.revision for entry in nats.wait(bucket.history("k"))] == [1, 2]
    for key in ("deleted", "purged"):
        failure(nats, bucket.get(key), ErrorCode.KEY_NOT_FOUND)
        nats.wait(bucket.create(key, "again"))
