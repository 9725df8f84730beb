"""One run: fault after fault, a wait for recovery after each, and at the end the accounts."""

import logging
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import msgspec

from benchmarks.chaos.audit import read_stored
from benchmarks.chaos.checker import GRACE
from benchmarks.chaos.faults import deal
from benchmarks.chaos.history import Fault, History, Stored
from benchmarks.chaos.player import TIMEOUTS
from benchmarks.chaos.world import World, open_servers, playing

# Far beyond a healthy recovery, so that a busy machine is not taken for a stuck library.
_PATIENCE = 45.0


def run(seed: int, nodes: int, faults: int, lengths: Sequence[float], evidence: Path) -> History:
    """Play through `faults` faults, printing each. The history and all logs go to the folder `evidence`."""
    with _library_log(evidence / "natsgame.log") as crashes, open_servers(nodes) as world:
        try:
            with playing(world, seed):
                done = list(_inflict(world, random.Random(seed), faults, lengths))
                stored = _wind_down(world)
        finally:
            for index, server in enumerate(world.servers):
                (evidence / f"n{index}.log").write_text(server.log(), encoding="utf-8")
    history = History([player.diary for player in world.players], stored, done, crashes, nodes)
    (evidence / "history.json").write_bytes(msgspec.json.encode(history))
    return history


def _inflict(world: World, rng: random.Random, count: int, lengths: Sequence[float]) -> Iterator[Fault]:
    _await_progress(world, time.monotonic())
    for number, strike in enumerate(islice(deal(rng), count), 1):
        time.sleep(rng.uniform(0, 0.5))
        began, length = time.monotonic(), rng.choice(lengths)
        with strike(world, rng) as what:
            logging.getLogger("natsgame.chaos").info("Fault %d, at %.3f: %s.", number, began, what)
            time.sleep(length)
        ended = time.monotonic()
        stuck = _await_progress(world, ended)
        fault = Fault(f"{what}, for {length} s", began, ended, time.monotonic() - ended, stuck)
        outcome = "STUCK" if stuck else "moving"
        print(f"  {number:3} {fault.description}: {outcome} after {fault.recovery:.1f} s", flush=True)
        yield fault
        if stuck:
            return


def _await_progress(world: World, since: float) -> list[str]:
    """Wait until every activity of every player has moved, and return those that never did."""

    def idle() -> list[str]:
        return [activity for player in world.players for activity in player.idle_since(since)]

    _wait(lambda: not idle(), _PATIENCE)
    return idle()


def _wind_down(world: World) -> Stored:
    """Stop writing, and give operations and deliveries time to finish. The checker says if they did not."""
    diaries = [player.diary for player in world.players]
    for player in world.players:
        player.is_writing = False
    time.sleep(GRACE)
    _wait(lambda: all(write.endings for diary in diaries for write in diary.writes), max(TIMEOUTS) + GRACE)
    stored = read_stored(world.servers[0].url)

    def is_all_delivered() -> bool:
        consumed = {record for diary in diaries for record in diary.consumed}
        return consumed.issuperset(stored.messages) and all(
            diary.replayed[-1:] == stored.messages[-1:] and diary.view == stored.slots for diary in diaries
        )

    _wait(is_all_delivered, _PATIENCE)
    return stored


def _wait(condition: Callable[[], bool], timeout: float) -> None:
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)


class _Crashes(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.seen: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.seen.append(self.format(record))


@contextmanager
def _library_log(path: Path) -> Iterator[list[str]]:
    """Write the log to `path`, and collect its errors: asyncio's too, since the library runs on it."""
    root, crashes = logging.getLogger(), _Crashes()
    file = logging.FileHandler(path, encoding="utf-8")
    file.setFormatter(logging.Formatter("%(asctime)s %(threadName)s %(message)s"))
    logging.getLogger("natsgame").setLevel(logging.INFO)
    root.addHandler(file)
    root.addHandler(crashes)
    try:
        yield crashes.seen
    finally:
        root.removeHandler(crashes)
        root.removeHandler(file)
        file.close()
