"""What a flood adds to a 60 Hz frame that has 8 ms of Python work, and how long a message takes to cross."""

import asyncio
import contextlib
import json
import queue
import statistics
import struct
import subprocess
import sys
import threading
import time

import nats
import pyglet.clock

from benchmarks.speed.cases import Case
from benchmarks.speed.peer import Peer
from benchmarks.speed.table import PATIENT_SERVER
from natsgame import Settings, Subsystem
from natsgame.devtools import LocalServer

FRAME, WORK, BUDGET = 1 / 60, 0.008, 0.002
RATE, FRAMES = 200_000, 600
FLOOD = Case("flood", "receive", int(RATE * FRAMES * FRAME), per_frame=RATE // 1000)


def _work(steps):
    total = 0
    for step in range(steps):
        total += step * step % 7


def _calibrate():
    costs = []
    for _ in range(30):
        began = time.perf_counter()
        _work(100_000)
        costs.append(time.perf_counter() - began)
    return int(100_000 * WORK / statistics.median(costs))


def _play(steps, tick):
    """The time from each frame's due start to its end, so a late wake-up counts too."""
    times, due = [], time.perf_counter()
    for _ in range(FRAMES):
        tick()
        _work(steps)
        now = time.perf_counter()
        times.append(now - due)
        due = max(due + FRAME, now)
        time.sleep(due - now)
    return times


def _with_natsgame(url, steps):
    handled = 0

    def handle(message):
        nonlocal handled
        handled += 1

    with Subsystem(Settings(servers=url, tick_budget=BUDGET)) as client:
        client.wait(client.connect())
        subscription = client.subscribe("data.*", handle)
        quiet = _play(steps, client.tick)
        client.publish("go")
        flooded, in_time = _play(steps, client.tick), handled
        client.run(lambda: handled + subscription.dropped >= FLOOD.count, 30)
        return quiet, flooded, in_time, FLOOD.count - handled


def _with_nats_py(url, steps):
    """The usual recipe: asyncio on a thread, and a queue that each frame empties within its budget."""
    inbox, handled, loop = queue.SimpleQueue(), 0, asyncio.new_event_loop()

    async def enqueue(message):
        inbox.put(message)

    def handle(message):
        nonlocal handled
        handled += 1

    def tick():
        deadline = time.perf_counter() + BUDGET
        while not inbox.empty() and time.perf_counter() < deadline:
            handle(inbox.get())

    def call(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    threading.Thread(target=loop.run_forever, daemon=True).start()
    client = call(nats.connect(url))
    call(client.subscribe("data.*", cb=enqueue))
    quiet = _play(steps, tick)
    call(client.publish("go"))
    flooded, in_time = _play(steps, tick), handled
    with contextlib.suppress(queue.Empty):
        while handled < FLOOD.count:
            handle(inbox.get(timeout=3))
    call(client.close())
    return quiet, flooded, in_time, FLOOD.count - handled


def _cross(url, role):
    """An attached game at 60 Hz. One sends its clock each frame; the other prints how late each came."""
    clock, delays = pyglet.clock.Clock(), []
    with Subsystem(Settings(servers=url)) as client:
        client.wait(client.connect())
        client.attach(clock)
        steps = _calibrate()

        def frame(dt):
            if role == "sender":
                client.publish("time", struct.pack("d", time.monotonic()))
            _work(steps)

        if role == "receiver":
            client.subscribe(
                "time", lambda m: delays.append(time.monotonic() - struct.unpack("d", m.data)[0])
            )
        # Slightly different rates take the two games through every phase against each other.
        clock.schedule_interval(frame, FRAME if role == "sender" else FRAME * 1.03)
        end = time.monotonic() + 10
        while time.monotonic() < end:
            clock.tick()
            time.sleep(clock.get_sleep_time(True))
    return delays


def _start(function, *arguments):
    command = [sys.executable, "-m", "benchmarks.frames", function.__name__, json.dumps(arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def _p99(values):
    return statistics.quantiles(values, n=100)[98] * 1000


def _row(label, rounds):
    """The frames of all rounds are pooled: a p99 of 600 frames would be six of them, and mostly chance."""
    quiet, flooded = ([each for played in rounds for each in played[part]] for part in (0, 1))
    in_time, dropped = (sum(played[part] for played in rounds) for part in (2, 3))
    cells = [
        label,
        f"{(statistics.median(flooded) - statistics.median(quiet)) * 1000:.1f} ms",
        f"{_p99(flooded) - _p99(quiet):.1f} ms",
        f"{_p99(quiet):.1f} ms, {_p99(flooded):.1f} ms",
        f"{sum(each > FRAME for each in flooded):,} of {len(flooded):,}",
        f"{in_time / FLOOD.count / len(rounds):.0%}",
        f"{dropped:,}",
    ]
    return f"| {' | '.join(cells)} |"


def report(repeats, plot=None):
    print("\n| Client | Added, median | Added, p99 | p99 quiet, flooded | Late frames | Kept up | Dropped |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    steps, curves = _calibrate(), {}
    with LocalServer(config=PATIENT_SERVER) as server:
        for label, game in [("natsgame", _with_natsgame), ("nats-py on a thread", _with_nats_py)]:
            rounds = []
            for _ in range(repeats):
                with contextlib.closing(Peer(server.port, FLOOD, bursts_per_second=1000)):
                    rounds.append(json.loads(_start(game, server.url, steps).communicate()[0]))
            curves[label] = rounds[0][1]
            print(_row(label, rounds))
        games = [_start(_cross, server.url, role) for role in ("receiver", "sender")]
        delays, _ = (json.loads(game.communicate()[0]) for game in games)
    print(
        f"\nFrom publish in one attached game to the handler in another: median "
        f"{statistics.median(delays) * 1000:.1f} ms, p99 {_p99(delays):.1f} ms ({len(delays)} messages)."
    )
    if plot:
        _plot(curves, plot)


def _plot(curves, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes = figure.subplots()
    for label, times in curves.items():
        axes.plot([each * 1000 for each in times], label=label, linewidth=0.9)
    axes.axhline(FRAME * 1000, color="gray", linestyle="--", linewidth=0.8, label="one frame at 60 Hz")
    axes.set(xlabel="frame", ylabel="ms", ylim=0, title=f"8 ms of work under {RATE:,} messages a second")
    figure.legend(loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
