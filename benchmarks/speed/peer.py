"""The other end of a benchmark, on a bare socket so that it is the same for every client, and cheap.

It floods when it hears `go`, answers on `echo`, and counts what is sent to `data.*`.
"""

import contextlib
import itertools
import re
import socket
import ssl
import threading
import time

from benchmarks.speed.cases import HEADERS, Case

# Starting with plain letters lets the search skip a large payload quickly.
_LINE = re.compile(rb"MSG (\S+) \d+ (?:(_INBOX\S+) )?")


class Peer:
    def __init__(self, port: int, case: Case, ca: str | None = None, *, bursts_per_second: int = 60) -> None:
        self.counted = self.sent = 0
        self._case = case
        self._bursts_per_second = bursts_per_second
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.recv(65536)
        if ca is not None:
            self._socket = ssl.create_default_context(cafile=ca).wrap_socket(
                self._socket, server_hostname="127.0.0.1"
            )
        counting = b"SUB data.* 3\r\n" if case.work == "publish" else b""
        self._socket.sendall(
            b'CONNECT {"verbose":false,"headers":true}\r\nSUB go 1\r\nSUB echo 2\r\n%bPING\r\n' % counting
        )
        self._socket.recv(65536)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._socket.close()

    def _serve(self) -> None:
        # No payload of a benchmark looks like a control line, so the lines can be picked out by pattern.
        tail, payload = b"", self._case.payload
        with contextlib.suppress(OSError):
            while chunk := self._socket.recv(1 << 20):
                data = tail + chunk
                end = data.rfind(b"\n") + 1
                data, tail = data[:end], data[end:][-256:]
                replies = [b"PONG\r\n"] * data.count(b"PING\r\n")
                if self._case.work == "publish":
                    self.counted += data.count(b"MSG data.")
                else:
                    for subject, reply in _LINE.findall(data):
                        if subject == b"echo":
                            replies.append(b"PUB %b %d\r\n%b\r\n" % (reply, len(payload), payload))
                        else:
                            self._flood()
                self._socket.sendall(b"".join(replies))

    def _flood(self) -> None:
        case = self._case
        frames = itertools.cycle([frame(subject, case) for subject in case.subject_names])
        burst = case.per_frame or max(1, 2**18 // (case.size + 32))
        began = time.perf_counter()
        for index, start in enumerate(range(0, case.count, burst)):
            if case.per_frame:
                time.sleep(max(began + index / self._bursts_per_second - time.perf_counter(), 0))
            count = min(burst, case.count - start)
            self._socket.sendall(b"".join(itertools.islice(frames, count)))
            self.sent += count
        self._socket.sendall(b"PUB done 0\r\n\r\n")


def frame(subject: str, case: Case) -> bytes:
    payload = case.payload
    if not case.headers:
        return b"PUB %b %d\r\n%b\r\n" % (subject.encode(), len(payload), payload)
    block = "".join(["NATS/1.0\r\n", *(f"{name}: {value}\r\n" for name, value in HEADERS.items()), "\r\n"])
    sizes = len(block), len(block) + len(payload)
    return b"HPUB %b %d %d\r\n%b%b\r\n" % (subject.encode(), *sizes, block.encode(), payload)
