"""How the lobby service holds up: python benchmarks/lobby_load.py

Every player is a real `LobbyClient` with a connection of their own, spread over worker processes on this
machine. They quick-match into rooms of four. Each then says a line in their room every ten seconds, and
each room changes as often. Another tenth as many players stay outside, watching the live room list.

A line's delay runs from `say` to `on_chat` at each other member, whose worker ticks 60 times a second, so
about 17 ms of it is the wait for a frame.

The players cost several times the CPU that the service does, and real ones bring their own machines. So all
workers but the first run at low priority, and the bots ping the server every 30 s instead of every 2 s.
p50 and p99 are those of the first worker's 200 players. "p99 of all" adds the wait of the rest for a core.
Run this on an idle machine.

The exit status is 1 if a line was refused, lost or repeated, or a player was taken for away.
"""

import argparse
import gc
import heapq
import multiprocessing
import os
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from natsgame import Operation, Result, Settings, Subsystem
from natsgame.cli import public
from natsgame.devtools import LocalServer
from natsgame.lobby import ChatLine, LobbyClient, LobbyService, Room, load_settings

ROOM_SIZE = 4
CHAT_EVERY = 10.0
FRAME = 1 / 60
PLAYERS_PER_WORKER = 200
JOINING_AT_ONCE = 10
SETTLING_TIME = 4.0
STRAGGLER_TIME = 2.0
PATIENCE = 120.0


@dataclass
class Tally:
    """What one worker's players did and saw."""

    accepted: int = 0
    delays: list[float] = field(default_factory=list)
    faults: Counter[str] = field(default_factory=Counter)


def serve(settings: Settings, parent: Connection) -> None:
    """Run a service, and answer each message from the parent with the CPU time and messages used so far."""
    with Subsystem(load_settings("service", settings)) as nats:
        nats.wait(LobbyService(nats).start())
        nats.call_every(0.05, lambda: parent.poll() and parent.recv() and parent.send(usage(nats)))
        parent.send("ready")
        nats.run()


def usage(nats: Subsystem) -> tuple[float, float, int]:
    return time.monotonic(), time.process_time(), nats.stats.messages_in + nats.stats.messages_out


class Crowd:
    """One worker's players, ticked in turn as one game loop would."""

    def __init__(self, settings: Settings, number: int) -> None:
        self.tally = Tally()
        self._settings = settings
        self._number = number
        self._subsystems: list[Subsystem] = []
        self._rooms: list[Room] = []
        self._heard: set[tuple[str, int]] = set()

    def arrive(self, players: int, *, seated: bool) -> None:
        for start in range(0, players, JOINING_AT_ONCE):
            joining = [self._add_player(seated) for _ in range(min(JOINING_AT_ONCE, players - start))]
            self.tick_until(lambda joining=joining: all(operation.done for operation in joining))
            self._rooms += [room for operation in joining if (room := operation.result.value)]

    def play(self, seconds: float) -> None:
        chance, start = random.Random(self._number), time.monotonic()
        due: list[tuple[float, int, Callable[[], object]]] = []
        for room in self._rooms:
            room.push_handlers(on_chat=partial(self._hear, room), on_changed=partial(self._check, room))
            for act in (self._say, self._toggle) if room.is_host else (self._say,):
                heapq.heappush(due, (start + chance.uniform(0, CHAT_EVERY), len(due), partial(act, room)))
        while due[0][0] < start + seconds:
            self.tick_until(lambda: time.monotonic() >= due[0][0])
            when, order, act = due[0]
            heapq.heapreplace(due, (when + CHAT_EVERY, order, act))
            act()
        self.tick_until(lambda: time.monotonic() > start + seconds + STRAGGLER_TIME)

    def tick_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            next_frame = time.monotonic() + FRAME
            for nats in self._subsystems:
                nats.tick()
            time.sleep(max(0.001, next_frame - time.monotonic()))

    def _add_player(self, seated: bool) -> Operation[Room | None]:
        name = f"Bot {self._number}.{len(self._subsystems)}"
        self._subsystems.append(nats := Subsystem(self._settings))
        nats.push_handlers(on_error=lambda error: self.tally.faults.update([error.code.name]))
        lobby = LobbyClient(nats, name=name, profile=name)

        async def join() -> Room | None:
            await lobby.connect()
            return (
                await lobby.quick_match(capacity=ROOM_SIZE, properties={"worker": self._number})
                if seated
                else None
            )

        return nats.spawn(join())

    def _say(self, room: Room) -> None:
        def said(result: Result[ChatLine]) -> None:
            self.tally.accepted += result.is_success
            self.tally.faults["refused"] += not result

        room.say(f"{time.monotonic()} good luck, have fun", said)

    def _toggle(self, room: Room) -> None:
        room.set_ready(not room.me.ready)

    def _hear(self, room: Room, line: ChatLine) -> None:
        if line.sender != room.me:
            self.tally.delays.append(time.monotonic() - float(line.text.split()[0]))
            self.tally.faults["repeated"] += (room.me.id, line.sequence) in self._heard
            self._heard.add((room.me.id, line.sequence))

    def _check(self, room: Room) -> None:
        self.tally.faults["away"] += room.me.away


