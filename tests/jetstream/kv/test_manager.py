"""Looking after buckets."""

import pytest

from natsgame import BucketConfig, ErrorCode, InvalidParameterError, StreamConfig
from tests.jetstream.helpers import failure, wait_all

EVERY_FIELD = BucketConfig(
    name="B", history=7, max_age=60, max_value_size=500, storage="memory", replicas=1, description="Saves"
)


def test_every_field_reaches_the_server(nats, js):
    config = EVERY_FIELD.replace(max_bytes=9000 if nats.server_info.at_least(2, 10) else -1)
    created, again = wait_all(nats, [js.kv.create_bucket(config) for _ in range(2)])
    assert created.config == again.config == config


def test_a_new_bucket_has_the_defaults(nats, js):
    config = nats.wait(js.kv.create_bucket(BucketConfig(name="B"))).config
    assert (config.history, config.storage, config.replicas) == (1, "file", 1)
    assert (config.max_age, config.max_bytes, config.max_value_size) == (0, -1, -1)


def test_create_names_the_fields_that_differ(nats, js, bucket):
    error = failure(nats, js.kv.create_bucket(BucketConfig(name="B", history=2)))
    assert (error.code, error.details["fields"]) == (ErrorCode.STREAM_ALREADY_EXISTS, ["history"])


def test_update_changes_only_what_is_set_and_keeps_the_keys(nats, js):
    before = nats.wait(js.kv.create_bucket(EVERY_FIELD)).config
    js.kv.bucket("B").put("k", "v")
    js.kv.update_bucket(BucketConfig(name="B", history=2, max_age=30))
    info = nats.wait(js.kv.bucket_info("B"))
    assert info.config == before.replace(history=2, max_age=30)
    assert (info.name, info.values, info.bytes > 0) == ("B", 1, True)
    failure(nats, js.kv.update_bucket(BucketConfig(name="B", storage="file")), ErrorCode.INVALID_PARAMETER)


def test_max_bytes_is_unsupported_where_it_would_lose_keys(nats, js, bucket):
    for call, name in [(js.kv.create_bucket, "N"), (js.kv.update_bucket, "B")]:
        operation = call(BucketConfig(name=name, max_bytes=1000))
        if nats.server_info.at_least(2, 10):
            assert nats.wait(operation).config.max_bytes == 1000
        else:
            failure(nats, operation, ErrorCode.UNSUPPORTED)


def test_buckets_are_listed_without_streams(nats, js, bucket):
    js.streams.create(StreamConfig(name="KV_IN_NAME_ONLY", subjects=["s"]))
    js.kv.create_bucket(BucketConfig(name="KV_A"))
    assert nats.wait(js.kv.list_buckets()) == ["B", "KV_A"]
    js.kv.delete_bucket("B")
    assert nats.wait(js.kv.list_buckets()) == ["KV_A"]


@pytest.mark.parametrize("name", ["a.b", "", "*", "é", None, ["B"]])
def test_a_bad_name_raises(unconnected, name):
    for call in (unconnected.kv.bucket, unconnected.kv.bucket_info, unconnected.kv.delete_bucket):
        with pytest.raises(InvalidParameterError):
            call(name)
