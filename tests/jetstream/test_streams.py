"""The Streams manager."""

from datetime import UTC, datetime, timedelta

import pytest

from natsgame import (
    BucketConfig,
    ConsumerConfig,
    ErrorCode,
    InvalidParameterError,
    StreamConfig,
    StreamConfigBuilder,
)
from tests.jetstream.helpers import (
    add_consumer,
    consumer_info,
    failure,
    fill,
    numbers,
    raw_api,
    stored_count,
    wait_all,
)

EVERY_FIELD = StreamConfig(
    name="S",
    subjects=["s.>", "t.*"],
    storage="memory",
    retention="interest",
    discard="new",
    max_msgs=100,
    max_bytes=1_000_000,
    max_age=3600,
    max_msg_size=500,
    replicas=1,
    no_ack=True,
    max_msgs_per_subject=10,
    duplicate_window=30,
    description='Ünïcode "quoted"',
)


def is_recent(moment):
    return abs(datetime.now(UTC) - moment) < timedelta(minutes=1)


def test_every_field_reaches_the_server(nats, js):
    created = nats.wait(js.streams.create(EVERY_FIELD))
    assert created.config == nats.wait(js.streams.info("S")).config == EVERY_FIELD
    assert created.name == "S"
    assert is_recent(created.created)


def test_a_new_stream_has_the_defaults(stream):
    config = stream.config
    assert (config.storage, config.retention, config.discard) == ("file", "limits", "old")
    assert (config.max_msgs, config.max_bytes, config.max_age, config.max_msg_size) == (-1, -1, 0, -1)
    assert (config.replicas, config.no_ack) == (1, False)


def test_info_gives_the_state(nats, js, stream):
    fill(nats, 5)
    add_consumer(nats)
    js.streams.purge("S", keep=3)
    state = nats.wait(js.streams.info("S")).state
    assert (state.messages, state.first_seq, state.last_seq, state.num_consumers) == (3, 3, 5, 1)
    assert state.bytes > 0


def test_create_agrees_with_what_exists(nats, js):
    nats.wait(js.streams.create(EVERY_FIELD))
    reordered = StreamConfig(name="S", subjects=["t.*", "s.>"])
    for config in (EVERY_FIELD, reordered):
        assert nats.wait(js.streams.create(config)).config == EVERY_FIELD


def test_create_names_the_fields_that_differ(nats, js, stream):
    other = StreamConfig(name="S", subjects=["s.>"], storage="memory", max_age=60)
    error = failure(nats, js.streams.create(other), ErrorCode.STREAM_ALREADY_EXISTS)
    assert error.details["fields"] == ["storage", "max_age"]
    assert "storage=file (wanted memory)" in error.message


@pytest.mark.parametrize(
    "fields", [{}, {"max_bytes": "40MB"}], ids=["clashing subjects", "room for only one"]
)
def test_games_that_race_to_create_the_same_things_all_succeed(connect, start_server, fields):
    server = start_server(config="jetstream { max_file: 64M }")
    games = [connect(servers=[server.url]) for _ in range(8)]
    for _ in range(50):
        racing = [
            (game, operation)
            for i, game in enumerate(games)
            for operation in (
                game.jetstream.streams.create(
                    StreamConfig(name="S", subjects=["a", "b"][:: i % 2 or -1], **fields)
                ),
                game.jetstream.consumers.create("S", ConsumerConfig(name="C")),
                game.jetstream.kv.create_bucket(BucketConfig(name="B")),
            )
        ]
        assert [game.wait(operation).name for game, operation in racing] == ["S", "C", "B"] * len(games)
        wait_all(games[0], map(games[0].jetstream.streams.delete, ["S", "KV_B"]))


def test_overlapping_subjects_are_refused(nats, js, stream):
    error = failure(nats, js.streams.create(StreamConfig(name="T", subjects=["s.a"])))
    assert "overlap" in error.message
    assert error.server_code == 10065
    assert "It is 'S'" in error.message


def test_what_the_server_cannot_give_is_refused(connect, start_server):
    nats = connect(servers=[start_server(config="jetstream { max_mem: 1M, max_file: 1M }").url])
    for fields, code in [
        ({"replicas": 3}, ErrorCode.UNSUPPORTED),
        ({"max_bytes": "1GB"}, ErrorCode.LIMIT_EXCEEDED),
        ({"max_bytes": "1GB", "storage": "memory"}, ErrorCode.LIMIT_EXCEEDED),
    ]:
        failure(nats, nats.jetstream.streams.create(StreamConfig(name="S", subjects=["s"], **fields)), code)


def test_more_replicas_without_a_cluster_are_refused_in_an_update_too(nats, js, stream):
    failure(nats, js.streams.update(StreamConfig(name="S", replicas=3)), ErrorCode.UNSUPPORTED)
    assert nats.wait(js.streams.info("S")).config.replicas == 1


def test_update_changes_only_what_is_set(nats, js):
    nats.wait(js.streams.create(EVERY_FIELD))
    updated = nats.wait(js.streams.update(StreamConfig(name="S", max_msgs=7)))
    assert updated.config == EVERY_FIELD.replace(max_msgs=7)
    assert nats.wait(js.streams.update(StreamConfig(name="S", subjects=["u"]))).config.subjects == ("u",)


def test_update_keeps_fields_that_are_unknown_here(nats, js):
    foreign = {"allow_rollup_hdrs": True, "republish": {"src": "s.>", "dest": "copy.>"}, "max_consumers": 3}
    raw_api(nats, "STREAM.CREATE.S", {"name": "S", "subjects": ["s.>"], **foreign})
    updated = nats.wait(js.streams.update(StreamConfig(name="S", max_msgs=7)))
    assert foreign.items() <= updated.raw_config.items()


