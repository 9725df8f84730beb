"""The servers, the players, and a breakable link from each player to each server."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from benchmarks.chaos.player import BUCKET, CONSUMER, STREAM, Player
from natsgame import BucketConfig, ConsumerConfig, Settings, StreamConfig
from natsgame.devtools import BadNetwork, LocalServer
from tests.support.cluster import Cluster

_PLAYERS = ("red", "green", "blue")


@dataclass
class World:
    """Everything that a fault can strike."""

    servers: Sequence[LocalServer]
    cluster: Cluster | None
    links: dict[Player, list[BadNetwork]]

    @property
    def players(self) -> list[Player]:
        """The players, always in the same order."""
        return list(self.links)


@contextmanager
def open_servers(nodes: int) -> Iterator[World]:
    """A world with no players yet."""
    if nodes == 1:
        with LocalServer() as server:
            yield World([server], None, {})
        return
    cluster = Cluster(nodes)
    for node in cluster.nodes:
        # Players who learnt the nodes' own addresses would go round their links.
        node.config = node.config.replace("cluster {", "cluster {\n    no_advertise: true")
    with cluster:
        yield World(cluster.nodes, cluster, {})


@contextmanager
def playing(world: World, seed: int) -> Iterator[None]:
    """Let the players in. Each starts on another node, and creates whatever is missing."""
    replicas = len(world.servers)
    settings = Settings(
        streams=[StreamConfig(name=STREAM, subjects=["events.>"], replicas=replicas)],
        buckets=[BucketConfig(name=BUCKET, replicas=replicas)],
        consumers=[(STREAM, ConsumerConfig(name=CONSUMER, ack_wait=2))],
    )
    with ExitStack() as stack:
        for index, name in enumerate(_PLAYERS):
            first = index % replicas
            # A little lag keeps requests and replies in flight, where a fault can catch them.
            links = [
                stack.enter_context(BadNetwork(server.url, delay=0.002, jitter=0.006, seed=seed))
                for server in [*world.servers[first:], *world.servers[:first]]
            ]
            player = Player(name, settings.replace(name=name, servers=[link.url for link in links]), seed)
            world.links[stack.enter_context(player)] = links
        yield
