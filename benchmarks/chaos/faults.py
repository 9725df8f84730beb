"""The faults. Each is a context manager that breaks something, says what, and mends it on the way out.

A seed fixes their order, lengths and targets. How threads and elections interleave is up to the machine.
"""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import chain
from typing import TypeAlias

from benchmarks.chaos.player import BUCKET, CONSUMER, STREAM
from benchmarks.chaos.world import World
from natsgame.devtools import LocalServer
from natsgame.devtools.bad_network import Direction
from tests.support.cluster import Node

Strike: TypeAlias = Callable[[World, random.Random], AbstractContextManager[str]]

# The longest outlast an election, the 8 s in which silence is noticed, and an idle reader's consumer.
LENGTHS = (0.1, 0.5, 0.5, 1.0, 1.5, 2.5, 6.0, 12.0)
SHORT_LENGTHS = (0.1, 0.5, 1.0, 2.5)


@contextmanager
def _kill(world: World, rng: random.Random) -> Iterator[str]:
    server, role = _pick_server(world, rng)
    server.kill()
    yield f"kill {role}"
    server.start()


@contextmanager
def _kill_then_cut(world: World, rng: random.Random) -> Iterator[str]:
    """Readers start afresh just when a replica is back, and still behind."""
    with _kill(world, rng) as what:
        yield f"{what}, and cut every link as it returns"
    time.sleep(rng.uniform(0, 0.4))
    for link in chain.from_iterable(world.links.values()):
        link.cut()


@contextmanager
def _stop(world: World, rng: random.Random) -> Iterator[str]:
    server, role = _pick_server(world, rng)
    if isinstance(server, Node) and rng.random() < 0.5:
        server.lame_duck()
        yield f"put {role} in lame-duck mode"
    else:
        server.stop()
        yield f"stop {role}"
    server.restart()


@contextmanager
def _kill_all(world: World, rng: random.Random) -> Iterator[str]:
    for server in world.servers:
        server.kill()
    yield "kill every server"
    for server in world.servers:
        server.start()


@contextmanager
def _freeze(world: World, rng: random.Random, *, then_kill: bool) -> Iterator[str]:
    server, role = _pick_server(world, rng)
    server.freeze()
    yield f"freeze {role}" + (", then kill it" if then_kill else "")
    if then_kill:
        server.kill()
        server.start()
    else:
        server.thaw()


@contextmanager
def _cut(world: World, rng: random.Random) -> Iterator[str]:
    player = rng.choice(world.players)
    for link in world.links[player]:
        link.cut(stay_down=True)
    yield f"cut {player.diary.name}'s link"
    for link in world.links[player]:
        link.resume()


@contextmanager
def _stall(world: World, rng: random.Random, *, direction: Direction, then_cut: bool) -> Iterator[str]:
    player = rng.choice(world.players)
    for link in world.links[player]:
        link.stall(direction)
    yield f"stall {player.diary.name}'s link ({direction})" + (", then cut it" if then_cut else "")
    for link in world.links[player]:
        if then_cut:
            link.cut()
        link.resume()


@contextmanager
def _stall_game(world: World, rng: random.Random, *, meanwhile: Strike | None = None) -> Iterator[str]:
    player = rng.choice(world.players)
    player.stall()
    if meanwhile is None:
        yield f"stall {player.diary.name}'s game"
    else:
        time.sleep(0.3)  # So that messages and results are waiting for a tick when it strikes.
        with meanwhile(world, rng) as other:
            yield f"stall {player.diary.name}'s game, and {other}"
    player.wake()


@contextmanager
def _disconnect(world: World, rng: random.Random) -> Iterator[str]:
    player = rng.choice(world.players)
    player.wants_connection = False
    yield f"have {player.diary.name} call disconnect()"
    player.wants_connection = True


_STRIKES: tuple[Strike, ...] = (
    _kill,
    _kill_then_cut,
    _stop,
    _kill_all,
    partial(_freeze, then_kill=False),
    partial(_freeze, then_kill=True),
    _cut,
    partial(_stall, direction="both", then_cut=False),
    partial(_stall, direction="to_client", then_cut=True),
    partial(_stall, direction="to_server", then_cut=True),
    _stall_game,
    partial(_stall_game, meanwhile=_kill),
    _disconnect,
)
KINDS = len(_STRIKES)


def deal(rng: random.Random) -> Iterator[Strike]:
    """Faults without end, like cards: every kind comes once before any comes again."""
    while True:
        yield from rng.sample(_STRIKES, KINDS)


def _pick_server(world: World, rng: random.Random) -> tuple[LocalServer, str]:
    cluster = world.cluster
    if cluster is None:
        return world.servers[0], "the server"
    finders = {
        "the stream's leader": partial(cluster.stream_leader, STREAM),
        "the bucket's leader": partial(cluster.stream_leader, f"KV_{BUCKET}"),
        "the consumer's leader": partial(cluster.consumer_leader, STREAM, CONSUMER),
        "JetStream's leader": cluster.leader,
        "any node": partial(rng.choice, cluster.nodes),
    }
    role = rng.choice(list(finders))
    node = finders[role]()
    return node, f"{role} ({node.name})"