def test_update_lowers_the_duplicate_window_with_max_age(nats, js, stream):
    config = nats.wait(js.streams.update(StreamConfig(name="S", max_age=10))).config
    assert config.max_age == config.duplicate_window == 10


@pytest.mark.parametrize("change", [{"storage": "memory"}, {"retention": "workqueue"}])
def test_what_cannot_change_is_refused_clearly(nats, js, stream, change):
    error = failure(nats, js.streams.update(StreamConfig(name="S", **change)), ErrorCode.INVALID_PARAMETER)
    assert error.details["fields"] == list(change)


def test_retention_changes_from_2_10(nats, js, stream):
    update = js.streams.update(StreamConfig(name="S", retention="interest"))
    if nats.server_info.at_least(2, 10):
        assert nats.wait(update).config.retention == "interest"
    else:
        failure(nats, update, ErrorCode.UNSUPPORTED)


def test_every_call_on_a_missing_stream_names_it(nats, js):
    streams = js.streams
    for operation in [
        streams.info("GONE"),
        streams.update(StreamConfig(name="GONE", max_msgs=1)),
        streams.delete("GONE"),
        streams.purge("GONE"),
        streams.get_message("GONE", 1),
    ]:
        error = failure(nats, operation, ErrorCode.STREAM_NOT_FOUND)
        assert "GONE" in error.message
        assert (error.server_code, error.maybe_applied) == (10059, False)


def test_purge_takes_a_subject_and_how_many_to_keep(nats, js, stream):
    fill(nats, 4, "s.a")
    fill(nats, 4, "s.b.c")
    purges = [
        js.streams.purge("S", subject="s.a", keep=1),
        js.streams.purge("S", subject="s.b.*"),
        js.streams.purge("S", keep=5),
        js.streams.purge("S", keep=0),
    ]
    assert wait_all(nats, purges) == [3, 4, 0, 1]
    assert stored_count(nats) == 0


def test_purging_one_subject_never_makes_a_consumer_skip_others(nats, js, stream):
    add_consumer(nats, "NARROW", filter_subject="s.a")
    add_consumer(nats, "WIDE", filter_subject="s.*")
    fill(nats, 2, "s.a")
    fill(nats, 1, "s.b")
    assert nats.run(lambda: consumer_info(nats, "WIDE").num_pending == 3, 5)
    purge = js.streams.purge("S", subject="s.b")
    if nats.server_info.at_least(2, 10):
        assert nats.wait(purge) == 1
    else:
        assert "WIDE" in failure(nats, purge, ErrorCode.UNSUPPORTED).message
    assert numbers(nats.wait(js.consumers.pull("S", "WIDE", batch=2))) == [0, 1]
    js.consumers.delete("S", "WIDE")
    nats.wait(js.streams.purge("S", subject="s.b"))
    assert numbers(nats.wait(js.consumers.pull("S", "NARROW", batch=2))) == [0, 1]


def test_get_message_gives_it_as_it_was_stored(nats, js, stream):
    js.publisher.publish("s.é", bytes(range(256)), headers={"Status": "503", "Empty": ""})
    js.publisher.publish("s.b")
    first, second = wait_all(nats, [js.streams.get_message("S", n) for n in (1, 2)])
    assert (first.subject, first.data, first.stream, first.sequence) == ("s.é", bytes(range(256)), "S", 1)
    assert dict(first.headers) == {"Status": "503", "Empty": ""}
    assert is_recent(first.timestamp)
    assert (second.data, dict(second.headers)) == (b"", {})
    failure(nats, js.streams.get_message("S", 3), ErrorCode.MESSAGE_NOT_FOUND)


def test_a_stream_can_be_deleted_and_made_again_without_waiting(nats, js):
    config = StreamConfig(name="S", subjects=["s.>"], storage="memory")
    steps = []
    for _ in range(5):
        js.streams.create(config)
        steps += [js.publisher.publish("s.a"), js.streams.list(), js.streams.delete("S"), js.streams.list()]
    results = wait_all(nats, steps)
    assert [ack.sequence for ack in results[::4]] == [1] * 5
    assert (results[1::4], results[3::4]) == ([["S"]] * 5, [[]] * 5)


@pytest.mark.slow
def test_creating_right_after_deleting_the_last_stream_never_fails(nats, js):
    for n in range(1500):
        js.streams.create(StreamConfig(name=f"S{n}", subjects=["s"]), timeout=100)
        last = js.streams.delete(f"S{n}", timeout=100)
    nats.wait(last)
    assert nats.errors == []


def test_the_list_is_complete_past_one_page(nats, js):
    names = [f"S{n:04}" for n in range(1030)]
    for name in names:
        js.streams.create(StreamConfig(name=name, subjects=[name], storage="memory"), timeout=60)
    assert nats.wait(js.streams.list(timeout=60)) == names


@pytest.mark.parametrize(
    "mistake",
    [
        lambda streams: streams.create(StreamConfig(name="S")),
        lambda streams: streams.create({"name": "S"}),
        lambda streams: streams.create(StreamConfigBuilder().with_name("S")),
        lambda streams: streams.update("S"),
        lambda streams: streams.info("a.b"),
        lambda streams: streams.delete("*"),
        lambda streams: streams.purge("S", subject="s_*"),
        lambda streams: streams.purge("S", subject=""),
        lambda streams: streams.purge("S", keep=-1),
        lambda streams: streams.get_message("S", 0),
        lambda streams: streams.get_message("S", "1"),
    ],
)
def test_a_mistake_raises_at_once(unconnected, mistake):
    with pytest.raises(InvalidParameterError):
        mistake(unconnected.streams)
