"""A NATS client in a few lines, so that the tools are tested apart from the library."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals or a shell")


class RawClient:
    def __init__(self, port, timeout=10):
        self.socket = socket.create_connection(("127.0.0.1", port), timeout)
        self._lines = self.socket.makefile("rb")
        self.info = json.loads(self.line().removeprefix(b"INFO "))
        self.socket.sendall(b'CONNECT {"verbose":false,"protocol":1}\r\nSUB reply 1\r\n')

    def line(self):
        return self._lines.readline()

    def request(self, subject, body=""):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.socket.sendall(b"PUB %s reply %d\r\n%s\r\n" % (subject.encode(), len(data), data))
        while (line := self.line()) and not line.startswith(b"MSG"):
            pass
        return json.loads(self.line())

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._lines.close()
        self.socket.close()


def save_something(port, **stream):
    with RawClient(port) as client:
        created = client.request("$JS.API.STREAM.CREATE.SAVES", {"name": "SAVES", **stream})
        assert "error" not in created
        assert client.request("SAVES", "level 3")["seq"] == 1


def saved_count(port):
    with RawClient(port) as client:
        return client.request("$JS.API.STREAM.INFO.SAVES")["state"]["messages"]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def python(*arguments, **options):
    """Run Python with its output piped, and kill it at the end."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()