def work(settings: Settings, number: int, players: int, parent: Connection) -> None:
    """Seat some players, and have them play for as long as the parent says."""
    with suppress(ImportError):  # Windows has no such limit.
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (8192 if most < 0 else min(most, 8192), most))
    if number and hasattr(os, "nice"):
        os.nice(15)
    # Hundreds of threads that each wake every 5 ms to ask for the GIL would starve the one that has it.
    sys.setswitchinterval(1)
    crowd = Crowd(settings, number)
    crowd.arrive(players, seated=True)
    crowd.arrive(players // 10, seated=False)
    gc.freeze()  # Or a collection would pause every player in this process at once.
    parent.send("ready")
    crowd.tick_until(parent.poll)
    crowd.play(parent.recv())
    parent.send(crowd.tally)
    crowd.tick_until(parent.poll)  # True also once the parent has gone.


def start(running: ExitStack, target: Callable[..., None], *arguments: Any) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=target, args=(*arguments, theirs), daemon=True)
    process.start()
    theirs.close()
    running.callback(process.join)
    running.callback(process.kill)
    running.enter_context(ours)
    return ours


def receive(child: Connection) -> Any:
    if not child.poll(PATIENCE):
        sys.exit("The machine is too busy for this many players. Stop other work, or try fewer.")
    return child.recv()


def start_server(running: ExitStack, folder: Path, with_logins: bool) -> Settings:
    server = running.enter_context(closing(LocalServer(data_dir=folder / "server")))
    settings = Settings(servers=[server.url])
    if with_logins:
        parser = argparse.ArgumentParser()
        public.add_arguments(parser)
        server.config_file, _ = public.prepare(
            parser.parse_args([]), server.data_dir, "127.0.0.1", server.port
        )
        settings = Settings.load(server.data_dir / "public" / "player-settings.toml")
    server.start()
    # Every bot has the same address.
    return settings.replace(
        request_timeout=60, ping_interval=30, lobby={"logins_per_second": 10_000, "max_rooms": 10_000}
    )


def ask_usage(services: list[Connection]) -> list[tuple[float, float, int]]:
    for service in services:
        service.send("usage")
    return [receive(service) for service in services]


def measure(players: int, args: argparse.Namespace) -> bool:
    """Print one row of the table, and return whether the run was free of faults."""
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        os.environ["NATSGAME_DATA_DIR"] = str(folder)
        settings = start_server(running, folder, args.public)
        services = [start(running, serve, settings) for _ in range(args.services)]
        for service in services:
            receive(service)
        shares = [min(PLAYERS_PER_WORKER, players - done) for done in range(0, players, PLAYERS_PER_WORKER)]
        workers = [start(running, work, settings, number, share) for number, share in enumerate(shares)]
        for worker in workers:
            receive(worker)
        time.sleep(SETTLING_TIME)
        before = ask_usage(services)
        for worker in workers:
            worker.send(args.seconds)
        time.sleep(args.seconds)
        after = ask_usage(services)
        tallies: list[Tally] = [receive(worker) for worker in workers]

    spans = [
        [late - early for early, late in zip(*pair, strict=True)] for pair in zip(before, after, strict=True)
    ]
    cpu = sum(used / elapsed for elapsed, used, _ in spans)
    messages = sum(count / elapsed for elapsed, _, count in spans)
    delays = [1000 * delay for tally in tallies for delay in tally.delays]
    expected = sum(tally.accepted for tally in tallies) * (ROOM_SIZE - 1)
    faults = sum((tally.faults for tally in tallies), Counter(lost=expected - len(delays)))
    percentiles = statistics.quantiles(
        [1000 * delay for delay in tallies[0].delays], n=100, method="inclusive"
    )
    p99_of_all = statistics.quantiles(delays, n=100, method="inclusive")[98]
    print(
        f"| {players:,} | {players // ROOM_SIZE} | {len(delays):,} of {expected:,} | {percentiles[49]:.1f} "
        f"| {percentiles[98]:.1f} | {p99_of_all:.1f} | {cpu:.1%} "
        f"| {cpu / players * 1e6:.0f} | {messages / players:.2f} "
        f"| {dict(faults) or 'none'} |",
        flush=True,
    )
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--players", type=int, nargs="+", default=[200, 2000], help="multiples of 4")
    parser.add_argument("--seconds", type=float, default=30, help="how long each run chats")
    parser.add_argument("--services", type=int, default=1, help="their CPU and messages are added up")
    parser.add_argument("--public", action="store_true", help="with TLS and logins, still on loopback")
    args = parser.parse_args()
    if any(players < ROOM_SIZE or players % ROOM_SIZE for players in args.players):
        parser.error("--players takes multiples of 4")
    if args.seconds < CHAT_EVERY or args.services < 1:
        parser.error(f"every player needs a service, and {CHAT_EVERY:g} --seconds in which to say a line")
    print("| Players | Rooms | Lines delivered | p50, ms | p99, ms | p99 of all, ms | Service CPU ", end="")
    print("| CPU per player, µs/s | Messages per player, /s | Faults |")
    print("|---" * 10 + "|")
    clean = [measure(players, args) for players in args.players]
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
