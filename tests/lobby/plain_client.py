"""A NATS client that checks nothing, so that only the server and the service stand in its way."""

import base64
import json
import socket
import ssl
from collections import namedtuple
from itertools import count

import nkeys

from natsgame.lobby import files, protocol, subjects
from natsgame.lobby.state import Stamp

Delivery = namedtuple("Delivery", "subject data")


class Closed(Exception):
    """The server has closed the connection."""


class PlainClient:
    """Logs in to a world's public server: as a new guest, or with the given CONNECT fields.

    `received` and `errors` grow during `sync`.
    """

    def __init__(self, world, seed=None, *, login=None):
        self.seed = seed or files.new_seed()
        self.id = subjects.guest_id(files.public_key(self.seed))
        self.received, self.errors = [], []
        self._numbers = count(1)
        with socket.create_connection(("127.0.0.1", world.server.port), timeout=20) as plain:
            with plain.makefile("rb", buffering=0) as greeting:
                nonce = json.loads(greeting.readline().removeprefix(b"INFO "))["nonce"]
            trust = ssl.create_default_context(cafile=world.keys / "ca.pem")
            self._socket = trust.wrap_socket(plain, server_hostname="localhost")
        self._reader = self._socket.makefile("rb")
        signature = base64.urlsafe_b64encode(nkeys.from_seed(self.seed.encode()).sign(nonce.encode()))
        guest = {"nkey": files.public_key(self.seed), "sig": signature.decode()}
        options = {"verbose": False, "headers": True, "protocol": 1} | (guest if login is None else login)
        self.write(f"CONNECT {json.dumps(options)}\r\n".encode())

    def close(self):
        self._reader.close()
        self._socket.close()

    def write(self, data):
        try:
            self._socket.sendall(data)
        except OSError as error:
            raise Closed(self.errors) from error

    def subscribe(self, *patterns):
        self.write("".join(f"SUB {pattern} {next(self._numbers)}\r\n" for pattern in patterns).encode())
        self.sync()

    def publish(self, subject, data=b"", *, reply="", header=None, times=1):
        if header:
            block = f"NATS/1.0\r\n{header}\r\n\r\n".encode()
            start = f"HPUB {subject} {reply} {len(block)} {len(block) + len(data)}\r\n".encode() + block
        else:
            start = f"PUB {subject} {reply} {len(data)}\r\n".encode()
        self.write((start + data + b"\r\n") * times)

    def sync(self):
        """Wait until the server has dealt with all that was sent, and collect what it sent before."""
        self.write(b"PING\r\n")
        while self.read() != b"PONG":
            pass

    def wait_until_closed(self):
        try:
            while True:
                self.read()
        except Closed:
            return

    def request(self, subject, data=b""):
        """The reply, or `None` if the server forbids the request."""
        inbox, errors = f"{subjects.inbox(self.id)}.{next(self._numbers)}", len(self.errors)
        self.subscribe(inbox)
        self.publish(subject, data, reply=inbox)
        while len(self.errors) == errors:
            if self.received and self.received[-1].subject == inbox:
                return self.received[-1].data
            self.read()
        return None

    def encode(self, command):
        return protocol.encode(protocol.Request(protocol.VERSION, Stamp(1, next(self._numbers)), command))

    def ask(self, command):
        """Send a lobby command as this player, and return the `Answer`."""
        return protocol.decode(
            self.request(subjects.commands(self.id), self.encode(command)), protocol.Answer
        )

    def ask_as(self, player, command):
        """Send a command on another's subject, and wait for no answer."""
        self.publish(subjects.commands(player), self.encode(command), reply=f"{subjects.inbox(player)}.x")

    def has_read(self, text):
        self.sync()
        return any(text.encode() in delivery.data for delivery in self.received)

    def read(self):
        """Take the server's next line, and return its verb."""
        try:
            line = self._reader.readline()
        except (ConnectionError, ssl.SSLError):
            line = b""
        if not line:
            raise Closed(self.errors)
        verb, *words = line.split()
        if verb in (b"MSG", b"HMSG"):
            self.received.append(Delivery(words[0].decode(), self._reader.read(int(words[-1]) + 2)[:-2]))
        elif verb == b"-ERR":
            self.errors.append(line.decode().strip())
        elif verb == b"PING":
            self.write(b"PONG\r\n")
        return verb
