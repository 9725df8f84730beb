import os

import pytest

from natsgame import StreamConfig
from tests.cli.command import finish, run, start, write_settings

SCORES = '[[nats.streams]]\nname = "SCORES"\nsubjects = "scores.>"\n'
BUCKET = '[[nats.buckets]]\nname = "SAVES"\n'
CONSUMER = '[[nats.consumers]]\nstream = "SCORES"\nname = "board"\n'


@pytest.fixture
def nats(make_subsystem):
    """Connected to a server whose SCORES holds five messages."""
    nats = make_subsystem(streams=[StreamConfig(name="SCORES", subjects=["scores.>"], description="kept")])
    nats.wait(nats.connect())
    for _ in range(5):
        nats.wait(nats.jetstream.publisher.publish("scores.a", b""))
    return nats


@pytest.fixture
def apply(tmp_path, nats_server):
    return lambda text, *words: run(tmp_path, nats_server.url, text, "apply", *words)


def scores(nats):
    return nats.wait(nats.jetstream.streams.info("SCORES"))


def test_harmless_changes_are_shown_and_made_without_asking(apply, nats):
    js = nats.jetstream
    status, output = apply(SCORES + 'max_msg_size = "1KB"\n' + BUCKET + CONSUMER)
    assert status == 0
    assert output.index("max_msg_size=unlimited (wanted 1KB)") < output.index("was updated")
    assert (scores(nats).config.max_msg_size, scores(nats).config.description) == (1024, "kept")

    text = SCORES + BUCKET + "history = 3\n" + CONSUMER + 'ack_wait = "1m"'
    assert apply(text)[0] == 0
    assert nats.wait(js.kv.bucket_info("SAVES")).config.history == 3
    assert nats.wait(js.consumers.info("SCORES", "board")).config.ack_wait == 60
    status, output = apply(text)
    assert (status, "already agrees" in output) == (0, True)


def test_without_a_terminal_discarding_takes_yes(apply, nats):
    text = SCORES + "max_msgs = 2\n" + BUCKET
    status, output = apply(text)
    assert (status, "can discard messages" in output, "--yes" in output) == (1, True, True)
    assert (scores(nats).state.messages, nats.wait(nats.jetstream.kv.list_buckets())) == (5, [])
    assert apply(text, "--yes")[0] == 0
    assert (scores(nats).state.messages, nats.wait(nats.jetstream.kv.list_buckets())) == (2, ["SAVES"])


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("answer", "status", "kept"), [(b"\n", 1, 5), (b"Y\n", 0, 2)])
def test_in_a_terminal_it_asks(tmp_path, nats_server, nats, answer, status, kept):
    write_settings(tmp_path, nats_server.url, SCORES + "max_msgs = 2")
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
        keys.write(answer)
        outcome = finish(start(tmp_path, "apply", stdin=stdin))
    assert (outcome[0], "Go on?" in outcome[1], scores(nats).state.messages) == (status, True, kept)


def test_a_dry_run_changes_nothing(apply, nats):
    status, output = apply(BUCKET, "--dry-run")
    assert (status, 'Bucket "SAVES" is missing' in output) == (1, True)
    assert nats.wait(nats.jetstream.kv.list_buckets()) == []


def test_what_cannot_be_done_is_named_and_the_rest_is_done(apply, nats):
    overlapping = '[[nats.streams]]\nname = "OTHER"\nsubjects = "scores.a"\n'
    copied = '[[nats.streams]]\nname = "COPIED"\nsubjects = "copied"\nreplicas = 3\n'
    status, output = apply(SCORES + 'storage = "memory"\nmax_msgs = 1\n' + overlapping + copied + BUCKET)
    assert status == 1
    assert "cannot be changed" in output
    assert 'overlaps scores.> of the stream "SCORES"' in output
    assert 'Stream "COPIED" failed' in output
    assert (scores(nats).state.messages, nats.wait(nats.jetstream.kv.list_buckets())) == (5, ["SAVES"])


@pytest.mark.slow
def test_subjects_can_move_to_a_stream_that_is_declared_earlier(apply, nats):
    taker = '[[nats.streams]]\nname = "OTHER"\nsubjects = "scores.b"\n'
    assert apply(taker + SCORES.replace("scores.>", "scores.a"), "--yes")[0] == 0
    assert nats.wait(nats.jetstream.publisher.publish("scores.b", b"")).stream == "OTHER"


def test_a_new_consumer_keeps_its_messages_through_a_switch_to_interest(apply, nats):
    status, _ = apply(SCORES + 'retention = "interest"\n' + CONSUMER, "--yes")
    switched = nats.server_info.at_least(2, 10)
    assert (status == 0, scores(nats).config.retention == "interest") == (switched, switched)
    assert len(nats.wait(nats.jetstream.consumers.pull("SCORES", "board", batch=1))) == 1
    assert scores(nats).state.messages == 5


@pytest.mark.slow
def test_a_named_file_and_no_file(tmp_path, nats_server, nats):
    write_settings(tmp_path, nats_server.url, BUCKET)
    (tmp_path / "settings.toml").rename(tmp_path / "live.toml")
    status, output = finish(start(tmp_path, "apply"))
    assert (status, "--settings" in output) == (1, True)
    assert finish(start(tmp_path, "apply", "--settings", "live.toml"))[0] == 0
    assert nats.wait(nats.jetstream.kv.list_buckets()) == ["SAVES"]
