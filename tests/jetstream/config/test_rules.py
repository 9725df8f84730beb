"""What the configs and their builders accept, with no server."""

import dataclasses
import pickle
from datetime import UTC, datetime, timedelta, timezone

import pytest

from natsgame.errors import InvalidParameterError
from natsgame.jetstream.config import (
    BucketConfig,
    BucketConfigBuilder,
    ConsumerConfig,
    ConsumerConfigBuilder,
    Retention,
    StreamConfig,
    StreamConfigBuilder,
)
from tests.jetstream.config.examples import FULL

BUILDERS = {
    StreamConfig: StreamConfigBuilder,
    ConsumerConfig: ConsumerConfigBuilder,
    BucketConfig: BucketConfigBuilder,
}


def builder_of(kind, values):
    builder = BUILDERS[kind]()
    for name, value in values.items():
        getattr(builder, f"with_{name}")(value)
    return builder


@pytest.mark.parametrize("kind", BUILDERS)
def test_a_field_left_out_is_unset_and_has_a_builder_method(kind):
    names = [field.name for field in dataclasses.fields(kind)]
    assert vars(kind(name="a")) == dict.fromkeys(names) | {"name": "a"}
    assert {f"with_{name}" for name in names} <= set(vars(BUILDERS[kind]))


@pytest.mark.parametrize("config", FULL, ids=lambda config: config.name)
def test_a_builder_makes_the_same_config(config):
    builder = builder_of(type(config), vars(config))
    assert builder.validate() is None
    assert len({builder.build(), config, pickle.loads(pickle.dumps(config))}) == 1


def test_a_builder_adds_subjects():
    builder = StreamConfigBuilder().with_name("S").with_subject("a").with_subjects(["b", "a"])
    assert builder.with_subjects("c", "d").build().subjects == ("a", "b", "c", "d")


def test_a_builder_needs_a_name_and_subjects_but_a_config_only_a_name():
    assert "needs a name" in StreamConfigBuilder().validate()
    assert "no subjects" in StreamConfigBuilder().with_name("S").validate()
    with pytest.raises(InvalidParameterError, match="no subjects"):
        StreamConfig(name="S").for_creation()


def test_values_are_tidied_and_frozen():
    config = StreamConfig(name="S", subjects="a.>", retention="Work-Queue", max_age=timedelta(hours=1))
    assert (config.subjects, config.max_age) == (("a.>",), 3600.0)
    assert config.retention is Retention.WORK_QUEUE
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.max_age = 1


def test_a_start_time_is_kept_in_utc():
    noon = datetime(2030, 1, 1, 12, tzinfo=UTC)
    local = noon.astimezone().replace(tzinfo=None)
    for given in (noon.astimezone(timezone(timedelta(hours=2))), local, "2030-01-01T12:00:00Z"):
        assert ConsumerConfig(start_time=given).for_creation()["opt_start_time"] == "2030-01-01T12:00:00Z"


