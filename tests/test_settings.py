import copy
import dataclasses
import math
import pickle
from datetime import timedelta
from functools import partial

import pytest

from natsgame.credentials import Credentials, TlsSettings
from natsgame.errors import InvalidParameterError
from natsgame.jetstream.config import BucketConfig, ConsumerConfig, StreamConfig
from natsgame.settings import DeclaredConsumer, Settings

STREAM = StreamConfig(name="S", subjects=["s.>"])


def test_the_constructor_reads_nothing(monkeypatch):
    monkeypatch.setenv("NATS_URL", "elsewhere")
    assert Settings().servers == ("nats://127.0.0.1:4222",)
    assert Settings().path is None


def test_durations_and_sizes_read_back_as_numbers():
    settings = Settings(
        request_timeout=timedelta(minutes=1), tick_budget="4ms", ping_interval=1, max_buffer="1KB"
    )
    assert (settings.request_timeout, settings.tick_budget, settings.max_buffer) == (60.0, 0.004, 1024)
    assert type(settings.ping_interval) is float


def test_dicts_stand_for_tables():
    assert Settings(
        credentials={"token": "t"},
        tls={"ca_file": "ca.pem"},
        streams=[{"name": "S", "subjects": "s.>"}],
        buckets={"name": "B"},
    ) == Settings(
        credentials=Credentials(token="t"),
        tls=TlsSettings(ca_file="ca.pem"),
        streams=[STREAM],
        buckets=[BucketConfig(name="B")],
    )


def test_an_empty_table_does_not_ask_for_tls_but_an_object_does():
    assert Settings(tls={}, credentials={"token": ""}) == Settings()
    assert Settings(tls=TlsSettings()).replace(name="x").tls == TlsSettings()


def test_a_consumer_is_a_record_a_pair_or_a_dict():
    config = ConsumerConfig(name="c")
    given = [DeclaredConsumer("A", config), ("B", config), {"stream": "C", "name": "c"}]
    declared = Settings(consumers=given).consumers
    assert [(each.stream, each.config) for each in declared] == [("A", config), ("B", config), ("C", config)]


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"echo": "false"}, "echo must be true or false"),
        ({"name": 7}, "name must be text"),
        ({"request_timeout": 0}, "request_timeout"),
        ({"reconnect_wait": math.inf}, "reconnect_wait"),
        ({"max_buffer": 0}, "max_buffer"),
        ({"max_pending": "100"}, "without quotes"),
        ({"inbox_prefix": "a.*"}, "inbox_prefix"),
        ({"auto_subscribe": ["a b"]}, "auto_subscribe"),
        ({"credentials": "hunter2"}, "credentials must be a table or a Credentials, not str"),
        ({"tls": {"ca": "x"}}, "ca_file"),
        ({"streams": [StreamConfig(name="S")]}, "no subjects"),
        ({"streams": [STREAM, STREAM]}, "twice"),
        ({"streams": [STREAM, {"subjects": "a"}]}, "entry 2.*needs a name"),
        ({"buckets": [STREAM]}, "BucketConfig"),
        ({"consumers": [{"name": "c"}]}, "needs a stream"),
        ({"consumers": [{"stream": "S"}]}, "needs a name"),
        ({"consumers": [ConsumerConfig(name="c")]}, "pair"),
        ({"lobby": 1}, "lobby must be a table"),
        ({"server": "a"}, "Did you mean servers"),
    ],
)
def test_mistakes_are_named(keys, named):
    with pytest.raises(InvalidParameterError, match=named):
        Settings().replace(**keys)


def test_settings_cannot_be_changed_but_can_be_copied():
    settings = Settings(streams=[STREAM], lobby={"max_rooms": 3}, credentials={"token": "t"})
    with pytest.raises(dataclasses.FrozenInstanceError):
        settings.name = "other"
    with pytest.raises(TypeError):
        settings.lobby["max_rooms"] = 4
    assert settings.replace(name="other").streams == (STREAM,)
    assert len({settings, copy.deepcopy(settings), pickle.loads(pickle.dumps(settings))}) == 1


@pytest.mark.parametrize(
    "keys",
    [
        {"servers": "nats://ada:hunter2@host"},
        {"servers": "nats://hunter2@host"},
        {"credentials": {"token": "hunter2"}},
        {"credentials": partial(Credentials, token="hunter2")},
        {"lobby": {"seed": "hunter2"}},
    ],
)
def test_no_secret_is_shown(keys):
    assert next(iter(keys)) in repr(Settings(**keys))
    assert "hunter2" not in repr(Settings(**keys))


def test_a_list_reads_back_equal_to_what_was_given():
    stream = StreamConfig(name="S", subjects=["a.>", "b"])
    settings = Settings(servers=["nats://127.0.0.1:4222"], streams=[stream], auto_subscribe=["news"])
    assert settings.servers == ["nats://127.0.0.1:4222"]
    assert settings.streams == [stream]
    assert settings.auto_subscribe == ["news"]
    assert settings.buckets == []
    assert stream.subjects == StreamConfig.from_server(stream.for_creation()).subjects == ["a.>", "b"]
    assert stream.subjects != ["a.>"]
