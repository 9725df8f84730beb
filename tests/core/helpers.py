"""What the tests of the subsystem, the core and the transport have in common."""

import logging
import socket
import subprocess
import sys
import textwrap
from urllib.parse import urlsplit

import pytest

from natsgame import NatsError
from tests.support.waiting import wait_for


def connected(nats):
    nats.wait(nats.connect(timeout=15))
    return nats


def failure(nats, operation):
    """The error that `operation` ends with."""
    with pytest.raises(NatsError) as raised:
        nats.wait(operation)
    return raised.value


def listen(nats, subject, **options):
    """A list that fills with the messages on `subject`. If `nats` is online, the server knows of it."""
    received = []
    nats.subscribe(subject, received.append, **options)
    if nats.is_connected:
        nats.wait(nats.flush())
    return received


def texts(messages):
    return [message.text for message in messages]


def arrive(nats, messages):
    """Send `(subject, data)` pairs that `nats` subscribes to, and wait without ticking until all are back."""
    expected = nats.stats.messages_in
    for subject, data in messages:
        assert nats.publish(subject, data)
        expected += 1
    wait_for(lambda: nats.stats.messages_in >= expected, 30)


def assert_round_trip(nats):
    subscription = nats.subscribe("round.trip", lambda message: message.respond(message.data))
    assert nats.wait(nats.request("round.trip", "hello")).text == "hello"
    subscription.cancel()


def warnings(caplog):
    """What a user who has not set up logging would see."""
    return "\n".join(each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING)


def run_script(folder, source, *arguments):
    """Run `source` as a game of its own, with every warning shown, and return the finished process."""
    script = folder / "game.py"
    script.write_text(textwrap.dedent(source), encoding="utf-8")
    command = [sys.executable, "-W", "default", str(script), *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60, check=False)


class Events:
    """Records a subsystem's events. It is held weakly, so keep it in a variable."""

    def __init__(self, nats):
        self.changes, self.reasons, self.errors = [], [], []
        self._nats = nats
        nats.push_handlers(self)

    @property
    def codes(self):
        return [error.code for error in self.errors]

    @property
    def connects(self):
        return self.changes.count(("on_connected", "connected"))

    def on_connected(self):
        self.changes.append(("on_connected", self._nats.state))

    def on_disconnected(self, reason):
        self.changes.append(("on_disconnected", self._nats.state))
        self.reasons.append(reason)

    def on_closed(self):
        self.changes.append(("on_closed", self._nats.state))

    def on_error(self, error):
        self.errors.append(error)


def send_raw(url, frames):
    """As a peer that checks nothing: send `frames`, and return once the server has accepted them."""
    address = urlsplit(url)
    with socket.create_connection((address.hostname, address.port), 10) as peer, peer.makefile("rb") as lines:
        peer.sendall(b'CONNECT {"verbose":false,"pedantic":false,"headers":true}\r\n%bPING\r\n' % frames)
        while (line := lines.readline()) != b"PONG\r\n":
            assert line.startswith((b"INFO", b"PING")), line
