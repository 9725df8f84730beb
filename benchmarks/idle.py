"""What natsgame costs when nothing happens, and what it costs to start."""

import statistics
import subprocess
import sys
import time
import timeit

from natsgame import Settings, Subsystem
from natsgame.devtools import LocalServer

_CONNECT = "import natsgame as n; s = n.Subsystem(n.Settings(servers={url!r})); s.wait(s.connect())"
_CONNECT_NATS_PY = "import asyncio, nats; asyncio.run(nats.connect({url!r}))"


def _start_up(*arguments):
    def once():
        began = time.perf_counter()
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(9)) * 1000


def report():
    print("\n| At rest | Cost |\n|---|--:|")
    with LocalServer() as server, Subsystem(Settings(servers=server.url)) as nats:
        nats.wait(nats.connect())
        tick = min(timeit.repeat(nats.tick, number=100_000, repeat=5)) * 10
        print(f"| an idle tick | {tick:.2f} µs |")
        cpu = time.process_time()
        time.sleep(10)
        print(f"| a connected process | {(time.process_time() - cpu) / 10:.3%} of a core |")
        python = _start_up("-c", "pass")
        for label, arguments in {
            "`import natsgame`": ("-c", "import natsgame"),
            "`natsgame --help`": ("-m", "natsgame", "--help"),
            "import, connect and exit": ("-c", _CONNECT.format(url=server.url)),
            "the same with nats-py": ("-c", _CONNECT_NATS_PY.format(url=server.url)),
        }.items():
            print(f"| {label}, beyond Python's own start | {max(_start_up(*arguments) - python, 0):.0f} ms |")
