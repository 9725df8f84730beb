"""One of every JetStream call and handle, for the rules that hold for them all."""

from natsgame import BucketConfig, ConsumerConfig, StreamConfig
from tests.jetstream.helpers import wait_all


def furnish(nats, replicas=1):
    """Make what the calls expect: the stream S with a message and consumers, the bucket B with a key."""
    js = nats.jetstream
    steps = [
        js.streams.create(StreamConfig(name="S", subjects=["s.>"], replicas=replicas), timeout=30),
        js.consumers.create("S", ConsumerConfig(name="C"), timeout=30),
        js.consumers.create("S", ConsumerConfig(name="PUSH", deliver_subject="pushed"), timeout=30),
        js.publisher.publish("s.a", "0", timeout=30),
        js.kv.create_bucket(BucketConfig(name="B", history=5, replicas=replicas), timeout=30),
        bucket(js).put("k", "first", timeout=30),
    ]
    wait_all(nats, steps)


def bucket(js):
    return js.kv.bucket("B")


# Each succeeds alone, and all of them do in this order.
CALLS = {
    "streams.create": lambda js, **k: js.streams.create(StreamConfig(name="N", subjects=["n"]), **k),
    "streams.update": lambda js, **k: js.streams.update(StreamConfig(name="S", max_msgs=99), **k),
    "streams.info": lambda js, **k: js.streams.info("S", **k),
    "streams.list": lambda js, **k: js.streams.list(**k),
    "get_message": lambda js, **k: js.streams.get_message("S", 1, **k),
    "publish": lambda js, **k: js.publisher.publish("s.a", "1", **k),
    "publish with id": lambda js, **k: js.publisher.publish("s.a", "2", msg_id="id", **k),
    "consumers.create": lambda js, **k: js.consumers.create("S", ConsumerConfig(name="N"), **k),
    "create_or_update": lambda js, **k: js.consumers.create_or_update(
        "S", ConsumerConfig(name="C", max_deliver=9), **k
    ),
    "consumers.info": lambda js, **k: js.consumers.info("S", "C", **k),
    "consumers.list": lambda js, **k: js.consumers.list("S", **k),
    "pull": lambda js, **k: js.consumers.pull("S", "C", **k),
    "consumers.delete": lambda js, **k: js.consumers.delete("S", "C", **k),
    "streams.purge": lambda js, **k: js.streams.purge("S", **k),
    "streams.delete": lambda js, **k: js.streams.delete("S", **k),
    "create_bucket": lambda js, **k: js.kv.create_bucket(BucketConfig(name="N"), **k),
    "update_bucket": lambda js, **k: js.kv.update_bucket(BucketConfig(name="B", history=9), **k),
    "bucket_info": lambda js, **k: js.kv.bucket_info("B", **k),
    "list_buckets": lambda js, **k: js.kv.list_buckets(**k),
    "update": lambda js, **k: bucket(js).update("k", "updated", revision=1, **k),
    "put": lambda js, **k: bucket(js).put("k", "put", **k),
    "create": lambda js, **k: bucket(js).create("new", "created", **k),
    "modify": lambda js, **k: bucket(js).modify("k", lambda entry: entry.text + "+", **k),
    "get": lambda js, **k: bucket(js).get("k", **k),
    "keys": lambda js, **k: bucket(js).keys(**k),
    "history": lambda js, **k: bucket(js).history("k", **k),
    "delete": lambda js, **k: bucket(js).delete("k", **k),
    "purge": lambda js, **k: bucket(js).purge("k", **k),
    "delete_bucket": lambda js, **k: js.kv.delete_bucket("B", **k),
}

HANDLES = {
    "consume": lambda js, handler, **k: js.consumers.consume("S", "C", handler, **k),
    "consume pushed": lambda js, handler, **k: js.consumers.consume("S", "PUSH", handler, **k),
    "replay": lambda js, handler, **k: js.consumers.replay("S", handler, **k),
    "watch": lambda js, handler, **k: bucket(js).watch(">", handler, **k),
    "view": lambda js, handler, **k: bucket(js).view(on_change=handler, **k),
}


def start_all(js, **options):
    """Make every call, with no waiting between them. Gives the operations, and each one's results."""
    results = {name: [] for name in CALLS}
    operations = {name: call(js, callback=results[name].append, **options) for name, call in CALLS.items()}
    return operations, results


def outcomes(results):
    """The error codes, or None for a success, that each call's callback was given."""
    return {name: [each.error and each.error.code for each in given] for name, given in results.items()}
