"""What is measured, and what every client's program shares."""

import contextlib
import time
from dataclasses import asdict, dataclass

import msgpack


@dataclass(frozen=True)
class Case:
    """One row of the table. `work` names the function that each client has for it."""

    name: str
    work: str
    count: int
    goal: float | None = None
    size: int = 64
    subjects: int = 4
    subscriptions: int = 1
    in_flight: int = 250
    headers: bool = False
    codec: str = "bytes"
    latest_only: bool = False
    tls: bool = False
    style: str = "callback"
    per_frame: int = 0
    """If set, that many messages go 60 times a second instead of in one flood."""
    stored: int = 0
    """How many keys the bucket holds beforehand."""

    @property
    def payload(self) -> bytes:
        return b"x" * self.size if self.codec == "bytes" else msgpack.packb(asdict(MOVE))

    @property
    def subject_names(self) -> list[str]:
        return [f"data.{index}" for index in range(max(self.subjects, self.subscriptions))]

    @property
    def patterns(self) -> list[str]:
        return ["data.*"] if self.subscriptions == 1 else self.subject_names


@dataclass
class Move:
    """A typical small game message."""

    player: str
    x: float
    y: float
    heading: int
    firing: bool


MOVE = Move("player-17", 103.25, 88.5, 270, False)
HEADERS = {"Match": "5f3a9c", "Kind": "move"}
KEYS = [f"key.{index}" for index in range(1000)]
KB = 1024

GOALS = [
    Case("receive, 4 subjects", "receive", 500_000, 5),
    Case("receive, 20,000 subjects", "receive", 500_000, 3, subjects=20_000),
    Case("publish", "publish", 500_000, 3),
    Case("request and reply", "request", 60_000, 4),
    Case("acknowledged publish", "store", 60_000, 4),
    Case("consume and ack", "consume", 100_000, 2.5),
    Case("KV put", "put", 60_000, 5),
    Case("KV get", "get", 40_000, 5, stored=1000),
    Case("one request at a time", "request", 5000, 1, in_flight=1),
    Case("one acknowledged publish at a time", "store", 5000, 1, in_flight=1),
    Case("one KV get at a time", "get", 5000, 1, in_flight=1, stored=1000),
]

_SIZES = [("0 bytes", 0, 300_000), ("1 KB", KB, 100_000), ("64 KB", 64 * KB, 4000), ("1 MB", 1023 * KB, 200)]

WIDE = [
    *(Case(f"receive, {label}", "receive", count, size=size) for label, size, count in _SIZES),
    Case("receive, reading a header", "receive", 100_000, headers=True),
    Case("receive, dicts", "receive", 200_000, codec="dict"),
    Case("receive, dataclasses", "receive", 200_000, codec="dataclass"),
    Case("receive, latest_only", "receive", 300_000, subjects=100, latest_only=True),
    Case("receive, TLS", "receive", 300_000, tls=True),
    Case("receive, 200,000 subjects", "receive", 400_000, subjects=200_000),
    Case("receive, 100 subscriptions", "receive", 300_000, subscriptions=100),
    Case("receive, 10,000 subscriptions", "receive", 300_000, subscriptions=10_000),
    Case("receive, 10 a frame", "receive", 1200, per_frame=10),
    Case("subscribe, 1,000", "subscribe", 1000),
    Case("subscribe, 10,000", "subscribe", 10_000),
    *(Case(f"publish, {label}", "publish", count, size=size) for label, size, count in _SIZES),
    Case("publish, headers", "publish", 100_000, headers=True),
    Case("publish, dicts", "publish", 200_000, codec="dict"),
    Case("publish, dataclasses", "publish", 100_000, codec="dataclass"),
    Case("publish, TLS", "publish", 300_000, tls=True),
    Case("publish, 200,000 subjects", "publish", 200_000, subjects=200_000),
    Case("publish, 10 a frame", "publish", 1200, per_frame=10),
    Case("request, by await", "request", 40_000, style="await"),
    Case("request, one at a time by await", "request", 4000, in_flight=1, style="await"),
    Case("request, one at a time by wait", "request", 4000, in_flight=1, style="wait"),
    Case("request, one at a time over TLS", "request", 4000, in_flight=1, tls=True),
    Case("request, 64 KB", "request", 2000, size=64 * KB, in_flight=16),
    Case("acknowledged publish, 64 KB", "store", 2000, size=64 * KB, in_flight=16),
    Case("KV get, 64 KB", "get", 2000, size=64 * KB, in_flight=16, stored=1000),
    Case("KV compare-and-set", "modify", 10_000, stored=1000),
    *(
        Case(f"{work}, {stored:,} keys (per key)", work, max(stored, 10_000), stored=stored)
        for work in ("keys", "watch", "view")
        for stored in (100, 10_000, 100_000)
    ),
    Case("replay, 100,000 messages", "replay", 100_000),
    Case("replay, 1,000,000 messages", "replay", 1_000_000),
    Case("connect and close", "connect", 100),
    Case("100 connections, a request each in turn", "crowd", 5000),
]


class Meter:
    """Process CPU, which counts every thread, and wall time."""

    cpu = wall = 0.0

    @contextlib.contextmanager
    def running(self):
        cpu, wall = time.process_time(), time.perf_counter()
        yield
        self.cpu, self.wall = time.process_time() - cpu, time.perf_counter() - wall
