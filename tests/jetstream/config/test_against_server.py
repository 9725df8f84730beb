"""The configs' JSON, sent to a real server by a plain client."""

import asyncio
import json

import nats
import pytest

from natsgame.devtools import LocalServer
from natsgame.errors import ErrorCode, NatsError
from natsgame.jetstream.config import BucketConfig, ConsumerConfig, StreamConfig
from tests.jetstream.config.examples import FULL


class Api:
    def __init__(self, server, runner):
        self.version = server.version
        self.run = runner.run
        self.client = self.run(nats.connect(server.url))

    def call(self, subject, body):
        reply = self.run(self.client.request(f"$JS.API.{subject}", json.dumps(body).encode(), timeout=10))
        answer = json.loads(reply.data)
        assert "error" not in answer
        return answer["config"]

    def send(self, config, body, verb):
        if isinstance(config, ConsumerConfig):
            body = {"name": "unnamed"} | body
            return self.call(
                f"CONSUMER.CREATE.EVENTS.{body['name']}", {"stream_name": "EVENTS", "config": body}
            )
        return self.call(f"STREAM.{verb}.{body['name']}", body)

    def create(self, config, **extra):
        return self.send(config, config.for_creation() | extra, "CREATE")

    def update(self, config, existing):
        config.check_supported(self.version, existing)
        return self.send(config, config.merged_into(existing), "UPDATE")


@pytest.fixture(scope="module")
def api():
    with LocalServer() as server, asyncio.Runner() as runner:
        api = Api(server, runner)
        api.create(StreamConfig(name="EVENTS", subjects="events.>"))
        yield api
        api.run(api.client.close())


@pytest.mark.parametrize(
    "config",
    [
        *FULL,
        StreamConfig(
            name="zeros", subjects="z", max_msgs=0, max_bytes=0, max_age=0, no_ack=False, description=""
        ),
        StreamConfig(name="minus", subjects="m", max_msgs=-1, max_msg_size=-1, max_msgs_per_subject=-1),
        BucketConfig(name="zeros", max_bytes=0, max_value_size=0, max_age=0),
        ConsumerConfig(
            name="zeros", max_deliver=0, max_ack_pending=0, inactive_threshold=0, filter_subject=">"
        ),
        ConsumerConfig(name="whole", filter_subject="events.>", ack_policy="none"),
        ConsumerConfig(name="latest", deliver_policy="last_per_subject"),
    ],
    ids=lambda config: config.label,
)
def test_the_server_agrees_with_what_it_was_given(api, config):
    stored = api.create(config)
    assert config.differences(stored) == []
    read = type(config).from_server(stored)
    assert read.name == config.name
    assert read.differences(stored) == []
    assert read.replace() == read
    assert config.merged_into(stored) == read.merged_into(stored) == stored


def test_defaults(api):
    stream = StreamConfig.from_server(api.create(StreamConfig(name="plain", subjects="plain")))
    assert (stream.storage, stream.retention, stream.discard) == ("file", "limits", "old")
    assert (stream.max_msgs, stream.max_bytes, stream.max_age, stream.duplicate_window) == (-1, -1, 0, 120)
    assert api.create(StreamConfig(name="jobs", subjects="jobs", retention="work_queue"))["discard"] == "new"
    consumer = ConsumerConfig.from_server(api.create(ConsumerConfig()))
    assert (consumer.name, consumer.deliver_policy, consumer.ack_policy) == (None, "all", "explicit")
    assert (consumer.ack_wait, consumer.max_ack_pending, consumer.inactive_threshold) == (30, 1000, 600)


def test_subject_order_does_not_matter(api):
    stored = api.create(StreamConfig(name="order", subjects=["o.a", "o.b"]))
    assert StreamConfig(name="order", subjects=["o.b", "o.a"]).differences(stored) == []


def test_an_update_keeps_all_other_fields(api):
    stored = api.create(
        StreamConfig(name="kept", subjects="kept", max_age=500), deny_purge=True, max_consumers=3
    )
    assert api.update(StreamConfig(name="kept", max_msgs=5), stored) == stored | {"max_msgs": 5}
    stored = api.create(ConsumerConfig(name="kept", ack_wait=3), description="theirs")
    assert api.update(ConsumerConfig(name="kept", max_deliver=5), stored) == stored | {"max_deliver": 5}


