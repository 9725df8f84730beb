"""Games name things with `class Team(str, Enum)`, whose members format as their name and not their value."""

from enum import Enum

from natsgame import BucketConfig, ConsumerConfig, StreamConfig, escape_token
from tests.jetstream.helpers import replayed

Name = Enum("Name", {"TOP": "top", "KEY": "key", "ALL": ">", "RED": "red", "ID": "id"}, type=str)


def test_core_calls_take_the_value(make_subsystem, pump):
    nats, heard = make_subsystem(name=Name.TOP, inbox_prefix=Name.ID), []
    nats.connect()
    nats.subscribe(Name.TOP, heard.append, queue=Name.RED)
    nats.subscribe(Name.KEY, lambda message: message.respond(Name.RED))
    nats.publish(Name.TOP, Name.RED, headers={Name.KEY: Name.RED, "all": [Name.ID]}, reply=Name.ID)
    (message,) = pump(lambda: heard)
    assert (message.subject, message.text, message.reply) == ("top", "red", "id")
    assert dict(message.headers) == {"key": "red", "all": "id"}
    assert nats.wait(nats.request(Name.KEY)).text == escape_token(Name.RED) == "red"


def test_streams_and_consumers_take_the_value(make_subsystem):
    nats = make_subsystem()
    nats.connect()
    js = nats.jetstream
    js.streams.create(StreamConfig(name=Name.TOP, subjects=[Name.RED]))
    js.consumers.create(Name.TOP, ConsumerConfig(name=Name.KEY, filter_subject=Name.RED))
    js.publisher.publish(Name.RED, "one", msg_id=Name.ID, expected_stream=Name.TOP)
    assert nats.wait(js.publisher.publish("red", "two", msg_id="id")).duplicate
    assert nats.wait(js.consumers.list(Name.TOP)) == ["key"]
    assert nats.wait(js.streams.get_message(Name.TOP, 1)).text == "one"
    assert nats.wait(js.consumers.pull(Name.TOP, Name.KEY))[0].text == "one"
    assert [each.text for each in replayed(nats, Name.TOP, filter_subject=Name.RED)] == ["one"]
    nats.wait(js.consumers.delete(Name.TOP, Name.KEY))
    nats.wait(js.streams.delete(Name.TOP))


def test_buckets_take_the_value(make_subsystem, pump):
    nats, watched = make_subsystem(), []
    nats.connect()
    kv = nats.jetstream.kv
    kv.create_bucket(BucketConfig(name=Name.TOP))
    bucket = kv.bucket(Name.TOP)
    bucket.create(Name.KEY, "one")
    assert nats.wait(bucket.modify(Name.KEY, lambda entry: entry.text + "!")).text == "one!"
    assert nats.wait(kv.bucket("top").get("key")) == nats.wait(bucket.get(Name.KEY))
    assert nats.wait(bucket.keys(Name.ALL)) == ["key"]
    assert len(nats.wait(bucket.history(Name.KEY))) == 1
    bucket.watch(Name.KEY, watched.append)
    view = bucket.view(Name.ALL)
    pump(lambda: watched and view)
    assert watched == [view["key"]]


def test_a_subclass_of_int_is_a_count(make_subsystem):
    nats, one = make_subsystem(), type("Level", (int,), {})(1)
    nats.connect()
    js = nats.jetstream
    js.streams.create(StreamConfig(name="S", subjects=["s"], max_msgs=one))
    js.consumers.create("S", ConsumerConfig(name="C", max_deliver=one))
    js.publisher.publish("s", "one")
    assert nats.wait(js.streams.get_message("S", one)).text == "one"
    assert len(nats.wait(js.consumers.pull("S", "C", batch=one))) == 1
    assert nats.wait(js.streams.purge("S", keep=one)) == 0