@pytest.mark.parametrize(
    ("kind", "values", "named"),
    [
        (StreamConfig, {"name": "a.b"}, "a.b"),
        (StreamConfig, {"subjects": []}, "empty"),
        (StreamConfig, {"subjects": ["a.>.b"]}, "a.>.b"),
        (StreamConfig, {"storage": "ram"}, '"memory"'),
        (StreamConfig, {"max_msgs": -2}, "-1 for no limit"),
        (StreamConfig, {"max_msgs": True}, "max_msgs"),
        (StreamConfig, {"max_bytes": "lots"}, "max_bytes"),
        (StreamConfig, {"max_bytes": 2**63}, "max_bytes"),
        (StreamConfig, {"max_msg_size": "2GB"}, "under 2GB"),
        (StreamConfig, {"max_age": 0.01}, "0 for no limit"),
        (StreamConfig, {"max_age": float("inf")}, "0 for no limit"),
        (StreamConfig, {"max_age": 1, "duplicate_window": 2}, "longer than max_age"),
        (StreamConfig, {"duplicate_window": 0}, "duplicate_window"),
        (StreamConfig, {"replicas": 6}, "1 to 5"),
        (StreamConfig, {"no_ack": 1}, "true or false"),
        (StreamConfig, {"description": "é" * 2049}, "4,096"),
        (BucketConfig, {"name": "café"}, "ASCII"),
        (BucketConfig, {"history": 0}, "1 to 64"),
        (BucketConfig, {"history": 65}, "1 to 64"),
        (ConsumerConfig, {"filter_subject": "a*"}, "filter_subject"),
        (ConsumerConfig, {"deliver_subject": "a.*"}, "deliver_subject"),
        (ConsumerConfig, {"deliver_group": "g"}, "needs a deliver_subject"),
        (ConsumerConfig, {"deliver_policy": "by_start_time"}, "needs a start_time"),
        (ConsumerConfig, {"deliver_policy": "new", "start_sequence": 2}, "by_start_sequence"),
        (ConsumerConfig, {"start_time": "2030-01-01", "start_sequence": 2}, "not both"),
        (ConsumerConfig, {"start_time": "yesterday"}, "datetime"),
        (ConsumerConfig, {"ack_policy": "none", "max_ack_pending": 5}, "no effect"),
        (ConsumerConfig, {"name": None, "inactive_threshold": 0}, "without a name"),
    ],
)
def test_a_config_and_its_builder_refuse_alike(kind, values, named):
    values = {"name": "a"} | values
    with pytest.raises(InvalidParameterError) as raised:
        kind(**values)
    assert named in raised.value.message
    assert builder_of(kind, values).validate() == raised.value.message


@pytest.mark.parametrize(
    ("before", "after", "can_discard"),
    [
        ({}, {"max_msgs": 5}, True),
        ({"max_msgs": 5}, {"max_msgs": 6}, False),
        ({"max_bytes": 500}, {"max_bytes": 499}, True),
        ({"max_bytes": 500}, {"max_bytes": 0}, False),
        ({}, {"max_age": "1y"}, True),
        ({"max_age": 5}, {"max_age": 0}, False),
        ({}, {"max_msgs_per_subject": 1}, True),
        ({}, {"retention": "interest"}, True),
        ({"retention": "interest"}, {"retention": "limits"}, False),
        ({"discard": "new"}, {"discard": "old"}, True),
        ({}, {"subjects": ["a.*", "b"]}, False),
        ({}, {"subjects": ["a.>"]}, False),
        ({}, {"subjects": ["a.b"]}, True),
        ({}, {"max_msg_size": 5}, False),
        ({}, {"description": "new"}, False),
    ],
)
def test_which_changes_can_discard(before, after, can_discard):
    existing = StreamConfig(name="S", subjects="a.*", **before).for_creation()
    (difference,) = StreamConfig(name="S", **after).differences(existing)
    assert (difference.field, difference.can_discard) == (*after, can_discard)


def test_a_difference_reads_well_and_holds_no_control_character():
    existing = {"name": "S", "storage": "memory", "max_bytes": 2**26, "description": "\x1b[2J"}
    config = StreamConfig(name="S", storage="file", max_bytes=-1, max_age="36h", description="")
    assert list(map(str, config.differences(existing))) == [
        "storage=memory (wanted file)",
        "max_bytes=64MB (wanted unlimited)",
        "max_age=unlimited (wanted 36h)",
        "description='\\x1b[2J' (wanted '')",
    ]


def test_what_a_newer_server_holds_is_unset_but_still_compared():
    existing = {"durable_name": "c", "ack_policy": "flow_control", "filter_subjects": ["a", "b"], "new": 1}
    existing |= {"opt_start_time": "0000-01-01T00:00:00Z"}
    config = ConsumerConfig.from_server(existing)
    assert (config.name, config.ack_policy, config.filter_subject, config.start_time) == (
        "c",
        None,
        None,
        None,
    )
    assert config.merged_into(existing) == existing
    differences = ConsumerConfig(ack_policy="explicit", filter_subject="a").differences(existing)
    assert [difference.found for difference in differences] == [["a", "b"], "flow_control"]
    assert "filter_subjects" not in ConsumerConfig(filter_subject="a").merged_into(existing)