@pytest.mark.parametrize("config", [StreamConfig(name="aged", subjects="aged"), BucketConfig(name="aged")])
def test_the_duplicate_window_follows_max_age_down(api, config):
    assert api.update(config.replace(max_age=2), api.create(config))["duplicate_window"] == 2 * 10**9


def test_a_buckets_duplicate_window_follows_max_age_up_again(api):
    stored = api.create(BucketConfig(name="lasting", max_age=1))
    assert api.update(BucketConfig(name="lasting", max_age=0), stored)["duplicate_window"] == 120 * 10**9


@pytest.mark.parametrize(
    ("config", "change"),
    [
        (StreamConfig(name="fixed", subjects="fixed"), {"storage": "memory"}),
        (StreamConfig(name="fixed", subjects="fixed"), {"retention": "work_queue"}),
        (StreamConfig(name="queue", subjects="queue", retention="work_queue"), {"retention": "limits"}),
        (BucketConfig(name="fixed"), {"storage": "memory"}),
        (ConsumerConfig(name="fixed"), {"deliver_policy": "new"}),
        (ConsumerConfig(name="fixed"), {"start_sequence": 3}),
        (ConsumerConfig(name="fixed"), {"ack_policy": "all"}),
        (ConsumerConfig(name="fixed"), {"replay_policy": "original"}),
        (ConsumerConfig(name="fixed"), {"deliver_subject": "somewhere"}),
    ],
)
def test_changes_that_no_server_allows(api, config, change):
    with pytest.raises(NatsError, match=f"{config.label} has {next(iter(change))}=.*cannot be changed"):
        config.replace(**change).merged_into(api.create(config))


@pytest.mark.parametrize(
    ("config", "change"),
    [
        (BucketConfig(name="old"), {"max_bytes": 1000}),
        (StreamConfig(name="old", subjects="old"), {"retention": "interest"}),
        (ConsumerConfig(name="old", filter_subject="events.a"), {"filter_subject": "events.*"}),
    ],
)
def test_changes_that_need_2_10(api, config, change):
    stored, changed = api.create(config), config.replace(**change)
    config.check_supported((2, 9, 10), stored)
    with pytest.raises(NatsError, match=next(iter(change))) as raised:
        changed.check_supported((2, 9, 10), stored)
    assert raised.value.code is ErrorCode.UNSUPPORTED
    if api.version >= (2, 10, 0):
        assert changed.differences(api.update(changed, stored)) == []


def test_a_replicated_bucket_needs_2_10():
    replicated = BucketConfig(name="seats", replicas=3)
    replicated.check_supported((2, 10, 0))
    with pytest.raises(NatsError, match="two writers"):
        replicated.check_supported((2, 9, 10))


def test_an_old_server_is_kept_from_storing_its_own_api():
    with pytest.raises(NatsError, match="JetStream's own"):
        StreamConfig(name="all", subjects=">").check_supported((2, 9, 10))


def test_other_clients_streams_can_be_read(api):
    mirror = api.call("STREAM.CREATE.mirror", {"name": "mirror", "mirror": {"name": "EVENTS"}})
    assert StreamConfig.from_server(mirror).subjects is None
    odd = api.call("STREAM.CREATE.odd", {"name": "odd", "subjects": ["odd_*"], "max_age": 2**63 - 1})
    assert StreamConfig.from_server(odd).subjects == ("odd_*",)
    assert StreamConfig.from_server(odd).merged_into(odd) == odd


def test_buckets_are_shared_with_nats_py(api):
    async def exchange():
        js = api.client.jetstream()
        ours = await js.key_value("ours")
        await ours.put("k", b"v")
        await js.create_key_value(bucket="theirs", history=3, direct=True)
        return (await ours.get("k")).value

    stored = api.create(BucketConfig(name="ours", history=3))
    assert api.run(exchange()) == b"v"
    theirs = api.call("STREAM.INFO.KV_theirs", {})
    assert BucketConfig.from_server(theirs) == BucketConfig.from_server(stored).replace(name="theirs")
    for key in ("discard", "allow_rollup_hdrs", "allow_direct", "deny_delete", "duplicate_window"):
        assert stored[key] == theirs[key]
