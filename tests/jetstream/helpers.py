"""Steps that many JetStream tests take."""

import json
import time

import pytest

from natsgame import ConsumerConfig, NatsError


def failure(nats, operation, code=None):
    """Wait for an operation that must fail, with `code` if one is given, and return its error."""
    __tracebackhide__ = True
    with pytest.raises(NatsError) as caught:
        nats.wait(operation)
    assert code in (None, caught.value.code), caught.value
    return caught.value


def wait_all(nats, operations):
    return [nats.wait(operation) for operation in list(operations)]


def raw_api(nats, verb, body=None):
    """Call the JetStream API as any other client would, past the managers."""
    reply = nats.wait(nats.request(f"$JS.API.{verb}", "" if body is None else json.dumps(body))).json()
    assert "error" not in reply, reply
    return reply


def fill(nats, count, subject="s.a", start=0):
    """Store the numbers from `start` as text."""
    publish = nats.jetstream.publisher.publish
    return wait_all(nats, (publish(subject, str(n), timeout=30) for n in range(start, start + count)))


def add_consumer(nats, name="C", stream="S", **fields):
    return nats.wait(nats.jetstream.consumers.create(stream, ConsumerConfig(name=name, **fields)))


def consumer_info(nats, name="C", stream="S"):
    return nats.wait(nats.jetstream.consumers.info(stream, name))


def consumers_of(nats, stream):
    return nats.wait(nats.jetstream.consumers.list(stream))


def stored_count(nats, stream="S"):
    return nats.wait(nats.jetstream.streams.info(stream)).state.messages


def numbers(messages):
    return [int(message.text) for message in messages]


def contents(view):
    return {key: entry.text for key, entry in view.items()}


def codes(errors):
    return [error.code for error in errors]


def go_offline(nats, network):
    network.cut(stay_down=True)
    assert nats.run(lambda: not nats.is_connected, 5)


def come_back(nats, network):
    network.resume()
    assert nats.run(lambda: nats.jetstream.is_available, 10)


def after(seconds):
    """A condition that comes true later, for showing that something does not happen meanwhile."""
    moment = time.monotonic() + seconds
    return lambda: time.monotonic() > moment


def server_with_permissions(start_server, **permissions):
    """A server whose user "game" has these permissions, and whose user "admin" has all."""
    users = [
        {"user": "admin", "password": "secret"},
        {"user": "game", "password": "secret", "permissions": permissions},
    ]
    return start_server(config=f"authorization {{ users: {json.dumps(users)} }}")


def login(server, user):
    """The settings for connecting as one of the users of `server_with_permissions`."""
    return {"servers": [server.url], "credentials": {"user": user, "password": "secret"}}


def replayed(nats, stream="S", **options):
    """All that a replay gives before it has caught up."""
    messages, caught_up = [], []
    handle = nats.jetstream.consumers.replay(
        stream, messages.append, on_caught_up=lambda: caught_up.append(len(messages)), **options
    )
    assert nats.run(lambda: caught_up, 30)
    handle.cancel()
    return messages[: caught_up[0]]


def lose_reply(network, write, witness, stream="S"):
    """Call `write()`, let it reach the stream, and then cut the network until it is resumed."""
    before = stored_count(witness, stream)
    network.stall("to_client")
    operation = write()
    assert witness.run(lambda: stored_count(witness, stream) != before, 5)
    network.cut(stay_down=True)
    return operation
